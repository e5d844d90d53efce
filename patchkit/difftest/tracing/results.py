"""This end of results.inc: whether another run of a program computes what the watched one did.

After each graph, the other run goes on with the watched run's results. So rounding neither piles up nor
changes a sampled token, and each graph must have the very same inputs.
"""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from patchkit.difftest.tracing.connection import COMPUTE, COPY, GraphEdge, ReadBack, Spool, StoppedProgram
from patchkit.difftest.tracing.judging import difference
from patchkit.difftest.tracing.outputs import Discrepancy
from patchkit.graphs.definitions import FAST_MATH
from patchkit.graphs.evaluation import Array, rounding
from patchkit.graphs.nodes import ONLY_VIEWS, TensorInfo
from patchkit.graphs.subgraph import blocks_in

_BEYOND_ROUNDING = 0.01  # even if later nodes quantize what was rounded


class TensorBytes(NamedTuple):
    tensor: TensorInfo
    raw: Callable[[], Array]

    def difference(self, other: TensorBytes, is_big_endian: bool) -> float:
        old, new = ((it.tensor, it.raw()) for it in (self, other))
        return difference(old, new, is_big_endian, rounding(self.tensor.type))


class ProgramStep(NamedTuple):
    """A graph that was computed, or bytes that the program read back."""

    kind: str  # "graph", or as in ReadBack
    nodes: Sequence[int]  # a hash of how each was built
    inputs: Sequence[int]  # a hash of each one's values
    overlaps: int  # among the tensors that no allocator moves
    layout: Sequence[int]  # the place of each result, and of each view that it leaves to the program
    results: Sequence[TensorBytes]
    graph: int = 0  # as the watcher counts them


class Mismatch(NamedTuple):
    detail: str
    graph: int = 0
    is_fault: bool = False  # neither other inputs nor rounding can explain it
    results_agree: bool = False  # only the graph or its inputs differ
    discrepancy: Discrepancy | None = None  # if its output is what differs

    def __str__(self) -> str:
        return f"at graph {self.graph}, {self.detail}" if self.graph else self.detail


@dataclass
class Recording:
    """Of the watched run."""

    spool: Spool
    steps: list[ProgramStep] = field(default_factory=list)
    _started: dict[str, ProgramStep] = field(default_factory=dict)  # by thread

    def add(self, program: StoppedProgram, stop: GraphEdge | ReadBack, graph: int) -> None:
        if step := _step(program, stop, self._started):
            kept = [
                TensorBytes(replace(it, src=[], view_src=None), self.spool.put(raw()))
                for it, raw in step.results
            ]
            self.steps.append(step._replace(results=kept, graph=graph))


class Rerun:
    """Another run. Its threads and processes may finish their steps in any order."""

    def __init__(self, recording: Recording, is_stock: bool) -> None:
        """With stock's kernels, the same graph may give anything: the watched run's nodes were checked."""
        self._left, self._is_stock = [*recording.steps], is_stock
        self._started: dict[str, ProgramStep] = {}
        self.mismatch: Mismatch | None = None
        self._other_graph: Mismatch | None = None  # stock's first that passed by its results alone

    def at_end(self) -> Mismatch | None:
        details = {"graph": "it did not compute this graph", "read": "it read less"}
        left_out = (Mismatch(details[it.kind], it.graph) for it in self._left if it.kind in details)
        return next(left_out, self._other_graph)

    def serve(self, program: StoppedProgram) -> None:
        for stop in program.stops():
            assert isinstance(stop, GraphEdge | ReadBack)
            if not self.mismatch and (step := _step(program, stop, self._started)):
                self.mismatch = self._match(program, step, stop.nodes if isinstance(stop, GraphEdge) else ())

    def _match(
        self, program: StoppedProgram, step: ProgramStep, nodes: Sequence[TensorInfo]
    ) -> Mismatch | None:
        same, first = [it for it in self._left if nodes and it[:5] == step[:5]], None
        for watched in same or (it for it in self._left if it.kind == step.kind):
            is_alike = (watched.overlaps, watched.layout) == (step.overlaps, step.layout)
            pairs = [*zip(watched.results, step.results, strict=True)] if is_alike else []
            sizes = ((old.difference(new, program.is_big_endian), old.tensor.title) for old, new in pairs)
            worst, title = (0, "") if same and self._is_stock else max(sizes, default=(0, ""))
            if is_alike and worst <= FAST_MATH:
                self._left = [it for it in self._left if it is not watched]
                for old, new in pairs if nodes else ():
                    _overwrite(program, old, new)
                if self._is_stock and nodes and not (same or self._other_graph):
                    self._other_graph = Mismatch(
                        _cause(watched, step, nodes), watched.graph, results_agree=True
                    )
                return None
            size = f" (by {100 * worst:.3g}%)" * math.isfinite(worst)
            effect = f"{title} had other values{size}" * (worst > FAST_MATH)
            effect += "its results had other names, shapes or places" * (watched.layout != step.layout)
            detail = "; ".join(filter(None, (_cause(watched, step, nodes), effect)))
            first = first or Mismatch(detail, watched.graph, bool(same) and worst > _BEYOND_ROUNDING)
        return first or Mismatch(f"it {'computed' if nodes else 'read'} more")


