"""Finds the ops that run a change, by measuring, and shares a budget among them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from patchkit.difftest.search.goals import Goals
from patchkit.difftest.search.scheduling import Schedule
from patchkit.difftest.search.search import Budget, Search
from patchkit.difftest.search.trials import Sides

_LEAST_WORK = 100  # for one op
_DISPATCHER = 20  # that so many ops enter a changed function says little of any
_BATCHES, _BATCH = 3, 20  # of random graphs, for each op, in the search for a function that nothing has run


def aim(
    schedule: Schedule,
    searches: Sequence[Search],
    goals: Goals,
    budget: Budget,
    likely: Collection[str],
    asked: Collection[str],
) -> None:
    """The text of the change points at the `likely` ops. Those `asked` for are swept in any case."""
    pointed = [it for it in searches if it.op in likely]
    narrowed = pointed if len(pointed) < len(searches) or len(searches) == 1 else []
    if goals.lines:
        schedule.each(searches, "surveying", lambda it, sides: it.survey(sides, [*it.queue.survey()]))
        touched = {line for it in searches for line in it.touched}
        if not (narrowed or asked) and any(
            goal.lines and goal.around.isdisjoint(touched) for goal in goals.goals
        ):
            schedule.each(searches, "surveying at random", _survey_at_random)
    near = [it for it in searches if it.touched]
    if len(near) > _DISPATCHER:
        near = [it for it in near if not goals.lines.isdisjoint(it.touched)]
    near = [it for it in searches if it in near or it.op in asked or (goals.lines and it in narrowed)]
    spend(schedule, near, budget, 0.2)

    aimed = [it for it in near if it.op in asked or not goals.lines.isdisjoint(it.reached)]
    missed = goals.missed({line for it in searches for line in it.reached})
    aimed += [it for it in near if any(not goal.around.isdisjoint(it.touched) for goal in missed)]
    # Where measuring shows no way, the text is all there is. Equal builds leave nothing to find.
    if (missed or not goals.goals) and (
        schedule.stock is not schedule.patched or any(it.lines for it in missed)
    ):
        is_blind = not goals.goals or not all(goal.lines for goal in missed)
        aimed += pointed if is_blind else narrowed
    aimed = [*dict.fromkeys(aimed)]
    spend(schedule, aimed, budget, 0.4)
    spend(schedule, [it for it in aimed if it in narrowed] or aimed, budget, 0.4)


def spend(schedule: Schedule, searches: Sequence[Search], budget: Budget, part: float = 1) -> None:
    """This part of a budget, in which work and seconds are for all the searches, and graphs for each."""
    if number := len(searches):
        work, seconds = (
            max(budget.work / number, _LEAST_WORK),
            budget.seconds * min(schedule.jobs / number, 1),
        )
        share = Budget(work * part, budget.graphs * part, seconds * part)
        schedule.each(searches, "sweeping", lambda it, sides: it.run(sides, share))


def _survey_at_random(search: Search, sides: Sides) -> None:
    for _ in range(0 if search.touched else _BATCHES):
        search.survey(sides, [*filter(None, (search.queue.take() for _ in range(_BATCH)))])
