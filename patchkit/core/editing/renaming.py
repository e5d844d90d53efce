"""Renaming and deleting patches. All other lines stay where they are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from patchkit.core import graph
from patchkit.core.editing.insertion_order import in_old_order
from patchkit.core.errors import Finding, Problem
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan


def rename(plan: Plan, old: str, new: str) -> Plan:
    patches = [
        replace(patch, name=new) if patch.name == old else with_new_names(patch, {old: new})
        for patch in plan.patches.values()
    ]
    hint = f"choose a name that sorts where {old} does"
    return in_old_order(plan, Plan(plan.upstream, patches, like=plan), {old: new}, hint)


def without(plan: Plan, names: Collection[str]) -> Plan:
    """The plan may have problems: a patch that no longer fits is often the one to go."""
    staying = [patch for patch in plan.patches.values() if patch.name not in names]
    if problems := [
        Problem(
            f"{patch.name} requires {name}",
            patch.place_of("requires"),
            f"drop {patch.name} too, or take {name} out of its `requires`",
            kind="required",
            patches=(patch.name, name),
        )
        for patch in staying
        for name in patch.requires
        if name in names
    ]:
        raise Finding(problems)

    def bypassing(patch: Patch) -> Patch:
        """`after` is transitive, so what a deleted patch came after still goes first."""
        if all(name not in names for name in patch.after):
            return patch
        reached = graph.closure(plan.patches, patch.after, lambda it: it.after if it.name in names else ())
        after = dict.fromkeys([*patch.after, *sorted(reached)])
        return replace(patch, after=tuple(name for name in after if name not in names))

    hint = "first give those hunks to one patch with `patchkit assign`, or edit the files yourself"
    return in_old_order(plan, Plan(plan.upstream, map(bypassing, staying), like=plan), {}, hint)


def with_new_names(patch: Patch, renamed: Mapping[str, str]) -> Patch:
    """The patch, calling the plan's other patches by their new names."""

    def anew(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            it for it in dict.fromkeys(renamed.get(name, name) for name in names) if it != patch.name
        )

    changed = replace(patch, requires=anew(patch.requires), after=anew(patch.after))
    return patch if changed == patch else changed
