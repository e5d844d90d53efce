"""A compiler that adds gcov's counters to the sources that read a changed file."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import CMakeTarget, Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.includes import include_closure, includes_among
from patchkit.difftest.building.preprocessing import skipped_lines
from patchkit.difftest.building.source_marks import CUDA_HEADER
from patchkit.difftest.building.store import StoredFile
from patchkit.difftest.building.workspace import UNIT_SUFFIXES
from patchkit.difftest.tools import digest
from patchkit.difftest.trees import Instrumented

# An optimiser merges lines, and threads that share plain counters lose counts. nvcc hands all three on to
# the host's compiler, and optimises kernels as before.
_FLAGS = "-O0", "--coverage", "-fprofile-update=prefer-atomic"
# A signal's handler must stay loaded, and a library that took another's libgcov would write no counters.
_LINK_FLAGS = "-lgcov", "-Wl,-z,nodelete", "-Wl,--exclude-libs,libgcov.a"


class InstrumentingCompiler(Compiler):
    """The ordinary objects say which sources read what, and all the others are linked as they are."""

    def __init__(
        self,
        changed: frozenset[str],
        marked: frozenset[str],
        context: BuildContext,
        folder: Path,
        files: Mapping[str, File],
        env: Mapping[str, str],
        label: str,
    ) -> None:
        super().__init__(context, folder, files, env, f"{label}, for coverage")
        self._changed, self._marked, self._includes_of = changed, marked, includes_among(files)
        self._instrumented: dict[Unit, frozenset[str]] = {}  # with the changed files that each reads

    def start_counted(self, units: Iterable[Unit]) -> None:
        """The changed sources among these, while another core compiles them as they are."""
        for unit in units:
            if unit.path in self._changed and unit.path.endswith(UNIT_SUFFIXES):
                self._instrumented[counted := self._with_counters(unit)] = frozenset([unit.path])
                self.start([counted])

    def start(self, units: Sequence[Unit]) -> None:
        super().start([*map(self._counted_if_marked, units)])

    def compile(self, units: Sequence[Unit], counted: bool = True) -> dict[Unit, StoredFile]:
        chosen = {unit: self._counted_if_marked(unit) for unit in units}
        made = super().compile([*chosen.values()], counted)
        for unit, first in chosen.items():
            read = self.in_tree(made[first].inputs) & self._changed
            if read and unit.source.endswith(UNIT_SUFFIXES):
                chosen[unit] = first if first in self._instrumented else self._with_counters(unit)
                self._instrumented[chosen[unit]] = read
        made = super().compile([*chosen.values()], counted)
        return {unit: made[chosen[unit]] for unit in units}

    def _counted_if_marked(self, unit: Unit) -> Unit:
        """A source with marks has no ordinary object."""
        is_plain = self._marked and unit.path.endswith(UNIT_SUFFIXES) and unit not in self._instrumented
        if is_plain and not self._marked.isdisjoint(include_closure([unit.path], self._includes_of)):
            self._instrumented.setdefault(unit := self._with_counters(unit), frozenset())
        return unit

    def link(self, target: CMakeTarget, objects: Sequence[Path], linked: Mapping[str, Path]) -> Path:
        """Any library or program may hold counters, if only through a static library."""
        if self._instrumented and (links := [words for words in target.link if "-o" in words]):
            source = self.generate("dump.c", Path(__file__).with_name("dump.c").read_text(encoding="utf-8"))
            driver = links[0][0], *takewhile(shutil.which, links[0][1:])  # as in `ccache g++`
            objects = [*objects, *self.paths([Unit(source, (*driver, "-xc", "-fPIC"))], counted=False)]
            link = ((*words, *_LINK_FLAGS) if "-o" in words else words for words in target.link)
            target = replace(target, link=tuple(link))
        return super().link(target, objects, linked)

    def instrumented(self, preprocess: bool) -> Instrumented:
        """Call it once all is compiled. It takes `preprocess` to learn which lines are in a false #if."""
        objects = {self.step(unit): self._found[unit].path for unit in self._instrumented}
        notes = {name: stored.path for name, path in objects.items() if (stored := self._notes(path))}
        read = {path: frozenset[int]() for paths in self._instrumented.values() for path in paths}
        if preprocess:
            read = skipped_lines(
                self, {it: self._state(self._found[it].inputs) for it in self._instrumented}, read
            )
        return Instrumented(tuple(objects.values()), notes, read)

    def _stored(self, unit: Unit) -> StoredFile | None:
        stored = super()._stored(unit)
        return stored if stored and (unit not in self._instrumented or self._notes(stored.path)) else None

    def _run_compiler(self, unit: Unit, made: Path, listing: Path) -> None:
        if unit not in self._instrumented:
            super()._run_compiler(unit, made, listing)
            return
        named = made.with_stem(self.step(unit))  # the file of counters takes the object's name
        super()._run_compiler(unit, named, listing)
        step = digest("notes", digest(named.read_bytes()))
        self.context.store.keep(step, named.with_suffix(".gcno"))
        named.replace(made)

    def _notes(self, stored: Path) -> StoredFile | None:
        return self.context.store.find(digest("notes", stored.name))

    @cached_property
    def _header(self) -> str:
        return self.generate("marks.cuh", CUDA_HEADER)

    def _with_counters(self, unit: Unit) -> Unit:
        command = tuple(word for word in unit.command if not re.fullmatch(r"-O\w*|-Werror", word))
        header = ("-include", self._header) if unit.source.endswith(".cu") else ()
        return replace(unit, command=command).with_flags(*_FLAGS, *header)
