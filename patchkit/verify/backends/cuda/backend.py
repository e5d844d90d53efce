"""ggml's CUDA backend."""

from __future__ import annotations

from patchkit.core.errors import CannotRun, Problem
from patchkit.verify.backends.cuda.device import architectures, find_device
from patchkit.verify.backends.cuda.toolkit import find_toolkit
from patchkit.verify.backends.ggml import GgmlBackend
from patchkit.verify.building.workspace import Setup


class Cuda(GgmlBackend):
    name = "cuda"
    ggml_device = "CUDA0"

    def cannot_run(self) -> Problem | None:
        try:
            find_device()
        except CannotRun as error:
            return error.problems[0]
        return None

    def setup(self) -> Setup:
        return Setup(find_toolkit().cmake_options(architectures()))
