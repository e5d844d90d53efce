"""Where a run of lines went. The answer is one place, or why there is none: never a best guess."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.evidence import Run, has_neighbour, same_blocks, support, witnesses
from patchkit.core.carry.lineage import Lineage
from patchkit.core.carry.text import is_solid
from patchkit.core.carry.trees import Trees

# These are amounts of evidence.support.
_SOME = 0.5  # what lines need that are not the only such lines in their block
_ENOUGH = 1.5  # what lines need to turn up in a new helper of their definition, in their file
_PLENTY = 2.5  # what lines need to turn up in another definition or file

# A rival with this share of a place's support makes that place a guess.
_CLOSE = 0.8
_CLOSE_AFTER_A_MOVE = 0.6

_MOST_COPIES = 2000  # of the lines in one file, as in a table of numbers


@dataclass(frozen=True)
class Lost:
    reason: str


CHANGED = Lost("upstream changed or removed these lines")
AMBIGUOUS = Lost("these lines could have gone to more than one place")
ELSEWHERE = Lost("upstream has the same lines, but in another place")


def follow(trees: Trees, run: Run) -> Run | Lost:
    """Where lines of the old tree stand, still together, in the new tree."""
    return _Search(trees, run).result()


class _Search:
    def __init__(self, trees: Trees, run: Run) -> None:
        self.trees, self.run = trees, run
        self.home = trees.successor(run.path)
        self.pair = trees.alignment(run.path, self.home)
        self.lineage = Lineage(trees, run.path, run.definition) if run.definition else None

    def result(self) -> Run | Lost:
        if self.pair.old is self.pair.new:
            return Run(self.home, self.pair.new, self.run.start, self.run.size)
        places = self.run.found_in(self.home, self.pair.new)
        twins = [it for it in self.run.found_in(self.run.path, self.pair.old) if it != self.run]
        if max(len(places), len(twins)) > _MOST_COPIES:
            return AMBIGUOUS
        stayed = self._stayed(self.pair, places, twins)
        if isinstance(stayed, Run):
            return stayed
        moved = self._moved(twins)
        if isinstance(moved, Run):
            return moved
        if stayed is CHANGED and self.lineage and (heir := self.lineage.heir()):
            path, pair = heir
            inherited = self._stayed(pair, self.run.found_in(path, pair.new), twins)
            if isinstance(inherited, Run):
                return inherited
        if moved is not CHANGED:
            return moved
        return ELSEWHERE if stayed is CHANGED and places and not twins else stayed

    def _stayed(self, pair: Alignment, places: list[Run], twins: list[Run]) -> Run | Lost:
        """The lines in their own definition, or between definitions as before."""
        run = self.run
        places = [place for place in places if same_blocks(pair, run, place)]
        starts = {to - (at - run.start) for at in run.solid if (to := pair.forward(at)) is not None}
        place = next((it for it in places if {it.start} == starts), None)
        if place is None and run.definition in pair.partners and len(places) == 1:
            # Out of order, but the only such lines in the definition.
            place = places[0] if not twins or support(run, places[0]) >= _SOME else None
        if place is None or not (run.definition in pair.partners or self._is_vouched_for(place)):
            return CHANGED
        twins = [twin for twin in twins if same_blocks(pair, twin, place)]
        # A rival that the alignment has another use for must do better than tie.
        rivals = [(support(it, place), pair.forward(it.solid[0]) in (None, place.solid[0])) for it in twins]
        rivals += [(support(run, it), pair.back(it.solid[0]) is None) for it in places if it != place]
        ours = support(run, place)
        if rivals and ours < _SOME:
            return AMBIGUOUS
        beaten = (theirs > (ours * _CLOSE if is_free else ours / _CLOSE) for theirs, is_free in rivals)
        return AMBIGUOUS if any(beaten) else place

    def _is_vouched_for(self, place: Run) -> bool:
        """A definition under a new name is the old one only if much of it is the same."""
        run = self.run
        if run.name == place.name or not (run.name and place.name):
            return True
        is_alike = support(run, place) + len(run.solid) - 1 >= _PLENTY
        return (is_alike or (_body(run) == _body(place) and len(_body(run)) > 1)) and self._may_enter(place)

    def _moved(self, twins: list[Run]) -> Run | Lost:
        """The lines in new company: among those that arrived somewhere, by far the best supported."""
        run = self.run
        places = [*self._arrivals()]
        if namesakes := [*filter(self._is_namesake, places)]:
            places, twins = namesakes, [twin for twin in twins if twin.name == run.name]
        scored = sorted(((self._came_along(run, it), it) for it in places), key=lambda it: -it[0])
        if not scored:
            return CHANGED
        best, place = scored[0]
        is_in_helper = place.path == self.home and self._is_helper(place)
        needed = _SOME if namesakes else _ENOUGH if is_in_helper else _PLENTY
        if best < needed and not (namesakes and _body(run) == _body(place)):
            return CHANGED
        if not self._may_enter(place):
            return ELSEWHERE
        if any(self._came_along(twin, place) >= best * _CLOSE for twin in twins):
            return AMBIGUOUS
        for theirs, rival in scored[1:]:
            if theirs < best * _CLOSE_AFTER_A_MOVE:
                break
            is_spoken_for = namesakes or any(self._came_along(twin, rival) > theirs for twin in twins)
            if theirs >= best * _CLOSE or not is_spoken_for:
                return AMBIGUOUS
        if place.path != self.home and not namesakes and self._has_better_origin(place):
            return ELSEWHERE
        return place

    def _may_enter(self, place: Run) -> bool:
        """Lines move to another definition only if it is new, and replaces theirs or is used by it."""
        run, partner = self.run, self.pair.partners.get(self.run.definition)
        if partner and (place.path, place.definition) == (self.home, partner):
            return has_neighbour(run, place) or same_blocks(self.pair, run, place)
        if not place.definition or place.name == run.name != b"main":
            return True
        own = self.pair if place.path == self.home else self.trees.alignment(place.path, place.path)
        if place.definition in own.origins:
            return False
        if self.lineage is None:
            return True
        if self.lineage.namesakes:
            return self._is_helper(place)
        return not self.lineage.is_copy_of_another(place.path, place.definition)

    def _is_helper(self, place: Run) -> bool:
        return bool(self.lineage and place.definition and self.lineage.uses(place.path, place.definition))

    def _is_namesake(self, place: Run) -> bool:
        lineage = self.lineage
        if lineage is None or lineage.partner or place.name != self.run.name:
            return False
        return (place.path, place.definition) in lineage.namesakes

    def _arrivals(self) -> Iterator[Run]:
        """The places that have these lines and did not have them before."""
        run = self.run
        for place in run.found_in(self.home, self.pair.new):
            origin = self.pair.back(place.solid[0])
            if origin is None or origin == run.solid[0]:
                yield place
                continue
            twin = Run(run.path, run.text, origin - (run.solid[0] - run.start), run.size)
            is_taken = twin.keys == run.keys and same_blocks(self.pair, twin, place)
            if not is_taken or support(twin, place) < _CLOSE * support(run, place):
                yield place
        for path in self.trees.destinations(run.path, run.keys):
            if path != self.home:
                own = self.trees.passing_alignment(path)
                for place in run.found_in(path, own.new):
                    if own.back(place.solid[0]) is None:
                        yield Run(path, self.trees.new_text(path), place.start, run.size)

    def _came_along(self, run: Run, place: Run) -> float:
        """Support from the lines that moved too. One that also stayed behind was copied, not moved."""
        own = [(old, new, 1.0) for old, new in zip(run.solid[1:], place.solid[1:], strict=True)]
        return sum(
            weight
            for old, new, weight in (*own, *witnesses(run, place))
            if not self._stayed_behind(old) or (self.home, self.pair.forward(old)) == (place.path, new)
        )

    def _stayed_behind(self, index: int) -> bool:
        definition = self.pair.old.definition_at(index)
        is_trusted = definition is None or definition in self.pair.partners
        return is_trusted and self.pair.forward(index) is not None

    def _has_better_origin(self, place: Run) -> bool:
        """Whether another file that upstream changed is where these lines more likely came from."""
        ours = support(self.run, place)
        return any(
            support(origin, place) * _CLOSE > ours
            for path in self.trees.sources(place.path, place.keys)
            for origin in place.found_in(path, self.trees.old_text(path))
        )


def _body(run: Run) -> list[bytes]:
    """The solid lines of the run's definition, after the first."""
    assert run.definition
    return [*filter(is_solid, run.text.keys[run.definition.start + 1 : run.definition.end])]
