"""Sees that an operand is not what its producer wrote. Its reader would still be right on what it found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from patchkit.difftest.tracing.connection import COPY, GraphStart, StoppedProgram, is_copy_of_weights
from patchkit.graphs.nodes import TensorInfo


class WriteGuard:
    """Keeps a hash of each tensor that is still needed, from a graph's start to its end."""

    def __init__(
        self,
        program: StoppedProgram,
        graph: GraphStart,
        nodes: Sequence[TensorInfo],
        report: Callable[[str, TensorInfo | None], None],
    ) -> None:
        """`nodes` will run. `report` gets what happened, and the node that did it, if that is known."""
        self._program, self._report, self._has_callback = program, report, graph.has_callback
        self._left = {*nodes}  # that have not run
        self._steered: list[TensorInfo] = []  # which the program's callback may have changed
        self._spoiled: set[TensorInfo] = set()  # outside a view, as has been reported
        self._last_reader = {it: node for node in nodes for it in _owners_read(node)}
        read = {it for node in graph.nodes for it in node.src if it is not node}
        self._kept = {it.owner for it in graph.nodes if it.is_output or it not in read}
        # The memory of any other tensor may be given away after its last reader.
        written, computed = defaultdict[int, set[TensorInfo]](set), {*graph.nodes}
        for node in nodes:
            written[node.buffer].add(node.owner)
        for it in (*self._last_reader, *graph.others):
            if not any(it.is_scratch or it.overlaps(other) for other in written[it.buffer] - {it}):
                self._kept.add(it)
        self._hashes = {it: program.hash(it) for it in self._kept.union(self._last_reader) - computed}

    def start_part(self, nodes: Sequence[TensorInfo]) -> None:
        """Checks what the scheduler copied for them, and makes outputs of those that later parts read."""
        self._accept(self._steered)
        self._steered = [*nodes[-1:]] * self._has_callback
        for copy in (it for node in nodes for it in node.src if it and it.op == COPY and it in self._left):
            self._left.remove(copy)
            hashes = {self._program.hash(it) for it in (copy, *copy.src) if it}
            if len(hashes) > 1 and not is_copy_of_weights(copy):
                self._report("the bytes that arrived are not those of the original", copy)
            with self.around(copy, is_known=True):
                pass
        self._left -= {*nodes}
        for it in {source.viewed for node in self._left for source in node.src if source} & {*nodes}:
            it.is_output = True

    @contextmanager
    def around(self, node: TensorInfo, is_known: bool) -> Iterator[None]:
        """A node that is not known may write anywhere."""
        self._check(_owners_read(node), f"before {node.title} read it")
        with self._within_views([node] * is_known, node):
            yield
        if not is_known:
            self.give_up()
        for it in _owners_read(node):
            if self._last_reader[it] is node and it not in self._kept:
                self._hashes.pop(it, None)
        self._hashes.pop(node.owner, None)
        behind = (it for it in self._hashes if it.buffer == node.buffer and it.data + it.nbytes > node.data)
        operands = (it for it in _owners_read(node) if not it.is_weight)
        self._check((*operands, *sorted(behind, key=lambda it: it.data)[:1]), "while this node ran", node)
        if node.owner in self._kept or node.owner in self._last_reader:
            self._hashes[node.owner] = self._program.hash(node.owner)

    @contextmanager
    def again(self, nodes: Sequence[TensorInfo]) -> Iterator[None]:
        """They run once more, and may round otherwise."""
        self._check(dict.fromkeys(it.owner for it in nodes), "after it was computed")
        older = self._hashes.keys() - {*nodes, *self._spoiled}
        with self._within_views([it for it in nodes if it.owner in older], None):
            yield
        self._accept(nodes)

    def give_up(self) -> None:
        self._hashes.clear()

    def finish(self) -> bool:
        """Whether each node has run, or the program's callback may have stopped it."""
        self._accept(self._steered)
        self._check(sorted(self._kept, key=lambda it: it.data), "before the graph ended")
        return self._has_callback or not self._left

    @contextmanager
    def _within_views(self, nodes: Iterable[TensorInfo], culprit: TensorInfo | None) -> Iterator[None]:
        views = defaultdict(list)
        for node in nodes:
            views[node.owner].append(node)
        before = {
            owner: self._program.hash(owner, own)
            for owner, own in views.items()
            if not any(it.is_packed and it.nbytes == owner.nbytes for it in own)
        }
        yield
        for owner in (it for it in before if before[it] != self._program.hash(it, views[it])):
            self._spoiled.add(owner)
            self._report(f"{owner.title} changed outside the view that was to be written", culprit)

    def _accept(self, nodes: Iterable[TensorInfo]) -> None:
        for owner in {it.owner for it in nodes} & self._hashes.keys():
            self._hashes[owner] = self._program.hash(owner)

    def _check(self, tensors: Iterable[TensorInfo], when: str, culprit: TensorInfo | None = None) -> None:
        for it in tensors:
            if it in self._hashes and self._hashes[it] != self._program.hash(it):
                del self._hashes[it]
                self._report(f"{it.title} was overwritten {when}", culprit)


def _owners_read(node: TensorInfo) -> list[TensorInfo]:
    return [it.owner for it in node.src if it and it is not node and 0 not in it.ne]
