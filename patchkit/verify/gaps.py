"""Why a patch was not tested, and what would test it."""

from __future__ import annotations

from collections.abc import Sequence

from patchkit.core.errors import Problem
from patchkit.core.model import Patch
from patchkit.difftest.engine import Engine
from patchkit.difftest.runs import CaseVerdict, Cause, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.trees import Pair, Variant
from patchkit.verify.pairs import Pairs
from patchkit.verify.results import CaseResult, Gap, PatchVerdict, VerifyReport
from patchkit.verify.selection import Selection

_DID_NOT_RUN = PatchVerdict.BUILT, PatchVerdict.NOT_RUN, PatchVerdict.UNVERIFIED, PatchVerdict.NOT_REACHED


def find_gaps(selection: Selection, report: VerifyReport) -> dict[str, Gap | None]:
    """For each chosen patch. None if its verdict ran."""
    ran = {name for name, it in report.patch_verdicts.items() if it not in _DID_NOT_RUN}
    return {it.name: None if it.name in ran else _gap(it, selection, report) for it in selection.patches}


def lines_left_out(
    patch: Patch, results: Sequence[CaseResult], selection: Selection, pairs: Pairs, engine: Engine
) -> tuple[str, ...]:
    """A changed line that this machine's build lacks counts only where it is compiled and a test ran."""

    def has_run(target: Target) -> bool:
        place = target.name, target.device.architecture
        return {it.verdict for it in results if (it.backend, it.architecture) == place} != {
            CaseVerdict.NOT_RUN
        }

    def fails(target: Target, variant: Variant) -> bool:
        pair = Pair(pairs.alone(patch.name).pair.after, variant)
        compared = engine.compare(pair, target, selection.tests_on(target, [patch]))
        return bool(compared.failure) or any(it.verdict is CaseVerdict.REGRESSED for it in compared.results)

    ran = [*filter(has_run, selection.able_to_test(patch))]
    return tuple(map(str, selection.choices[patch.name].left_out(ran, fails)))


def declare_hint(backend: str) -> str:
    return f"add [backend.{backend}] to upstream.toml"


def _gap(patch: Patch, selection: Selection, report: VerifyReport) -> Gap:
    options, touched = selection.options, selection.touched(patch)
    if patch.parked:
        return Gap("parked", "run `patchkit resolve`")
    if missing := selection.missing_backends(patch):
        return Gap(f"no backend for {' or '.join(missing)}", f"{declare_hint(missing[0])}, or add a `test`")
    if not patch.has_checks:
        is_ggml = any(backend.device.ggml_name for backend in touched)
        return Gap("no case or test", "add `cases`, `ops` or `test`" if is_ggml else "add a `test`")
    if report.patch_verdicts.get(patch.name) is PatchVerdict.NOT_REACHED:
        return Gap("not reached", "add a test that runs the change")
    if not touched:
        return Gap("no case can reach the changed files", "add a `test`")
    works = [it for it in selection.work if selection.touches(patch, it.backend) and patch in it.patches]
    if problem := next((work.unavailable for work in works if work.unavailable), None):
        return Gap(problem.message, problem.hint)
    if options.build_only and works:
        return Gap("only compiled", "leave out --build-only")
    names = {work.backend.name for work in works}
    for result in report.results_of(patch.name):
        if result.backend in names and result.verdict is CaseVerdict.NOT_RUN:
            hint = next((it.hint for it in report.skipped_tests if patch.name in it.patches), "")
            why = result.patched.reason or result.stock.reason or "its tests are not supported"
            return Gap(why, hint or _advice(result))
    narrowing = {"--backend": options.backends, "--case": options.cases, "--shard": options.shards_cases}
    if used := [option for option, value in narrowing.items() if value]:
        return Gap(f"left out by {' or '.join(used)}", "")
    if all(case.options.bench for case in selection.listed_by(patch)):
        return Gap("only cases for timing", "add --bench")
    return Gap("no case is for the changed backend", "add one that is")


def _advice(result: CaseResult) -> str:
    if result.patched.cause is Cause.NO_BUILD:
        return "mend the patch that breaks it, or use --each"
    if result.patched.outcome is RunOutcome.UNSUPPORTED:
        return f"add a case that {result.backend} supports"
    return "run it on a machine that has what it needs"


_HINTS = {
    Cause.NO_BUILD: "if the new test needs the patch to compile, compile it in `test` and not in `build`",
    Cause.TIMEOUT: "raise `timeout`, under [verify] or in @case",
    Cause.NO_TEST: "list the test's files in `tests` under [verify], and with a ! any that is under test",
}


def why_skipped(result: CaseResult) -> Problem | None:
    """For a test that was tried, and left nothing to compare."""
    stock, patched = result.stock, result.patched
    was_tried = result.verdict is CaseVerdict.NOT_RUN and patched.cause is not Cause.NO_BUILD
    if not was_tried or stock.cause not in _HINTS:
        return None
    run, hint = stock, _HINTS[stock.cause]
    if patched.outcome is RunOutcome.NOT_RUN:
        run, hint = patched, "install what it runs, or correct `test`"
    message = f"the test of {' and '.join(result.patches)} gives no verdict: {run.reason}"
    detail = run.detail.partition("\n")[2]
    return Problem(message, result.case.place, hint, detail, "unverified", result.patches)
