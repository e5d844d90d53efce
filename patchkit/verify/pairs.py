"""What stock and patched are, for `verify`, `sweep` and `bump --verify` alike."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from patchkit.core.messages import count
from patchkit.core.planning.options import with_options
from patchkit.core.planning.plan import Plan
from patchkit.difftest.trees import Pair, Sources, Variant


@dataclass(frozen=True)
class PatchedTree:
    """A tree with some patches, of which some are under test."""

    plan: Plan  # of the patches in the tree
    tested: tuple[str, ...]
    pair: Pair
    is_alone: bool = False

    def less(self, name: str) -> Pair:
        """Two trees that differ in this patch alone, so neither has the patches that require it."""
        after, rest = self.pair.after, _without(self.plan, [name])
        before = Variant(f"{after.label} less {name}", after.sources, self.plan.changes(rest))
        if (changes := self.plan.changes([*rest, name])) != after.changes:
            after = Variant(f"{after.label} less what requires {name}", after.sources, changes)
        return replace(self.pair, before=before, after=after)


class Pairs:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sources = Sources(
            plan.upstream, [hunk.new_path for patch in plan.applied for hunk in patch.hunks]
        )

    def series(self, tested: Iterable[str], options: Collection[str] = ()) -> PatchedTree:
        """Upstream, against the tree that `apply` gives with these options."""
        plan, label = with_options(self.plan, options), " with ".join(["patched", *sorted(options)])
        return self._of(plan, tested, Variant("stock", self.sources, {}), label)

    def alone(self, *names: str) -> PatchedTree:
        """What these patches require, against that and them."""
        plan, words = self.plan.part(names), names[0] if len(names) == 1 else count(len(names), "patch")
        required = _without(plan, names)
        before = Variant(f"before {words}" if required else "stock", self.sources, plan.changes(required))
        return replace(self._of(plan, names, before, f"{words} alone"), is_alone=True)

    def _of(self, plan: Plan, tested: Iterable[str], before: Variant, label: str) -> PatchedTree:
        names, after = tuple(tested), Variant(label, self.sources, plan.changes())
        return PatchedTree(plan, names, Pair(before, after, frozenset(plan.changes(names))))


def _without(plan: Plan, names: Collection[str]) -> list[str]:
    """The patches that can do without these."""
    return [name for name in plan.patches if plan.closure([name]).isdisjoint(names)]
