"""A change to ggml, and how much of it each target's preprocessor and CMake let through."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from patchkit.core.files import File
from patchkit.core.scopes.blocks import BlockKind, Scope
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS
from patchkit.difftest.building.workspace import ASSEMBLY_SUFFIXES, SOURCE_SUFFIXES, UNIT_SUFFIXES
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import NATIVE, GgmlBuilder
from patchkit.difftest.targets.processors.changed_lines import (
    ChangedCondition,
    ChangedFile,
    Line,
    c_probes,
    cmake_probes,
)
from patchkit.difftest.targets.processors.macros import PREDEFINED
from patchkit.difftest.targets.processors.related_lines import RelatedLines
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Pair, Variant

_NEGATED = rb"![ (]*(?:defined[ (]*)?__"


class CompilerFlag(NamedTuple):
    """One that some source gains or loses, or a source that the build does."""

    file: str  # a changed script
    word: str


class Meaning(NamedTuple):
    """A changed line, with those that define what it uses on one processor."""

    file: str
    line: Item
    definitions: frozenset[Line]


Item = Line | ChangedCondition | CompilerFlag | Meaning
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
            if path.endswith((*SOURCE_SUFFIXES, *ASSEMBLY_SUFFIXES, *CMAKE_SCRIPTS))
            if pair.before.tree.get(path) != pair.after.tree.get(path)
        )
        self._file = cache(lambda path: ChangedFile(path, *(_data(side, path) for side in self._sides)))
        self._finders = [
            RelatedLines(it, pair.after.changes, context.store) for it in self._sides if self.paths
        ]
        self._is_foreign = cache(self._has_false_term)
        self._conditions: dict[Item, Scope] = {}
        for file in map(self._file, self.paths):
            self._conditions.update(file.lines())
            self._conditions.update(file.conditions())
        self.code: Part = frozenset(self._conditions)
        self._scripts = sorted({it.file for it in self.code if it.file.endswith(CMAKE_SCRIPTS)})
        self._ifs = [it for it in self.code if isinstance(it, ChangedCondition)]
        # By a line of each changed branch: the processors' own lines that it uses, and those and its users.
        self._used: dict[Item, set[Line]] = {}
        self._related: dict[Item, set[Line]] = {}
        self._files: set[str] = set()  # whose readers must be preprocessed, besides the changed ones
        self.callers: set[Line] = set()  # the own lines that call it, or use it from another file
        self._find_related()
        self.related: Part = frozenset().union(*self._related.values()) - self.code

    @property
    def is_plain(self) -> bool:
        """Then every processor sees the same, and none need be asked."""
        is_own = (self._conditions[it] or self._is_optional(it.file) for it in self.code)
        return not (self.related or self._files or any(is_own))

    def seen_by(self, target: Target, paths: Collection[str] = ()) -> Part | None:
        """In these files, or in all. None if its tools refuse a side."""
        builder, context, related = _builder(target), self._context, {} if paths else self._related
        read = {*(paths or (*self.paths, *self._files))}
        paths = sorted(read.union(it.file for lines in related.values() for it in lines))
        try:
            old, new = (
                builder.compiled_lines(context, it, paths, target.is_sliced, read) for it in self._sides
            )
            words = {*self._changed_flags(builder)} if self._scripts else set()
        except BuildFailed:
            return None

        def is_seen(it: Item) -> bool:
            if isinstance(it, ChangedCondition):
                return any((one in old[it.file]) != (other in new[it.file]) for one, other in it.lines)
            return isinstance(it, Line) and it.number in (old, new)[it.is_added][it.file]

        seen = [it for it in self.code if it.file in paths and is_seen(it)]
        for line in filter(is_seen, related):
            seen += filter(is_seen, related[line])
            seen.append(Meaning(line.file, line, frozenset(filter(is_seen, self._used[line]))))
        # A changed macro may turn an #if that is itself unchanged.
        turned = (it for path in read for it in self._file(path).difference(old[path], new[path]))
        return frozenset((*seen, *turned, *(CompilerFlag(self._scripts[0], it) for it in words)))

    def open_to_others(self, parts: Mapping[Target, Part]) -> Part:
        """What a processor other than these may compile too, to judge by its conditions."""
        found = set[Item]()
        for it in (it for it in self.code if not self._is_optional(it.file)):
            tests = {one.text for one in self._conditions[it] if one.kind is BlockKind.DIRECTIVE_IF}
            tests = {one for one in tests if re.search(PREDEFINED, one) and not re.search(_NEGATED, one)}
            if all(it in part for part in parts.values()) or all(
                b"||" in one and self._is_foreign(it.file, one, (*parts,)) for one in tests
            ):
                found.add(it)
        return frozenset(found)

    def is_related_to_others(self, shared: Part, seen: Part) -> bool:
        """Whether these may act on a processor that could not be asked. The others have `seen` some items."""
        lines = (it for one in shared & {*self._used} for it in self._used[one] | self._related[one] - seen)
        return any(it.file.startswith(self._folder) for it in self.related & {*lines})

    def negated_conditions(self) -> Part:
        return frozenset(it for it in self._ifs if re.search(_NEGATED, b" ".join(it.texts)))

    def for_other_machines(self, targets: tuple[Target, ...]) -> Part:
        return frozenset(
            it for it in self._ifs if any(self._is_foreign(it.file, one, targets) for one in it.texts)
        )

    def _has_false_term(self, path: str, condition: bytes, targets: tuple[Target, ...]) -> bool:
        """Whether it has one that holds for none of these by the end of the file, on either side."""
        tests = sorted({*(cmake_probes if path in self._scripts else c_probes)(condition)})
        for target, side in product(targets, self._sides):
            if not tests:
                break
            data = _data(side, path) + b"\n"
            variant = replace(side, changes={**side.changes, path: File(data + b"".join(tests))})
            with suppress(BuildFailed):
                kept = _builder(target).compiled_lines(self._context, variant, [path], target.is_sliced)[path]
                tests = [
                    it for index, it in enumerate(tests) if data.count(b"\n") + 2 + 3 * index not in kept
                ]
        return bool(tests)

    def seen_through_errors(self, part: Part, fails: Callable[[Variant], bool]) -> Part:
        """For a build whose flags are unknown: it compiles a branch if it `fails` with an #error there."""
        branches: dict[tuple[str, Scope], list[Line]] = {}
        for it in part & self.code:
            if isinstance(it, Line) and it.file not in self._scripts:
                branches.setdefault((it.file, self._conditions[it]), []).append(it)

        def is_compiled(line: Line) -> bool:
            after = self._sides[1]
            lines = [*self._file(line.file).texts[1]]
            lines.insert(line.number - 1, b"#error planted\n")
            changes = {**after.changes, line.file: File(b"".join(lines))}
            return fails(replace(after, label=f"{after.label} with a planted fault", changes=changes))

        tried = ((max(lines), lines) for lines in branches.values())
        return frozenset(it for last, lines in tried if last.is_added and is_compiled(last) for it in lines)

    def breaks(self, target: Target, *more: str) -> bool:
        """Whether it builds only without the change. With the same symbols as before, it links as before."""
        builder, context = _builder(target), self._background
        before, after = self._sides
        for flags in (["-O0", *more], [*more]):  # some intrinsics compile only when optimised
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
            if isinstance(it, CompilerFlag | Meaning):
                return Line(it.file, False, 1)
            return Line(it.file, True, it.lines[0][1]) if isinstance(it, ChangedCondition) else it

        lines = sorted(map(line_of, part), key=lambda it: (it.is_added, -it.number))
        return sorted(map(SourceLine._make, {it.file: it.number for it in lines}.items()))

    def may_be_for_a_processor(self, item: Item) -> bool:
        return self._is_optional(item.file) or any(
            re.search(PREDEFINED, it.text) for it in self._conditions[item]
        )

    def _find_related(self) -> None:
        branches: dict[tuple[bool, str, Scope], set[SourceLine]] = {}
        for it, scope in self._conditions.items():
            if isinstance(it, Line) and it.file.endswith(SOURCE_SUFFIXES):
                branches.setdefault((it.is_added, it.file, scope), set()).add(SourceLine(it.file, it.number))
        for (is_added, file, _), changed in branches.items():
            line = Line(file, is_added, min(changed).line)
            users, files, functions = self._finders[is_added].users_of(changed)
            used = self._finders[is_added].used_by(changed)
            callers = self._finders[0].callers_of(functions)  # a call that only patched has is a changed line
            self.callers |= (calls := {Line(path, False, it) for path, it in callers})
            self.callers |= {Line(path, is_added, it) for path, it in users if path != file}
            self._related[line] = {Line(path, is_added, it) for path, it in used | users} | calls
            # Outside the folder, GGML_API differs between a shared library and a static one.
            self._used[line] = {Line(path, is_added, it) for path, it in used if self._folder in path}
            self._files |= files | {it.file for it in callers}
            self._files |= {it.file for it in used if it.file.endswith(UNIT_SUFFIXES)}

    def _is_optional(self, path: str) -> bool:
        return self._finders[1].is_optional(path)

    def _changed_flags(self, builder: GgmlBuilder) -> Iterator[str]:
        old, new = (builder.compile_flags(self._context, side) for side in self._sides)
        for source in {*old, *new}:
            yield from old[source] ^ new[source] if source in old and source in new else [source]


def _data(variant: Variant, path: str) -> bytes:
    return file.data if (file := variant.tree.get(path)) else b""


def _builder(target: Target) -> GgmlBuilder:
    assert isinstance(target.builder, GgmlBuilder)
    return target.builder
