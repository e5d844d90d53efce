"""A patch that is a copy of one of upstream's commits, and its end once upstream has that commit."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from patchkit.core.carry.patches import as_merged
from patchkit.core.files import Overlay
from patchkit.core.model import Patch, Status
from patchkit.core.planning.plan import Plan

_PICKED = re.compile(r"^\(cherry picked from commit ([0-9a-f]{40,64})\)$", re.MULTILINE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_backport(patch: Patch, commit: str, link: str) -> Patch:
    """Its body names the commit as `git cherry-pick -x` does."""
    body = f"{_CONTROL.sub('', patch.body)}\n(cherry picked from commit {commit})\n".lstrip("\n")
    return replace(patch, body=body, status=Status.BACKPORT, pr=link)


def origin_of(patch: Patch) -> str | None:
    """The commit of a backport. That may itself have been picked from one that is named further up."""
    return [None, *_PICKED.findall(patch.body)][-1] if patch.status is Status.BACKPORT else None


def bare_subject(subject: str) -> str:
    """Less the number of its pull request."""
    return re.sub(r" \(\S*\d\)$", "", subject)


def as_part_of_upstream(plan: Plan, names: Collection[str]) -> Plan | None:
    """The same tree, from an upstream that has these patches. None if the others' anchors do not allow it."""
    patches = [as_merged(it) if it.name in names else it for it in plan.patches.values()]
    moved = Plan(Overlay(plan.upstream, plan.changes(names)), patches)
    paths = {*plan.changes(), *moved.changes()} if not moved.problems else None
    return moved if paths and all(moved.view().get(it) == plan.view().get(it) for it in paths) else None
