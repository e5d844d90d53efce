"""ggml's own CPU kernels, with upstream's flags."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.ggml import GRAPH_SESSION, NATIVE
from patchkit.difftest.targets.processors.choosing import choose_processors
from patchkit.difftest.targets.processors.table import PROCESSORS
from patchkit.difftest.targets.processors.target import emulated_processor
from patchkit.difftest.tools import cores


def cpu() -> Target:
    device = Device(GRAPH_SESSION, "CPU", is_precise=True, copy_bandwidth=host_copy_bandwidth)
    others = {name: partial(emulated_processor, it) for name, it in PROCESSORS.items()}
    return Target(
        "cpu",
        NATIVE,
        device,
        in_processes,
        emulated=others,
        devices_for=choose_processors,
        is_default=True,
    )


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
