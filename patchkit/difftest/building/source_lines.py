"""What the text of a C, C++ or CUDA file says of its lines, which count from 1."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from patchkit.core.scopes.comments import COMMENT_OR_LITERAL
from patchkit.core.scopes.outline import is_c_like

CMAKE_SCRIPTS = "CMakeLists.txt", ".cmake"  # how their names end
_CMAKE_COMMENT_OR_STRING = re.compile(rb'"(?:\\.|[^"\\])*"|#\[(=*)\[.*?\]\1\]|#[^\n]*', re.DOTALL)
_CMAKE_BLOCK = re.compile(rb"\s*(?:if|else|elseif|end\w+)\s*\(", re.IGNORECASE)
_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*(\w*)(?:\\\r?\n|[^\n])*", re.MULTILINE)
_CONDITIONALS = b"if", b"el", b"endif"  # how their names start
_QUALIFIER = re.compile(rb"\b__(?:global|device|host)__\b")
_INITIALIZER = re.compile(rb"=\s*\{[^;?]*\}\s*;")  # with no lambda and no choice in it
_BRACKET = re.compile(rb"[(){};]")


class DeviceFunction(NamedTuple):
    lines: range
    is_also_host: bool


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".rst"))


def only_comments_differ(path: str, one: bytes, other: bytes) -> bool:
    def code(data: bytes) -> list[bytes]:
        bare = syntax.sub(lambda found: b" " if found[0][:1] in b"/#" else found[0], data)
        return [line.strip() for line in bare.splitlines() if line.strip()]

    is_cmake = path.endswith(CMAKE_SCRIPTS)
    syntax = _CMAKE_COMMENT_OR_STRING if is_cmake else COMMENT_OR_LITERAL
    return (is_cmake or is_c_like(path)) and one != other and code(one) == code(other)


def only_docstrings_differ(path: str, one: bytes, other: bytes) -> bool:
    """Of a Python file. A doctest is in one."""

    def code(data: bytes) -> str:
        tree = ast.parse(data)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = None
        return ast.dump(tree)

    with suppress(SyntaxError, ValueError):
        return path.endswith(".py") and code(one) == code(other)
    return False


@cache
def code_lines(data: bytes) -> set[int]:
    """Those with more than comments, brackets and conditional directives."""
    text = _DIRECTIVE.sub(
        lambda found: _blank(found[0]) if found[1].startswith(_CONDITIONALS) else found[0], _bare(data)
    )
    return {number for number, line in enumerate(text.split(b"\n"), 1) if line.strip(b" \t\r\f{}();")}


def without_cmake_comments(data: bytes) -> bytes:
    return _CMAKE_COMMENT_OR_STRING.sub(lambda it: _blank(it[0]) if it[0][:1] == b"#" else it[0], data)


def command_lines(data: bytes) -> set[int]:
    """The same for a CMake script: those with more than comments, and the words that shape its blocks."""
    text = without_cmake_comments(data)
    lines = enumerate(text.split(b"\n"), 1)
    return {number for number, line in lines if line.strip() and not _CMAKE_BLOCK.match(line)}


def lines_above(data: bytes, line: int) -> range:
    """From the start of the function that holds this line. ggml ends each definition at the margin."""
    above = _bare(data).split(b"\n")[: max(0, line - 1)]
    ends = (number for number, text in enumerate(above, 1) if re.match(rb"\}|\S.*\}\s*$", text))
    return range(max(ends, default=0) + 1, line)


def conditional_lines(data: bytes) -> list[int]:
    """The last line of each #if, #elif, #else and #endif."""
    return [line for line, name, _ in directives(data) if name.startswith(_CONDITIONALS)]


@cache
def lines_under(data: bytes, condition: bytes = b"") -> set[int]:
    """Those in a branch of an #if that matches this pattern, or in a later branch."""
    found, matches, start = set[int](), list[bool](), 0
    for line, name, text in directives(data):
        found.update(range(start + 1, line + 1) if any(matches) else ())
        start = line
        if name.startswith(_CONDITIONALS):
            earlier = not name.startswith(b"if") and matches and matches.pop()
            matches += [] if name == b"endif" else [bool(earlier or re.search(condition, text))]
    return found


def directives(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each one's last line, its name, and its text. Only an #include keeps its string."""
    text, lines, last, offset = _bare(data), data.split(b"\n"), 1, 0
    for found in _DIRECTIVE.finditer(text):
        first = last + text.count(b"\n", offset, found.start())
        last, offset = first + found[0].count(b"\n"), found.end()
        yield last, found[1], b"\n".join(lines[first - 1 : last]) if found[1] == b"include" else found[0]


def initializer_lists(data: bytes) -> list[range]:
    text = _bare(data)
    return [
        range(_line_at(text, found.start()), _line_at(text, found.end()) + 1)
        for found in _INITIALIZER.finditer(text)
    ]


def device_functions(data: bytes) -> Iterator[DeviceFunction]:
    """The definitions that are marked __global__ or __device__."""
    text, end = _DIRECTIVE.sub(lambda found: _blank(found[0]), _bare(data)), 0
    for found in _QUALIFIER.finditer(text):
        if found.start() >= end and (body := _body(text, found.end())):
            qualifiers = set(_QUALIFIER.findall(text, found.start(), body.start))
            if qualifiers != {b"__host__"}:
                end = body.stop
                lines = range(_line_at(text, found.start()), _line_at(text, end) + 1)
                yield DeviceFunction(lines, b"__host__" in qualifiers)


@cache
def device_lines(data: bytes) -> set[int]:
    return {line for it in device_functions(data) for line in it.lines}


def _body(text: bytes, start: int) -> range | None:
    """From brace to brace. None for a declaration."""
    parentheses = braces = opened = 0
    for found in _BRACKET.finditer(text, start):
        mark = found[0]
        if not braces:
            parentheses += (mark == b"(") - (mark == b")")
            if mark == b";":
                return None
            if mark == b"{" and not parentheses:
                braces, opened = 1, found.start()
        elif not (braces := braces + (mark == b"{") - (mark == b"}")):
            return range(opened, found.start())
    return None


def _bare(data: bytes) -> bytes:
    """With no comments, and a quote for each line of a string."""

    def replacement(found: re.Match[bytes]) -> bytes:
        if found[0].startswith(b"/"):
            return b" " + _blank(found[0])
        return b'"' + b'\\\n"' * found[0].count(b"\n")

    return COMMENT_OR_LITERAL.sub(replacement, data)


def _blank(text: bytes) -> bytes:
    return b"\n" * text.count(b"\n")


def _line_at(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1
