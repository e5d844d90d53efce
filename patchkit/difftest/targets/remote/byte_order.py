"""A tensor's bytes as a processor of the other byte order has them."""

from __future__ import annotations

from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.graphs.evaluation import Array

# Where a block has a number of several bytes, and of how many. ggml-common.h declares the blocks.
_FIELDS = {
    **dict.fromkeys(("mxfp4", "nvfp4"), ()),
    **dict.fromkeys(("q1_0", "q4_0", "q8_0", "iq4_nl"), ((0, 2),)),
    **dict.fromkeys(("q4_1", "q4_k", "q5_k", "iq4_xs"), ((0, 2), (2, 2))),
    "q5_0": ((0, 2), (2, 4)),
    "q5_1": ((0, 2), (2, 2), (4, 4)),
    "q2_k": ((80, 2), (82, 2)),
    "q3_k": ((108, 2),),
    "q6_k": ((208, 2),),
    "tq1_0": ((52, 2),),
    "tq2_0": ((64, 2),),
}


def swapped(raw: Array, type: str, values_in_block: int, block_size: int) -> Array:
    if values_in_block > 1 and type not in _FIELDS:
        raise StopRun(RunOutcome.NOT_RUN, f"{type} has no known form on a big-endian processor")
    blocks = raw.reshape(-1, block_size).copy()
    for start, size in _FIELDS.get(type, [(0, block_size)]):
        blocks[:, start : start + size] = blocks[:, start : start + size][:, ::-1].copy()
    return blocks.reshape(-1)
