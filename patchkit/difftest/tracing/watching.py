"""Has a stopped program compute its graph three times over the same memory: by node, by group, and whole.

A node alone shows which kernel is wrong. A group lets the backend fuse nodes. The whole graph is what a
plain run computes, and the program goes on with that.
"""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from patchkit.difftest.runs import CaseRun, Cause, Fault, RunOutcome
from patchkit.difftest.tracing.connection import (
    COMPUTE,
    COPY,
    GraphEdge,
    GraphEnd,
    GraphStart,
    OtherThread,
    Part,
    ReadBack,
    Reordered,
    Spool,
    Stop,
    StoppedProgram,
    Unreadable,
    WrongTransfer,
)
from patchkit.difftest.tracing.judging import (
    References,
    Values,
    difference,
    judge,
    native_blocks,
    tolerance_of,
)
from patchkit.difftest.tracing.layout import Faults, misordered, misplaced
from patchkit.difftest.tracing.observations import Observations, Suspect
from patchkit.difftest.tracing.results import Recording
from patchkit.difftest.tracing.stray_writes import WriteGuard
from patchkit.graphs.definitions import FAST_MATH
from patchkit.graphs.evaluation import Array, is_integer
from patchkit.graphs.nodes import ONLY_VIEWS, NodeCall, Signatures, TensorInfo, call_of
from patchkit.graphs.subgraph import Subgraph

_ABORTED = 1  # the status of a graph that the program's own callback stopped
_LONGEST_GROUP = 16
_LAYOUT = "the graph's layout"  # as an op


class NodeStep(NamedTuple):
    """A node that computes, with the views before it."""

    first: int
    end: int
    node: TensorInfo
    call: NodeCall | None  # None if it has no reference


class _GraphFailed(Exception):
    """The backend gave up, and the program is told so."""


