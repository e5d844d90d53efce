"""Sees a graph's order or its memory laid out wrongly. Each node would still be right on what it found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, takewhile
from operator import is_not

import numpy as np

from patchkit.difftest.tracing.connection import COPY
from patchkit.graphs.nodes import TensorInfo
from patchkit.graphs.subgraph import blocks_in

Faults = Iterator[tuple[TensorInfo, str]]  # a tensor, and what is wrong with it


def misordered(given: Sequence[TensorInfo], run: Sequence[TensorInfo]) -> Faults:
    """Two nodes may change places only if neither writes what the other uses."""
    waiting = dict.fromkeys(
        sorted({*given} & {*run}, key={it: at for at, it in enumerate(given)}.__getitem__)
    )
    for node in (it for it in run if it in waiting):
        for earlier in takewhile(partial(is_not, node), waiting):
            if _writes_into(earlier, node) or _writes_into(node, earlier):
                yield (
                    earlier,
                    f"the program put it before {node.title}, which uses the same memory and ran first",
                )
        del waiting[node]


def misplaced(nodes: Sequence[TensorInfo]) -> Faults:
    used = dict.fromkeys(it for node in nodes for it in (*node.src, node) if it and 0 not in it.ne)
    for it in used:
        if it.view_src and (shift := it.data - it.view_src.data - it.view_offs):
            yield it, f"this view lies {shift} bytes from where its offset says"
    # A program may let its own tensors overlap. The allocator's inputs all hold values when a graph starts.
    owners = {it.owner for it in used} - {*nodes}
    inputs = sorted((it for it in owners if it.is_scratch), key=lambda it: (it.buffer, it.data, it.address))
    for first, second in pairwise(inputs):
        if first.overlaps(second):
            yield second, f"this input overlaps {first.title}"


def _writes_into(writer: TensorInfo, node: TensorInfo) -> bool:
    sources = (it for source in node.src if source for it in (source.src if source.op == COPY else [source]))
    used = [it for it in (node, *sources) if it and it.owner is writer.owner and 0 not in it.ne]
    if not used:
        return False
    memory = np.empty(max(it.view_offs + it.nbytes for it in (writer, *used)), np.uint8)  # never touched
    written, *others = (blocks_in(memory[it.view_offs :], it) for it in (writer, *used))
    return any(np.shares_memory(written, it) for it in others)
