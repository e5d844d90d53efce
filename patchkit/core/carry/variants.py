"""The check that upstream has not made a carried change in its own way, so that it would be made twice."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import is_significant, keys_of
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.linediff import diff_lines
from patchkit.core.messages import printable
from patchkit.core.scopes.blocks import BlockKind, Scope
from patchkit.core.scopes.comments import without_comments
from patchkit.core.scopes.names import declared_in
from patchkit.core.scopes.outline import is_c_like

_NEAR = 8  # lines
_NO_BLOCKS = BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE, BlockKind.LABEL, BlockKind.STATEMENT
_ENTRY = re.compile(rb"""^[ \t]*(?:(\.?\w+|\[\w+\])[ \t]*=(?!=)|(["']\w+["'])[ \t]*:)[^;\n]*[,{]\s*$""", re.M)
_NUMBERED = re.compile(rb"^[ \t]*[A-Z]\w*[ \t]*(= ?\d+),", re.M)
# A lock's guard does the same under any name.
_OBJECTS_NAME = re.compile(rb"^(\s+(?:const )?\w+(?:::\w+)+(?:<[^;]*>)?\s+)\w+(?=[({].*;)")
# One more of these in a block that has one changes no result.
_BARRIER = re.compile(rb"(?:__syncthreads|__syncwarp|barrier|workgroupBarrier)\(\);")

Lines = list[tuple[bytes, Scope]]


def variant_doubts(changes: Sequence[CarriedChange], added: list[list[Scope]]) -> Iterator[Doubt]:
    """`changes` are all that one patch makes to one file. `added` are their lines' scopes in the old one."""
    keys = changes[0].place.text.keys
    was, now = Counter(changes[0].old.text.keys), Counter(keys)
    for change, scopes in zip(changes, added, strict=True):
        ours = [*zip(change.ours, scopes, strict=True)]
        more = (n for n in _region(change.place) if now[keys[n]] > was.get(keys[n], 0))
        theirs = [n for n in more if is_significant(keys[n])]
        if reason := _declared_twice(change, ours, theirs) or _written_twice(change, ours, theirs):
            yield change, reason
        elif not (any(change.old.keys) and change.is_only_comment) and _has_a_part(change):
            yield change, "upstream made a part of this change beside it"
        if _is_one_of_twins(change):
            yield change, "upstream added or deleted lines like these, so it may be meant for another"


def _declared_twice(change: CarriedChange, ours: Lines, theirs: list[int]) -> str:
    """In one block, under any `#if`. A `case` counts as a declaration."""
    old, new = change.old, change.place
    block = _blocks(old.outline.scope_above(old.start))
    if any(it.kind in (BlockKind.PARENTHESES, BlockKind.COMMENT) for it in block):
        return ""
    code = b"".join(line for line, scope in ours if _blocks(scope) == block)
    block = _blocks(new.outline.scope_above(new.start))
    for name in sorted(_claims(old.path, code) - _claims(old.path, b"".join(old.lines))):
        for at in (n for n in theirs if name in new.text.lines[n]):
            is_new = new.text.keys[at] not in old.text.keys[_region(old).start : _region(old).stop]
            is_rival = is_new and name in _claims(old.path, new.text.lines[at])
            if is_rival and _blocks(new.outline.scope(at)) == block:
                return f"upstream has added `{printable(name)}` too, at line {at + 1}"
    return ""


def _claims(path: str, data: bytes) -> set[bytes]:
    """What a block may have only once: a name in C, and the key or the number of an entry in a list."""
    keys = {b"".join(it) for it in _ENTRY.findall(without_comments(path, data, strings=True))}
    numbers = set(_NUMBERED.findall(data))
    return keys | (declared_in(path, without_comments(path, data)) | numbers if is_c_like(path) else set())


def _written_twice(change: CarriedChange, ours: Lines, theirs: list[int]) -> str:
    """Half of the lines that were new in their block are now in it without us, or one is close by."""

    def first_in_scope(run: LineRange, indexes: Iterable[int], scope: Scope) -> int | None:
        return next((n for n in indexes if n in _region(run) and run.outline.scope(n) == scope), None)

    old, new, by_code = change.old, change.place, defaultdict(list)
    for at in theirs:
        by_code[_code(old.path, new.text.lines[at])].append(at)
    code = [(key, scope) for line, scope in ours if is_significant(key := _code(old.path, line))]
    code = [it for it in code if not _BARRIER.fullmatch(it[0])]
    if not any(key in by_code for key, _ in code):
        return ""
    novel = [(key, scope) for key, scope in code if first_in_scope(old, old.text.find([key]), scope) is None]
    copies = (first_in_scope(new, by_code[key], scope) for key, scope in novel)
    found = [at for at in copies if at is not None]
    if any(2 * len(found) >= len(novel) or new.start - _NEAR <= at < new.end + _NEAR for at in found):
        return f"upstream seems to have made this change in its own way, at line {min(found) + 1}"
    return ""


def _has_a_part(change: CarriedChange) -> bool:
    """Whether upstream added or deleted some of the same lines close by, be they only braces or blanks."""
    old, new = change.old, change.place
    ours = Counter(keys_of(b"".join(change.ours)))
    added, removed = ours - Counter(old.keys), Counter(old.keys) - ours
    for step in (-1, 1):
        was, now = _keys_beside(old, step), _keys_beside(new, step)
        # As far as a line that cannot be mistaken for another.
        unique = (it for it in was if is_significant(it) and was.count(it) == now.count(it) == 1)
        if bound := next(unique, b""):
            was, now = was[: was.index(bound)], now[: now.index(bound)]
        for splice in diff_lines(was, now):
            if _is_shared(added, splice.lines) or _is_shared(removed, was[splice.start : splice.end]):
                return True
    return False


def _is_shared(ours: Counter[bytes], keys: Sequence[bytes]) -> bool:
    """One side's lines are all among the other's, or both have a line that says something."""
    both = ours & Counter(keys)
    is_part = 0 < both.total() == len(keys) and not both.keys() <= {b"}", b"#endif"}  # those have a partner
    return is_part or (both == ours and any(ours)) or any(map(is_significant, both))


def _keys_beside(run: LineRange, step: int) -> list[bytes]:
    around, keys = _region(run), run.text.keys
    return keys[around.start : run.start][::-1] if step < 0 else keys[run.end : around.stop]


def _is_one_of_twins(change: CarriedChange) -> bool:
    """Whether its block has more or fewer such lines, and only their position told them apart."""
    old, new = change.old, change.place

    def twins(run: LineRange) -> int:
        scope = run.outline.scope(run.start)
        return sum(run.outline.scope(n) == scope for n in run.text.find(run.keys) if n in _region(run))

    if not any(old.keys) or change.is_only_comment:
        return False
    if old.keys[-1] in new.edges[:1] or old.keys[0] in new.edges[1:]:
        return twins(new) != twins(old)
    return not change.ours and old.edges != new.edges and twins(new) < twins(old)


def _blocks(scope: Scope) -> Scope:
    return tuple(it for it in scope if it.kind not in _NO_BLOCKS)


def _region(run: LineRange) -> range:
    """The definition that it is inside, or else its file."""
    around = run.definition
    is_inside = around and around.start < run.start and run.end < around.end
    return range(around.start, around.end) if around and is_inside else range(len(run.text.keys))


def _code(path: str, line: bytes) -> bytes:
    return b"".join(keys_of(_OBJECTS_NAME.sub(rb"\1", without_comments(path, line, strings=True))))