@dataclass
class Watcher:
    references: References
    signatures: Signatures
    has_compute_flag: bool  # then backends pass over a node without it
    precise_devices: Collection[str]  # as in Device
    new_faults: Callable[[], tuple[Fault, ...]]
    scratch: Path
    progress: Callable[[int, str, int], AbstractContextManager[Callable[[int], None]]]  # graph, device, nodes
    recording: Recording
    seen: Observations = field(default_factory=Observations)
    running: Suspect | None = None  # if the program dies now
    device: str = ""  # of the latest part

    def watch(self, program: StoppedProgram) -> None:
        self._program = program
        self._watch_stops(program.stops(), None)

    def _watch_stops(self, stops: Iterator[Stop], guard: WriteGuard | None) -> list[TensorInfo]:
        """Up to the end of the graph that has this guard. Gives its nodes as they ran."""
        run: list[TensorInfo] = []
        for stop in stops:
            match stop:
                case GraphStart():
                    self.seen.has_callback |= stop.has_callback
                    self._watch_graph(stop, stops)
                case Part() if guard:
                    self._guard = guard
                    run += filter(self._is_computed, stop.nodes)
                    self._watch_part(stop)
                case GraphEnd():
                    break
                case OtherThread():
                    self.seen.has_threads = True
                case WrongTransfer(call, detail):
                    wrong = CaseRun(RunOutcome.WRONG, detail)
                    self.seen.add(Suspect("", self.seen.graphs + (not guard), [call], None, wrong))
                case Reordered(given, left):
                    order = [*filter(self._is_computed, left)]
                    self._note_layout(misordered(given, order), self.seen.graphs + 1)
                case GraphEdge() | ReadBack():
                    self.recording.add(self._program, stop, self.seen.graphs)
        return run

    def _watch_graph(self, graph: GraphStart, stops: Iterator[Stop]) -> None:
        self._has_failed, nodes = False, [*filter(self._is_computed, graph.nodes)]
        guard = WriteGuard(self._program, graph, nodes, self._note_stray_write)
        self._note_layout(misplaced(graph.nodes), first := self.seen.graphs + 1)
        self._note_layout(misordered(graph.nodes, self._watch_stops(stops, guard)), first)
        if not (guard.finish() or self._has_failed):
            self.seen.unchecked["a graph whose nodes did not all run"] += 1

    def _watch_part(self, part: Part) -> None:
        if self.running:  # it caught an exception, or that graph was another process's
            self.seen.add(replace(self.running, run=CaseRun(RunOutcome.CRASH, "the node never ended")))
        self._nodes, self.device, self.running, failures = *part, None, self.seen.failures
        self.seen.graphs += 1
        self._all = steps = [*self._steps(part.nodes)]
        self._guard.start_part(part.nodes)
        groups = [*_groups(steps)]
        # A node that is not known may write anywhere, so it must not run twice.
        repeats = len(groups) > 1 and all(step.call for step in steps)
        progress = self.progress(self.seen.graphs, part.device, len(steps))
        with progress as advance, suppress(_GraphFailed), self._saved(steps if repeats else ()) as restore:
            for group in groups:
                self._watch_group(group)
                advance(len(group))
            with self._guard.again([it.node for it in steps] * repeats):
                if repeats and failures == self.seen.failures:
                    self._watch_together(groups, restore, {})
                elif repeats:
                    restore()
                    self._compute(steps, {})

    def _is_computed(self, node: TensorInfo) -> bool:
        is_asked_for = node.flags & COMPUTE or node.op == COPY or not self.has_compute_flag
        return bool(is_asked_for) and node.op not in ONLY_VIEWS and 0 not in node.ne

    def _steps(self, nodes: Sequence[TensorInfo]) -> Iterator[NodeStep]:
        first = 0
        for end, node in enumerate(nodes, 1):
            if self._is_computed(node):
                call = call_of(node, self.signatures)
                reference = call and self.references.get(call.function)
                yield NodeStep(first, end, node, call if reference and not reference.writes else None)
                first = end

    def _watch_group(self, steps: Sequence[NodeStep]) -> None:
        values, failures = dict[TensorInfo, Array](), self.seen.failures
        with self._saved(steps if len(steps) > 1 else ()) as restore:
            for step in steps:
                self._watch_node(step, values)
            if len(steps) > 1 and failures == self.seen.failures:
                with self._guard.again([it.node for it in steps]):
                    self._watch_together([[it] for it in steps], restore, values)

    def _watch_node(self, step: NodeStep, values: dict[TensorInfo, Array]) -> None:
        node, seen = step.node, self.seen
        seen.shapes.setdefault(node.form, node)
        self._read_operands(step, values)
        self._alone = self._suspect([step], values)
        with self._guard.around(node, bool(step.call)):
            self._compute([step], values)
        if not step.call:
            seen.unchecked[node.op] += 1
        elif self._check([step], values, [node]) is not None:
            seen.nodes[self.device] += 1

    def _watch_together(
        self, parts: Sequence[Sequence[NodeStep]], restore: Callable[[], None], values: Values
    ) -> None:
        """The parts have just run, one by one. Where they give other values together, those are checked."""
        steps, ends = [it for part in parts for it in part], [*accumulate(map(len, parts))]

        def run(*cuts: int) -> None:
            restore()
            for start, end in pairwise([0, *cuts]):
                if start < end:
                    self._compute(steps[start:end], values)

        def differs(*cuts: int) -> TensorInfo | None:
            """The first result that changes if they are not cut there."""
            run(*cuts)
            with self._snapshot(_results(steps, cuts[-1])) as changed:
                run(cuts[-1])
                return changed()

        def differs_after(known: int, end: int) -> TensorInfo | None:
            return differs(known, *(it for it in ends if known < it < end), end)

        with ExitStack() as stack:
            unlike_checked = stack.enter_context(self._snapshot(_results(steps)))
            run(len(steps))
            if not unlike_checked():
                return
            changed = stack.enter_context(self._snapshot(_results(steps)))
            run(*ends)
            if node := unlike_checked():  # as when a backend rewrites the graph
                self._note_race(node, "once the nodes had run together")
                run(len(steps))
                return
            known = 0  # so many steps are right when they run together
            while known < len(steps) and (node := differs_after(known, len(steps))):
                end = bisect_left(
                    range(len(steps)), True, known + 1, key=lambda it: bool(differs_after(known, it))
                )
                # The fewest nodes that show it have the tightest tolerance.
                starts = range(end - 1, -1, -1)[:_LONGEST_GROUP]
                start = next((it for it in starts if not differs(it, end)), end - 1)
                fused, operands = steps[start:end], dict[TensorInfo, Array]()
                run(start)
                for step in fused:
                    self._read_operands(step, operands)
                    self._compute([step], operands)
                outputs = [it.node for it in fused if it.node in _results(steps, end)]
                # A race may not happen each time, so only values that did differ can clear these nodes.
                if differs_after(known, end) not in outputs:
                    self._note_race(node, "when the nodes ran together")
                elif self._check(fused, operands, outputs):
                    known = end
                    continue
                run(len(steps))
                return
            self._note_race(changed(), "when the same nodes ran again")

    def _read_operands(self, step: NodeStep, values: dict[TensorInfo, Array]) -> None:
        with suppress(Unreadable):
            for operand in step.call.operands if step.call else ():
                if step.call and operand is not step.call.destination and 0 not in operand.ne:
                    values[operand] = self._blocks(operand)

    def _check(self, steps: Sequence[NodeStep], values: Values, outputs: Iterable[TensorInfo]) -> bool | None:
        """Whether what they have just computed is right. None if that cannot be told."""
        suspect, ops = self._suspect(steps, values), "+".join(it.node.op for it in steps)
        assert suspect.subgraph
        try:
            results = {it: self._blocks(it) for it in outputs}
            found = judge(suspect.subgraph, results, self.references)
        except Unreadable:
            self.seen.unchecked[ops] += 1
            return None
        if found.fault:
            run = CaseRun(RunOutcome.WRONG, found.fault)
            self.seen.add(replace(suspect, run=run, is_overflow=found.is_overflow, wrong=found.wrong))
            return False
        if found.has_nan:
            self.seen.unchecked[f"{ops} where float64 gives NaN"] += 1
            return None
        suspect = replace(suspect, subgraph=found.piece, run=CaseRun(RunOutcome.PASS), error=found.error)
        worst = self.seen.least_accurate.get(suspect.kind)
        if found.error > (worst.error if worst else FAST_MATH):
            self.seen.least_accurate[suspect.kind] = suspect
        return True

    def _compute(self, steps: Sequence[NodeStep], values: Values) -> None:
        self.running = suspect = self._suspect(steps if len(steps) <= _LONGEST_GROUP else (), values)
        first, end = steps[0].first, len(self._nodes) if len(steps) == len(self._all) else steps[-1].end
        # Guards take a copy of each result, and an op that is not known may have its address.
        status, overrun = self._program.compute(first, end, bool(suspect.subgraph))
        self.running = None
        self.seen.add_faults(suspect, self.new_faults())
        if overrun:
            run = CaseRun(RunOutcome.WRONG, f"it wrote {overrun}", cause=Cause.STRAY_WRITE)
            self.seen.add(replace(suspect, run=run))
        if status == _ABORTED:
            self.seen.unchecked["a graph that the program stopped"] += 1
        elif status:
            self.seen.add(
                replace(suspect, run=CaseRun(RunOutcome.CRASH, f"the graph failed with status {status}"))
            )
        if status:
            self._has_failed = True
            self._guard.give_up()
            raise _GraphFailed

    def _note_stray_write(self, detail: str, culprit: TensorInfo | None) -> None:
        run = CaseRun(RunOutcome.WRONG, detail, cause=Cause.STRAY_WRITE)
        if culprit and culprit.op == COPY:
            self.seen.add(Suspect(self.device, self.seen.graphs, [culprit], None, replace(run, cause=None)))
        else:
            self.seen.add(replace(self._alone if culprit else self._suspect((), {}), run=run))

    def _note_layout(self, faults: Faults, graph: int) -> None:
        for tensor, detail in faults:
            run, place = (
                CaseRun(RunOutcome.WRONG, f"{tensor.title}: {detail}"),
                replace(tensor, op=_LAYOUT, src=[]),
            )
            self.seen.add(Suspect("", graph, [place], None, run))

    def _note_race(self, node: TensorInfo | None, when: str) -> None:
        if node:
            run = CaseRun(RunOutcome.WRONG, f"{node.title} had other values {when}")
            self.seen.add(replace(self._suspect((), {}), run=run))

    def _suspect(self, steps: Sequence[NodeStep], values: Values) -> Suspect:
        device, calls = self.device, [it.call for it in steps if it.call]
        suspect = Suspect(device, self.seen.graphs, [it.node for it in steps], None)
        if calls:
            options = tolerance_of(calls, self.references, device, device in self.precise_devices)
            suspect.subgraph = Subgraph.of(calls, values, **options).on(device)
        return suspect

    @contextmanager
    def _spooled(self, tensors: Iterable[TensorInfo]) -> Iterator[dict[TensorInfo, Callable[[], Array]]]:
        with tempfile.SpooledTemporaryFile(1 << 24, dir=str(self.scratch)) as file:
            yield {it: Spool(file).put(self._program.held(it)) for it in tensors}

    @contextmanager
    def _snapshot(self, tensors: Iterable[TensorInfo]) -> Iterator[Callable[[], TensorInfo | None]]:
        """Gives what finds the first of them that has since changed by more than float32's rounding."""
        with self._spooled(tensors) as saved:
            yield lambda: next((it for it, raw in saved.items() if not self._agrees(it, raw())), None)

    @contextmanager
    def _saved(self, steps: Sequence[NodeStep]) -> Iterator[Callable[[], None]]:
        """Gives what undoes these steps. A right result that stayed would hide a read that is too early."""

        def restore() -> None:
            for tensor, raw in saved.items():
                self._program.write(tensor, raw())

        with self._spooled(_outermost(it.node for it in steps)) as saved:
            yield restore

    def _blocks(self, tensor: TensorInfo) -> Array:
        return native_blocks(tensor, self._program.read(tensor), self._program.is_big_endian)

    def _agrees(self, tensor: TensorInfo, before: Array) -> bool:
        now = self._program.held(tensor)
        return difference((tensor, before), (tensor, now), self._program.is_big_endian) <= FAST_MATH