def _step(
    program: StoppedProgram, stop: GraphEdge | ReadBack, started: dict[str, ProgramStep]
) -> ProgramStep | None:
    """None until its graph has been computed."""
    place = partial(_place, program)
    if isinstance(stop, ReadBack):
        results = [TensorBytes(stop.tensor, lambda: stop.raw)]
        return ProgramStep(stop.kind, (), (), 0, [place(stop.tensor)], results)
    nodes, inputs = _nodes_and_inputs(stop.nodes)
    read = {_original(source) for it in nodes for source in _operands(it)}
    wanted = {it.viewed for it in stop.nodes if it.is_output} | ({*nodes} - read)
    wanted |= {it for it in nodes if it.view_src and (it.owner.is_output or not it.owner.is_scratch)}
    if stop.is_done:
        ends = sorted((it for it in nodes if it in wanted), key=place)  # another build may reorder them
        sources = {source for it in stop.nodes for source in it.src}
        views = [it for it in stop.nodes if it.op in ONLY_VIEWS and (it.is_output or it not in sources)]
        results = [TensorBytes(it, partial(program.held, it)) for it in ends]
        return started.pop(stop.thread)._replace(layout=sorted(map(place, ends + views)), results=results)
    used = dict.fromkeys(_original(it) for node in nodes for it in (*_operands(node), node))
    numbers = {it: number for number, it in enumerate(used)}

    def built(node: TensorInfo) -> int:
        tensors = (node, *_operands(node))
        layout = [(numbers[_original(it)], it.type, it.ne, it.nb, it.data - it.owner.data) for it in tensors]
        return hash(repr((node.op, node.params, node.flags, node in wanted, layout)))

    fixed = {it.owner for it in numbers if not it.is_scratch and 0 not in it.ne}
    overlaps = sum(a.overlaps(b) for a, b in pairwise(sorted(fixed, key=lambda it: (it.buffer, it.data))))
    values = array("Q", (int(program.hash(it)) for it in inputs))
    started[stop.thread] = ProgramStep("graph", array("q", map(built, nodes)), values, overlaps, (), ())
    return None


def _nodes_and_inputs(graph: Sequence[TensorInfo]) -> tuple[list[TensorInfo], list[TensorInfo]]:
    asked = [it for it in graph if it.flags & COMPUTE] or graph  # older trees have no such flag
    nodes = [it for it in asked if it.op not in (*ONLY_VIEWS, COPY) and 0 not in it.ne]
    computed, read = {*nodes}, (_original(source) for it in nodes for source in _operands(it))
    return nodes, [it for it in dict.fromkeys(read) if it not in computed]


def _operands(node: TensorInfo) -> list[TensorInfo]:
    """What a copy overwrites may never have been set."""
    return [it for it in node.src[: 1 if node.op == "CPY" else None] if it]


def _original(tensor: TensorInfo) -> TensorInfo:
    it = tensor.viewed
    return _original(it.src[0]) if it.op == COPY and it.src[0] else it


def _place(program: StoppedProgram, tensor: TensorInfo) -> int:
    """A hash of its layout, and of what it lies in: the program's state, or a tensor made for this graph."""
    owner, layout = tensor.owner, (tensor.op in ONLY_VIEWS, tensor.type, tensor.ne, tensor.nb)
    name, within = re.sub(r"(node|leaf)_\d+| \(.*", "", owner.name), owner.op == "NONE" and owner.ne
    is_new = not owner.buffer and any(it and it.address < owner.address < tensor.address for it in tensor.src)
    is_state = within and tensor.view_src and not (owner.is_scratch or is_new)
    number = program.number(owner) if is_state else None  # keys and values may be alike in all else
    return hash((name, within, owner.is_scratch or is_new, number, layout, tensor.data - owner.data))


def _overwrite(program: StoppedProgram, old: TensorBytes, new: TensorBytes) -> None:
    raw = new.raw()
    blocks, wanted = blocks_in(raw, new.tensor), blocks_in(old.raw(), old.tensor)
    if not np.array_equal(blocks, wanted):
        blocks[...] = wanted
        program.write(new.tensor, raw)


def _cause(watched: ProgramStep, step: ProgramStep, graph: Sequence[TensorInfo]) -> str:
    if not graph:
        return "the program read something else"
    nodes, inputs = _nodes_and_inputs(graph)
    if watched.overlaps != step.overlaps:
        return "other tensors overlapped"
    for tensors, old, new, what in (
        (nodes, watched.nodes, step.nodes, "the graph was built otherwise, from {} on"),
        (inputs, watched.inputs, step.inputs, "the graph began with other values in {}"),
    ):
        for tensor, a, b in zip_longest(tensors, old, new):
            if a != b:
                return what.format(tensor.title if tensor else "its end")
    return ""
