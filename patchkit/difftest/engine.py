"""Stock against patched. Cases, graphs and commands all get their verdicts here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from patchkit.core.errors import BadInput, CannotRun, Finding
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case
from patchkit.difftest.parts import compare_faults, is_new_op, split_by_outcome
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, Cause, Comparison, RunOutcome
from patchkit.difftest.target import BuildRequest, Target
from patchkit.difftest.tools import BuildFailed, excerpt
from patchkit.difftest.trees import Pair, Variant

_REPEATS = 2  # of each side, before a difference between them counts
_MOST_REPEATS = 7  # of a fix that is quick to run: luck then gives one at most 1 time in 65,536
_PATIENCE = 1 / 20  # the part of a test's time limit that those may take
_ROUNDS = 3  # of timing


class UpstreamDoesNotBuild(CannotRun):
    """With no change applied, so the machine is at fault."""


@dataclass
class Compared:
    """What came of one pair on one target."""

    after: Side
    results: list[Comparison] = field(default_factory=list)
    failure: BuildFailed | None = None  # the change's fault; then nothing ran


@dataclass
class Engine:
    context: BuildContext
    runner: Runner
    bench: bool = False
    full: bool = False

    def side(
        self, pair: Pair, target: Target, cases: Sequence[Case], is_stock: bool = False, runs: bool = True
    ) -> Side:
        """It is not built yet."""
        request = BuildRequest(cases, files=pair.files, bench=self.bench, full=self.full)
        request = replace(request, only_builds=not runs, after=pair.after if is_stock else None)
        return Side(target, pair.before if is_stock else pair.after, request, self.context, self.runner)

    def built_sides(self, pair: Pair, target: Target, cases: Sequence[Case]) -> tuple[Side, Side]:
        """For graphs, which need both. Raises BuildFailed if the patched side does not build."""
        before, after = (self.side(pair, target, cases, is_stock) for is_stock in (True, False))
        if unbuilt := self._build_stock(before):
            raise Finding(f"{pair.before.label} does not build for {target.name}", detail=unbuilt.detail)
        return before, after.build()

    def compare(
        self,
        pair: Pair,
        target: Target,
        cases: Sequence[Case],
        timed: Collection[str] = (),
        programs: Collection[str] = (),
        why_not_run: str = "",
    ) -> Compared:
        """Build both sides, and run the tests on each. With `why_not_run`, only the patched side is built.

        `timed` has the ids of the tests to time, and `programs` are more targets of CMake to build.
        """
        skipped = {case.id: target.skip_reason(case, pair.after) for case in cases}
        runnable = [case for case in cases if not skipped[case.id]]
        of_tree = [case for case in runnable if case.is_of_tree]
        before = self.side(pair, target, of_tree, is_stock=True, runs=not why_not_run)
        after = self.side(pair, target, runnable, runs=not why_not_run)
        compared = Compared(replace(after, programs=programs))
        runs: dict[str, tuple[CaseRun, CaseRun]] = {}
        not_run = CaseRun(RunOutcome.NOT_RUN, why_not_run)
        try:
            unbuilt = self._build_stock(before) if before.request.cases and not why_not_run else None
            compared.after.build()
            if not why_not_run:
                runs = self._run(runnable, unbuilt or before, compared.after, timed)
        except BuildFailed as failure:
            self._build_stock(before)  # it raises if the change is not to blame
            compared.failure = failure
            not_run = CaseRun(RunOutcome.NOT_RUN, "the build failed", cause=Cause.NO_BUILD)
        for case in cases:
            neither = CaseRun(RunOutcome.NOT_RUN, skipped[case.id]) if skipped[case.id] else not_run
            stock, patched = runs.get(case.id, (neither, neither))
            result = self._result(case, target, stock, patched)
            compared.results += self._of_op(result, pair) if case.is_ops_test else [_weighed(result)]
        return compared

    def build_failure(self, pair: Pair, target: Target) -> BuildFailed | None:
        """If the change breaks the build."""
        return self.compare(pair, target, (), why_not_run="only built").failure

    def pass_over(self, pair: Pair, target: Target, cases: Sequence[Case], why: str = "") -> Compared:
        """Build and run nothing. With no reason given, each test has its own."""
        runs = [(it, CaseRun(RunOutcome.NOT_RUN, why or target.skip_reason(it, pair.after))) for it in cases]
        return Compared(self.side(pair, target, ()), [self._result(it, target, run, run) for it, run in runs])

    def _result(self, case: Case, target: Target, stock: CaseRun, patched: CaseRun) -> Comparison:
        result = Comparison(case, target.name, stock, patched, seed=self.runner.seed)
        emulated = target.is_emulated or patched.is_emulated
        return replace(result, emulated=emulated, architecture=target.device.architecture)

    def _build_stock(self, before: Side) -> CaseRun | None:
        """If it does not build, this gives what stands for its runs. Raises if upstream does not either."""
        try:
            before.build()
        except BuildFailed as failure:
            upstream = Variant("upstream", before.variant.sources, {})
            try:
                replace(before, variant=upstream).with_request(after=upstream).build()
            except BuildFailed as own:
                message = f"upstream itself does not build for {before.target.name} here: {own}"
                raise UpstreamDoesNotBuild(message, detail=excerpt(own)) from None
            detail = f"the build failed\n{excerpt(failure)}"
            return CaseRun(RunOutcome.UNSUPPORTED, detail, cause=Cause.NO_BUILD)
        return None

    def _run(
        self, cases: Sequence[Case], before: Side | CaseRun, after: Side, timed: Collection[str]
    ) -> dict[str, tuple[CaseRun, CaseRun]]:
        """A failure runs again once the other side has run. The order turns round each time."""
        runs: dict[tuple[str, Side], CaseRun] = {}

        def tasks(cases: Sequence[Case]) -> list[tuple[Case, Side]]:
            on_stock = [(case, before) for case in cases if case.is_of_tree and isinstance(before, Side)]
            return on_stock + [(case, after) for case in cases]

        def both(case: Case) -> tuple[CaseRun, CaseRun]:
            stock = before if case.is_of_tree else after
            return runs[case.id, stock] if isinstance(stock, Side) else stock, runs[case.id, after]

        for attempt in range(1 + _MOST_REPEATS):
            due = tasks([case for case in cases if not attempt or attempt <= _repeats(case, *both(case))])
            due = due[::-1] if attempt % 2 else due
            for (case, side), found in zip(due, self._observe(due, attempt), strict=True):
                found = found if case.id in timed else replace(found, counts=None)
                runs[case.id, side] = _agreed(runs[case.id, side], found) if attempt else found
        # Stock and patched take turns, so that a drift in the machine's speed falls on both.
        wanted = (it for it in cases if it.id in timed and not it.options.program)
        turns = [task for case in wanted if not after.target.is_emulated for task in tasks([case]) * _ROUNDS]
        turns = [(case, side) for case, side in turns if runs[case.id, side].outcome is RunOutcome.PASS]
        timed_tasks = [side.task(case) for case, side in turns]
        timings = self.runner.launch(after.target, timed_tasks, "timing", bench=True)
        for (case, side), found in zip(turns, timings, strict=True):
            runs[case.id, side] = _agreed(runs[case.id, side], found)
        return {case.id: both(case) for case in cases}

    def _observe(self, tasks: Sequence[tuple[Case, Side]], attempt: int) -> list[CaseRun]:
        """A test that needs what its build left out is tried again, on a build that has it."""
        if not tasks:
            return []
        runs = self.runner.run(tasks[0][1].target, [side.task(case) for case, side in tasks], attempt)
        stopped = [(task, found) for task, found in zip(tasks, runs, strict=True) if found.needs]
        for side in dict.fromkeys(side for (_, side), _ in stopped):
            side.grow([(case, found) for (case, its), found in stopped if its is side])
        again = iter(self._observe([task for task, _ in stopped], attempt))
        return [next(again) if found.needs else found for found in runs]

    def _of_op(self, result: Comparison, pair: Pair) -> list[Comparison]:
        """To lack an op's tests is a fault of stock's only if it lacks the op too."""
        case = result.case
        if result.patched.cause is Cause.NO_TEST:
            raise BadInput(result.patched.detail, case.listed_at, hint="spell ops as in MUL_MAT or GELU_ERF")
        has_run = result.patched.outcome is not RunOutcome.NOT_RUN
        is_new = has_run and is_new_op(case.op, pair.before, pair.after)
        faults, shared = compare_faults(result, pair.before.tree, pair.after.tree)
        for problem in shared:
            self.context.warn(problem)
        parts = split_by_outcome(result)
        return [*(parts if is_new and result.stock.cause is Cause.NO_TEST else map(_weighed, parts)), *faults]


def _repeats(case: Case, stock: CaseRun, patched: CaseRun) -> int:
    """A pass needs none, and a failure on both sides one."""
    outcomes = {stock.outcome, patched.outcome}
    if outcomes & {RunOutcome.NOT_RUN, RunOutcome.FLAKY}:
        return 0
    if _is_alike(stock.outcome, patched.outcome) and stock.parts == patched.parts:
        return int(patched.outcome.is_failure)
    if patched.outcome is not RunOutcome.PASS:
        return _REPEATS
    affordable = case.options.timeout * _PATIENCE / max(stock.seconds + patched.seconds, 1e-3)
    return max(_REPEATS, int(affordable))


def _is_alike(one: RunOutcome, other: RunOutcome) -> bool:
    """With one bad index, chance decides whether values come out wrong or the process dies."""
    return one is other or (one.is_failure and other.is_failure)


def _agreed(first: CaseRun, again: CaseRun) -> CaseRun:
    """Two runs of a test on one build, as one."""
    if again.outcome is RunOutcome.NOT_RUN and first.outcome is RunOutcome.PASS:
        return again
    parts = {
        name: outcome if _is_alike(outcome, again.parts[name]) else RunOutcome.FLAKY
        for name, outcome in first.parts.items()
        if name in again.parts
    }
    if first.outcome is RunOutcome.FLAKY or _is_alike(first.outcome, again.outcome):
        earlier = first.timing.samples if first.timing else ()
        timing = again.timing and replace(again.timing, samples=earlier + again.timing.samples)
        return replace(first, parts=parts, timing=timing or first.timing)
    failed = again if first.outcome is RunOutcome.PASS else first
    detail = f"{first.outcome.value}, and then {again.outcome.value} on the same build\n{failed.detail}"
    parts = parts if RunOutcome.FLAKY in parts.values() else {}
    return replace(
        failed, outcome=RunOutcome.FLAKY, detail=detail.strip(), headline="", parts=parts, timing=None
    )


def _weighed(result: Comparison) -> Comparison:
    """Only a test that ran on stock can show a fault there, and only one that ran when patched a fix."""
    stock, patched, limit = result.stock, result.patched, result.case.options.timeout
    lacks = stock.outcome is RunOutcome.UNSUPPORTED and stock.cause in (Cause.NO_TEST, Cause.NO_BUILD)
    if patched.outcome is RunOutcome.UNSUPPORTED and patched.cause is Cause.NO_TEST:
        if not lacks:  # the change took it away
            return replace(result, patched=replace(patched, outcome=RunOutcome.WRONG))
        stock, patched = (replace(side, outcome=RunOutcome.NOT_RUN) for side in (stock, patched))
    elif patched.outcome is not RunOutcome.PASS:
        return result
    elif patched.cause is Cause.NO_REFERENCE:
        patched = replace(patched, outcome=RunOutcome.NOT_RUN, detail="an op has no reference but itself")
    elif lacks:
        stock = CaseRun(RunOutcome.NOT_RUN, f"on stock, {stock.detail}", cause=stock.cause)
    elif stock.cause is Cause.DRIVER_LIMIT:
        stock = replace(stock, outcome=RunOutcome.NOT_RUN)
    elif stock.outcome is RunOutcome.CRASH and stock.cause is Cause.TIMEOUT and patched.seconds > limit / 2:
        why = f"on stock, it timed out after {limit:g} s, but patched took over half of that too"
        stock = CaseRun(RunOutcome.NOT_RUN, why, cause=stock.cause)
    elif skipped := [name for name in patched.parts if _is_newly_skipped(name, stock, patched)]:
        why = f"it skips {skipped[0]}, and stock does not"
        patched = replace(patched, outcome=RunOutcome.WRONG, detail=why)
    elif uneven := _uneven(stock, patched):
        why = f"the two sides ran different tests: only one has {uneven[0]}"
        stock = CaseRun(RunOutcome.NOT_RUN, why, parts=stock.parts, cause=Cause.NO_TEST)
    return replace(result, stock=stock, patched=patched)


def _uneven(stock: CaseRun, patched: CaseRun) -> list[str]:
    """Those of a command's tests that the verdict would rest on, and that only one side has."""
    if stock.outcome is RunOutcome.PASS:
        passed = (name for name, it in patched.parts.items() if it is RunOutcome.PASS)
        return [name for name in passed if name not in stock.parts]
    return [name for name, it in stock.parts.items() if it.is_failure and name not in patched.parts]


def _is_newly_skipped(name: str, stock: CaseRun, patched: CaseRun) -> bool:
    """One that stock does not list may be what failed there."""
    unlisted = stock.outcome if stock.outcome.is_failure else RunOutcome.NOT_RUN
    before = stock.parts.get(name, unlisted)
    return patched.parts[name] is RunOutcome.NOT_RUN and before is not RunOutcome.NOT_RUN
