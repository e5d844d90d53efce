"""Who requires whom."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import Patch
from patchkit.core.wording import did_you_mean


def chain_lengths(patches: Mapping[str, Patch]) -> dict[str, int]:
    """Each patch's longest `requires` chain, shortest first and then by name: an order to apply them in."""
    unknown = [
        Problem(
            f"{patch.name} requires {name!r}, and no patch has that name",
            patch.place_of("requires"),
            did_you_mean(name, patches) or "take it out of `requires`",
        )
        for patch in patches.values()
        for name in patch.requires
        if name not in patches
    ]
    if unknown:
        raise BadInput(unknown)
    lengths = {name: 0 for name, patch in patches.items() if not patch.requires}
    stacked = {name: patch.requires for name, patch in patches.items() if patch.requires}
    try:
        for name in TopologicalSorter(stacked).static_order():
            lengths[name] = max((lengths[below] + 1 for below in patches[name].requires), default=0)
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise BadInput(
            f"`requires` goes in a cycle: {' -> '.join(cycle)}",
            patches[cycle[0]].place_of("requires"),
            "take one of these out of `requires`, or make the patches one",
        ) from None
    return {name: length for length, name in sorted((length, name) for name, length in lengths.items())}


def closure(patches: Mapping[str, Patch], names: Iterable[str]) -> frozenset[str]:
    """These patches and all that they require."""
    found = set(names)
    todo = list(found)
    while todo:
        new = set(patches[todo.pop()].requires) - found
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
