"""GCC's coverage: its tool, where a run's counters go, and what they say."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.compiler import identity
from patchkit.difftest.building.workspace import path_in_tree
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.tools import BuildFailed, c_compiler, compiler, run

_OLDEST = 9  # the first gcov that writes JSON
_PENDING = "counters-pending"
_FOR_CLANG = "Clang's llvm-cov does not write gcov's JSON: install GCC, and set CC=gcc CXX=g++ for this run"


def find_gcov() -> str:
    """The one of the compiler's own version, since no other reads its files."""
    major = max(map(_gcc_version, (tuple(c_compiler()), tuple(compiler()))))
    named = os.environ.get("GCOV")
    for path in filter(None, map(shutil.which, [named] if named else [f"gcov-{major}", "gcov"])):
        if re.match(rf"gcov .*\) {major}\.", identity((path,))):
            return path
    message = f"--coverage needs the gcov of GCC {major}, "
    message += f"and $GCOV names {named!r}" if named else "which was not found"
    raise CannotRun(message, hint="install it, or name it in $GCOV")


@cache
def _gcc_version(program: tuple[str, ...]) -> int:
    try:
        macros = run([*program, "-dM", "-E", "-xc", "-"], f"run {program[0]}")
    except (BuildFailed, OSError):
        macros = ""
    found = re.search(r"#define __GNUC__ (\d+)", macros)
    if not found or "__clang__" in macros or int(found[1]) < _OLDEST:
        message = f"--coverage needs GCC {_OLDEST} or later, which {' '.join(program)} is not"
        raise CannotRun(message, hint=_FOR_CLANG)
    return int(found[1])


def environment(counters: Path, folder: Path) -> dict[str, str]:
    """For a run in `folder`. Every run adds to the same files, which lie side by side in `counters`."""
    return {
        "GCOV_PREFIX": str(counters),
        "GCOV_PREFIX_STRIP": "999",
        "PATCHKIT_COVERAGE_PENDING": str(folder / _PENDING),  # dump.c reads it
    }


def has_lost_counters(folder: Path) -> bool:
    """Whether a process of that run ended in a way that nothing can catch, such as SIGKILL or _exit."""
    return any(folder.glob(f"{_PENDING}.*"))


def read_lines(notes: Path) -> Iterator[tuple[SourceLine, bool]]:
    """The tree's executable lines, and whether each ran. A template's line comes once for each instance."""
    found = json.loads(run([find_gcov(), "--json-format", "--stdout", notes.name], "run gcov", notes.parent))
    for file in found["files"]:
        if path := path_in_tree(os.path.join(found["current_working_directory"], file["file"])):
            for line in file["lines"]:
                if "__nv_" not in line.get("function_name", ""):  # nvcc puts its own at a source's line 1
                    yield SourceLine(path, line["line_number"]), line["count"] > 0
