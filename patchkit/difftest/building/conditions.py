"""What the branches of a C-like file depend on: each condition, and each operand of && and ||."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from patchkit.difftest.building.source_index import NOT_CODE

_TOKEN = re.compile(
    r"(?P<inner>'(?:\\.|[^'\\])'|\w<[^;(){}&|]*>|::|[=!<>]=)"
    r"|\b(?:if|while|for) *\(|\b(?:return|else)\b|&&|\|\||[()\[\]{};,?:=]"
)
_JOINS, _LOOPS = ("&&", "||"), ("for(", "while(")
_WHOLE = ("if(", "if(", ")"), ("while(", "while(", ")"), ("for(", ";", ";")


class Condition(NamedTuple):
    text: str  # with no spaces
    follower: str  # such as &&, ? or )
    start: int
    end: int
    lines: range  # with those of the operators on both sides, to which a compiler may give its branch
    is_of_a_loop: bool


@cache
def conditions(data: bytes) -> list[Condition]:
    return [*_conditions(masked(data))]


def masked(data: bytes) -> str:
    """With no comments, directives or strings, and all else at its offset."""
    return NOT_CODE.sub(lambda it: re.sub(r".", "_" if it[1] else " ", it[0]), data.decode("latin-1"))


def _conditions(code: str) -> Iterator[Condition]:
    around: list[tuple[str, str, int]] = []
    opener, leader, start = "", "", 0
    line_at = partial(bisect, [0, *(found.end() for found in re.finditer("\n", code))])
    for found in _TOKEN.finditer(code):
        token, end = found[0].replace(" ", ""), found.start()
        if found["inner"]:
            continue
        if token[-1] in "([":
            around.append((opener, leader, start))
            opener, leader, start = token, token, found.end()
            continue
        is_whole = (opener, leader, token) in _WHOLE
        if (is_whole or leader in _JOINS or token in (*_JOINS, "?")) and (text := code[start:end].lstrip()):
            lines = range(line_at(start if leader in _JOINS else end - len(text)), line_at(end) + 1)
            yield Condition("".join(text.split()), token, end - len(text), end, lines, opener in _LOOPS)
        if token in ")]" and around:
            is_operand, (opener, leader, start) = len(opener) == 1, around.pop()
            if is_operand:
                continue
        leader, start = token, found.end()
