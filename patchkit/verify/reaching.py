"""Whether a patch's tests reach it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from patchkit.difftest.engine import Engine
from patchkit.difftest.reach import Span, reach
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, Cause, Comparison, Reach, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.targets.command.shared_files import SharedFiles
from patchkit.verify.hunk_lines import spans_of
from patchkit.verify.pairs import PatchedTree
from patchkit.verify.results import CaseResult


def reach_of(
    name: str,
    patched: PatchedTree,
    side: Side,
    results: Sequence[Comparison],
    engine: Engine,
    tests: SharedFiles,
) -> Reach:
    """If any of these results is a fix, it is those that must reach the patch. `tests` go to both sides."""
    target, fixes = side.target, [it for it in results if it.verdict.is_fix]
    if counts_lines := bool(target.device.ggml_name):
        spans = spans_on(target, patched, name)
    else:
        spans = [Span(path) for path in sorted(patched.plan.paths_of(name)) if path not in tests]
    small = [it for it in results if not it.case.options.bench] or results
    found = reach(side, fixes or small, spans, needs_all=not fixes)
    if not fixes and found is Reach.FILES:  # a build reads files that no test runs
        opened = {path for it in results for path in it.patched.used - it.patched.only_built}
        built = {path for it in results for path in it.patched.only_built} - opened
        return Reach.COMPILED if any(it.file in built for it in spans) else found
    if not fixes or (counts_lines and found in (Reach.LINES, Reach.NONE)):
        return found
    # No line can be counted, so it must be this patch that makes the difference.
    pair, stock = patched.less(name), patched.pair.before.tree
    others = {path: file for path, file in pair.before.changes.items() if file != stock.get(path)}
    used = {path for it in fixes for path in it.patched.used}
    read = {path for build in side.builds.values() for path in build.read}
    # An edit to a file that was never read made none, and nor did a new file of a backend that was not built.
    is_told = not counts_lines and found is Reach.FILES
    if pair.after is patched.pair.after and all(
        is_told and file and path not in (used if path in stock else read) for path, file in others.items()
    ):
        return Reach.OUTCOME
    again = engine.compare(pair, target, [*{it.case.id: it.case for it in fixes}.values()]).results
    is_needed = any(it.verdict.is_fix or it.stock.cause in (Cause.NO_BUILD, Cause.NO_TEST) for it in again)
    return Reach.OUTCOME if is_needed else Reach.NONE


def unless_weakened(
    result: CaseResult, patched: PatchedTree, target: Target, engine: Engine, tests: SharedFiles
) -> CaseResult:
    """A command shows no fix if it passes once stock has only the changes to what may be its harness."""
    pair = patched.pair
    for name in result.patches if result.verdict.is_fix else ():
        own = patched.plan.changes([name])
        paths = sorted(patched.plan.paths_of(name) & own.keys())
        if harness := {path: own[path] for path in paths if tests.may_be_harness(path, pair.after.tree)}:
            label = f"{pair.before.label} with only {', '.join(harness)} of {name}"
            before = replace(pair.before, label=label, changes={**pair.before.changes, **harness})
            [again] = engine.compare(replace(pair, before=before), target, [result.case]).results
            if again.stock.outcome is RunOutcome.PASS:
                why = f"it passes on {label}, which may change the test and not the code"
                return replace(result, stock=CaseRun(RunOutcome.NOT_RUN, why, cause=Cause.NO_TEST))
    return result


def spans_on(target: Target, patched: PatchedTree, name: str) -> list[Span]:
    sources = patched.pair.after.sources
    return [it for it in spans_of(patched.plan, name) if target.builder.touched_by(it.file, sources)]
