"""The checks of a carried change. Above all, its lines must stand in the same blocks and conditions.

A line that closes a block or begins an `else` has its partner in its scope, so one comparison covers those.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from patchkit.core.carry.definitions import successor
from patchkit.core.carry.moves import move_doubts
from patchkit.core.carry.names import name_doubts
from patchkit.core.carry.neighbours import neighbour_doubts
from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.carry.variants import variant_doubts
from patchkit.core.messages import printable
from patchkit.core.scopes.blocks import Block, BlockKind, Scope, simplified
from patchkit.core.scopes.comments import code_of
from patchkit.core.scopes.outline import Patched

Renaming = tuple[bytes, bytes]

_NO_STATEMENT = re.compile(rb"\s*(?:case\b|default\b|#|/[/*])")


class _Effect(NamedTuple):
    """What our changes do to one of upstream's lines."""

    cause: int  # the number of the nearest change above it
    left: tuple[BlockKind, ...]  # the blocks that it is taken out of
    entered: tuple[BlockKind, ...]
    is_significant: bool


def doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    """`changes` are all that one patch makes to one file, in their old order."""
    for first, second in pairwise(changes):
        if first.place.path != second.place.path:
            yield second, f"the hunk above it in its file is now in {first.place.path}"
            return
        if first.place.end > second.place.start:
            yield second, "it has changed places with the hunk above it"
            return
    before = changes[0].old.outline.patched(it.old_splice for it in changes)
    yield from (found := [*_scope_doubts(trees, changes, before)])
    explained = {change for change, _ in found}
    yield from (it for it in neighbour_doubts(trees, changes) if it[0] not in explained)
    yield from move_doubts(trees, changes)
    yield from variant_doubts(changes, before.added)
    if not all(it.is_only_comment for it in changes):
        yield from name_doubts(trees, changes)


def _scope_doubts(trees: TreePair, changes: Sequence[CarriedChange], before: Patched) -> Iterator[Doubt]:
    new = changes[0].place
    after = new.outline.patched(it.new_splice for it in changes)
    for change, was, now in zip(changes, before.added, after.added, strict=True):
        lines = [*zip(change.ours, was, now, strict=True), *_removed_scopes(change)]
        if not change.is_only_comment:
            renamed = renaming(trees, change.old, change.place)
            reasons = (difference(a, b, renamed) or _new_label(it, a, b) for it, a, b in lines if it.strip())
            if reason := next(filter(None, reasons), "") or _wrapped_neighbour(change, renamed):
                yield change, reason
            if [*_loop_ends(change.old)] != [*_loop_ends(change.place)]:
                yield change, "the `do` loop around it has another condition"
    for change, line in _otherwise_affected(trees, changes, before.others, after.others):
        quoted = printable(new.text.lines[line].strip())
        yield change, f"it has another effect than before on the blocks around line {line + 1}, `{quoted}`"
        return


def difference(was: Scope, now: Scope, renamed: Renaming | None = None) -> str:
    """How a line's scope in the new file differs from that in the old one, or "" if it is the same."""
    if was == now:
        return ""
    was, now = simplified(was), simplified(now)
    # More labels matter only to a statement, which `_new_label` sees to.
    has_labels = any(it.kind is BlockKind.LABEL for it in was)
    now = tuple(it for it in now if it.kind is not BlockKind.LABEL or it in was or not has_labels)
    pairs = (it for it in zip_longest(was, now) if it[0] != it[1] and not _is_renamed(*it, renamed))
    left, entered = next(pairs, (None, None))
    if left and entered and left not in now and entered not in was:
        return f"was {left}, is now {entered}"
    if left and left not in now:
        return f"is no longer {left}"
    return f"is now {entered}" if entered else f"is no longer {left}" if left else ""


def other_conditions(trees: TreePair, old: LineRange, new: LineRange) -> str:
    """The same, for the points above two runs of lines."""
    was, now = old.outline.scope_above(old.start), new.outline.scope_above(new.start)
    return difference(was, now) and difference(was, now, renaming(trees, old, new))


