"""The CPU seconds that plain `sweep PATCH` needs for a harmless change to one CPU function, beyond compiling.

    python benchmarks/sweep_speed.py

A short run fills the cache, and a plain one is measured, with every process that it starts. The peer is what
a reviewer pays in any case: one compilation of ggml's CPU kernels, in ops.cpp. It needs Linux.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mutants import Mutant, pinned_tree, verdict
from tabulate import tabulate

from patchkit.difftest.tools import compiler

FILE = "ggml/src/ggml-cpu/vec.cpp"
FUNCTIONS = "ggml_vec_silu_f32", "ggml_vec_dot_f32"  # few ops use the first, and many the second
PR_SET_CHILD_SUBREAPER = 36  # then orphans become our children, and their time is counted


def cpu_seconds(work: Callable[[], object]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        tree, rows = pinned_tree("whisper.cpp", Path(folder)), []
        flags = "-O3", "-march=native", "-Iinclude", "-Isrc", "-Isrc/ggml-cpu", "-o", os.devnull, "-c"
        command = [*compiler(), *flags, "src/ggml-cpu/ops.cpp"]
        peer = cpu_seconds(lambda: subprocess.run(command, cwd=tree / "ggml", check=True))
        lines = (tree / FILE).read_text().splitlines()
        for name in FUNCTIONS:
            number, head = next((n, line) for n, line in enumerate(lines, 1) if f" {name}(" in line)
            edit = Mutant(
                "harmless", FILE, number, f"{head}\n    for (volatile int i = 0; i < 1; i = i + 1) {{}}\n"
            )
            sweep = partial(verdict, Path(folder), tree, edit)
            cpu_seconds(partial(sweep, "--op", "SILU", "--op", "MUL_MAT", "--graphs", "1"))
            found: list[str] = []
            seconds = cpu_seconds(lambda: found.append(sweep()))  # noqa: B023
            rows.append((name, *found, seconds, seconds / peer))
    print(tabulate(rows, ("changed", "verdict", "CPU seconds", "times one compilation"), floatfmt=".1f"))


if __name__ == "__main__":
    main()