def _outermost(tensors: Iterable[TensorInfo]) -> Iterator[TensorInfo]:
    """Those that lie within no other."""
    reached = 0, 0
    for it in sorted(tensors, key=lambda it: (it.buffer, it.data, -it.nbytes)):
        if (end := (it.buffer, it.data + it.nbytes)) > reached:
            reached = end
            yield it


def _results(steps: Sequence[NodeStep], end: int | None = None) -> list[TensorInfo]:
    """The nodes before `end` whose memory has not been given away by then."""
    last_read = {
        source.viewed: number
        for number, it in enumerate(steps)
        for source in it.node.src
        if source and source is not it.node
    }
    done = steps[:end]
    return [it.node for it in done if it.node.is_output or last_read.get(it.node, len(steps)) >= len(done)]


def _groups(steps: Sequence[NodeStep]) -> Iterator[list[NodeStep]]:
    """One ends at a result that cannot be fused away, since it is read twice or the program wants it."""
    readers = Counter(
        source.viewed for it in steps for source in it.node.src if source and source is not it.node
    )
    group: list[NodeStep] = []
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        group.append(step)
        node = step.node
        is_plain = node.is_packed and node.block == 1 and not (node.view_src or is_integer(node.type))
        goes_on = is_plain and readers[node] == 1 and not node.is_output and len(group) < _LONGEST_GROUP
        if not (goes_on and step.call and following and following.call):
            yield group
            group = []
