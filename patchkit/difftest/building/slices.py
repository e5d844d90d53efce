"""A library with only some of its sources compiled. The rest's functions are stubs that fail by name."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import Problem
from patchkit.difftest.building.cmake_targets import CMakeTarget, Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.source_index import SourceIndex
from patchkit.difftest.building.symbols import function_name, is_data, stubs_source, undefined, unresolved
from patchkit.difftest.tools import BuildFailed, digest
from patchkit.difftest.tools import compiler as host_compiler
from patchkit.difftest.trees import Variant


class Slice:
    """A lazy one takes a source only when a run has called it. Sources start compiling as they are added.

    Any other takes at once all that its sources call, but for the dispatcher, which calls every op's code.
    """

    def __init__(
        self,
        compiler: Compiler,
        target: CMakeTarget,
        variant: Variant,
        next_variant: Variant | None,
        entry: str,
        is_lazy: bool,
    ) -> None:
        """`entry` is the function by which other libraries come into this one."""
        self._compiler, self._target, self._is_lazy = compiler, target, is_lazy
        self._units = {unit.path: unit for unit in target.units}
        self._index = SourceIndex(variant.ggml_files, self._units)
        self._dispatcher = self._index.dispatcher()
        self._chosen: set[str] = set()
        self._needed: set[str] = set()  # the functions that runs have called
        self._users: dict[str, set[str]] = {}  # of each changed file
        self._next: tuple[Compiler, set[str]] | None = None  # and the sources that differ there
        if next_variant:
            paths = variant.changes.keys() | next_variant.changes.keys()
            differing = {path for path in paths if variant.tree.get(path) != next_variant.tree.get(path)}
            if sources := self._index.sources_including(differing) & next_variant.ggml_files.keys():
                self._next = compiler.for_variant(next_variant.ggml_files, next_variant.label), sources
        generated = self._units.keys() - set(self._index.sources)
        roots = self._index.sources_defining(entry)
        self._add({*roots, *generated, *filter(None, [self._dispatcher])})

    def add_files(self, paths: Collection[str]) -> None:
        """Changed sources, and unless it is lazy, the sources that include a changed header."""
        for path in sorted(paths):
            self._users[path] = users = self._index.sources_including([path])
            if path in self._units or (not self._is_lazy and 2 * len(users) <= len(self._units)):
                self._add(users)

    def add_ops(self, ops: Collection[str]) -> None:
        for op in ops:
            names = self._index.named_for([op], self._dispatcher) if self._dispatcher else ()
            sources = {source for name in names for source in self._index.sources_defining(name)}
            if not self._is_lazy or len(sources - {self._dispatcher}) == 1:  # then a run must reach it
                self._add(sources)

    def add_functions(self, names: Iterable[str]) -> None:
        """By their whole names, with any arguments of a template."""
        self._needed.update(names)
        count = 1 if self._is_lazy else None
        self._add({source for name in self._needed for source in self._index.candidates(name)[:count]})

    def _add(self, sources: set[str]) -> None:
        new = sorted(sources - self._chosen)
        self._chosen |= sources
        self._compiler.start([self._units[source] for source in new])
        if self._next:
            compiler, differing = self._next
            compiler.start([self._units[source] for source in new if source in differing])

    def link(self, linked: Mapping[str, Path]) -> Path:
        """A function that no source defines gets no stub, so it fails the link as in a full build."""
        while True:
            sources = sorted(self._chosen)
            objects = self._compiler.paths([self._units[source] for source in sources])
            needs = [undefined(path, self._compiler.context.store) for path in objects]
            names = {symbol: name for need in needs for symbol, name in need.items()}
            called = {
                symbol
                for source, need in zip(sources, needs, strict=True)
                if source != self._dispatcher and not self._is_lazy
                for symbol in need
            }
            stubs, more = {}, set[str]()
            for symbol in self._missing(objects, linked):
                name = names.get(symbol, symbol)
                function = function_name(name)
                definers = self._index.sources_defining(function) - self._chosen
                candidates = [it for it in self._index.candidates(name) if it not in self._chosen]
                if is_data(symbol, name) or not candidates or (definers and symbol in called):
                    more |= definers or self._may_define(function)
                elif name in self._needed:  # the likelier sources did not have it
                    more.add(candidates[0])
                else:
                    stubs[symbol] = name
            if not more:
                self._tell_what_is_left_out()
                source = self._compiler.generate("stubs.cpp", stubs_source(stubs))
                objects += self._compiler.paths([Unit(source, (*host_compiler(), "-fPIC"))], counted=False)
                return self._compiler.link(self._target, objects, linked)
            self._add(more)

    def _tell_what_is_left_out(self) -> None:
        for path, users in self._users.items():
            if users - self._chosen:
                message = f"{len(users)} sources of {self._target.name} include {path}"
                message += "; only those that the cases need are compiled with its change"
                self._compiler.context.warn(Problem(message, hint="--full compiles them all", kind="slice"))

    def _may_define(self, name: str) -> set[str]:
        """For a variable, or a macro's work: sources that mention it, or else include a header that does."""
        mentioners = self._index.files_mentioning(name)
        direct = (mentioners & self._units.keys()) - self._chosen
        return direct or self._index.sources_including(mentioners) - self._chosen

    def _missing(self, objects: list[Path], linked: Mapping[str, Path]) -> list[str]:
        """What neither these objects nor any library defines. Only the linker knows all the libraries."""

        def ask_linker() -> list[str]:
            link = tuple((*command, "-Wl,--no-demangle") for command in self._target.link[:1])
            try:
                self._compiler.link(replace(self._target, link=link), objects, linked)
            except BuildFailed as failure:
                if symbols := unresolved(failure.output):
                    return symbols
                raise
            return []

        key = digest("missing", self._target.link, [path.name for path in (*objects, *linked.values())])
        return self._compiler.context.store.memo(key, ask_linker)
