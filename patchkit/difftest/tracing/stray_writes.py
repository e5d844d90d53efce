"""Sees a write outside a node's result. A later node would still be right on the operands that it found."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from patchkit.difftest.tracing.connection import StoppedProgram
from patchkit.graphs.nodes import TensorInfo


class WriteGuard:
    """Keeps a hash of each tensor that is still needed."""

    def __init__(
        self, program: StoppedProgram, nodes: Sequence[TensorInfo], report: Callable[[str, bool], None]
    ) -> None:
        """`nodes` will run. `report` gets what happened, and whether the node that has just run did it."""
        self._program, self._report = program, report
        self._last_reader = {it: node for node in nodes for it in _owners_read(node)}
        # The allocator may give any other tensor's memory away after its last reader.
        read = {it for node in program.nodes for it in node.src if it is not node}
        scratch = {it.buffer for it in nodes if not it.view_src}
        self._kept = {it.owner for it in program.nodes if it.is_output or it not in read}
        self._kept |= {it for it in self._last_reader if it.buffer not in scratch}
        computed = {*program.nodes}
        self._hashes = {it: program.hash(it) for it in self._last_reader if it not in computed}

    @contextmanager
    def around(self, node: TensorInfo, is_known: bool) -> Iterator[None]:
        """A node that is not known may write anywhere."""
        self._check(_owners_read(node), f"before {node.title} read it")
        around_view = node.view_src and self._program.hash(node.view_src, node)
        yield
        if not is_known:
            self._hashes.clear()
        elif node.view_src and around_view != self._program.hash(node.view_src, node):
            self._report(f"{node.view_src.title} changed outside the view that this node writes", True)
        for it in _owners_read(node):
            if self._last_reader[it] is node and it not in self._kept:
                self._hashes.pop(it, None)
        self._hashes.pop(node.owner, None)
        behind = (it for it in self._hashes if it.buffer == node.buffer and it.data + it.nbytes > node.data)
        operands = (it for it in _owners_read(node) if not it.is_weight)
        likeliest = *operands, *sorted(behind, key=lambda it: it.data)[:1]
        self._check(likeliest, "while this node ran", is_its_fault=True)
        self._hashes[node.owner] = self._program.hash(node.owner)

    def accept(self, nodes: Iterable[TensorInfo]) -> None:
        """They have run again, and may have rounded otherwise."""
        for owner in {it.owner for it in nodes} & self._hashes.keys():
            self._hashes[owner] = self._program.hash(owner)

    def finish(self) -> None:
        self._check([it for it in self._hashes if it in self._kept], "before the graph ended")

    def _check(self, tensors: Iterable[TensorInfo], when: str, is_its_fault: bool = False) -> None:
        for it in tensors:
            if it in self._hashes and self._hashes[it] != self._program.hash(it):
                del self._hashes[it]
                self._report(f"{it.title} was overwritten {when}", is_its_fault)


def _owners_read(node: TensorInfo) -> list[TensorInfo]:
    return [it.owner for it in node.src if it and it is not node and 0 not in it.ne]
