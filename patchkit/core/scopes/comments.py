"""Telling code from comments and strings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from patchkit.core.scopes.outline import is_c_like

_SCRIPT_COMMENT = re.compile(rb"(?:^|(?<=\s))#.*|(?:^|(?<=[;{},]))[ \t]*//.*", re.M)
_RAW_STRING = rb'R(?<!\wR)"(?P<tag>\w*)\((?s:.*?)(?:\)(?P=tag)"|\Z)'  # often a kernel, so it counts as code
LITERAL = _RAW_STRING + rb"""|"(?:\\\r?[\s\S]|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'"""
COMMENT = rb"//(?:\\\r?\n|.)*|/\*(?s:.*?)(?:\*/|\Z)"
COMMENT_OR_LITERAL = re.compile(COMMENT + b"|" + LITERAL)
_TOKEN = re.compile(LITERAL + rb"|\w+|::|->|&&|\|\||\+\+|--|[<>=!]=|\S|\n")
_MACRO = re.compile(rb"#\s*define\s+(\w+\(?)")  # a space before the parenthesis makes another macro
_SCRIPT_WORD = re.compile(rb"""(?:"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\S)+""")
_SCRIPT_COMMENT_OR_STRING = re.compile(
    rb"(?<!\S)(?:#|//)[^\n]*|\\."
    rb"|(?P<quotes>\"{3}|'{3}|`).*?(?P=quotes)|\[(?P<level>=*)\[(?! ).*?\](?P=level)\]"
    rb"|<<-?[ ]?['\"]?(?P<end>\w+).*?\n\s*(?P=end)\b"
    rb"""|"(?:\\.|[^"\\])*"|(?<!\w{2})'(?:\\.|[^'\\])*'""",
    re.S,
)


def without_comments(path: str, data: bytes, strings: bool = False) -> bytes:
    """The same number of lines. C loses its `strings` too, unless they are asked for."""
    if not is_c_like(path):
        return _SCRIPT_COMMENT.sub(b"", data)
    gone = b"/" if strings else b'/"'
    return COMMENT_OR_LITERAL.sub(lambda it: b"\n" * it[0].count(b"\n") if it[0][0] in gone else it[0], data)


def code_of(path: str, lines: Iterable[bytes]) -> list[bytes]:
    """The lines that are not blank. In C and its relatives, comments and spacing are left out too."""
    if not is_c_like(path):
        return [*filter(None, map(bytes.rstrip, lines))]
    tokens = (it[0] for it in _TOKEN.finditer(without_comments(path, b"".join(lines), strings=True)))
    return [b" ".join(line) for is_end, line in groupby(tokens, b"\n".__eq__) if not is_end]


def tokens_of(path: str, data: bytes) -> list[bytes]:
    """What spacing cannot change without changing the meaning. Outside C, any space may part two words."""
    if not is_c_like(path):
        return _SCRIPT_WORD.findall(data)
    code = without_comments(path, data, strings=True)
    return [*(it[0] for it in _TOKEN.finditer(code)), *_MACRO.findall(code)]


def lines_in_strings(path: str, lines: Iterable[bytes]) -> set[int]:
    """The indexes of the lines that begin inside a string or a here-document."""
    data, inside, line, offset = b"".join(lines), set[int](), 0, 0
    for found in (COMMENT_OR_LITERAL if is_c_like(path) else _SCRIPT_COMMENT_OR_STRING).finditer(data):
        if b"\n" in found[0] and not found[0].startswith((b"/", b"\\")):
            line, offset = line + data.count(b"\n", offset, found.start()), found.start()
            inside.update(range(line + 1, line + 1 + found[0].count(b"\n")))
    return inside
