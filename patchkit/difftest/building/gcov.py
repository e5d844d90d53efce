"""GCC's coverage: its tool, where a run's counters go, and what they say."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.compiler import identity
from patchkit.difftest.building.workspace import path_in_tree
from patchkit.difftest.runs import Hit, SourceLine
from patchkit.difftest.tools import BuildFailed, c_compiler, compiler, run

_OLDEST = 9  # the first gcov that writes JSON
_FUNCTION_TAG = 0x01000000
_NVCCS_OWN = re.compile("__nv_(?!b?float|half|fp[468])")  # functions, which it puts at line 1. Not types
_PENDING = "counters-pending"
PENDING_VARIABLE = "PATCHKIT_COVERAGE_PENDING"  # dump.c reads it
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
def of_compiler(program: tuple[str, ...]) -> str:
    """A cross compiler's, which lies beside it."""
    _gcc_version(program)
    if not (found := shutil.which(f"{program[0].removesuffix('g++')}gcov")):
        raise CannotRun(f"there is no gcov beside {program[0]}", hint="install it")
    return found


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
        PENDING_VARIABLE: str(folder / _PENDING),
    }


def has_lost_counters(folder: Path) -> bool:
    """Whether a process of that run ended in a way that nothing can catch, such as SIGKILL or _exit."""
    return any(folder.glob(f"{_PENDING}.*"))


def read_hits(gcov: str, *notes: Path) -> Iterator[tuple[Hit, bool]]:
    """The tree's lines of code and their branches, in each instance of a template, and whether each ran."""
    command = [gcov, "--json-format", "--stdout", "--branch-probabilities", *(it.name for it in notes)]
    for found in map(json.loads, run(command, "run gcov", notes[0].parent).splitlines()):
        for file in found["files"]:
            if path := path_in_tree(os.path.join(found["current_working_directory"], file["file"])):
                # A lambda shares its first line with the function around it.
                idle = {it["name"] for it in file["functions"] if not it["execution_count"]}
                for line in file["lines"]:
                    place, function = SourceLine(path, line["line_number"]), line.get("function_name", "")
                    if not _NVCCS_OWN.search(function):
                        yield Hit(place), line["count"] > 0
                        yield Hit(place, function), line["count"] > 0 and function not in idle
                        for number, branch in enumerate(it for it in line["branches"] if not it["throw"]):
                            yield Hit(place, function, str(number)), branch["count"] > 0


def only_functions(notes: bytes, symbols: Collection[str]) -> bytes:
    """A .gcno file less all other functions, which gcov reads far faster. GCC's gcov-io.h has the format."""

    def number(offset: int) -> int:
        return int.from_bytes(notes[offset : offset + 4], sys.byteorder)

    # GCC 12, which the file calls B2, added a checksum to the header, and began to count lengths in bytes.
    start, unit = (16, 1) if number(4).to_bytes(4, "big") >= b"B2" else (12, 4)
    start += 4 + number(start) * unit + 4
    kept, is_wanted = [notes[:start]], False
    while start < len(notes):
        end = start + 8 + number(start + 4) * unit
        if number(start) == _FUNCTION_TAG:
            is_wanted = notes[start + 24 : end].partition(b"\0")[0].decode() in symbols
        kept += [notes[start:end]] * is_wanted
        start = end
    return b"".join(kept)
