"""A source file prepared for following lines, in which spacing is ignored."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from patchkit.core.planning import anchors
from patchkit.core.scopes.blocks import Scanner
from patchkit.core.scopes.outline import Outline, scanner_for

BOM = b"\xef\xbb\xbf"
WORD = re.compile(rb"\w+")

_FILLER = re.compile(rb"\W*(?:else|endif|break|continue|return|default|do|pragmaunroll)?\W*")
# An unindented line, and the indented ones under it with the blank lines, directives and braces among them.
_BLOCK = re.compile(
    rb"^[A-Za-z_].*\n(?:[{)#].*\n|\r?\n)*[ \t]+\S.*\n?(?:[ \t{)#/].*\n?|\r?\n|\w+:;?\s*\n)*(?:\}.*\n?)?", re.M
)
_INDENTED = re.compile(rb"^([ \t]*)\S.*[{:]\r?\n(?=\1([ \t]+)\S)", re.M)
_CALLED = re.compile(rb"(?<![\w:~])([\w:~]+)\s*(?:<[^()]*>)?\s*\(")
_PREAMBLE = re.compile(rb"template\s*<[^<>\n]*>|.*__launch_bounds__\(.*\)\s*\n")  # the name follows
_NOT_A_NAME = re.compile(rb"__\w+|if|else|elseif|for|foreach|while|switch|template|namespace|extern|sizeof")


def keys_of(data: bytes) -> list[bytes]:
    """Each line without its white space. Lines with equal keys are the same line, however indented."""
    keys = data.removeprefix(BOM).translate(None, b" \t\r\f").split(b"\n")
    return keys[:-1] if data.endswith(b"\n") or not data else keys


def is_significant(key: bytes) -> bool:
    """Whether a line says something of its own, unlike a blank, a brace or `break;`."""
    return not _FILLER.fullmatch(key) or not key.isascii()


def indentation(line: bytes) -> bytes:
    line = line.removeprefix(BOM)
    return line[: len(line) - len(line.lstrip(b" \t"))]


@dataclass(frozen=True)
class Definition:
    """A function, a type or a table at the top level of a file."""

    name: bytes
    start: int
    end: int

    @property
    def short_name(self) -> bytes:
        """Without its class."""
        return b"".join(WORD.findall(self.name)[-1:])


class SourceText(anchors.Text):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.keys = keys_of(data)
        self._words: dict[Definition, set[bytes]] = {}
        self._outlines: dict[Scanner, Outline] = {}

    def outline(self, path: str) -> Outline:
        """The path tells the language."""
        scanner = scanner_for(path)
        if scanner not in self._outlines:
            self._outlines[scanner] = Outline(scanner, self.lines)
        return self._outlines[scanner]

    @cached_property
    def indent_step(self) -> bytes:
        """What the file most often indents a block by."""
        steps = Counter(found[2] for found in _INDENTED.finditer(self.data))
        return steps.most_common(1)[0][0] if steps else b"    "

    def find(self, keys: list[bytes]) -> list[int]:
        """Every index at which these lines follow each other."""
        longest, at, starts = max(keys, key=len), -1, []
        for _ in range(self.keys.count(longest)):
            at = self.keys.index(longest, at + 1)
            starts.append(at - keys.index(longest))
        return [start for start in starts if start >= 0 and self.keys[start : start + len(keys)] == keys]

    def significant_from(self, index: int, step: int) -> Iterator[int]:
        """The significant lines from `index` to the top (step -1) or to the bottom (step 1)."""
        return (
            n for n in range(index, len(self.keys) if step > 0 else -1, step) if is_significant(self.keys[n])
        )

    @cached_property
    def definitions(self) -> list[Definition]:
        found, line, offset = [], 0, 0
        for match in _BLOCK.finditer(self.data):
            line += self.data.count(b"\n", offset, match.start())
            block, offset = match[0], match.start()
            preamble = _PREAMBLE.match(block)
            if name := _name(block[preamble.end() if preamble else 0 :].partition(b"\n")[0]):
                found.append(Definition(name, line, line + block.rstrip().count(b"\n") + 1))
        return found

    def definition_at(self, index: int) -> Definition | None:
        at = bisect_right(self.definitions, index, key=lambda definition: definition.start) - 1
        return self.definitions[at] if at >= 0 and index < self.definitions[at].end else None

    def words(self, definition: Definition) -> set[bytes]:
        if definition not in self._words:
            lines = self.lines[definition.start : definition.end]
            self._words[definition] = set(WORD.findall(b"".join(lines)))
        return self._words[definition]


@lru_cache(4096)
def _name(header: bytes) -> bytes:
    """What a definition's first line calls it, or nothing for a statement such as CMake's `if (...)`."""
    if called := _CALLED.findall(header):
        return next((name for name in called if not _NOT_A_NAME.fullmatch(name)), b"")
    words = WORD.findall(re.split(rb"[=\[{<]|:(?!:)|//|\bfinal\b", header)[0])
    is_named = words and header.rstrip().endswith((b"{", b":")) and not _NOT_A_NAME.fullmatch(words[0])
    return words[-1] if is_named else b""
