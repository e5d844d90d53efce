"""The check that upstream has not made a carried change in its own way, so that it would be made twice."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import SourceText, is_significant, keys_of, without_comments
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.messages import printable
from patchkit.core.scopes.blocks import BlockKind, Scope
from patchkit.core.scopes.names import declared_in, without_prose
from patchkit.core.scopes.outline import is_c_like

_NO_BLOCKS = BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE, BlockKind.LABEL, BlockKind.STATEMENT
_ENTRY = re.compile(rb"""^[ \t]*(?:(\.?\w+|\[\w+\])[ \t]*=(?!=)|(["']\w+["'])[ \t]*:)[^;\n]*[,{]\s*$""", re.M)
_NUMBERED = re.compile(rb"^[ \t]*[A-Z]\w*[ \t]*(= ?\d+),", re.M)

Lines = list[tuple[bytes, Scope]]


def variant_doubts(changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    """`changes` are all that one patch makes to one file, in their old order."""
    patched = changes[0].old.outline.patched(it.old_splice for it in changes)
    theirs = _Additions(changes[0].old.path, changes[0].old.text, changes[0].place.text)
    for change, scopes in zip(changes, patched.added, strict=True):
        ours = [*zip(change.ours, scopes, strict=True)]
        if reason := _declared_twice(change, ours, theirs) or _written_twice(change, ours, theirs):
            yield change, reason
        if _is_one_of_twins(change):
            yield change, "upstream added or deleted lines like these, so it may be meant for another"


class _Additions:
    """The lines that the new file has more often than the old one."""

    def __init__(self, path: str, old: SourceText, new: SourceText) -> None:
        more = set(filter(is_significant, Counter(new.keys) - Counter(old.keys)))
        self.by_code: dict[bytes, list[int]] = defaultdict(list)
        self.by_name: dict[bytes, list[int]] = defaultdict(list)  # that they claim
        for index in (n for n, key in enumerate(new.keys) if key in more):
            self.by_code[_code(new.lines[index])].append(index)
            for name in _claims(path, new.lines[index]):
                self.by_name[name].append(index)


def _declared_twice(change: CarriedChange, ours: Lines, theirs: _Additions) -> str:
    """In one block, under any `#if`. A `case` counts as a declaration."""
    old, new = change.old, change.place
    block = _blocks(old.outline.scope_above(old.start))
    if any(it.kind in (BlockKind.PARENTHESES, BlockKind.COMMENT) for it in block):
        return ""
    code = b"".join(line for line, scope in ours if _blocks(scope) == block)
    block = _blocks(new.outline.scope_above(new.start))
    for name in sorted(_claims(old.path, code) - _claims(old.path, b"".join(old.lines))):
        for at in theirs.by_name.get(name, ()):
            is_new = new.text.keys[at] not in old.text.keys[_region(old).start : _region(old).stop]
            if at in _region(new) and is_new and _blocks(new.outline.scope(at)) == block:
                return f"upstream has added `{printable(name)}` too, at line {at + 1}"
    return ""


def _claims(path: str, data: bytes) -> set[bytes]:
    """What a block may have only once: a name in C, and the key or the number of an entry in a list."""
    keys = {b"".join(it) for it in _ENTRY.findall(without_comments(data))}
    numbers = set(_NUMBERED.findall(data))
    return keys | (declared_in(path, without_prose(path, data)) | numbers if is_c_like(path) else set())


def _written_twice(change: CarriedChange, ours: Lines, theirs: _Additions) -> str:
    """Half of the lines that were new in their block are now in that block without us."""

    def first_in_scope(run: LineRange, indexes: Sequence[int], scope: Scope) -> int | None:
        return next((n for n in indexes if n in _region(run) and run.outline.scope(n) == scope), None)

    old, code = change.old, [(_code(line), scope) for line, scope in ours if is_significant(_code(line))]
    if not any(key in theirs.by_code for key, _ in code):
        return ""
    novel = [(key, scope) for key, scope in code if first_in_scope(old, old.text.find([key]), scope) is None]
    copies = (first_in_scope(change.place, theirs.by_code.get(key, ()), scope) for key, scope in novel)
    found = [at for at in copies if at is not None]
    if found and 2 * len(found) >= len(novel):
        return f"upstream seems to have made this change in its own way, at line {min(found) + 1}"
    return ""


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


def _code(line: bytes) -> bytes:
    return b"".join(keys_of(without_comments(line)))
