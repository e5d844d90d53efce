"""The `g` of a case on the cuda backend."""

from __future__ import annotations

import ctypes
import math
import os
from typing import Any

from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.memory import GraphMemory
from patchkit.difftest.driver.tensor import Input, Tensor
from patchkit.difftest.targets.cuda.counting import EmulatedSession
from patchkit.difftest.targets.cuda.device import import_cupy
from patchkit.emulator.report import SPARSE_VARIABLE

_LARGE = 1 << 23  # elements; NumPy is done with fewer before CuPy has compiled its first kernel


class CudaGraphSession(GraphSession):
    def open(self) -> None:
        super().open()
        for name in self.job.build.libraries:
            ctypes.CDLL(str(self.job.build.folder / name))  # never closed, so a batch starts the device once

    def xp(self, tensor: Any) -> Any:
        # A sanitizer would watch CuPy's kernels too.
        if math.prod(tensor.ne) < _LARGE or self.job.sanitized or self.job.trace:
            return super().xp(tensor)
        return import_cupy()


class EmulatedGraphSession(EmulatedSession, GraphSession):
    spread_bytes = 1 << 34  # kernels index by unsigned numbers too, and no real memory limits this
    is_sparse = True

    def spread(self, source: Input) -> Tensor:
        os.environ[SPARSE_VARIABLE] = "1"
        try:
            return super().spread(source)
        finally:
            del os.environ[SPARSE_VARIABLE]

    def _compute(self, memory: GraphMemory, nodes: list[Any]) -> None:
        with self.counting():
            super()._compute(memory, nodes)
