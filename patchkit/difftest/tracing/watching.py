"""Has a stopped program compute its graph three times over the same memory: by node, by group, and whole.

A node alone shows which kernel is wrong. A group lets the backend fuse nodes. The whole graph is what a
plain run computes, and the program goes on with that.
"""

from __future__ import annotations

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import CaseRun, Fault, RunOutcome
from patchkit.difftest.targets.remote.byte_order import swapped
from patchkit.difftest.tracing.connection import Spool, StoppedProgram, Unreadable
from patchkit.difftest.tracing.judging import Judge, Values, decoded
from patchkit.graphs.definitions import FAST_MATH
from patchkit.graphs.evaluation import Array, is_integer, largest
from patchkit.graphs.nodes import ONLY_VIEWS, NodeCall, Signatures, TensorInfo, call_of, outputs_of
from patchkit.graphs.subgraph import Subgraph, blocks_in

_OUTPUT, _COMPUTE = 2, 16  # ggml's flags
_ABORTED = 1  # the status of a graph that the program's own callback stopped
_CRASH = CaseRun(RunOutcome.CRASH)
_LONGEST_GROUP = 16
_DRIFT = 2.0**-6  # of the largest value: how far the rounding of another fusion may move a graph's results


class NodeStep(NamedTuple):
    """A node that computes, with the views before it."""

    first: int
    end: int
    node: TensorInfo
    call: NodeCall | None  # None if it has no reference


@dataclass
class Suspect:
    """The first node of its kind that failed."""

    device: str
    graph: int  # from 1
    nodes: Sequence[TensorInfo]  # that ran together. Empty for a whole graph
    subgraph: Subgraph | None
    run: CaseRun = _CRASH
    is_overflow: bool = False
    times: int = 1

    @property
    def kind(self) -> object:
        types = [(it.op, *(source.type for source in it.src if source)) for it in self.nodes]
        return self.device, *types, self.run.outcome, self.is_overflow, self.run.faults


@dataclass
class Observations:
    graphs: int = 0
    nodes: Counter[str] = field(default_factory=Counter)  # that were checked, by device
    unchecked: Counter[str] = field(default_factory=Counter)  # by op
    unexplained: list[str] = field(default_factory=list)  # results of a whole graph that are not its parts'
    suspects: dict[object, Suspect] = field(default_factory=dict)  # by kind, in the order of execution
    shapes: dict[object, TensorInfo] = field(default_factory=dict)  # a node of each

    def add(self, suspect: Suspect) -> None:
        if (known := self.suspects.setdefault(suspect.kind, suspect)) is not suspect:
            known.times += 1


class _GraphFailed(Exception):
    """The backend gave up, and the program is told so."""


