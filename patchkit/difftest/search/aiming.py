"""Finds the ops that run a change, by measuring, and shares a budget among them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence, Set

from patchkit.difftest.runs import Hit
from patchkit.difftest.search.changed_code import Goal
from patchkit.difftest.search.goals import Goals
from patchkit.difftest.search.scheduling import Schedule
from patchkit.difftest.search.search import Budget, Search
from patchkit.difftest.search.trials import Sides

_LEAST_WORK = 100  # for one op
_DISPATCHER = 20  # that so many ops enter a changed function says little of any
_PURSUIT = 3000  # the work of graphs that are only counted, in search of the lines that none has run


def aim(
    schedule: Schedule,
    searches: Sequence[Search],
    goals: Goals,
    budget: Budget,
    likely: Collection[str],
    asked: Collection[str],
) -> None:
    """The text of the change points at the `likely` ops. Those `asked` for are swept in any case."""
    searches = sorted(searches, key=lambda it: it.op not in likely)  # a regression spares the rest
    pointed = [it for it in searches if it.op in likely]
    narrowed = pointed if len(pointed) < len(searches) or len(searches) == 1 else []
    if goals.around:
        schedule.each(searches, "surveying", lambda it, sides: it.survey(sides, [*it.queue.survey()]))
        far_from_all = (it.hits and not _near(searches, goals, [it]) for it in goals.goals)
        if not (narrowed or asked) and any(far_from_all):
            untouched = [it for it in searches if not it.touched]
            _pursue(schedule, untouched, [{it} for it in goals.around], _PURSUIT)
    near = [it for it in searches if it.touched]
    if len(near) > _DISPATCHER:
        near = _near(near, goals, [it for it in goals.goals if it.is_needed] or goals.goals)
    if len(near) > _DISPATCHER and narrowed:
        near = [it for it in near if it.op in schedule.admitted]
    near = [it for it in searches if it in near or it.op in asked or (goals.around and it in narrowed)]
    schedule.admitted.update(it.op for it in near)
    spend(schedule, near, budget, 0.2, goals.hits)

    missed = goals.missed(_reached(searches))
    aimed = [it for it in near if it.op in asked or not goals.hits.isdisjoint(it.reached)]
    aimed += _near(near, goals, missed)
    # Where measuring shows no way, the text is all there is. Equal builds leave nothing to find.
    may_differ = schedule.stock is not schedule.patched or any(it.hits for it in missed)
    if (missed or not goals.goals) and may_differ:
        aimed += narrowed if any(it.hits for it in goals.goals) else pointed
    aimed = [*dict.fromkeys(aimed)]
    schedule.admitted.update(it.op for it in aimed)
    spend(schedule, aimed, budget, 0.4, goals.hits)

    missed = _pursue_missed(schedule, searches, aimed, goals, budget)
    late = [it for it in aimed if any(not goal.hits.isdisjoint(it.reached) for goal in missed)]
    reached = _reached(searches)
    last = [it for it in aimed if it in late or it in narrowed or not narrowed]
    spend(schedule, last, budget, 0.4, goals.hits)
    if len(goals.missed(_reached(searches))) < len(goals.missed(reached)):  # there is a new way in
        _pursue_missed(schedule, searches, aimed, goals, budget)


def _reached(searches: Sequence[Search]) -> set[Hit]:
    return {line for it in searches for line in it.reached}


def _pursue_missed(
    schedule: Schedule, searches: Sequence[Search], aimed: Sequence[Search], goals: Goals, budget: Budget
) -> list[Goal]:
    """Gives those that were missed until now."""
    missed = goals.missed(_reached(searches))
    if any(it.hits for it in missed):
        idle = [it for it in aimed if goals.hits.isdisjoint(it.reached)]  # only the text points at them
        near = _near(aimed, goals, missed) or idle or aimed
        work = max(_PURSUIT / max(len(near), 1), _LEAST_WORK)
        # A few ops take turns, so that none seeks what another has found.
        for turn in [near] if len(near) > _DISPATCHER else [[it] for it in near]:
            if wanted := [it.hits for it in goals.missed(_reached(searches)) if it.hits]:
                _pursue(schedule, turn, wanted, work * len(turn), renews=budget.work < math.inf)
    return missed


def _near(searches: Sequence[Search], goals: Goals, wanted: Sequence[Goal]) -> list[Search]:
    """Those that came nearest to one of these."""
    touched = {line for it in searches for line in it.touched}
    lines = {line for goal in wanted for line in goals.nearest(goal, touched)}
    return [it for it in searches if not lines.isdisjoint(it.touched)]


def _pursue(
    schedule: Schedule,
    searches: Sequence[Search],
    wanted: Sequence[Set[Hit]],
    work: float,
    renews: bool = False,
) -> None:
    share = work / max(len(searches), 1)
    schedule.each(searches, "surveying at random", lambda it, sides: it.pursue(sides, wanted, share, renews))


def spend(
    schedule: Schedule,
    searches: Sequence[Search],
    budget: Budget,
    part: float = 1,
    hits: Set[Hit] = frozenset(),
) -> None:
    """This part of a budget, in which work and seconds are for all the searches, and graphs for each.

    A search goes first, and gets more work, if it has made some of the `hits` that few others have.
    """
    if not (number := len(searches)):
        return
    makers = Counter(hit for it in searches for hit in it.reached & hits)
    seconds = budget.seconds * min(schedule.jobs / number, 1)
    earned = {it: sum(1 / makers[hit] / len(makers) for hit in sorted(it.reached & hits)) for it in searches}

    def run(search: Search, sides: Sides) -> None:
        work = max(budget.work * max(earned[search], 1 / number), _LEAST_WORK)
        search.run(sides, Budget(work * part, budget.graphs * part, seconds * part))

    schedule.each(sorted(searches, key=earned.__getitem__, reverse=True), "sweeping", run)
