"""Finding where a range of lines went. The answer is one place or a reason, never a best guess."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.definitions import DefinitionTracker
from patchkit.core.carry.source_text import is_significant
from patchkit.core.carry.surroundings import (
    LineRange,
    context_score,
    has_neighbour,
    same_blocks,
    shared_context,
)
from patchkit.core.carry.tree_pair import TreePair

# These are amounts of evidence.support.
_SOME = 0.5  # what lines need that are not the only such lines in their block
_ENOUGH = 1.5  # what lines need to turn up in a new helper of their definition, in their file
_PLENTY = 2.5  # what lines need to turn up in another definition or file

# A rival with this share of a place's support makes that place a guess.
_CLOSE = 0.8
_CLOSE_AFTER_A_MOVE = 0.6

_MOST_COPIES = 2000  # of the lines in one file, as in a table of numbers


@dataclass(frozen=True)
class NotFollowed:
    reason: str


CHANGED = NotFollowed("upstream changed or removed these lines")
AMBIGUOUS = NotFollowed("these lines could have gone to more than one place")
ELSEWHERE = NotFollowed("upstream has the same lines, but in another place")


def follow(trees: TreePair, run: LineRange) -> LineRange | NotFollowed:
    """Where lines of the old tree stand, still together, in the new tree."""
    return _RangeSearch(trees, run).result()


class _RangeSearch:
    def __init__(self, trees: TreePair, run: LineRange) -> None:
        self.trees, self.run = trees, run
        self.home = trees.new_path_of(run.path)
        self.pair = trees.alignment(run.path, self.home)
        self.tracker = DefinitionTracker(trees, run.path, run.definition) if run.definition else None

    def result(self) -> LineRange | NotFollowed:
        if self.pair.old is self.pair.new:
            return LineRange(self.home, self.pair.new, self.run.start, self.run.size)
        places = self.run.found_in(self.home, self.pair.new)
        twins = [it for it in self.run.found_in(self.run.path, self.pair.old) if it != self.run]
        if max(len(places), len(twins)) > _MOST_COPIES:
            return AMBIGUOUS
        stayed = self._stayed(self.pair, places, twins)
        if isinstance(stayed, LineRange):
            return stayed
        moved = self._moved(twins)
        if isinstance(moved, LineRange):
            return moved
        if stayed is CHANGED and self.tracker and (new_definition := self.tracker.new_definition()):
            path, pair = new_definition
            inherited = self._stayed(pair, self.run.found_in(path, pair.new), twins)
            if isinstance(inherited, LineRange):
                return inherited
        if moved is not CHANGED:
            return moved
        return ELSEWHERE if stayed is CHANGED and places and not twins else stayed

    def _stayed(
        self, pair: Alignment, places: list[LineRange], twins: list[LineRange]
    ) -> LineRange | NotFollowed:
        """The lines in their own definition, or between definitions as before."""
        run = self.run
        places = [place for place in places if same_blocks(pair, run, place)]
        starts = {to - (at - run.start) for at in run.significant if (to := pair.forward(at)) is not None}
        place = next((it for it in places if {it.start} == starts), None)
        if place is None and run.definition in pair.partners and len(places) == 1:
            # Out of order, but the only such lines in the definition.
            place = places[0] if not twins or context_score(run, places[0]) >= _SOME else None
        if place is None or not (run.definition in pair.partners or self._has_enough_context(place)):
            return CHANGED
        twins = [twin for twin in twins if same_blocks(pair, twin, place)]
        # A rival that the alignment has another use for must do better than tie.
        rivals = [
            (context_score(it, place), pair.forward(it.significant[0]) in (None, place.significant[0]))
            for it in twins
        ]
        rivals += [
            (context_score(run, it), pair.back(it.significant[0]) is None) for it in places if it != place
        ]
        ours = context_score(run, place)
        if rivals and ours < _SOME:
            return AMBIGUOUS
        beaten = (theirs > (ours * _CLOSE if is_free else ours / _CLOSE) for theirs, is_free in rivals)
        return AMBIGUOUS if any(beaten) else place

    def _has_enough_context(self, place: LineRange) -> bool:
        """A definition under a new name is the old one only if much of it is the same."""
        run = self.run
        if run.name == place.name or not (run.name and place.name):
            return True
        is_alike = context_score(run, place) + len(run.significant) - 1 >= _PLENTY
        return (is_alike or (_body(run) == _body(place) and len(_body(run)) > 1)) and self._may_enter(place)

    def _moved(self, twins: list[LineRange]) -> LineRange | NotFollowed:
        """The lines in new company: among those that arrived somewhere, by far the best supported."""
        run = self.run
        places = [*self._arrivals()]
        if same_named := [*filter(self._has_same_name, places)]:
            places, twins = same_named, [twin for twin in twins if twin.name == run.name]
        scored = sorted(((self._moved_context_score(run, it), it) for it in places), key=lambda it: -it[0])
        if not scored:
            return CHANGED
        best, place = scored[0]
        is_in_helper = place.path == self.home and self._is_helper(place)
        needed = _SOME if same_named else _ENOUGH if is_in_helper else _PLENTY
        if best < needed and not (same_named and _body(run) == _body(place)):
            return CHANGED
        if not self._may_enter(place):
            return ELSEWHERE
        if any(self._moved_context_score(twin, place) >= best * _CLOSE for twin in twins):
            return AMBIGUOUS
        for theirs, rival in scored[1:]:
            if theirs < best * _CLOSE_AFTER_A_MOVE:
                break
            is_spoken_for = same_named or any(
                self._moved_context_score(twin, rival) > theirs for twin in twins
            )
            if theirs >= best * _CLOSE or not is_spoken_for:
                return AMBIGUOUS
        if place.path != self.home and not same_named and self._has_better_origin(place):
            return ELSEWHERE
        return place

    def _may_enter(self, place: LineRange) -> bool:
        """Lines move to another definition only if it is new, and replaces theirs or is used by it."""
        run, partner = self.run, self.pair.partners.get(self.run.definition)
        if partner and (place.path, place.definition) == (self.home, partner):
            return has_neighbour(run, place) or same_blocks(self.pair, run, place)
        if not place.definition or place.name == run.name != b"main":
            return True
        own = self.pair if place.path == self.home else self.trees.alignment(place.path, place.path)
        if place.definition in own.origins:
            return False
        if self.tracker is None:
            return True
        if self.tracker.same_named:
            return self._is_helper(place)
        return not self.tracker.is_copy_of_another(place.path, place.definition)

    def _is_helper(self, place: LineRange) -> bool:
        return bool(self.tracker and place.definition and self.tracker.uses(place.path, place.definition))

    def _has_same_name(self, place: LineRange) -> bool:
        tracker = self.tracker
        if tracker is None or tracker.partner or place.name != self.run.name:
            return False
        return (place.path, place.definition) in tracker.same_named

    def _arrivals(self) -> Iterator[LineRange]:
        """The places that have these lines and did not have them before."""
        run = self.run
        for place in run.found_in(self.home, self.pair.new):
            origin = self.pair.back(place.significant[0])
            if origin is None or origin == run.significant[0]:
                yield place
                continue
            twin = LineRange(run.path, run.text, origin - (run.significant[0] - run.start), run.size)
            is_taken = twin.keys == run.keys and same_blocks(self.pair, twin, place)
            if not is_taken or context_score(twin, place) < _CLOSE * context_score(run, place):
                yield place
        for path in self.trees.destinations(run.path, run.keys):
            if path != self.home:
                own = self.trees.uncached_alignment(path)
                for place in run.found_in(path, own.new):
                    if own.back(place.significant[0]) is None:
                        yield LineRange(path, self.trees.new_text(path), place.start, run.size)

    def _moved_context_score(self, run: LineRange, place: LineRange) -> float:
        """Support from the lines that moved too. One that also stayed behind was copied, not moved."""
        own = [(old, new, 1.0) for old, new in zip(run.significant[1:], place.significant[1:], strict=True)]
        return sum(
            weight
            for old, new, weight in (*own, *shared_context(run, place))
            if not self._stayed_behind(old) or (self.home, self.pair.forward(old)) == (place.path, new)
        )

    def _stayed_behind(self, index: int) -> bool:
        definition = self.pair.old.definition_at(index)
        is_trusted = definition is None or definition in self.pair.partners
        return is_trusted and self.pair.forward(index) is not None

    def _has_better_origin(self, place: LineRange) -> bool:
        """Whether another file that upstream changed is where these lines more likely came from."""
        ours = context_score(self.run, place)
        return any(
            context_score(origin, place) * _CLOSE > ours
            for path in self.trees.sources(place.path, place.keys)
            for origin in place.found_in(path, self.trees.old_text(path))
        )


def _body(run: LineRange) -> list[bytes]:
    """The significant lines of the run's definition, after the first."""
    assert run.definition
    return [*filter(is_significant, run.text.keys[run.definition.start + 1 : run.definition.end])]