@dataclass
class Watcher:
    judge: Judge
    signatures: Signatures
    has_compute_flag: bool  # then backends pass over a node without it
    precise_devices: Collection[str]  # as in Device
    new_faults: Callable[[], tuple[Fault, ...]]
    scratch: Path
    seen: Observations = field(default_factory=Observations)
    running: Suspect | None = None  # if the program dies now

    def watch(self, program: StoppedProgram, advance: Callable[[int], None]) -> None:
        if self.running:  # it caught an exception, or that graph was another process's
            self.seen.add(replace(self.running, run=CaseRun(RunOutcome.CRASH, "the node never ended")))
        self._program, self._is_clean, self.running = program, True, None
        self.seen.graphs += 1
        steps = [*self._steps()]
        groups = [*_groups(steps)]
        # A node that is not known may write anywhere, so it must not run twice.
        repeats = len(groups) != 1 and all(step.call for step in steps)
        with suppress(_GraphFailed), self._spool() as spool:
            restore = self._saved(steps if repeats else (), spool)
            for group in groups:
                self._watch_group(group)
                advance(len(group))
            if repeats:
                results = {it: spool.put(program.read(it)) for it in _results(steps)}
                restore()
                self._compute(0, len(program.nodes), self._suspect((), {}))
                differing = (it for it, raw in results.items() if not self._agrees(it, raw(), _DRIFT))
                if self._is_clean and (node := next(differing, None)):
                    self.seen.unexplained.append(f"{node.op} {node.name.strip()} of graph {self.seen.graphs}")
        program.resume()

    def note_faults(self, suspect: Suspect) -> None:
        if faults := self.new_faults():
            detail = "\n".join(f"{it}: {it.message}" for it in faults)
            self._add(replace(suspect, run=CaseRun(RunOutcome.WRONG, detail, faults=faults)))

    def _steps(self) -> Iterator[NodeStep]:
        first = 0
        for end, node in enumerate(self._program.nodes, 1):
            is_skipped = 0 in node.ne or (self.has_compute_flag and not node.flags & _COMPUTE)
            if node.op not in ONLY_VIEWS and not is_skipped:
                call = call_of(node, self.signatures)
                reference = call and self.judge.references.get(call.function)
                yield NodeStep(first, end, node, call if reference and not reference.writes else None)
                first = end

    def _watch_group(self, steps: Sequence[NodeStep]) -> None:
        values: dict[TensorInfo, Array] = {}
        if len(steps) == 1:
            return self._watch_node(steps[0], values)
        with self._spool() as spool:
            restore = self._saved(steps, spool)
            for step in steps:
                self._watch_node(step, values)
            alone = {it: spool.put(self._program.read(it)) for it in _results(steps)}

            def fused(start: int, end: int) -> Sequence[NodeStep]:
                """These run together, after each earlier one alone."""
                restore()
                for part in (*([it] for it in steps[:start]), steps[start:end]):
                    self._compute(part[0].first, part[-1].end, self._suspect(part, values))
                return steps[start:end]

            def differs(part: Sequence[NodeStep]) -> bool:
                return not all(self._agrees(it, values.get(it), FAST_MATH) for it in _results(part))

            fused(0, len(steps))
            if all(self._agrees(it, raw(), FAST_MATH) for it, raw in alone.items()):
                return None
            # The fewest nodes that show it have the tightest tolerance.
            end = next((it for it in range(2, len(steps)) if differs(fused(0, it))), len(steps))
            start = next((it for it in range(end - 2, 0, -1) if differs(fused(it, end))), 0)
            is_right = self._check(fused(start, end), dict(values)) is not False
            fused(0, len(steps))
            if is_right and self._check(steps, values) is None:
                self.seen.unchecked["+".join(it.node.op for it in steps)] += 1
        return None

    def _watch_node(self, step: NodeStep, values: dict[TensorInfo, Array]) -> None:
        node, call, seen = step.node, step.call, self.seen
        sources = [(it.type, it.ne, it.nb) for it in node.src if it]
        seen.shapes.setdefault((node.op, node.type, node.ne, *node.params, *sources), node)
        with suppress(Unreadable):
            for operand in call.operands if call else ():
                if call and operand is not call.destination and 0 not in operand.ne:
                    values[operand] = self._blocks(operand, self._program.read(operand))
        self._compute(step.first, step.end, self._suspect([step], values))
        if call and self._check([step], values) is not None:
            seen.nodes[self._program.device] += 1
        else:
            seen.unchecked[node.op] += 1

    def _check(self, steps: Sequence[NodeStep], values: dict[TensorInfo, Array]) -> bool | None:
        """Whether what they have just computed is right. None if that cannot be told."""
        if not (subgraph := self._subgraph(steps, values)):
            return None
        try:
            results = {it: self._blocks(it, self._program.read(it)) for it in outputs_of(subgraph.calls)}
            values |= results
            wrong = self.judge.wrong_value(subgraph.calls, values, "max_error" in subgraph.options)
        except (Unreadable, KeyError):
            return None
        if wrong:
            run = CaseRun(RunOutcome.WRONG, wrong.detail)
            nodes = [it.node for it in steps]
            self._add(
                Suspect(self._program.device, self.seen.graphs, nodes, subgraph, run, wrong.is_overflow)
            )
        return not wrong

    def _compute(self, first: int, end: int, suspect: Suspect) -> None:
        self.running = suspect
        status = self._program.compute(first, end)
        self.running = None
        self.note_faults(suspect)
        if status == _ABORTED:
            self.seen.unchecked["a graph that the program stopped"] += 1
        elif status:
            self._add(
                replace(suspect, run=CaseRun(RunOutcome.CRASH, f"the graph failed with status {status}"))
            )
        if status:
            raise _GraphFailed

    def _add(self, suspect: Suspect) -> None:
        self.seen.add(suspect)
        self._is_clean = False

    def _suspect(self, steps: Sequence[NodeStep], values: Values) -> Suspect:
        nodes = [it.node for it in steps]
        return Suspect(self._program.device, self.seen.graphs, nodes, self._subgraph(steps, values))

    def _subgraph(self, steps: Sequence[NodeStep], values: Values) -> Subgraph | None:
        calls = [it.call for it in steps if it.call]
        is_precise = self._program.device in self.precise_devices
        return Subgraph.of(calls, values, **precision_of(calls, is_precise)) if calls else None

    @contextmanager
    def _spool(self) -> Iterator[Spool]:
        with tempfile.SpooledTemporaryFile(1 << 24, dir=str(self.scratch)) as file:
            yield Spool(file)

    def _saved(self, steps: Sequence[NodeStep], spool: Spool) -> Callable[[], None]:
        """Gives what undoes these steps: their inputs come back, and so does what lay under their results."""
        computed, written = {it.node for it in steps}, defaultdict(list)
        for node in computed:
            written[node.buffer].append((node.data, node.data + node.nbytes))
        inputs = {it for node in computed for it in node.src if it and (it.view_src or it) not in computed}
        overwritten = (
            it
            for it in inputs
            if 0 not in it.ne
            and any(start < it.data + it.nbytes and it.data < end for start, end in written[it.buffer])
        )
        places = {(it.buffer, it.data, it.nbytes): it for it in (*overwritten, *_results(steps))}
        saved = {it: spool.put(self._program.read(it)) for it in places.values()}

        def restore() -> None:
            for tensor, raw in saved.items():
                self._program.write(tensor, raw())

        return restore

    def _blocks(self, tensor: TensorInfo, raw: Array) -> Array:
        try:
            is_foreign = self._program.is_big_endian
            return blocks_in(
                swapped(raw, tensor.type, tensor.block, tensor.block_bytes) if is_foreign else raw, tensor
            )
        except StopRun:
            raise Unreadable from None

    def _agrees(self, tensor: TensorInfo, before: Array | None, tolerance: float) -> bool:
        """Whether it holds what it did before, which is given as bytes or as blocks."""
        if before is None:
            return False
        with suppress(Unreadable), np.errstate(all="ignore"):
            old = self._blocks(tensor, before) if before.ndim == 1 else before
            if np.array_equal(old, new := self._blocks(tensor, self._program.read(tensor))):
                return True
            old, new = decoded(old, tensor.type), decoded(new, tensor.type)
            atol = 0 if is_integer(tensor.type) else tolerance * largest(old)
            return np.allclose(new, old, 0, atol, equal_nan=True)
        return False


def precision_of(calls: Sequence[NodeCall], is_precise: bool) -> dict[str, Any]:
    """Options of `expect`. On a precise device, a product of float32 has no excuse for a coarser result."""
    is_product = [it.node.op for it in calls] in (["MUL_MAT"], ["MUL_MAT_ID"])
    is_single = all(it.type in ("f32", "i32") for call in calls for it in call.operands)
    return {"max_error": 0.0} if is_precise and is_product and is_single else {}


def _results(steps: Sequence[NodeStep]) -> list[TensorInfo]:
    """The nodes whose memory is not given away before the last has run."""
    read = {source.viewed for it in steps for source in it.node.src if source and source is not it.node}
    return [it.node for it in steps if it.node not in read or it.node.flags & _OUTPUT]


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
        goes_on = is_plain and readers[node] == 1 and not node.flags & _OUTPUT and len(group) < _LONGEST_GROUP
        if not (goes_on and step.call and following and following.call):
            yield group
            group = []
