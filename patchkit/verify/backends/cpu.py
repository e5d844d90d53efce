"""ggml's own CPU kernels, with upstream's flags."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from patchkit.verify.backends.ggml import GgmlBackend, GgmlLibrary
from patchkit.verify.building.tools import cores


class Cpu(GgmlBackend):
    name = "cpu"
    ggml_device = "CPU"
    library = GgmlLibrary.named("cpu")
    cmake_options: Mapping[str, str] = {"GGML_CPU": "ON"}
    is_default = True
    is_reference = True

    def copy_bandwidth(self) -> float:
        return host_copy_bandwidth()


def host_copy_bandwidth(size: int = 1 << 28) -> float:
    """The best of five copies by every core, of more bytes than a cache holds."""
    import numpy as np

    sources, targets = (np.array_split(np.ones(size, np.uint8), cores()) for _ in range(2))
    seconds = []
    with ThreadPoolExecutor(cores()) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.copyto, targets, sources))
            seconds.append(time.perf_counter() - start)
    return 2 * size / min(seconds)
