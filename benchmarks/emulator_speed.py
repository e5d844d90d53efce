"""The cases of our CUDA series on the emulator, against the same cases on the cpu backend.

    python benchmarks/emulator_speed.py [REPEATS]

Both are warm: nothing is compiled or translated. The emulator runs each case on stock and on patched. On cpu
the two builds are equal, so each case runs once. Then a line of a kernel is edited and verified.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from uuid import uuid4

import psutil
from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
EMULATED, CPU = ("--backend", "cuda", "--device", "emulated"), ("--backend", "cpu")
EDITED, LINE = "cuda-softmax-reduce-race", "// the sum goes through buf_iw too"
REPEATS = int(sys.argv[1]) if sys.argv[1:] else 3
PR_SET_CHILD_SUBREAPER = 36


def verify(registry: Path, *arguments: str) -> tuple[float, float, int]:
    """Seconds, CPU seconds, and the most memory that all of its processes held at one time."""
    command = [sys.executable, "-m", "patchkit", "-r", str(registry), "verify", "--no-record", "--json"]
    with tempfile.TemporaryFile() as output:
        start, before, peak = time.perf_counter(), cpu_seconds(), 0
        process = psutil.Popen([*command, *arguments], stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, resident(process))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        if not (report := json.load(output))["ok"]:
            sys.exit(json.dumps(report, indent=1))
    return seconds, cpu_seconds() - before, peak


def cpu_seconds() -> float:
    """Of all that has run. The server that forks the cases outlives verify, and then becomes our child."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return os.times().children_user + os.times().children_system


def resident(process: psutil.Process) -> int:
    try:
        return sum(item.memory_info().rss for item in (process, *process.children(recursive=True)))
    except psutil.Error:  # one of them has just ended
        return 0


def after_an_edit(registry: Path) -> tuple[float, float, int]:
    """Each time it is other code, which no cache has seen."""
    text = (ROOT / "patches/whisper.cpp" / f"{EDITED}.toml").read_text()
    code = f"if (p.ncols == -{uuid4().int % 10**9 + 1}) return; {LINE}"
    (registry / f"{EDITED}.toml").write_text(text.replace(LINE, code))
    return verify(registry, *EMULATED, "--each", EDITED)


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(ROOT / "kernels", Path(scratch, "kernels"))
        registry = Path(shutil.copytree(ROOT / "patches/whisper.cpp", Path(scratch, "patches/whisper.cpp")))
        series = sorted(path.stem for path in registry.glob("cuda-*.toml"))
        turns = [[verify(registry, *where, *series) for where in (CPU, EMULATED)] for _ in range(REPEATS + 1)]
        for path in registry.glob("cuda-softmax-[gr]*.toml"):
            if path.stem != EDITED:  # they quote the edited line
                path.unlink()
        edits = [after_an_edit(registry) for _ in range(REPEATS + 1)]
    names = "the series on cpu", "the series, emulated", "from a one-line edit to its verdict"
    rows = []
    for name, runs in zip(names, (*zip(*turns, strict=True), edits), strict=True):
        seconds, cpu, peaks = zip(*runs[1:], strict=True)  # the first warms up
        rows.append((name, median(seconds), median(cpu), max(peaks) >> 20))
    print(tabulate(rows, ("", "seconds", "CPU seconds", "peak MB"), "github", floatfmt=".1f"))
    wall, cpu = (rows[1][column] / rows[0][column] for column in (1, 2))
    print(f"\nThe emulator takes {wall:.1f} times as long as cpu, and {cpu:.1f} times the CPU time.")


if __name__ == "__main__":
    main()
