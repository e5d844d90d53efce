"""A patch that is a copy of one of upstream's commits, and its end once upstream has that commit."""

from __future__ import annotations

import re
from collections.abc import Collection

from patchkit.core.carry.patches import as_merged
from patchkit.core.files import Overlay
from patchkit.core.planning.plan import Plan


def bare_subject(subject: str) -> str:
    """Less the number of its pull request."""
    return re.sub(r" \(\S*\d\)$", "", subject)


def as_part_of_upstream(plan: Plan, names: Collection[str]) -> Plan | None:
    """The same tree, from an upstream that has these patches. None if the others' anchors do not allow it."""
    patches = [as_merged(it) if it.name in names else it for it in plan.patches.values()]
    moved = Plan(Overlay(plan.upstream, plan.changes(names)), patches)
    paths = {*plan.changes(), *moved.changes()} if not moved.problems else None
    return moved if paths and all(moved.view().get(it) == plan.view().get(it) for it in paths) else None
