"""The check of a replacement that touches a change of upstream's. Like git, it stops there,
unless the two are independent.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import BOM
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.comments import code_of, tokens_of, without_comments
from patchkit.core.scopes.names import declared_in, variables_in
from patchkit.core.scopes.outline import is_c_like

_DIRECTIVES = {BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE}
_LINKAGE = re.compile(rb"\b(?:static|inline) ")
_TYPE = re.compile(rb"\b\w+_t\b|#\s*\w+")
# Constants side by side are often one set, whose values must differ or add up.
_CONSTANT = re.compile(rb"#\s*define|(?:(?<![.\w])\w+|\])\s*=(?!=)|^\s*\w+,?\s*$", re.M)


def neighbour_doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    redeclared = {
        name for it in changes for name in _declared(it.old, it.old.lines) & _declared(it.old, it.ours)
    }
    for change in changes:
        old, new = change.old, change.place
        if change.doubt or not old.size or change.is_only_comment:
            continue
        for step, side, was, now in zip((-1, 1), ("above", "below"), old.edges, new.edges, strict=True):
            if was == now and _tokens_beside(old, step) == _tokens_beside(new, step):
                continue
            before, theirs = _touching(trees, old, new, step)
            new_names = variables_in(b"".join(theirs.lines)) - variables_in(b"".join(before.lines))
            if new_names & redeclared or not _are_independent(change, step, before, theirs):
                yield change, f"upstream changed the line {side} it"


def _tokens_beside(run: LineRange, step: int) -> list[bytes]:
    lines = (
        run.text.lines[max(run.start - 1, 0) : run.start]
        if step < 0
        else run.text.lines[run.end : run.end + 1]
    )
    return tokens_of(run.path, b"".join(lines).removeprefix(BOM))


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


def _are_independent(change: CarriedChange, step: int, was: LineRange, now: LineRange) -> bool:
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
    if step < 0 and _ends_signature(was) and _ends_signature(now):
        return _is_unaffected(old + ours, change.old.signature, change.place.signature)
    if step > 0 and _ends_signature(change.old) and ours.rstrip().endswith(b"{"):
        signatures = (b" ".join(code_of(was.path, [it])).removesuffix(b"{") for it in (old, ours))
        return ours.count(b"{") == 1 and _is_unaffected(before + theirs, *signatures)
    sides = ((was, change.old), (now, change.place))
    return (
        all(_are_separate(*side[::-step]) for side in sides)
        and not (_CONSTANT.search(old + ours) and _CONSTANT.search(before + theirs))
        and _names(old + ours).isdisjoint(_names(before + theirs))
    )


def _names(code: bytes) -> set[bytes]:
    return variables_in(_TYPE.sub(b"", code))


def _ends_signature(run: LineRange) -> bool:
    """Whether these are the last lines of a function's signature, and no more."""
    code = b" ".join(code_of(run.path, run.lines))
    return b"(" in run.signature and code.endswith(b"{") and (run.signature + b"{").endswith(code)


def _is_unaffected(code: bytes, was: bytes, now: bytes) -> bool:
    """Whether the code uses no parameter that differs between two signatures, nor a result that does."""
    (old_head, *old), (new_head, *new) = (re.split(rb"[(),]", _LINKAGE.sub(b"", it)) for it in (was, now))
    is_same_result = b"return" not in code or old_head.split()[:-1] == new_head.split()[:-1]
    return is_same_result and _names(code).isdisjoint(_names(b" ".join({*old} ^ {*new})))


def _are_separate(upper: LineRange, lower: LineRange) -> bool:
    """Whether two adjoining runs are different definitions, members or rows. Statements never are."""
    between = set(upper.outline.scope_above(upper.end))
    if any(not between.issubset(upper.outline.scope_above(it)) for it in (upper.start, lower.end)):
        return False  # one opens or closes a block that the other is in
    kinds = {it.kind for it in between} - _DIRECTIVES
    if not kinds and is_c_like(upper.path):
        return True
    lines = code_of(upper.path, [*upper.lines, *lower.lines])
    if kinds & {BlockKind.PARENTHESES, BlockKind.STATEMENT, BlockKind.STRING}:
        return False
    return all(it.endswith(b",") or _is_member(upper.path, it) for it in lines)


def _is_member(path: str, line: bytes) -> bool:
    """A declaration that runs no code."""
    return is_c_like(path) and b"=" not in line and b"(" not in line and bool(declared_in(path, line))
