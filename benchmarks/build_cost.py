"""What the benchmarks of partial builds share: CPU time, and upstream's own full build as the peer."""

from __future__ import annotations

import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tabulate import tabulate

from patchkit.difftest.building.context import silent
from patchkit.difftest.tools import cores, tool
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

ROOT = Path(__file__).resolve().parents[1]
PR_SET_CHILD_SUBREAPER = 36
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

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # else the cases would not be counted
    cost, wall, cpu = Cost(), time.perf_counter(), children()
    yield cost
    cost.wall = time.perf_counter() - wall
    with suppress(ChildProcessError):
        while True:
            os.wait()
    cost.cpu = children() - cpu


def whisper() -> Path:
    return fetch(load_registry(ROOT / "patches/whisper.cpp").source, silent)[1]


def full_build(upstream: Path, folder: Path, options: Mapping[str, str], target: str) -> Cost:
    (folder / "CMakeLists.txt").write_text(WRAPPER.format(upstream))
    options = {
        **options,
        "CMAKE_BUILD_TYPE": "Release",
        "GGML_CCACHE": "OFF",
        "CMAKE_MAKE_PROGRAM": tool("ninja"),
    }
    configure = [tool("cmake"), "-Bbuild", "-GNinja", *(f"-D{key}={value}" for key, value in options.items())]
    build = [tool("ninja"), "-Cbuild", f"-j{cores()}", target]
    with measured() as cost:
        subprocess.run(configure, cwd=folder, check=True, stdout=sys.stderr)
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for ninja
        done = subprocess.run(build, cwd=folder, stdout=subprocess.PIPE, text=True)
        signal.signal(signal.SIGINT, previous)
    if done.returncode and "interrupted by user" not in done.stdout:
        sys.exit(done.stdout)
    cost.files, cost.complete = len(re.findall(r"\] Building ", done.stdout)), not done.returncode
    print(f"The full build: {cost}", file=sys.stderr)
    return cost


class Registry:
    """With our cases, no patch, and a cache of its own that starts empty."""

    def __init__(self, upstream: Path, scratch: Path, kernels: Path = ROOT / "kernels") -> None:
        self.folder, self.cache = scratch / "registry", scratch / "cache"
        self.folder.mkdir()
        config = {"format": 1, "name": "whisper.cpp", "kernels": str(kernels)}
        (self.folder / "upstream.toml").write_text(
            tomlkit.dumps(config | {"source": {"path": str(upstream)}})
        )

    def change(self, case: str, file: str, anchor: str, replace: str) -> None:
        hunk = {"file": file, "anchor": anchor, "replace": replace}
        patch = {"subject": "change a line", "cases": [case], "hunk": [hunk]}
        (self.folder / "change.toml").write_text(tomlkit.dumps(patch))

    def verify(self, *options: str) -> Any:
        command = [
            sys.executable,
            "-m",
            "patchkit",
            "-r",
            str(self.folder),
            "verify",
            "--json",
            "--no-record",
        ]
        env = os.environ | {"PATCHKIT_CACHE": str(self.cache)}
        done = subprocess.run([*command, *options], env=env, stdout=subprocess.PIPE)
        if done.returncode > 1:  # 1 is a verdict too
            sys.exit(done.returncode)
        return json.loads(done.stdout)


def table(full: Cost, costs: Mapping[str, Cost]) -> str:
    name, least = ("upstream's full build", "") if full.complete else ("full build, cut short", "over ")
    rows = [(name, full.wall, full.cpu, full.files, "", "")]
    for name, cost in costs.items():
        ratios = f"{least}{full.wall / cost.wall:.1f}x", f"{least}{full.cpu / cost.cpu:.1f}x"
        rows.append((name, cost.wall, cost.cpu, cost.files, *ratios))
    return tabulate(rows, ("", "wall s", "CPU s", "files compiled", "sooner", "less CPU"), floatfmt=".1f")
