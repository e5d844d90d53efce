"""The first case that `init` offers."""

from __future__ import annotations

from pathlib import Path

from patchkit.core.files import Snapshot
from patchkit.difftest.trees import Sources

_EXAMPLE = '''\
"""A first case, to copy. Run it with `patchkit verify --backend cpu --case example`.

A patch lists the cases that show its fault, as in cases = ["example"].
"""

import numpy as np

from patchkit.verify import case


@case(columns=[1, 33, 1024])  # runs once for each value
def example(g, columns):
    x = g.random((columns, 4), -5, 5)  # a seeded input; shapes are in ggml's order
    y = g.silu(x)  # g.NAME calls ggml_NAME, for any function in the tree's ggml.h
    reference = x.values / (1 + np.exp(-x.values))  # from the mathematics, in float64
    g.expect(y, reference, atol=1e-6, rtol=1e-5)
'''


def write_example(upstream: Snapshot, kernels: Path) -> Path | None:
    """Write it, if upstream has ggml and there is no folder of cases yet."""
    if kernels.exists() or Sources(upstream).ggml is None:
        return None
    kernels.mkdir()
    (kernels / "example.py").write_text(_EXAMPLE, encoding="utf-8")
    return kernels / "example.py"