def _new_label(line: bytes, was: Scope, now: Scope) -> str:
    """A statement of ours would run for a case that it was not written for."""
    labels = [it for it in now if it.kind is BlockKind.LABEL and it not in was]
    is_statement = labels and is_significant(line.strip()) and not _NO_STATEMENT.match(line)
    return f"is now also {labels[0]}" if is_statement else ""


def _is_renamed(was: Block | None, now: Block | None, renamed: Renaming | None) -> bool:
    is_name = was and now and was.kind is now.kind and was.kind in (BlockKind.NAMED, BlockKind.PARENTHESES)
    return bool(was and now and is_name and (was.text, now.text) == renamed)


def renaming(trees: TreePair, old: LineRange, new: LineRange) -> Renaming | None:
    """Of the function around a change. The old name is gone, and no other function is as like the new one."""
    if not (old.definition and new.definition) or old.name == new.name:
        return None
    path, pair = successor(trees, old) or ("", None)
    if not pair or (path, pair.partners[old.definition]) != (new.path, new.definition):
        return None
    is_gone = all(it.name != old.name for it in new.text.definitions)
    return (old.definition.short_name, new.definition.short_name) if is_gone else None


def _wrapped_neighbour(change: CarriedChange, renamed: Renaming | None) -> str:
    """Lines that we add are written for the statements beside them."""
    old, new = change.old, change.place
    sides = ("above", old.start - 1, new.start - 1), ("below", old.end, new.end)
    for (side, i, j), was, now in zip(sides, old.edges, new.edges, strict=True):
        is_sibling = was == now != b"" and old.outline.scope(i) == old.outline.scope_above(old.start)
        if is_sibling and (why := difference(old.outline.scope(i), new.outline.scope(j), renamed)):
            return f"the line {side} it {why}"
    return ""


def _loop_ends(run: LineRange) -> Iterator[bytes]:
    """The last line of each `do` loop around a run, whose condition is not in the run's scope."""
    scope, line = run.outline.scope_above(run.start), run.end
    for depth in reversed([n for n, it in enumerate(scope) if it == Block(BlockKind.LOOP, b"do")]):
        while (
            line < len(run.text.keys) and run.outline.scope_above(line + 1)[: depth + 1] == scope[: depth + 1]
        ):
            line += 1
        below = code_of(run.path, run.text.lines[line : line + 2])
        yield next((it for it in below if b"while" in it), b"")


def _removed_scopes(change: CarriedChange) -> Iterator[tuple[bytes, Scope, Scope]]:
    old, new = change.old, change.place
    for offset, line in enumerate(old.lines):
        yield line, old.outline.scope(old.start + offset), new.outline.scope(new.start + offset)


def _otherwise_affected(
    trees: TreePair, changes: Sequence[CarriedChange], before: dict[int, Scope], after: dict[int, Scope]
) -> Iterator[tuple[CarriedChange, int]]:
    """Upstream's lines that a change puts into a block, or takes out of one, as it did not before."""
    old, new = changes[0].old, changes[0].place
    pair = trees.alignment(old.path, new.path)
    was = _effects(old, [it.old.start for it in changes], before)
    now = _effects(new, [it.place.start for it in changes], after)
    known = set(was.values())
    for line, effect in now.items():
        # Only a significant line can be told from its twins.
        origin = pair.back(line) if effect.is_significant else None
        if effect not in known if origin is None else effect != was.get(origin):
            yield changes[effect.cause], line
    for origin, effect in was.items():
        if effect.is_significant and (escaped := pair.forward(origin)) is not None and escaped not in now:
            yield changes[effect.cause], escaped


def _effects(file: LineRange, starts: list[int], patched: dict[int, Scope]) -> dict[int, _Effect]:
    effects = {}
    for line, scope in patched.items():
        without = file.outline.scope(line)
        left = tuple(it.kind for it in without if it not in scope)
        entered = tuple(it.kind for it in scope if it not in without)
        if code := b"".join(code_of(file.path, file.text.lines[line : line + 1])).replace(b" ", b""):
            effects[line] = _Effect(bisect_right(starts, line) - 1, left, entered, is_significant(code))
    return effects
