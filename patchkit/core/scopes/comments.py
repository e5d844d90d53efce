"""Telling code from comments."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from patchkit.core.scopes.outline import is_c_like

_SCRIPT_COMMENT = re.compile(rb"(?:^|(?<=\s))#.*|(?:^|(?<=[;{},]))[ \t]*//.*", re.M)
_RAW_STRING = rb'R(?<!\wR)"(?P<tag>\w*)\((?s:.*?)(?:\)(?P=tag)"|\Z)'  # often a kernel, so it counts as code
_LITERAL = _RAW_STRING + rb"""|"(?:\\.|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'"""
_COMMENT_OR_LITERAL = re.compile(rb"//.*|/\*(?s:.*?)(?:\*/|\Z)|" + _LITERAL)
_TOKEN = re.compile(_LITERAL + rb"|\w+|::|->|&&|\|\||\+\+|--|[<>=!]=|\S|\n")


def without_comments(path: str, data: bytes, strings: bool = False) -> bytes:
    """The same number of lines. C loses its `strings` too, unless they are asked for."""
    if not is_c_like(path):
        return _SCRIPT_COMMENT.sub(b"", data)
    gone = b"/" if strings else b'/"'
    return _COMMENT_OR_LITERAL.sub(lambda it: b"\n" * it[0].count(b"\n") if it[0][0] in gone else it[0], data)


def code_of(path: str, lines: Iterable[bytes]) -> list[bytes]:
    """The lines that are not blank. In C and its relatives, comments and spacing are left out too."""
    if not is_c_like(path):
        return [*filter(None, map(bytes.rstrip, lines))]
    tokens = (it[0] for it in _TOKEN.finditer(without_comments(path, b"".join(lines), strings=True)))
    return [b" ".join(line) for is_end, line in groupby(tokens, b"\n".__eq__) if not is_end]
