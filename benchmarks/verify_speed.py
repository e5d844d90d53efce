"""A one-line fix to a CPU kernel of whisper.cpp: `patchkit verify` against upstream's own CMake build.

    python benchmarks/verify_speed.py

Both start from nothing, with one compiler, upstream's Release flags, every core and no ccache. CMake's
times end at one built ggml. Those of verify end at a verdict: both sides built, and the cases run on each.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import tomlkit
from tabulate import tabulate

from patchkit.difftest.building.context import silent
from patchkit.difftest.tools import cores, tool
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

ROOT = Path(__file__).resolve().parents[1]
KERNEL = "ggml/src/ggml-cpu/vec.cpp"
LINE = "    return sum;\n}\n\nggml_float ggml_vec_log_soft_max_f32"
CASES = ["softmax_whisper", "softmax_masked"]
REPEATS = 3  # of each row but the first
ENV = {key: value for key, value in os.environ.items() if not key.endswith("_COMPILER_LAUNCHER")}


def edited(number: int) -> str:
    """Each is other code, which no cache has seen, and still right."""
    return LINE.replace("sum;", f"sum * (1 + {number + 1}e-12);")


def run(*command: object, cwd: Path, **env: str) -> str:
    done = subprocess.run([*map(str, command)], cwd=cwd, env=ENV | env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


class CMake:
    def __init__(self, upstream: Path, folder: Path) -> None:
        self.folder, self.original = folder, (upstream / KERNEL).read_text()
        shutil.copytree(upstream / "ggml", folder / "ggml")
        wrapper = "cmake_minimum_required(VERSION 3.25)\nproject(plain C CXX)\nadd_subdirectory(ggml)\n"
        (folder / "CMakeLists.txt").write_text(wrapper)

    def edit(self, number: int) -> None:
        (self.folder / KERNEL).write_text(self.original.replace(LINE, edited(number)))

    def build(self) -> int:
        if not (self.folder / "build").exists():
            options = "CMAKE_BUILD_TYPE=Release", "GGML_CCACHE=OFF", f"CMAKE_MAKE_PROGRAM={tool('ninja')}"
            run(tool("cmake"), "-Bbuild", "-GNinja", *(f"-D{item}" for item in options), cwd=self.folder)
        log = run(tool("ninja"), "-Cbuild", f"-j{cores()}", "ggml", cwd=self.folder)
        return len(re.findall(r"\] Building ", log))


class Verify:
    def __init__(self, upstream: Path, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        config = {"format": 1, "kernels": str(ROOT / "kernels"), "source": {"path": str(upstream)}}
        (folder / "upstream.toml").write_text(tomlkit.dumps(config))

    def edit(self, number: int) -> None:
        hunk = {"file": KERNEL, "anchor": LINE, "replace": edited(number)}
        patch = {"subject": "cpu: change a line", "cases": CASES, "hunk": [hunk]}
        (self.folder / "change.toml").write_text(tomlkit.dumps(patch))

    def build(self) -> int:
        command = sys.executable, "-m", "patchkit", "-r", ".", "verify", "--backend", "cpu", "--json"
        report = json.loads(run(*command, cwd=self.folder, PATCHKIT_CACHE=str(self.folder / "cache")))
        assert {result["verdict"] for result in report["results"]} == {"kept"}
        self.sets = len(report["results"])
        return int(report["files"]["compiled"])


def measure(side: CMake | Verify) -> list[tuple[float, int]]:
    def timed(prepare: Callable[[int], None], numbers: range) -> tuple[float, int]:
        seconds = []
        for number in numbers:
            prepare(number)
            start = time.perf_counter()
            files = side.build()
            seconds.append(time.perf_counter() - start)
        print(f"{type(side).__name__}: {', '.join(f'{item:.2f}' for item in seconds)} s", file=sys.stderr)
        return median(seconds), files

    return [
        timed(side.edit, range(1)),
        timed(side.edit, range(1, 1 + REPEATS)),
        timed(lambda _: None, range(REPEATS)),
    ]


def main() -> None:
    upstream = fetch(load_registry(ROOT / "patches/whisper.cpp").source, silent)[1]
    with tempfile.TemporaryDirectory(prefix="verify-speed-") as scratch:
        verify = Verify(upstream, Path(scratch, "verify"))
        columns = measure(CMake(upstream, Path(scratch, "cmake"))), measure(verify)
    names = "from nothing", "after one edit", "nothing changed"
    rows = [(name, *plain, *ours) for name, plain, ours in zip(names, *columns, strict=True)]
    headers = "", "CMake, one build (s)", "files", "verify, to a verdict (s)", "files"
    print(
        f"{cores()} cores; {verify.sets} parameter sets a side; medians of {REPEATS}, after the first row\n"
    )
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
