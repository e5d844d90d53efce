"""Which of the lines around a change each graph runs."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from patchkit.difftest.building import gcov
from patchkit.difftest.building.shader_marks import ShaderMarks
from patchkit.difftest.building.store import Store
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, Hit, SourceLine
from patchkit.difftest.search.changed_code import ChangedCode
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Build


class Counters:
    """The folder that one process writes gcov's counters to."""

    def __init__(self, side: Side, build: Build, code: ChangedCode, folder: Path) -> None:
        self._watched, self._notes, self._gcov = code.watched, [], side.target.device.gcov
        self._marks, self._folder = ShaderMarks(side.request.marked, build.kernels), folder
        self._marks.clear(folder)
        self._is_stock = code.is_stock
        for name, stored in build.instrumented.notes.items() if build.instrumented else ():
            if notes := _notes_for(self._gcov(), side.context.store, stored, code.watched):
                self._notes.append(folder / f"{name}.gcno")
                self._notes[-1].write_bytes(notes)

    def take(self) -> set[Hit]:
        """What the host and the shaders ran since the last call."""
        written = [it for it in self._notes if it.with_suffix(".gcda").exists()]
        hits = []
        with suppress(BuildFailed):  # a wild write has spoiled the counters, so they show nothing
            hits = [hit for hit, ran in gcov.read_hits(self._gcov(), *written) if ran] if written else []
        for notes in written:
            notes.with_suffix(".gcda").unlink()
        return self._watched_of([*hits, *self._marks.take(self._folder)])

    def on_device(self, run: CaseRun) -> set[Hit]:
        """A process names each of these only once."""
        return self._watched_of(run.hits)

    def _watched_of(self, hits: Iterable[Hit]) -> set[Hit]:
        return {
            Hit(hit.line, function, hit.branch, self._is_stock)
            for hit in hits
            if hit.line in self._watched
            for function in ("", hit.function)
        }


@cache
def _notes_for(tool: str, store: Store, stored: Path, watched: frozenset[SourceLine]) -> bytes:
    with store.scratch() as scratch:
        store.place(stored, scratch / "all.gcno")
        symbols = {
            hit.function for hit, _ in gcov.read_hits(tool, scratch / "all.gcno") if hit.line in watched
        }
    return gcov.only_functions(stored.read_bytes(), symbols) if symbols else b""
