"""The check of a replacement that touches a change of upstream's. The two must not bear on each other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import code_of, without_comments
from patchkit.core.scopes.names import declared_in, variables_in

_ASSIGNED = re.compile(
    rb"^(?![ \t]*(?:for|def)\b)[^=(\n]*?(\w+)(?:\[.*?\])*\s*(?:[-+*/|&^]?=(?!=)|\+\+|--)", re.M
)
_CALLED = re.compile(rb"\w+\s*\(|\b\w+_t\b|#\s*\w+")
_JUMP = re.compile(rb"^\s*(?:return|break|continue|goto|throw|abort|exit|GGML_ABORT)\b", re.M)
_CAPTURES = re.compile(rb"(?<![\w\]])\[[^\]]*\](?=\s*\()")
_POINTER = re.compile(rb"[(,]\s*(?:[\w:]+\s+)*?[\w:]+\s*([*&]+)\s*(\w+)(?=\s*[,)])")


def neighbour_doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    redeclared = {
        name for it in changes for name in _declared(it.old, it.old.lines) & _declared(it.old, it.ours)
    }
    for change in changes:
        old, new = change.old, change.place
        if change.doubt or not old.size or change.is_only_comment:
            continue
        for step, side, was, now in zip((-1, 1), ("above", "below"), old.edges, new.edges, strict=True):
            if was == now:
                continue
            before, theirs = _touching(trees, old, new, step)
            new_names = variables_in(b"".join(theirs.lines)) - variables_in(b"".join(before.lines))
            if new_names & redeclared or not _go_together(change, step, before, theirs):
                yield change, f"upstream changed the line {side} it"


def _declared(file: LineRange, lines: Sequence[bytes]) -> set[bytes]:
    return declared_in(file.path, without_comments(file.path, b"".join(lines)))


def _touching(trees: TreePair, old: LineRange, new: LineRange, step: int) -> tuple[LineRange, LineRange]:
    """The lines on one side that only the old file has, and those that only the new one has."""
    pair = trees.alignment(old.path, new.path)

    def stretch(run: LineRange, is_old: bool) -> LineRange:
        around = (
            range(run.definition.start, run.definition.end) if run.definition else range(len(run.text.keys))
        )
        lines = range(run.start - 1, around.start - 1, -1) if step < 0 else range(run.end, around.stop)
        size = sum(1 for _ in takewhile(lambda n: (pair.forward if is_old else pair.back)(n) is None, lines))
        return replace(run, start=run.start - size if step < 0 else run.end, size=size)

    return stretch(old, True), stretch(new, False)


def _go_together(change: CarriedChange, step: int, was: LineRange, now: LineRange) -> bool:
    if not (was.size or now.size):
        return False  # the neighbour has moved
    if code_of(was.path, was.lines) == code_of(now.path, now.lines):
        return True
    old, ours, before, theirs = (
        without_comments(was.path, b"".join(it))
        for it in (change.old.lines, change.ours, was.lines, now.lines)
    )
    adds_code = len(change.ours) > change.old.size or ours.count(b";") > old.count(b";")
    if adds_code and was.size != now.size:
        return False  # nothing says what comes first
    if any(_is_mid_statement(it, it.start if step < 0 else it.end) for it in (change.old, change.place)):
        return False
    if step > 0 and now.size <= was.size:
        return set(_ASSIGNED.findall(old + ours)).isdisjoint(variables_in(before + theirs))
    if now.outline.scope_above(now.start) == now.outline.scope_above(now.end):
        is_cut_off = len(_JUMP.findall(theirs)) > len(_JUMP.findall(before))
        return not is_cut_off and _operands(old + ours).isdisjoint(_operands(before + theirs))
    # They open its block, whose condition and variables have checks of their own.
    retyped = {name for _, name in set(_POINTER.findall(before)) - set(_POINTER.findall(theirs))}
    return retyped.isdisjoint(variables_in(ours)) and _CAPTURES.findall(before) == _CAPTURES.findall(theirs)


def _operands(code: bytes) -> set[bytes]:
    return variables_in(_CALLED.sub(b"(", code))


def _is_mid_statement(run: LineRange, point: int) -> bool:
    """Between two arguments or parameters does not count."""
    innermost = {it.kind for it in run.outline.scope_above(point)[-1:]}
    if innermost.isdisjoint({BlockKind.STATEMENT, BlockKind.PARENTHESES}):
        return False
    return not b"".join(code_of(run.path, run.text.lines[point - 1 : point])).endswith((b",", b"("))
