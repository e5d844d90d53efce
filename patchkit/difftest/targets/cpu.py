"""ggml's own CPU kernels, with upstream's flags."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.ggml import GRAPH_SESSION, GgmlBuilder
from patchkit.difftest.tools import cores


def cpu() -> Target:
    builder = GgmlBuilder("cpu", lambda _: CMakeSetup({"GGML_CPU": "ON"}))
    device = Device(GRAPH_SESSION, "CPU", copy_bandwidth=host_copy_bandwidth)
    return Target("cpu", builder, device, in_processes, is_default=True)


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
