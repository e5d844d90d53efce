"""The check of the names in a carried change: neither side may use one that the other took away."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import Names
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.linediff import Splice, apply_splices
from patchkit.core.messages import printable
from patchkit.core.scopes.outline import is_c_like


def name_doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    """`changes` are all that one patch makes to one file, and do not overlap."""
    for change in (it for it in changes if is_c_like(it.old.path)):
        old, new, ours = change.old, change.place, Names(b"".join(change.ours))
        olds = [it.old_splice for it in changes]
        news = sorted(it.new_splice for it in changes if it.place.path == new.path)
        for name in sorted(ours.used):
            if _is_lost(trees, name, old, new) and name not in _names_around(new, news).local:
                yield change, f"it uses `{printable(name)}`, which upstream no longer has there"
        for name in sorted(Names(b"".join(old.lines)).local - ours.used):
            is_global = not old.outline.scope_above(old.start)
            was, now = (_names_around(*it, is_global) for it in ((old, olds), (new, news)))
            if name in now.used - now.local - was.used:
                yield change, f"it removes `{printable(name)}`, which upstream now uses"


def _is_lost(trees: TreePair, name: bytes, old: LineRange, new: LineRange) -> bool:
    if old.definition and name in old.text.names(old.definition).local:
        return name not in new.text.names(new.definition).used
    if name in new.text.names().used:
        return False
    was_declared_here = name in old.text.names().used and name in old.text.globals
    return (was_declared_here and old.path != new.path) or name in trees.lost_names(old.path)


def _names_around(run: LineRange, splices: Iterable[Splice], is_global: bool = False) -> Names:
    """In the run's definition, or else its file, with the splices made."""
    around = None if is_global else run.definition
    start, end = (around.start, around.end) if around else (0, len(run.text.lines))
    inside = (it.moved(-start) for it in splices if start <= it.end and it.start <= end)
    clipped = (it._replace(start=max(it.start, 0)) for it in inside)
    return Names(b"".join(apply_splices(run.text.lines[start:end], clipped)))
