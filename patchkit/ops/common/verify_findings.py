"""Which parts of a verification's report are warnings, and which fail the command."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from patchkit.core.errors import CannotRun, Finding, PatchkitError, Problem
from patchkit.difftest.runs import CaseVerdict, RunOutcome
from patchkit.difftest.targets.ggml import project_targets
from patchkit.difftest.trees import backend_of
from patchkit.ops.common import coverage_findings
from patchkit.ops.common.context import Context
from patchkit.reports.words import sides
from patchkit.verify.gaps import declare_hint
from patchkit.verify.results import CaseResult, PatchVerdict
from patchkit.verify.verification import INCOMPLETE, Verification

_SHOWN_FOR_A_CASE = 3  # failures; the table has them all
_OWN_BUILD = "`patchkit split --run CMD` runs a build of your own on each branch"
_DECLARE = "declare it as [backend.NAME] in upstream.toml"
_UNEARNED = PatchVerdict.UNVERIFIED, PatchVerdict.NOT_REACHED
_ADVICE = {
    PatchVerdict.UNVERIFIED: (
        "lists no case, so nothing shows that it is right",
        'add cases = ["NAME"], ops = ["OP"] or test = "COMMAND"',
    ),
    PatchVerdict.NOT_REACHED: (
        "is not reached: its tests do not run what it changes, or pass by another patch's fix",
        "add a case or a test that does; --coverage shows the lines",
    ),
    PatchVerdict.NEEDLESS: (
        "is perhaps no longer needed: all its cases pass without it",
        "retire it if upstream has the fix; else add a case that shows the fault, or set speed = true",
    ),
    PatchVerdict.NO_FASTER: ("is a speed patch, and made no case faster", ""),
    PatchVerdict.SLOWER: ("is a speed patch, and made a case slower", ""),
}


def warnings(context: Context, verification: Verification, strict: bool) -> list[Problem]:
    doubts = {PatchVerdict.NEEDLESS, PatchVerdict.NO_FASTER}
    if not strict and not verification.options.build_only:  # which runs no case anyway
        doubts.update(_UNEARNED)
    return [
        *(verification.unavailable if _did_anything(verification) else ()),
        *verification.context.warnings,
        *_of_patches(verification, doubts),
        *(() if strict else _never_supported(verification)),
        *(() if strict else verification.report.skipped_tests),
        *(() if strict else _not_compiled(context, verification, strict)),
        *coverage_findings.warnings(verification, strict),
    ]


def error(context: Context, verification: Verification, strict: bool) -> PatchkitError | None:
    report = verification.report
    faults = {PatchVerdict.SLOWER, *(_UNEARNED if strict else ())}
    problems = [
        *report.problems,
        *failures(context, verification, report.results),
        *_of_patches(verification, faults),
    ]
    if strict:
        problems += [*_never_supported(verification), *_not_compiled(context, verification, strict)]
        problems += report.skipped_tests
        problems += coverage_findings.findings(verification)
    if problems:
        return Finding(problems)
    if _did_anything(verification):
        return None
    if report.results or verification.unavailable:
        return CannotRun(verification.unavailable or "no case could run here, so nothing is verified")
    task = "nothing to build" if verification.options.build_only else "no case to run"
    if report.reasons and report.reasons.keys() == report.patch_verdicts.keys():
        reasons = "; ".join(dict.fromkeys(report.reasons.values()))
        return Finding(
            f"there is {task}: {reasons}", hint=f"{_DECLARE}, or give the patch a `test`; {_OWN_BUILD}"
        )
    if verification.options.shard[1] > 1:
        return Finding(f"this shard has {task}", hint="use fewer shards")
    if verification.options.build_only:
        return Finding(f"there is {task}: no patch touches a backend", hint="name one with --backend B")
    if verification.sources.ggml is None or verification.selection.is_only_commands:
        return Finding(
            "there is no case to run, and no test", hint='name one in a patch, as in test = "make check"'
        )
    hint = 'list cases in a patch, as in cases = ["softmax"], or pass --case NAME and --backend B'
    return Finding("there is no case to run on any backend that the patches touch", hint=hint)


def left_out(verification: Verification) -> Iterator[Problem]:
    """The patches that did not fail, though some of their code could not be run."""
    report = verification.report
    for name, verdict in report.patch_verdicts.items():
        if verdict in INCOMPLETE and name in verification.left_out:
            hint = "install what is missing, or test that code elsewhere; --allow-unreached accepts this"
            message = f"{name} is {verdict.value}: {report.reasons[name]}, which it changes or depends on"
            place = verification.plan.patches[name].place
            yield Problem(message, place, hint, kind="not-run", patches=(name,))


def _did_anything(verification: Verification) -> bool:
    if verification.options.build_only:
        is_whole = verification.options.shard[1] == 1
        return any(
            not item.unavailable and (is_whole or item.patches or item.cases)
            for item in verification.selection.work
        )
    return any(result.verdict is not CaseVerdict.NOT_RUN for result in verification.report.results)


def _of_patches(verification: Verification, wanted: set[PatchVerdict]) -> Iterator[Problem]:
    for name, verdict in verification.report.patch_verdicts.items():
        patch = verification.plan.patches[name]
        if verdict in wanted and patch.is_applied:
            message, hint = _ADVICE[verdict]
            if verdict is PatchVerdict.NEEDLESS and (tried := verification.report.processors(name)):
                message += f" on {' and '.join(tried)}, but it may mend another processor"
                hint = f"try that with --device emulated:NAME; if there is none, {hint}"
            elif verdict is PatchVerdict.NEEDLESS and verification.report.is_emulated(name):
                message, hint = (
                    f"{message} on an emulated device",
                    "some faults show only on a GPU, so try one first",
                )
            yield Problem(f"{name} {message}", patch.place, hint, kind=verdict.name.lower(), patches=(name,))


def _never_supported(verification: Verification) -> Iterator[Problem]:
    """No other machine would run these either: a misspelt op looks like this."""
    for name in verification.report.patch_verdicts:
        results = verification.report.results_of(name)
        if results and all(
            it.stock.outcome is it.patched.outcome is RunOutcome.UNSUPPORTED for it in results
        ):
            message = f"every case of {name} is unsupported, before and after"
            place = verification.plan.patches[name].place_of("cases")
            yield Problem(message, place, "", results[0].patched.detail, "unverified", (name,))


def _not_compiled(context: Context, verification: Verification, strict: bool) -> Iterator[Problem]:
    """Where a backend was passed over, its own warning says enough."""
    report, sources = verification.report, verification.sources
    absent = {item.backend.name for item in verification.selection.work if not item.compiles}
    for name, paths in report.not_compiled.items():
        if not strict and all(backend_of(path, sources) in absent for path in paths):
            continue
        message = (
            f"{name} changes {', '.join(paths)}, which {'was' if len(paths) == 1 else 'were'} not compiled"
        )
        hint = "; ".join(dict.fromkeys(_how_to_compile(context, name, path, verification) for path in paths))
        yield Problem(
            message, verification.plan.patches[name].place, hint, kind="not-compiled", patches=(name,)
        )


def _how_to_compile(context: Context, patch: str, path: str, verification: Verification) -> str:
    sources, selection = verification.sources, verification.selection
    owner = backend_of(path, sources)
    if owner and owner not in selection.backends:
        return f"verify has no backend for {owner}: {declare_hint(owner)}, or {_OWN_BUILD}"
    built = {build.backend for build in verification.report.builds_of(patch)}
    for name, backend in selection.backends.items():
        is_left_out = name not in built or (
            project_targets([path], sources) and not verification.options.by_patch
        )
        compiles = backend.builder.touched_by if backend.is_default else backend.builder.owns
        if is_left_out and compiles(path, sources):
            return f"try `{context.command_line('verify', '--backend', name, '--build-only', patch)}`"
    if sources.ggml is None:
        return f"give the patch a `test`, list a case that has it as its `source`, or {_OWN_BUILD}"
    if path.startswith(sources.ggml):
        return f"this machine's build leaves it out, but {_OWN_BUILD}"
    return f"give the patch a `test`, list a case whose `program` is built from it, or {_OWN_BUILD}"


def failures(context: Context, verification: Verification, among: Iterable[CaseResult]) -> Iterator[Problem]:
    by_case: dict[tuple[str, str, tuple[str, ...]], list[CaseResult]] = {}
    for result in among:
        if result.verdict.is_bad:
            by_case.setdefault((result.case.name, result.backend_label, result.patches), []).append(result)
    for results in by_case.values():
        for result in results[:_SHOWN_FOR_A_CASE]:
            fails = "fails before and after" if result.case.is_of_tree else "fails"
            verdict = {CaseVerdict.REGRESSED: "regressed", CaseVerdict.FLAKY: "is flaky"}.get(
                result.verdict, fails
            )
            seed = f", with seed {result.seed}" if result.case.has_function else ""
            message = f"{result.title} on {result.backend_label} {verdict}{seed}"
            hint = f"repeat it with: {context.command_line(*_repeat(result, verification))}"
            place = result.case.listed_at or result.case.place
            yield Problem(message, place, hint, sides(result), result.verdict.value, result.patches)


def _repeat(result: CaseResult, verification: Verification) -> list[str]:
    words = ["verify", "--backend", result.backend]
    if result.emulated:
        words += [
            "--device",
            f"emulated:{result.architecture}"
            if result.architecture
            else verification.options.device or "emulated",
        ]
    if result.alone:
        words += ["--each", *result.patches]
    if result.case.has_function:
        words += ["--case", result.case.id, "--seed", str(result.seed)]
    elif not result.alone and not result.is_guard:
        words += result.patches
    if result.case.options.bench:
        words.append("--bench")
    if verification.options.sanitize:
        words.append("--sanitize")
    return words
