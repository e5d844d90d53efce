"""The commands that the tree's own CMake files ask for."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from patchkit.difftest.tools import run, tool


@dataclass(frozen=True)
class Unit:
    """One compilation. Paths start at the build folder, so that equal units are equal anywhere."""

    source: str  # ../tree/ggml/src/ggml.c
    command: tuple[str, ...]  # the compiler and its flags, with no input or output

    @property
    def path(self) -> str:
        """Of its source in the tree, if that is where it is."""
        return self.source.removeprefix("../tree/")

    def with_flags(self, *flags: str) -> Unit:
        return replace(self, command=(*self.command, *flags))


@dataclass(frozen=True)
class CMakeTarget:
    """A library or a program."""

    name: str
    output: str
    units: tuple[Unit, ...]
    link: tuple[tuple[str, ...], ...]  # commands; OBJECTS stands for the units' objects
    runs: tuple[tuple[str, ...], ...] = ()  # of a generator: the commands by which the build runs it


OBJECTS = "<objects>"
_OWNER = re.compile(r"CMakeFiles/([^/]+)\.dir/")


def read_targets(build: Path, goals: Sequence[str], generator: str = "") -> list[CMakeTarget]:
    """What these goals need, each target after those that it links to.

    Generated files are made now, but for those of the target named `generator`, which is not built yet.
    """
    ninja = [tool("ninja"), "-t"]
    edges = {edge["command"]: edge for edge in json.loads(run([*ninja, "compdb"], "read the build", build))}
    units: dict[str, Unit] = {}
    targets, runs = [], []
    for line in run([*ninja, "commands", *goals], f"find {', '.join(goals)}", build).splitlines():
        edge, commands = edges[line], _commands(line, build)
        output = edge["output"]
        if output.endswith(".o") and _OWNER.search(output):
            units[output] = _unit(commands[0], _relative(edge["file"], build), output)
        elif objects := list(dict.fromkeys(word for words in commands for word in words if word in units)):
            link = tuple(_with_placeholder(words, objects) for words in commands)
            name = _OWNER.findall(objects[0])[0]
            targets.append(CMakeTarget(name, output, tuple(units[item] for item in objects), link))
        elif generator and (own := [tuple(it) for it in commands if Path(it[0]).name == generator]):
            runs += own
        else:
            run(["sh", "-c", line], f"generate {output}", build)
    return [replace(target, runs=tuple(runs)) if target.name == generator else target for target in targets]


def cmake_inputs(build: Path) -> list[str]:
    """The files that CMake read to write this build."""
    lines = run([tool("ninja"), "-t", "query", "build.ninja"], "read the build", build).splitlines()
    return [line.strip().removeprefix("| ") for line in lines if line.startswith("    ")]


def _relative(word: str, build: Path) -> str:
    return word.replace(str(build), ".").replace(str(build.parent), "..")


@cache  # the two sides have nearly the same ones
def _commands(line: str, build: Path) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for word in shlex.split(line) if re.search(r"""["'\\]""", line) else line.split():  # shlex is slow
        if word == "&&":
            commands.append([])
        else:
            commands[-1].append(_relative(word.replace("\\$", "$"), build))  # shlex leaves "\$ORIGIN" escaped
    return [words for words in commands if words != [":"]]


def _unit(words: list[str], source: str, output: str) -> Unit:
    ours = {"-MD", "-MT", "-MF", "-o", "-c", source, output, f"{output}.d"}
    return Unit(source, tuple(word for word in words if word not in ours))


def _with_placeholder(words: list[str], objects: list[str]) -> tuple[str, ...]:
    return tuple(OBJECTS if word == objects[0] else word for word in words if word not in objects[1:])
