"""Finding and running build tools."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun, Problem
from patchkit.difftest.processes import plain


class BuildFailed(Exception):
    """CMake, the compiler or the linker refused the sources."""

    def __init__(self, step: str, output: str, source: str = "") -> None:
        super().__init__(f"could not {step}")
        self.output = output
        self.source = source  # the file that was being compiled, if one was


def digest(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else repr(part).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    """The `digest` of its bytes. Empty if there is no such file."""
    if not os.path.isfile(path):
        return ""
    hasher = hashlib.sha256()
    with open(path, "rb") as stream:
        while chunk := stream.read(1 << 20):
            hasher.update(chunk)
    hasher.update(b"\0")
    return hasher.hexdigest()[:32]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def install_hint(extra: str) -> str:
    return f"install ggml-patchkit[{extra}]: run `pip install '.[{extra}]'` in a clone of patchkit"


@cache
def tool(name: str) -> str:
    """The one that came with patchkit's extras, whether or not their environment is activated."""
    if found := shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name):
        return found
    raise CannotRun(f"{name} was not found", hint=install_hint("verify"))


def compiler() -> list[str]:
    """The C++ compiler that CMake will choose."""
    words = os.environ.get("CXX", "").split() or ["c++"]
    if not shutil.which(words[0]):
        raise CannotRun(
            f"the C++ compiler {words[0]!r} was not found", hint="install g++, or name one in $CXX"
        )
    return words


def c_compiler() -> list[str]:
    return os.environ.get("CC", "").split() or ["cc"]


def run(
    command: Sequence[str],
    step: str,
    cwd: Path | None = None,
    env: Mapping[str, str] = {},
    stdin: str = "",
    source: str = "",
) -> str:
    """The command's output. A variable that is empty in `env` is unset."""
    merged = {key: value for key, value in {**os.environ, **env}.items() if env.get(key) != ""}
    done = subprocess.run(
        command, cwd=cwd, env=merged, input=stdin, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode < 0 or any(sign in done.stderr for sign in MACHINE_FAULTS):
        raise CannotRun(f"could not {step}: the machine stopped it", detail=done.stderr[-2000:])
    if done.returncode:
        raise BuildFailed(step, plain(done.stderr or done.stdout), source)
    return done.stdout


# These say nothing about the sources, so they must not count against a patch.
MACHINE_FAULTS = ("No space left on device", "Killed signal terminated program", "memory exhausted")


_SHOWN_LINES = 25


def excerpt(failure: BuildFailed) -> str:
    """The output from its first error on, with paths as they are in the tree."""
    lines = re.sub(
        r"(?:\./generated/\w+/(?:\.\./)*|generated/\w+/(?:\.\./)*|\.\./)tree/", "", failure.output
    ).splitlines()
    first = next(
        (number for number, line in enumerate(lines) if re.search(r"\b[Ee]rror\b|undefined", line)), 0
    )
    return "\n".join(line[:240] for line in lines[max(0, first - 1) :][:_SHOWN_LINES])


def first_problem(*probes: Callable[[], object]) -> Problem | None:
    """What the first of these to raise CannotRun found missing."""
    try:
        for probe in probes:
            probe()
    except CannotRun as error:
        return error.problems[0]
    return None
