"""The graph that `requires` and `after` make of the patches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import attrgetter

from patchkit.core.errors import BadInput, Problem
from patchkit.core.messages import did_you_mean
from patchkit.core.model import Patch

Edges = Callable[[Patch], Iterable[str]]
_REQUIRES: Edges = attrgetter("requires")
_VERBS = {"requires": "requires", "after": "is after"}


def predecessors(patch: Patch) -> tuple[str, ...]:
    """The patches that must be placed before this one."""
    return patch.requires + patch.after


def check_names(patches: Mapping[str, Patch], keys: Iterable[str] = _VERBS) -> None:
    unknown = [
        Problem(
            f"{patch.name} {_VERBS[key]} {name!r}, and no patch has that name",
            patch.place_of(key),
            did_you_mean(name, patches)
            or f"delete {name!r} from `{key}` in this file, or bring back {name}.toml",
        )
        for key in keys
        for patch in patches.values()
        for name in getattr(patch, key)
        if name not in patches
    ]
    if unknown:
        raise BadInput(unknown)


def chain_lengths(patches: Mapping[str, Patch]) -> dict[str, int]:
    """Each patch's longest `requires` chain, in an order to place them in.

    `after` may name a patch that is left out, as any set that is closed under `requires` applies.
    """
    check_names(patches, ["requires"])
    lengths, depths = dict.fromkeys(patches, 0), dict.fromkeys(patches, 0)
    stacked = {
        name: [other for other in predecessors(patch) if other in patches]
        for name, patch in patches.items()
        if patch.requires or patch.after
    }
    try:
        for name in TopologicalSorter(stacked).static_order():
            lengths[name] = max((lengths[below] + 1 for below in patches[name].requires), default=0)
            depths[name] = max((depths[below] + 1 for below in stacked.get(name, ())), default=0)
    except CycleError as error:
        raise _cycle(patches, error.args[1][::-1]) from None
    return {name: lengths[name] for _, name in sorted((depth, name) for name, depth in depths.items())}


def _cycle(patches: Mapping[str, Patch], cycle: list[str]) -> BadInput:
    path = " -> ".join(cycle)
    ordered = [(name, other) for name, other in pairwise(cycle) if other not in patches[name].requires]
    if not ordered:
        hint = (
            "delete one of these names from `requires`, or join the patches with `patchkit assign A --to B`"
        )
        return BadInput(f"`requires` goes in a cycle: {path}", patches[cycle[0]].place_of("requires"), hint)
    keys = "`after` goes" if len(ordered) == len(cycle) - 1 else "`after` and `requires` go"
    name, other = ordered[0]
    hint = f"take {other} out of `after`"
    return BadInput(f"{keys} in a cycle: {path}", patches[name].place_of("after"), hint)


def closure(patches: Mapping[str, Patch], names: Iterable[str], edges: Edges = _REQUIRES) -> frozenset[str]:
    """These patches and all that they require, or all that other `edges` lead to."""
    found = set(names)
    todo = list(found)
    while todo:
        new = {name for name in edges(patches[todo.pop()]) if name in patches} - found
        found |= new
        todo += new
    return frozenset(found)


def dependents(patches: Mapping[str, Patch], names: Iterable[str]) -> frozenset[str]:
    """These patches and all that require them."""
    found = set(names)
    stacked = [patch for patch in patches.values() if patch.requires]
    while new := {p.name for p in stacked if p.name not in found and not found.isdisjoint(p.requires)}:
        found |= new
    return frozenset(found)
