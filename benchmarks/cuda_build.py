"""A one-line change to a CUDA kernel: patchkit's slice against upstream's own full build of the backend.

    python benchmarks/cuda_build.py

Both start from an empty build folder, with one toolkit, one architecture and every core. With a GPU the
slice's times run to the verdict. Without one they cover building stock and patched, and no case runs.
The full build takes about 90 CPU minutes. Ctrl-C ends it early, and its figures are then lower bounds.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from tabulate import tabulate

from patchkit.core.errors import CannotRun
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch
from patchkit.verify.backends.cuda.device import architectures, find_device
from patchkit.verify.backends.cuda.toolkit import find_toolkit
from patchkit.verify.building.context import silent
from patchkit.verify.building.tools import cores, tool

ROOT = Path(__file__).resolve().parents[1]
PR_SET_CHILD_SUBREAPER = 36
CASE = "softmax_whisper"
KERNEL, LINE = "ggml/src/ggml-cuda/softmax.cu", "    const float inv_sum = 1.0f / tmp;\n"
WRAPPER = "cmake_minimum_required(VERSION 3.25)\nproject(full C CXX)\nadd_subdirectory([=[{}/ggml]=] ggml)\n"


@dataclass
class Cost:
    wall: float = 0
    cpu: float = 0
    files: int = 0
    complete: bool = True


@contextmanager
def measured() -> Iterator[Cost]:
    def children() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cost, wall, cpu = Cost(), time.perf_counter(), children()
    yield cost
    cost.wall = time.perf_counter() - wall
    with suppress(ChildProcessError):
        while True:
            os.wait()
    cost.cpu = children() - cpu


def full_build(upstream: Path, folder: Path) -> Cost:
    (folder / "CMakeLists.txt").write_text(WRAPPER.format(upstream))
    options = find_toolkit().cmake_options(architectures())
    options |= {"CMAKE_BUILD_TYPE": "Release", "GGML_CCACHE": "OFF", "CMAKE_MAKE_PROGRAM": tool("ninja")}
    configure = [tool("cmake"), "-Bbuild", "-GNinja", *(f"-D{key}={value}" for key, value in options.items())]
    build = [tool("ninja"), "-Cbuild", f"-j{cores()}", "ggml-cuda"]
    with measured() as cost:
        subprocess.run(configure, cwd=folder, check=True, stdout=sys.stderr)
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for ninja
        done = subprocess.run(build, cwd=folder, stdout=subprocess.PIPE, text=True)
        signal.signal(signal.SIGINT, previous)
    if done.returncode and "interrupted by user" not in done.stdout:
        sys.exit(done.stdout)
    cost.files, cost.complete = len(re.findall(r"\] Building ", done.stdout)), not done.returncode
    return cost


def slices(upstream: Path, folder: Path, has_gpu: bool) -> dict[str, Cost]:
    registry = folder / "registry"
    registry.mkdir()
    config = {"format": 1, "name": "whisper.cpp", "kernels": str(ROOT / "kernels")}
    (registry / "upstream.toml").write_text(tomlkit.dumps(config | {"source": {"path": str(upstream)}}))

    def change(statement: str) -> None:
        hunk = {"file": KERNEL, "anchor": LINE, "replace": f"    const float inv_sum = {statement};\n"}
        patch = {"subject": "cuda: change a line", "cases": [CASE], "hunk": [hunk]}
        (registry / "change.toml").write_text(tomlkit.dumps(patch))

    def verify() -> int:
        command = [sys.executable, "-m", "patchkit", "-r", str(registry), "verify", "--backend", "cuda"]
        command += ["--case", CASE, "--json", "--no-record", *([] if has_gpu else ["--build-only"])]
        env = os.environ | {"PATCHKIT_CACHE": str(folder / "cache")}
        done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE)
        return int(json.loads(done.stdout)["files"]["compiled"])

    with measured() as first:
        first.files = 0 if has_gpu else verify()  # a verdict needs stock too, which --build-only leaves out
        change("__frcp_rn(tmp)")
        first.files += verify()
    change("__fdividef(1.0f, tmp)")
    with measured() as edited:
        edited.files = verify()
    with measured() as unchanged:
        unchanged.files = verify()
    return {"slice, first": first, "slice, after an edit": edited, "slice, nothing changed": unchanged}


def main() -> None:
    ctypes.CDLL(None).prctl(
        PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )  # else the cases' CPU time would not be counted
    try:
        device = find_device().name
    except CannotRun:
        device = ""
    source = load_registry(ROOT / "patches/whisper.cpp").source
    upstream = fetch(source, silent)[1]
    with tempfile.TemporaryDirectory(prefix="cuda-build-") as scratch:
        full = full_build(upstream, Path(scratch))
        print(f"The full build: {full}", file=sys.stderr)
        costs = slices(upstream, Path(scratch), bool(device))
    name, least = ("upstream's full build", "") if full.complete else ("full build, cut short", "over ")
    rows = [(name, full.wall, full.cpu, full.files, "", "")]
    for name, cost in costs.items():
        ratios = f"{least}{full.wall / cost.wall:.1f}x", f"{least}{full.cpu / cost.cpu:.1f}x"
        rows.append((name, cost.wall, cost.cpu, cost.files, *ratios))
    print(f"{cores()} cores, architecture {architectures()}, {device or 'no GPU: compiled, not run'}\n")
    print(tabulate(rows, ("", "wall s", "CPU s", "files compiled", "sooner", "less CPU"), floatfmt=".1f"))


if __name__ == "__main__":
    main()
