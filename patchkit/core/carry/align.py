"""Pairing the lines of an old text with those of a new one. Lines keep their definition and order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count

from patchkit.core.carry.source_text import Definition, SourceText
from patchkit.core.linediff import Splice, diff_lines

_MOST_OVERLOADS = 500  # each is compared with each


def equal_pairs(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """The indexes of the lines that a diff leaves alone."""
    i = j = 0
    for splice in [*diff_lines(old, new), Splice(len(old), len(old), ())]:
        yield from zip(range(i, splice.start), count(j))
        i, j = splice.end, j + splice.start - i + len(splice.lines)


class Alignment:
    """Definitions are paired first, wherever they stand, so a copy of one never captures its lines.

    Each pair is compared when a line in it is first asked for.
    """

    def __init__(
        self, old: SourceText, new: SourceText, only: tuple[Definition, Definition] | None = None
    ) -> None:
        """With `only`, that one pair is given, and no line outside it has a counterpart."""
        self.old, self.new, self._only = old, new, only
        self._forward: dict[int, int] = {}
        self._back: dict[int, int] = {}
        self._compared: set[Definition | None] = {None} if only else set()

    def forward(self, index: int) -> int | None:
        definition = self.old.definition_at(index)
        self._compare(definition if definition in self.partners else None)
        return self._forward.get(index)

    def back(self, index: int) -> int | None:
        self._compare(self.origins.get(self.new.definition_at(index)))
        return self._back.get(index)

    @cached_property
    def partners(self) -> dict[Definition | None, Definition]:
        """For an old definition, the new one with its whole text, else its first line, else its name."""
        if self._only:
            return dict([self._only])
        likenesses: list[Callable[[SourceText, Definition], object]] = [
            lambda text, it: tuple(text.keys[it.start : it.end]),
            lambda text, it: text.keys[it.start],
            lambda _, it: it.name,
        ]
        partners: dict[Definition | None, Definition] = {}
        for likeness in likenesses:
            taken = set(partners.values())
            groups: dict[object, tuple[list[Definition], list[Definition]]] = defaultdict(lambda: ([], []))
            for side, (text, paired) in enumerate([(self.old, partners), (self.new, taken)]):
                for definition in text.definitions:
                    if definition not in paired:
                        groups[likeness(text, definition)][side].append(definition)
            for olds, news in groups.values():
                if len(olds) == len(news) == 1:
                    partners[olds[0]] = news[0]
        for olds, news in groups.values():
            if len(olds) + len(news) > 2 and max(len(olds), len(news)) <= _MOST_OVERLOADS:
                partners.update(self._overloads(olds, news).items())
        return partners

    def _overloads(self, olds: list[Definition], news: list[Definition]) -> dict[Definition, Definition]:
        """Among definitions of one name, the pairs that are each other's nearest by a clear margin."""
        old_words, new_words = [*map(self.old.words, olds)], [*map(self.new.words, news)]
        apart = [[len(old ^ new) for new in new_words] for old in old_words]
        return {
            olds[i]: news[j]
            for i, row in enumerate(apart)
            if (j := clear_minimum(row)) is not None and clear_minimum([it[j] for it in apart]) == i
        }

    @cached_property
    def origins(self) -> dict[Definition | None, Definition | None]:
        return {new: old for old, new in self.partners.items()}

    @cached_property
    def added_definitions(self) -> list[Definition]:
        return [definition for definition in self.new.definitions if definition not in self.origins]

    def _compare(self, definition: Definition | None) -> None:
        """Compare a definition with its partner or, for None, all that lies outside the pairs."""
        if definition in self._compared:
            return
        self._compared.add(definition)
        olds: Sequence[int]
        news: Sequence[int]
        if definition:
            partner = self.partners[definition]
            olds, news = range(definition.start, definition.end), range(partner.start, partner.end)
            old_keys, new_keys = [self.old.keys[i] for i in olds], [self.new.keys[j] for j in news]
        else:
            marks = {old: b"pair %d" % n for n, old in enumerate(self.partners) if old}
            olds, old_keys = _outside(self.old, marks)
            news, new_keys = _outside(self.new, {self.partners[old]: mark for old, mark in marks.items()})
        for i, j in equal_pairs(old_keys, new_keys):
            if olds[i] >= 0:
                self._forward[olds[i]] = news[j]
                self._back[news[j]] = olds[i]


def clear_minimum(distances: list[int]) -> int | None:
    if not distances:
        return None
    least, *others = sorted(distances)
    return distances.index(least) if not others or others[0] > 1.5 * least else None


def _outside(text: SourceText, marks: dict[Definition, bytes]) -> tuple[list[int], list[bytes]]:
    """The indexes and keys of a text in which each marked definition is one line, at index -1."""
    indexes: list[int] = []
    keys: list[bytes] = []
    done = 0
    for definition in text.definitions:
        if definition in marks:
            indexes += [*range(done, definition.start), -1]
            keys += [*text.keys[done : definition.start], marks[definition]]
            done = definition.end
    return [*indexes, *range(done, len(text.keys))], keys + text.keys[done:]
