"""Whether a verdict is a patch's own: its tests reach it, and nothing else explains how they end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from patchkit.difftest.engine import Engine
from patchkit.difftest.planting import reach_by_planting
from patchkit.difftest.reach import Span, reach, together
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, CaseVerdict, Cause, Comparison, Reach, RunOutcome
from patchkit.difftest.target import Target
from patchkit.verify.hunk_lines import spans_of
from patchkit.verify.pairs import PatchedTree
from patchkit.verify.results import CaseResult


def reach_of(
    name: str, patched: PatchedTree, side: Side, results: Sequence[Comparison], engine: Engine
) -> Reach:
    """If any of these results is a fix, it is those that must reach the patch."""
    target, fixes = side.target, [it for it in results if it.verdict.is_fix]
    deciding = fixes or [it for it in results if not it.case.options.bench] or results
    cases = [*{it.case.id: it.case for it in sorted(deciding, key=lambda it: it.patched.seconds)}.values()]
    spans = spans_on(target, patched, name)
    if not target.builder.is_opaque:
        found = reach(side, deciding, spans, needs_all=not fixes)
    elif fixes:
        found = Reach.OUTCOME
    else:
        found = together({reach_by_planting(engine, target, side.variant, cases, it) for it in spans}, True)

    # Another patch may be what makes the tests pass, or what makes this one needed.
    pair = patched.less(name)
    others = (it for it, file in pair.before.changes.items() if file != patched.pair.before.tree.get(it))
    has_others = pair.after is not patched.pair.after or any(
        target.builder.touched_by(path, pair.after.sources) for path in others
    )
    if fixes and found is not Reach.NONE:
        again = (it for case in cases for it in engine.compare(pair, target, [case]).results)
        lacks = Cause.NO_BUILD, Cause.NO_TEST
        if has_others and not any(it.verdict.is_fix or it.stock.cause in lacks for it in again):
            return Reach.NONE
        return found if found is Reach.LINES else Reach.OUTCOME
    if found.is_whole and has_others and not patched.plan.patches[name].speed:
        ran = [it for it in engine.compare(pair, target, cases).results if not it.part]
        return found if all(it.verdict is CaseVerdict.KEPT for it in ran) else Reach.OUTCOME
    return found


def unless_weakened(result: CaseResult, patched: PatchedTree, target: Target, engine: Engine) -> CaseResult:
    """A fix must still be one once stock has the changes to what may be the test's harness."""
    pair = patched.pair
    for name in result.patches if result.verdict.is_fix else ():
        own = patched.plan.changes([name])
        paths = sorted(patched.plan.paths_of(name) & own.keys())
        if harness := [path for path in paths if target.builder.may_be_harness(path, pair.after.tree)]:
            listed = [path for path in paths if path not in pair.before.tree]  # a build may name new files
            changes = {**pair.before.changes, **{path: own[path] for path in (*harness, *listed)}}
            label = f"{pair.before.label} with only {', '.join(harness)} of {name}"
            before = replace(pair.before, label=label, changes=changes)
            [again] = engine.compare(replace(pair, before=before), target, [result.case]).results
            if not again.verdict.is_fix:
                why = f"it does not fail on {label}, which may change the test and not the code"
                return replace(result, stock=CaseRun(RunOutcome.NOT_RUN, why, cause=Cause.NO_TEST))
    return result


def spans_on(target: Target, patched: PatchedTree, name: str) -> list[Span]:
    """Less those in test files, which go to both sides."""
    builder, sources = target.builder, patched.pair.after.sources
    spans = spans_of(patched.plan, name)
    return [it for it in spans if builder.touched_by(it.file, sources) and not builder.is_test(it.file)]
