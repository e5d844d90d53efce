"""The cases of our CUDA series on the emulator, against the same cases on the cpu backend.

    python benchmarks/emulator_speed.py

Both are warm: nothing is compiled or translated. The emulator runs each case on stock and on patched. On cpu
the two builds are equal, so each case runs once. Then a line of a kernel is edited and verified.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from uuid import uuid4

import psutil
from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
EMULATED, CPU = ("--backend", "cuda", "--device", "emulated"), ("--backend", "cpu")
EDITED, LINE = "cuda-softmax-reduce-race", "// the sum goes through buf_iw too"
REPEATS = 3


def verify(registry: Path, *arguments: str) -> tuple[float, int]:
    """Seconds, and the most memory that all of its processes held at one time."""
    command = [sys.executable, "-m", "patchkit", "-r", str(registry), "verify", "--no-record", "--json"]
    with tempfile.TemporaryFile() as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([*command, *arguments], stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, resident(process))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        if not (report := json.load(output))["ok"]:
            sys.exit(json.dumps(report, indent=1))
    return seconds, peak


def resident(process: psutil.Process) -> int:
    try:
        return sum(item.memory_info().rss for item in (process, *process.children(recursive=True)))
    except psutil.Error:  # one of them has just ended
        return 0


def after_an_edit(registry: Path) -> tuple[float, int]:
    """Each time it is other code, which no cache has seen."""
    text = (ROOT / "patches/whisper.cpp" / f"{EDITED}.toml").read_text()
    code = f"if (p.ncols == -{uuid4().int % 10**9 + 1}) return; {LINE}"
    (registry / f"{EDITED}.toml").write_text(text.replace(LINE, code))
    return verify(registry, *EMULATED, "--each", EDITED)


def main() -> None:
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
    runs = dict(
        zip(names, (*zip(*turns[1:], strict=True), edits[1:]), strict=True)
    )  # the first turn warms up
    rows = [
        (name, median(run[0] for run in all_), max(run[1] for run in all_) >> 20)
        for name, all_ in runs.items()
    ]
    print(tabulate(rows, ("", "seconds", "peak MB"), "github", floatfmt=".1f"))
    print(f"\nThe emulator takes {rows[1][1] / rows[0][1]:.1f} times as long as cpu.")


if __name__ == "__main__":
    main()
