"""A change to ggml, and how much of it each target's preprocessor and CMake let through."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from patchkit.core.files import File
from patchkit.core.scopes.blocks import Scope
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.includes import include_closure, included_names, includes_among
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, unconditional
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES, UNIT_SUFFIXES
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import NATIVE, GgmlBuilder
from patchkit.difftest.targets.processors.changed_lines import ChangedCondition, ChangedFile, Line
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Pair, Variant

_PREDEFINED = re.compile(rb"\b__(?!has_)")  # a compiler's own macros have reserved names


class CompilerFlag(NamedTuple):
    """One that some source gains or loses, or a source that the build does."""

    file: str  # a changed script
    word: str


Item = Line | ChangedCondition | CompilerFlag
Part = frozenset[Item]


class CpuChange:
    def __init__(self, context: BuildContext, pair: Pair) -> None:
        self._context, self._background = context, context.in_background()
        self._sides, sources = (pair.before, pair.after), pair.after.sources
        self._folder = f"{sources.ggml}src/ggml-cpu/"
        self.paths = sorted(
            path
            for path in pair.after.changes
            if path.startswith(sources.ggml or "") and NATIVE.touched_by(path, sources)
            if path.endswith((*SOURCE_SUFFIXES, *CMAKE_SCRIPTS))
            if pair.before.tree.get(path) != pair.after.tree.get(path)
        )
        self._files = {it: ChangedFile(it, *(_data(side, it) for side in self._sides)) for it in self.paths}
        self._conditions: dict[Item, Scope] = {}
        for file in self._files.values():
            self._conditions.update(file.lines())
            self._conditions.update(file.conditions())
        self.code: Part = frozenset(self._conditions)
        self._scripts = sorted({it.file for it in self.code if self._files[it.file].is_script})

    @property
    def is_plain(self) -> bool:
        """Then every processor sees the same, and none need be asked."""
        return not any(self._conditions[it] or self._is_optional(it.file) for it in self.code)

    def seen_by(self, target: Target, paths: Collection[str] = ()) -> Part | None:
        """In these files, or in all. None if its tools refuse a side."""
        builder, context, paths = _builder(target), self._context, sorted(paths or self.paths)
        try:
            old, new = (builder.compiled_lines(context, it, paths, target.is_sliced) for it in self._sides)
            words = {*self._changed_flags(builder)} if self._scripts else set()
        except BuildFailed:
            return None

        def is_seen(it: Item) -> bool:
            if isinstance(it, ChangedCondition):
                return any((one in old[it.file]) != (other in new[it.file]) for one, other in it.lines)
            return isinstance(it, Line) and it.number in (old, new)[it.is_added][it.file]

        seen = [it for it in self.code if it.file in paths and is_seen(it)]
        # A changed macro may turn an #if that is itself unchanged.
        turned = (it for path in paths for it in self._files[path].difference(old[path], new[path]))
        return frozenset((*seen, *turned, *(CompilerFlag(self._scripts[0], it) for it in words)))

    def seen_through_errors(self, part: Part, fails: Callable[[Variant], bool]) -> Part:
        """For a build whose flags are unknown: it compiles a branch if it `fails` with an #error there."""
        branches: dict[tuple[str, Scope], list[Line]] = {}
        for it in part & self.code:
            if isinstance(it, Line) and it.file not in self._scripts:
                branches.setdefault((it.file, self._conditions[it]), []).append(it)

        def is_compiled(line: Line) -> bool:
            after = self._sides[1]
            lines = [*self._files[line.file].texts[1]]
            lines.insert(line.number - 1, b"#error planted\n")
            changes = {**after.changes, line.file: File(b"".join(lines))}
            return fails(replace(after, label=f"{after.label} with a planted fault", changes=changes))

        tried = ((max(lines), lines) for lines in branches.values())
        return frozenset(it for last, lines in tried if last.is_added and is_compiled(last) for it in lines)

    def breaks(self, target: Target) -> bool:
        """Whether it builds only without the change. With the same symbols as before, it links as before."""
        builder, context = _builder(target), self._background
        before, after = self._sides
        for flags in (["-O0"], []):  # some intrinsics compile only when optimised
            old, new = (builder.symbols(context, side, self.paths, flags) for side in self._sides)
            if old is not None and new is None:
                return True
            if new is not None and (
                (old == new and not self._scripts) or builder.links(context, after, flags)
            ):
                return False
            if old is not None and builder.links(context, before, flags):
                return True
        return False

    def places(self, part: Part) -> list[SourceLine]:
        """Its first line in each file, on the patched side if it has one there."""

        def line_of(it: Item) -> Line:
            if isinstance(it, CompilerFlag):
                return Line(it.file, False, 1)
            return Line(it.file, True, it.lines[0][1]) if isinstance(it, ChangedCondition) else it

        lines = sorted(map(line_of, part), key=lambda it: (it.is_added, -it.number))
        return sorted(map(SourceLine._make, {it.file: it.number for it in lines}.items()))

    def may_be_for_a_processor(self, item: Item) -> bool:
        return self._is_optional(item.file) or any(
            _PREDEFINED.search(it.text) for it in self._conditions[item]
        )

    def _is_optional(self, path: str) -> bool:
        """Whether CMake or an #if decides that a file is read. A script's lines may count anywhere."""
        if path.endswith(CMAKE_SCRIPTS) or self._folder in posixpath.dirname(path):
            return True
        return not path.endswith(UNIT_SUFFIXES) and path in self._optional_headers

    @cached_property
    def _optional_headers(self) -> set[str]:
        sources = self._sides[1].sources
        files = self._sides[1].files(sources.need_ggml())
        units = [it for it in files if it.endswith(UNIT_SUFFIXES) and NATIVE.touched_by(it, sources)]
        always = includes_among(files, lambda data: included_names(unconditional(data)))
        shared = include_closure((it for it in units if not self._is_optional(it)), always)
        return include_closure(units, includes_among(files)) - shared

    def _changed_flags(self, builder: GgmlBuilder) -> Iterator[str]:
        old, new = (builder.compile_flags(self._context, side) for side in self._sides)
        for source in {*old, *new}:
            yield from old[source] ^ new[source] if source in old and source in new else [source]


def _data(variant: Variant, path: str) -> bytes:
    return file.data if (file := variant.tree.get(path)) else b""


def _builder(target: Target) -> GgmlBuilder:
    assert isinstance(target.builder, GgmlBuilder)
    return target.builder
