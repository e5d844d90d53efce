"""The lines of some processors alone that a changed line uses, or that use it, read from the text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import without_comments
from patchkit.difftest.building.includes import include_closure, included_names, includes_among
from patchkit.difftest.building.source_index import NAME, WORD
from patchkit.difftest.building.source_lines import code_lines, directives, lines_under
from patchkit.difftest.building.statements import statements
from patchkit.difftest.building.store import Store
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES, UNIT_SUFFIXES
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.targets.ggml import NATIVE
from patchkit.difftest.targets.processors.macros import Macros, macro_tokens
from patchkit.difftest.tools import digest
from patchkit.difftest.trees import Variant

_WITH_NO_ROW = "amx/", "kleidiai/", "spacemit/"  # these call whole ops, and so nearly every function
_ASSIGNED = re.compile(r"(?<![\w.>*])(?!\d)(\w+)\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--)(\w+)")
_DECLARATION = re.compile(
    r"\s*(?:#\s*(?:define|undef)\s+(\w+)"
    r"|(?!return\b|else\b|goto\b)(?=[\w}])(?:[\w:<>,}]+[\s*&]+)+(?!\d)(\w+)\s*(?:\[.*\]\s*)?[=;{])"
)
Function = tuple[str, str, bool]  # its file, its name, and whether it is a method or static


class RelatedLines:
    def __init__(self, side: Variant, edited: Collection[str], store: Store) -> None:
        self._edited, self._store, self._folder = edited, store, f"{side.sources.ggml}src/ggml-cpu/"
        files = side.files(side.sources.need_ggml())
        paths = (it for it in files if it.endswith(SOURCE_SUFFIXES) and NATIVE.touched_by(it, side.sources))
        self._files = {it: files[it] for it in sorted(paths)}
        self._data = {path: it.data for path, it in self._files.items()}
        self._includes, self._uses = includes_among(self._files), cache(self._all_uses)

    def is_optional(self, path: str) -> bool:
        """Whether CMake or an #if decides that a file is read. A script's lines may count anywhere."""
        if not path.endswith(SOURCE_SUFFIXES) or self._folder in posixpath.dirname(path):
            return True
        return not path.endswith(UNIT_SUFFIXES) and path in self._directives[0]

    def used_by(self, changed: set[SourceLine]) -> set[SourceLine]:
        def further(it: SourceLine) -> Iterable[SourceLine]:
            is_local = statements(self._data[it.file]).definition(it.line).is_function
            return () if is_local and it not in changed and self._is_own(it) else self._used_by(it)

        used = include_closure(changed.union(*map(self._assignments, changed)), further)
        return {*filter(self._is_own, used - changed)}

    def users_of(self, changed: set[SourceLine]) -> tuple[set[SourceLine], set[str], set[Function]]:
        """Also gives their files, those with an #if that uses it, and the functions that it changes."""
        users = include_closure(changed, self._users_of)
        functions, users = {*filter(None, map(self._function, users))}, users - changed
        ifs = {it for it in users if it.line not in code_lines(self._data[it.file])}
        for file, line in ifs:  # each stands for the line under it
            below = (it for it in code_lines(self._data[file]) if it > line)
            users.add(SourceLine(file, min(below, default=0)))
        own = {*filter(self._is_own, users)}
        return own, {it.file for it in own | ifs}, functions

    def callers_of(self, functions: set[Function]) -> set[SourceLine]:
        """At any remove. They are stored, since each edit to a function asks the same."""

        def further(it: SourceLine) -> Iterable[SourceLine]:
            function = self._function(it)
            return () if self._is_own(it) else self._uses(*function) if function else self._users_of(it)

        def find() -> list[SourceLine]:
            calls = (it for function in functions for it in self._uses(*function))
            return [*filter(self._is_own, include_closure(calls, further))]

        key = digest("callers", sorted(functions), [(path, it.sha256) for path, it in self._files.items()])
        return {*map(SourceLine._make, self._store.memo(key, find))}

    def _is_own(self, place: SourceLine) -> bool:
        data = self._data[place.file]
        is_under_if = place.line in lines_under(data, self._macros.of_processors)
        return (is_under_if or self.is_optional(place.file)) and place.line in code_lines(data)

    @cached_property
    def _directives(self) -> list[Any]:
        """The optional headers, and the tokens of macros. They are stored, since few edits change them."""

        def find() -> list[Any]:
            units = [it for it in self._files if it.endswith(UNIT_SUFFIXES)]
            always = includes_among(self._files, _always_included)
            shared = include_closure((it for it in units if not self.is_optional(it)), always)
            return [[*include_closure(units, self._includes) - shared], macro_tokens(self._data.values())]

        states = [
            (path, [it[2] for it in directives(file.data)] if path in self._edited else file.sha256)
            for path, file in self._files.items()
        ]
        return self._store.memo(digest("directives", states), find)

    @cached_property
    def _macros(self) -> Macros:
        return Macros(self._directives[1])

    def _pasted(self, file: str, line: int) -> re.Pattern[str] | None:
        source = statements(self._data[file])
        whole = source.statement(line) if source.code[line].strip() else source.definition(line).lines
        return self._macros.pasted_names(" ".join(_lines(self._data[file])[it] for it in {*whole, line}))

    def _used_by(self, place: SourceLine) -> Iterator[SourceLine]:
        """Its macros, types and variables, and those of the `if`s around it. A call changes no function."""
        source, pasted = statements(self._data[place.file]), self._pasted(*place)
        scope = source.scope(place.line) if source.definition(place.line).is_function else ()
        tests = (it.text.decode("latin-1") for it in scope if it.kind in (BlockKind.IF, BlockKind.ELSE))
        text = " ".join((_lines(self._data[place.file])[place.line], *tests))
        words, cpu = {*WORD.findall(text)}, f"{self._folder}ggml-cpu.c"
        for path in include_closure([place.file], self._includes):
            for line, name in _declared(self._data[path]).items():
                if name in words or (pasted and pasted.fullmatch(name)):
                    whole = statements(self._data[path]).definition(line)
                    if whole.name == name:  # of a table, only the fields that it reads count
                        fields = _values(self._data[path]) if path == cpu else {}
                        yield from (SourceLine(path, it) for it in whole.lines if it not in fields)
                    elif whole.is_function and path == place.file and place.line in self._block(path, line):
                        yield SourceLine(path, line)
        if read := re.findall(r"\.\w+|\w+\(", text.replace("->", ".")):
            values = _values(self._data.get(cpu, b""))
            yield from (SourceLine(cpu, it) for it in values if values[it] in read)

    def _assignments(self, place: SourceLine) -> Iterator[SourceLine]:
        """To its variables. A condition also has their updates, as by a vector loop, and its block's."""
        source = statements(self._data[place.file])
        whole, lines = source.definition(place.line), source.statement(place.line)
        text = " ".join(source.code[it] for it in lines) if whole.is_function else ""
        is_condition = re.search(r"\b(?:if|for|while|switch)\s*\(|\?", text)
        read = {*WORD.findall(text)} - {*re.findall(r"(?:^|\bfor\s*\([\w ]*?)\s*(\w+) = ", text)}
        under = source.block(lines.stop) if is_condition and text.rstrip().endswith("{") else ()
        for line in (*range(whole.lines.start, lines.start), *under):
            is_plain = re.match(r"\s*\w+ = ", source.code[line])
            is_read = line in under or read & _assigned(source.code[line])
            if is_read and (is_plain or (is_condition and line not in under)):
                yield SourceLine(place.file, line)

    def _users_of(self, place: SourceLine) -> Iterable[SourceLine]:
        """Of the macro, type or variable that it defines, or of the local variable that it sets."""
        (file, line), data = place, self._data[place.file]
        source, name = statements(data), _declared(data).get(line, "")
        if not (whole := source.definition(line)).is_function:
            return self._uses(file, whole.name or name)
        names, pasted = {name} if name else _assigned(source.code[line]), self._pasted(*place)
        # GGML_TENSOR_LOCALS declares ne00 by pasting.
        later: Iterable[int] = self._block(*place) if name or pasted else ()
        if names and not later:
            loops = {it for it in source.scope(line) if it.kind is BlockKind.LOOP}
            later = (it for it in whole.lines if it > line or loops & {*source.scope(it)})
        words = ((SourceLine(file, it), word) for it in later for word in WORD.findall(_lines(data)[it]))
        return (it for it, word in words if word in names or (pasted and pasted.fullmatch(word)))

    def _function(self, place: SourceLine) -> Function | None:
        source = statements(self._data[place.file])
        whole = source.definition(place.line)
        found = whole.is_function and NAME.search(" ".join(source.code[whole.lines.start : whole.lines.stop]))
        is_private = re.match(r"\s|static", source.code[whole.lines.start])
        return (place.file, found[1], bool(is_private)) if found else None

    def _all_uses(self, file: str, name: str, is_private: bool = False) -> list[SourceLine]:
        """A source with no kernels is a library, and one below the folder is already some processors' own."""
        if self._folder in posixpath.dirname(file) or name in ("", "if", "constexpr", "operator"):
            return []
        word = re.compile(rf"\b{name}\b")
        paths = (path for path, it in self._data.items() if name.encode() in it)
        uses = self._matching(paths, lambda it: name in it and word.search(it))
        uses += (it for it, names in self._pasting_lines.items() if names and names.fullmatch(name))
        is_declared = not all(it.file.endswith(UNIT_SUFFIXES) for it in uses)
        is_kernel = file.startswith(self._folder) or file.endswith("/ggml-quants.c")
        if file.endswith(UNIT_SUFFIXES) and (is_private or not (is_declared and is_kernel)):
            return [it for it in uses if it.file == file]
        return [it for it in uses if not it.file.removeprefix(self._folder).startswith(_WITH_NO_ROW)]

    @cached_property
    def _pasting_lines(self) -> dict[SourceLine, re.Pattern[str] | None]:
        find = self._macros.pasting.search
        paths = (path for path, it in self._data.items() if find(it.decode("latin-1")))
        return {it: self._pasted(*it) for it in self._matching(paths, find)}

    def _matching(self, paths: Iterable[str], test: Callable[[str], object]) -> list[SourceLine]:
        return [SourceLine(at, n) for at in paths for n, it in enumerate(_lines(self._data[at])) if test(it)]

    def _block(self, file: str, line: int) -> range:
        """What is left of it after this line."""
        source = statements(self._data[file])
        end = source.definition(line).lines.stop
        depths = accumulate(it.count("{") - it.count("}") for it in source.code[line:end])
        return range(line + 1, next((number for number, it in enumerate(depths, line) if it < 0), end))


def _assigned(text: str) -> set[str]:
    return {"".join(it) for it in _ASSIGNED.findall(text)}


def _always_included(data: bytes) -> list[str]:
    return included_names(b"\n".join(it for line, _, it in directives(data) if line not in lines_under(data)))


@cache
def _declared(data: bytes) -> dict[int, str]:
    return {line: it[1] or it[2] for line, it in enumerate(map(_DECLARATION.match, _lines(data))) if it}


@cache
def _values(data: bytes) -> dict[int, str]:
    """The lines that give a table's field, or a function with no arguments, its value. They act as macros."""
    found, function = {}, ""
    for line, text in enumerate(_lines(data)):
        if head := re.match(r"\w.* (\w+\()(?:void)?\)|\}", text):
            function = head[1]
        if value := re.match(r"\s*(?:(\.\w+)\s*=|return\b)", text):
            found[line] = value[1] or function
    return found


@cache
def _lines(data: bytes) -> list[str]:
    return ["", *without_comments(".c", data).decode("latin-1").split("\n")]
