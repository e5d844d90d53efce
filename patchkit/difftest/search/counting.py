"""Which of the lines around a change each graph runs."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import NamedTuple

from patchkit.difftest.building import gcov
from patchkit.difftest.building.shader_marks import Marks
from patchkit.difftest.building.store import Store
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, SourceLine
from patchkit.difftest.trees import Build


class Hit(NamedTuple):
    line: SourceLine
    function: str = ""  # tells the instances of a template apart


class Counters:
    """The folder that one process writes gcov's counters to."""

    def __init__(self, side: Side, build: Build, watched: frozenset[SourceLine], folder: Path) -> None:
        self._watched, self._notes, self._gcov = watched, [], side.target.device.gcov
        self._marks = Marks(side.request.marked, folder)
        for name, stored in build.instrumented.notes.items() if build.instrumented else ():
            if notes := _notes_for(self._gcov(), side.context.store, stored, watched):
                self._notes.append(folder / f"{name}.gcno")
                self._notes[-1].write_bytes(notes)

    def take(self) -> set[Hit]:
        """What the host and the shaders ran since the last call."""
        written = [it for it in self._notes if it.with_suffix(".gcda").exists()]
        rows = gcov.read_functions(self._gcov(), *written) if written else ()
        hits = {Hit(line, function) for function, line, ran in rows if ran and line in self._watched}
        for notes in written:
            notes.with_suffix(".gcda").unlink()
        return hits.union(map(Hit, self._marks.take()))

    def on_device(self, run: CaseRun) -> set[Hit]:
        """A process names each of these only once. An optimised kernel does not tell a line's parts apart."""
        lines = {SourceLine(file, sign * line) for file, line in run.lines for sign in (1, -1)}
        return {*map(Hit, lines.union(SourceLine(file, 0) for file in run.used) & self._watched)}


@cache
def _notes_for(tool: str, store: Store, stored: Path, watched: frozenset[SourceLine]) -> bytes:
    with store.scratch() as scratch:
        store.place(stored, scratch / "all.gcno")
        symbols = {
            function
            for function, line, _ in gcov.read_functions(tool, scratch / "all.gcno")
            if line in watched
        }
    return gcov.only_functions(stored.read_bytes(), symbols) if symbols else b""
