"""Whether a verdict is a patch's own: its tests reach it, and nothing else explains how they end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from patchkit.core.planning.options import needed_by
from patchkit.difftest.cases import Case
from patchkit.difftest.engine import Engine
from patchkit.difftest.planting import reach_by_planting
from patchkit.difftest.reach import Span, reach, together
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, CaseVerdict, Cause, Comparison, Reach, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.trees import Pair
from patchkit.verify.edited_tests import EditedTests
from patchkit.verify.hunk_lines import spans_of
from patchkit.verify.pairs import Pairs, PatchedTree
from patchkit.verify.results import CaseResult
from patchkit.verify.selection import Selection


@dataclass(frozen=True)
class Credit:
    """Asks what is due to one patch of a tree, on one target."""

    name: str
    patched: PatchedTree
    target: Target
    engine: Engine
    pairs: Pairs
    selection: Selection

    @cached_property
    def _alone(self) -> Pair:
        return self.pairs.alone(self.name).pair

    def reach(self, side: Side, results: Sequence[Comparison]) -> Reach:
        """If any of these results is a fix, it is those that must reach the patch."""
        is_speed = self.patched.plan.patches[self.name].speed  # then its timings judge it
        fixes = [it for it in results if it.verdict.is_fix and not is_speed]
        deciding = fixes or [it for it in results if not it.case.options.bench] or results
        quickest_first = sorted(deciding, key=lambda it: it.patched.seconds)
        cases = [*{it.case.id: it.case for it in quickest_first}.values()]
        spans, builder = spans_on(self.target, self.patched, self.name), self.target.builder
        # A command may check prose and comments too. In Python, that would be a doctest checking itself.
        paths = self.patched.plan.patches[self.name].paths if builder.is_opaque and fixes else ()
        if not spans and all(builder.is_test(it) or it.endswith(".py") for it in paths):
            return Reach.NONE
        if not builder.is_opaque:
            found = reach(side, deciding, spans, needs_all=not (fixes or is_speed))
        elif fixes:
            found = Reach.OUTCOME
        else:
            facts = {reach_by_planting(self.engine, self.target, side.variant, cases, it) for it in spans}
            found = together(facts, needs_all=True)
        if fixes:
            return found if found is Reach.NONE else self._of_fix(found, cases)
        if not found.is_whole or is_speed:
            return found
        if self._leaves_out_tests(results):
            return Reach.SOME_TESTS
        return Reach.NEEDED if self._is_needed_by_others() else found

    def _of_fix(self, found: Reach, cases: Sequence[Case]) -> Reach:
        """It may be another patch that makes the tests pass."""
        by_itself = self._each(self._alone, cases)
        if not self._has_others(self.patched.pair) or any(it.verdict.is_fix for it in by_itself):
            return found if found is Reach.LINES else Reach.OUTCOME
        is_needed = any(map(_needs, self._each(self.patched.less(self.name), cases)))
        return Reach.WITH_OTHERS if is_needed else Reach.NONE

    def _leaves_out_tests(self, results: Sequence[Comparison]) -> bool:
        """The one that would show the fault may be skipped, or the patch may have edited it."""
        runs = (run for it in results for run in (it.stock, it.patched))
        pair, placed = self.patched.pair, self.patched.plan.placements[self.name].placed
        is_test = self.target.builder.is_test
        edits = [it for it in placed if is_test(it.hunk.file) and it.hunk.file in pair.before.tree]
        if any(run.may_skip or RunOutcome.NOT_RUN in run.parts.values() for run in runs) or not all(
            it.change and {*it.change.removed_lines} <= {*it.change.added_lines} for it in edits
        ):
            return True
        # Code that is taken for a test goes to stock with its fix.
        old = {it.hunk.file: pair.before.tree[it.hunk.file] for it in edits}
        unedited = replace(pair, after=pair.after.with_changes(old))
        return any(
            it.stock.outcome.is_failure for it in self._each(unedited, (it.case for it in results if old))
        )

    def _is_needed_by_others(self) -> bool:
        """In any tree that `apply` can give."""
        plan = self.pairs.plan
        if any(self.name in patch.requires for patch in plan.applied):
            return True
        own = needed_by(plan, self.name)
        for options in {frozenset(own | needed_by(plan, patch.name)) for patch in plan.applied}:
            tree = self.pairs.series([self.name], options)
            if self._has_others(tree.pair):
                cases = self.selection.tests_on(self.target, tree.plan.applied)
                if any(map(_needs, self.engine.compare(tree.less(self.name), self.target, cases).results)):
                    return True
        return False

    def masked(self, results: Sequence[Comparison]) -> Iterator[Comparison]:
        """Regressions that another patch's change to the harness hides."""
        pair, alone = self.patched.pair, self._alone
        kept = [it.case for it in results if it.verdict is CaseVerdict.KEPT]
        if self._harness(it for it, file in pair.after.changes.items() if file != alone.after.tree.get(it)):
            yield from (it for it in self._each(alone, kept) if it.verdict is CaseVerdict.REGRESSED)

    def fails_stocks_tests(self, results: Sequence[Comparison]) -> Iterator[Comparison]:
        """What a patch that changes only tests makes of them counts as stock's."""
        plan, pair, is_test = self.patched.plan, self.patched.pair, self.target.builder.is_test
        code = {it.name for it in plan.applied if not all(map(is_test, it.paths))}
        meant = plan.view(name for name in plan.patches if code.isdisjoint(plan.closure([name])))
        stock = pair.before.tree if self.patched.is_alone else meant
        edited = [it for it, file in pair.after.changes.items() if it in stock and file != stock[it]]
        old = {it: stock[it] for it in sorted([*filter(is_test, edited), *self._harness(edited)])}
        tests = EditedTests(pair, old, is_test, lambda pair, case: next(self._each(pair, [case])))
        return tests.broken(results)

    def with_harness(self, result: CaseResult) -> CaseResult:
        """A fix must be one also once stock has the patch's changes to what may be the test's harness."""
        stock, pair = result.stock, self.patched.pair
        lacks_test = stock.cause is Cause.NO_TEST and not any(it.is_failure for it in stock.parts.values())
        if not (result.verdict.is_fix or (lacks_test and result.patched.outcome is RunOutcome.PASS)):
            return result
        own = self.patched.plan.changes([self.name])
        paths = sorted(self.patched.plan.paths_of(self.name) & own.keys())
        new = [path for path in paths if path not in pair.before.tree]  # a build may name them
        # Beside an edit to the code, a new file may be the test, under a name that does not say so.
        edits_code = any(it.file not in new for it in spans_on(self.target, self.patched, self.name))
        unknown = filter(self.target.builder.may_be_test, new if edits_code else ())
        if not (harness := self._harness(paths) or [*unknown]):
            return result
        label = f"{pair.before.label} with only {', '.join(harness)} of {self.name}"
        before = pair.before.with_changes({path: own[path] for path in (*harness, *new)}, label)
        [again] = self._each(replace(pair, before=before), [result.case])
        if again.verdict.is_fix:
            return replace(result, stock=again.stock)
        why = f"it does not fail on {label}, which may change the test and not the code"
        return replace(result, stock=CaseRun(RunOutcome.NOT_RUN, why, cause=Cause.NO_TEST))

    def _harness(self, paths: Iterable[str]) -> list[str]:
        return [it for it in paths if self.target.builder.may_be_harness(it, self.patched.pair)]

    def _has_others(self, pair: Pair) -> bool:
        """Whether it differs from the patch alone in anything that the target reads."""
        return any(
            one.tree.get(path) != other.tree.get(path) and self.target.builder.touched_by(path, one.sources)
            for one, other in ((pair.before, self._alone.before), (pair.after, self._alone.after))
            for path in {*one.changes, *other.changes}
        )

    def _each(self, pair: Pair, cases: Iterable[Case]) -> Iterator[Comparison]:
        """One at a time, since the first often tells."""
        return (it for case in cases for it in self.engine.compare(pair, self.target, [case]).results)


def _needs(result: Comparison) -> bool:
    """Whether the test does not get by without the change."""
    is_lost = result.stock.cause in (Cause.NO_BUILD, Cause.NO_TEST)
    return result.verdict.is_fix or (is_lost and result.patched.outcome is RunOutcome.PASS)


def spans_on(target: Target, patched: PatchedTree, name: str) -> list[Span]:
    """Less those in test files, which go to both sides."""
    builder, sources = target.builder, patched.pair.after.sources
    spans = spans_of(patched.plan, name) if patched.plan.patches[name].is_applied else ()
    return [it for it in spans if builder.touched_by(it.file, sources) and not builder.is_test(it.file)]
