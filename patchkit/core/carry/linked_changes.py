"""Changes of one patch that make sense only together, so that upstream cannot have taken just one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from patchkit.core.carry.source_text import SourceText, is_significant, keys_of
from patchkit.core.linediff import Splice


class LinkedChanges:
    def __init__(self, old: SourceText, splices: Sequence[Splice]) -> None:
        self.old, self.splices = old, splices

    @cached_property
    def moves(self) -> dict[Splice, set[Splice]]:
        """For each end of a move, the other ends: one removes a line, and another adds it."""
        if len(self.splices) < 2:
            return {}
        removers = defaultdict(set)
        for splice in self.splices:
            for key in filter(is_significant, self.old.keys[splice.start : splice.end]):
                removers[self._identity(key, splice)].add(splice)
        ends = defaultdict(set)
        for adder in self.splices:
            for key in set(_added(adder)):
                for remover in removers.get(self._identity(key, adder), set()) - {adder}:
                    ends[adder].add(remover)
                    ends[remover].add(adder)
        return dict(ends)

    def other_braces(self, splice: Splice) -> list[Splice]:
        """For a change that only closes a block, those that open one; and the other way round."""
        if any(map(is_significant, [*self.old.keys[splice.start : splice.end], *_added(splice)])):
            return []
        return [other for other in self.splices if self._opened(other) * self._opened(splice) < 0]

    @cached_property
    def _occurrences(self) -> Counter[bytes]:
        return Counter(self.old.keys)

    def _identity(self, key: bytes, splice: Splice) -> object:
        """A line that the file has many times is the same line only within one definition."""
        return key if self._occurrences[key] == 1 else (key, self.old.definition_at(splice.start))

    def _opened(self, splice: Splice) -> int:
        ours, old = b"".join(splice.lines), b"".join(self.old.lines[splice.start : splice.end])
        return ours.count(b"{") - ours.count(b"}") - old.count(b"{") + old.count(b"}")


def _added(splice: Splice) -> list[bytes]:
    return keys_of(b"".join(splice.lines))
