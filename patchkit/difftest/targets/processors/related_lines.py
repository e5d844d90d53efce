"""The lines of some processors alone that a changed line uses, or that use it, read from the text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import accumulate

from patchkit.core.files import File
from patchkit.core.scopes.comments import without_comments
from patchkit.difftest.building.includes import include_closure, includes_among
from patchkit.difftest.building.source_index import NAME, WORD
from patchkit.difftest.building.source_lines import code_lines, lines_under
from patchkit.difftest.building.statements import statements
from patchkit.difftest.building.workspace import UNIT_SUFFIXES
from patchkit.difftest.runs import SourceLine

PREDEFINED = rb"\b__(?!has_|cplusplus)"  # a compiler's own macros have reserved names
_DECLARATION = re.compile(
    r"\s*(?:#\s*(?:define|undef)\s+(\w+)"
    r"|(?!return\b|else\b|goto\b)(?=[\w}])(?:[\w:<>,}]+[\s*&]+)+(?!\d)(\w+)\s*(?:\[.*\]\s*)?[=;{])"
)


class RelatedLines:
    def __init__(self, files: Mapping[str, File], folder: str, is_optional: Callable[[str], bool]) -> None:
        self._data, self._folder = {path: it.data for path, it in files.items()}, folder
        self._includes, self._uses = includes_among(files), cache(self._all_uses)
        self._is_optional = is_optional

    def used_by(self, changed: set[SourceLine]) -> set[SourceLine]:
        def further(it: SourceLine) -> Iterable[SourceLine]:
            is_local = statements(self._data[it.file]).definition(it.line).is_function
            return () if is_local and it not in changed else self._used_by(it)

        return {*filter(self._is_own, include_closure(changed, further) - changed)}

    def users_of(self, changed: set[SourceLine]) -> tuple[set[SourceLine], set[str]]:
        """Also gives their files, and those with an #if that uses it. That stands for the line under it."""
        users = include_closure(changed, self._users_of)
        users = users.union(*map(self._callers_of, users)) - changed
        ifs = {it for it in users if it.line not in code_lines(self._data[it.file])}
        for file, line in ifs:
            below = (it for it in code_lines(self._data[file]) if it > line)
            users.add(SourceLine(file, min(below, default=0)))
        own = {*filter(self._is_own, users)}
        return own, {it.file for it in own | ifs}

    def _is_own(self, place: SourceLine) -> bool:
        data = self._data[place.file]
        is_under_if = place.line in lines_under(data, self._of_processors)
        return place.line in code_lines(data) and (is_under_if or self._is_optional(place.file))

    @cached_property
    def _of_processors(self) -> bytes:
        """A pattern for a compiler's own macros, and those that depend on them, such as GGML_SIMD."""
        headers = (
            it for path, it in self._data.items() if path.startswith(self._folder) and path[-2:] == ".h"
        )
        lines = (_lines(data)[it] for data in headers for it in lines_under(data, PREDEFINED))
        names = {*re.findall(r"#\s*define\s+(\w+)", "\n".join(lines))}
        return PREDEFINED + "".join(rf"|\b{it}\b" for it in sorted(names)).encode("latin-1")

    def _used_by(self, place: SourceLine) -> Iterator[SourceLine]:
        """Its macros, types and variables. To call a function does not change that one's code."""
        words = {*WORD.findall(_lines(self._data[place.file])[place.line])}
        for path in include_closure([place.file], self._includes):
            for line, name in (it for it in _declared(self._data[path]).items() if it[1] in words):
                whole = statements(self._data[path]).definition(line)
                if whole.name == name:
                    yield from (SourceLine(path, it) for it in whole.lines)
                elif whole.is_function and path == place.file and place.line in self._block(path, line):
                    yield SourceLine(path, line)

    def _users_of(self, place: SourceLine) -> Iterable[SourceLine]:
        """Of the macro, type or variable that it defines."""
        file, data = place.file, self._data[place.file]
        whole, name = statements(data).definition(place.line), _declared(data).get(place.line, "")
        if not whole.is_function:
            return self._uses(file, whole.name or name)
        block = self._block(*place) if name else ()
        return (SourceLine(file, it) for it in block if name in WORD.findall(_lines(data)[it]))

    def _callers_of(self, place: SourceLine) -> Iterable[SourceLine]:
        source = statements(self._data[place.file])
        whole = source.definition(place.line)
        found = whole.is_function and NAME.search(" ".join(source.code[whole.lines.start : whole.lines.stop]))
        # Another file's method or static function of that name is another function.
        is_private = place.file.endswith(UNIT_SUFFIXES) and re.match(
            r"\s|static", source.code[whole.lines.start]
        )
        uses = self._uses(place.file, found[1]) if found else ()
        return (it for it in uses if it.file == place.file or not is_private)

    def _all_uses(self, file: str, name: str) -> list[SourceLine]:
        """A source outside the folder is a library, and one below it is already some processors' own."""
        if self._folder in posixpath.dirname(file) or name in ("", "if", "constexpr", "operator"):
            return []
        paths, word = (
            {path for path, it in self._data.items() if name.encode() in it},
            re.compile(rf"\b{name}\b"),
        )
        is_exported = file.startswith(self._folder) and not all(it.endswith(UNIT_SUFFIXES) for it in paths)
        paths &= paths if is_exported or not file.endswith(UNIT_SUFFIXES) else {file}
        lines = ((path, *it) for path in paths for it in enumerate(_lines(self._data[path])))
        return [SourceLine(path, line) for path, line, text in lines if name in text and word.search(text)]

    def _block(self, file: str, line: int) -> range:
        """What is left of it after this line."""
        source = statements(self._data[file])
        end = source.definition(line).lines.stop
        depths = accumulate(it.count("{") - it.count("}") for it in source.code[line:end])
        return range(line + 1, next((number for number, it in enumerate(depths, line) if it < 0), end))


@cache
def _declared(data: bytes) -> dict[int, str]:
    return {line: it[1] or it[2] for line, it in enumerate(map(_DECLARATION.match, _lines(data))) if it}


@cache
def _lines(data: bytes) -> list[str]:
    return ["", *without_comments(".c", data).decode("latin-1").split("\n")]
