"""What `incoming` and `backport` share: upstream's commits, set against the registry."""

from __future__ import annotations

from collections.abc import Sequence

from patchkit.branches.clone import Clone
from patchkit.branches.since_pin import SincePin
from patchkit.core.errors import BadInput, Problem
from patchkit.core.messages import count
from patchkit.core.picking.states import Picker
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import first_few
from patchkit.tree.history import History, LogEntry


def since_pin(context: Context, clone: Clone, tip: str) -> SincePin:
    registry = context.registry
    return SincePin(
        History(clone.git),
        clone.commit(tip).id,
        context.upstream,
        registry.source,
        registry.path_map,
        registry.layout.uses,
    )


def require_pin(context: Context, since: SincePin) -> None:
    if since.doubt:
        raise BadInput([since.doubt])
    if differing := since.pin.differing:
        message = (
            f"{since.pin.id[:9]} is taken for the pin, though they differ in {count(len(differing), 'file')}"
        )
        context.reporter.warn([Problem(message, detail="\n".join(first_few(differing)), kind="history")])


def picker_for(context: Context, plan: Plan, since: SincePin, entries: Sequence[LogEntry]) -> Picker:
    """It has those of the commits that touch the tree."""
    commits = {it.id: since.changes(it.id)[0] for it in entries}
    links = {it.id: since.link(it) for it in entries}
    return Picker(plan, {id: changes for id, changes in commits.items() if changes}, links, since.merge)
