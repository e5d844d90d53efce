"""A change to ggml, and how much of it each processor's preprocessor and CMake flags let through."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, code_lines, conditions_of_lines
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import NATIVE, GgmlBuilder
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Pair, Variant

_PREDEFINED = re.compile(rb"\b__(?!has_)")  # a compiler's own macros have reserved names


class Line(NamedTuple):
    file: str
    is_added: bool
    number: int  # on that side


class CompilerFlag(NamedTuple):
    """One that some source gains or loses, or a source that the build does."""

    word: str


Part = frozenset[Line | CompilerFlag]


class CpuChange:
    def __init__(self, context: BuildContext, pair: Pair) -> None:
        self._context, self._sides, sources = context, (pair.before, pair.after), pair.after.sources
        self._background = context.in_background()
        self._folder = f"{sources.ggml}src/ggml-cpu/"
        changed = sorted(
            path
            for path in pair.after.changes
            if path.startswith(sources.ggml or "") and NATIVE.touched_by(path, sources)
            if pair.before.tree.get(path) != pair.after.tree.get(path)
        )
        self.paths = [it for it in changed if it.endswith(SOURCE_SUFFIXES)]
        self.scripts = [it for it in changed if it.startswith(self._folder) and it.endswith(CMAKE_SCRIPTS)]
        self._conditions = [
            {path: conditions_of_lines(_data(side, path)) for path in self.paths} for side in self._sides
        ]
        lines = [it for it in self._difference(*self._conditions) if b"0" not in self._conditions_of(it)]
        # Then every processor sees the same, and none need be asked.
        self.is_plain = not (
            self.scripts or any(self._conditions_of(it) or self._is_optional(it) for it in lines)
        )
        code = [{path: code_lines(_data(side, path)) for path in self.paths} for side in self._sides]
        self.code: Part = frozenset(it for it in lines if it.number in code[it.is_added][it.file])

    def seen_by(self, target: Target) -> Part | None:
        """None if its tools refuse a side. A changed #if shows as the lines that it lets in or shuts out."""
        builder, context = _builder(target), self._context
        try:
            compiled = [builder.compiled_lines(context, side, self.paths) for side in self._sides]
            old, new = (builder.compile_flags(context, side) if self.scripts else {} for side in self._sides)
        except BuildFailed:
            return None
        own = (it for it in self.code if isinstance(it, Line) and it.number in compiled[it.is_added][it.file])
        words = (old.keys() ^ new.keys()).union(*(old[it] ^ new[it] for it in old.keys() & new.keys()))
        return frozenset((*own, *self._difference(*compiled), *map(CompilerFlag, words)))

    def breaks(self, target: Target) -> bool:
        """Whether it builds only without the change. With the same symbols as before, it links as before."""
        builder, context = _builder(target), self._background
        old, new = (builder.symbols(context, side, self.paths) for side in self._sides)
        if old is None or new is None:
            return old is not None
        if old == new and not self.scripts:
            return False
        return not builder.links(context, self._sides[1]) and builder.links(context, self._sides[0])

    def places(self, part: Part) -> list[SourceLine]:
        """Its first line in each file, on the patched side if it has one there."""
        lines = sorted((it for it in part if isinstance(it, Line)), key=lambda it: (it.is_added, -it.number))
        first = {it.file: it.number for it in lines}
        first |= dict.fromkeys(self.scripts if len(lines) < len(part) else (), 1)
        return sorted(map(SourceLine._make, first.items()))

    def may_be_for_a_processor(self, item: Line | CompilerFlag) -> bool:
        return (
            isinstance(item, CompilerFlag)
            or self._is_optional(item)
            or any(map(_PREDEFINED.search, self._conditions_of(item)))
        )

    def _is_optional(self, line: Line) -> bool:
        """CMake decides whether a folder such as arch/s390 is built."""
        return self._folder in posixpath.dirname(line.file)

    def _conditions_of(self, line: Line) -> tuple[bytes, ...]:
        return self._conditions[line.is_added][line.file][line.number]

    def _difference(self, *lines: Mapping[str, Iterable[int]]) -> Iterator[Line]:
        """Between the two sides, were these their only lines."""
        for path in self.paths:
            old, new = (sorted(it[path]) for it in lines)
            old_text, new_text = (split_lines(_data(side, path)) for side in self._sides)
            moved = 0
            for splice in diff_lines([old_text[it - 1] for it in old], [new_text[it - 1] for it in new]):
                yield from (Line(path, False, it) for it in old[splice.start : splice.end])
                yield from (Line(path, True, it) for it in new[splice.start + moved :][: len(splice.lines)])
                moved += len(splice.lines) - (splice.end - splice.start)


def _data(variant: Variant, path: str) -> bytes:
    return file.data if (file := variant.tree.get(path)) else b""


def _builder(target: Target) -> GgmlBuilder:
    assert isinstance(target.builder, GgmlBuilder)
    return target.builder
