"""Folding patches into one, so that the tree stays as it is with any options."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from patchkit.core import graph
from patchkit.core.editing.insertion_order import neighbours, put_after
from patchkit.core.editing.reassign import reassign
from patchkit.core.editing.renaming import with_new_names
from patchkit.core.errors import Finding
from patchkit.core.model import Patch, Status
from patchkit.core.planning.options import needed_by, with_options
from patchkit.core.planning.order_warnings import order_warnings
from patchkit.core.planning.plan import Plan

_TRAILER = re.compile(r"^[\w-]+-by: .*\n?", re.MULTILINE | re.IGNORECASE)
_Pair = tuple[str, str]  # the second is after the first


def squash(plan: Plan, sources: Sequence[str], target: Patch) -> Plan:
    """`target` may be new. All of the patches have one `when`."""
    renamed = dict.fromkeys([target.name, *sources], target.name)
    _refuse_patch_between(plan, renamed)
    others = (patch for patch in plan.patches.values() if patch.name not in renamed)
    joined = _joined(target, [plan.patches[name] for name in sources])
    patches = {patch.name: with_new_names(patch, renamed) for patch in (joined, *others)}
    stated = [(first, name) for name, patch in patches.items() for first in patch.after]
    # Chains grow and shrink, so the insertions of the patches above may come to go by name too.
    moving = graph.dependents(patches, [target.name])
    pairs = (
        (renamed.get(a.patch, a.patch), renamed.get(b.patch, b.patch)) for a, b in neighbours(plan.placed())
    )
    implied = [pair for pair in dict.fromkeys(pairs) if pair not in stated and not moving.isdisjoint(pair)]
    with suppress(Finding):
        return _less_needless(_folded(plan, _ordered(patches, [*stated, *implied]), renamed), implied)
    # Another patch's lines lie between theirs, which only `requires` and an anchor can express.
    possible = [(a, b) for a, b in stated if b not in graph.closure(patches, [a], graph.predecessors)]
    return _folded(plan, _ordered(patches, possible), renamed)


def _refuse_patch_between(plan: Plan, members: Mapping[str, str]) -> None:
    names = [name for name in members if name in plan.patches]
    for between in sorted(plan.closure(names).difference(names)):
        if below := [name for name in names if plan.requires(between, name)]:
            above = next(name for name in names if plan.requires(name, between))
            is_merged = plan.patches[between].status is Status.MERGED  # and so cannot be squashed
            raise Finding(
                f"{above} requires {between}, which requires {below[0]}",
                plan.patches[between].place_of("requires"),
                f"{between} is merged: require {below[0]} in its place"
                if is_merged
                else f"squash {between} too",
            )


def _joined(target: Patch, sources: Sequence[Patch]) -> Patch:
    every = [target, *sources] if target.hunks else sources

    def union(key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(value for patch in every for value in getattr(patch, key)))

    tests = [*dict.fromkeys(patch.test for patch in every if patch.test)]
    return replace(
        target,
        hunks=tuple(hunk for patch in every for hunk in patch.hunks),
        body=_body(target, sources),
        requires=union("requires"),
        after=union("after"),
        cases=union("cases"),
        ops=union("ops"),
        merged_lines=tuple(lines for patch in every for lines in patch.merged_lines),
        test=" && ".join(f"(\n{test}\n)" for test in tests) if len(tests) > 1 else "".join(tests),
        speed=all(patch.speed for patch in every),  # else a fix would be judged by its timing
    )


def _body(target: Patch, sources: Sequence[Patch]) -> str:
    """Every message in turn, as in git's squash, then every trailer."""
    texts = [target.body]
    for patch in sources:
        texts += ["" if patch.subject == target.subject else patch.subject, patch.body]
    trailers = [line.strip() for text in texts for line in _TRAILER.findall(text)]
    trailers += [f"Co-authored-by: {it.author}" for it in sources if it.author not in ("", target.author)]
    parts = [*(_TRAILER.sub("", text).strip("\n") for text in texts), "\n".join(dict.fromkeys(trailers))]
    body = "\n\n".join(filter(None, dict.fromkeys(parts)))
    return body and f"{body}\n"


def _ordered(patches: Mapping[str, Patch], pairs: Iterable[_Pair]) -> dict[str, Patch]:
    """The patches with `after` for these pairs and no others, less any that would close a cycle."""
    ordered = {name: replace(patch, after=()) for name, patch in patches.items()}
    for first, second in pairs:
        ordered[second] = put_after(ordered, first, second) or ordered[second]
    return {name: patch if patch == ordered[name] else ordered[name] for name, patch in patches.items()}


def _folded(plan: Plan, patches: Mapping[str, Patch], renamed: Mapping[str, str]) -> Plan:
    [name] = set(renamed.values())
    placed = [replace(item, patch=name) if item.patch in renamed else item for item in plan.placed()]
    reordered = (it for it in patches.values() if it.name != name and it.after != plan.patches[it.name].after)
    changed = {name, *(patch.name for patch in reordered if patch.is_applied)}
    folded = reassign(Plan(plan.upstream, patches.values(), like=plan), placed, changed, patches)
    for patch in folded.applied:
        if not patch.hunks and patches[patch.name].hunks:
            raise Finding(f"nothing would be left of {patch.name}", hint="`patchkit drop` deletes patches")
    if not _has_same_trees(plan, folded.check()):
        hint = "their insertions lie on both sides of another patch's; squash that one too"
        raise Finding("one patch cannot keep the lines of these patches in their order", hint=hint)
    return folded


def _less_needless(plan: Plan, added: Sequence[_Pair]) -> Plan:
    """An `after` of ours stays only where the lines would move without it, or go by name."""
    for first, second in reversed(added):
        patch = plan.patches[second]
        if first in patch.after:
            fewer = plan.with_patches(replace(patch, after=tuple(it for it in patch.after if it != first)))
            is_as_clear = len([*order_warnings(fewer)]) <= len([*order_warnings(plan)])
            if not fewer.problems and is_as_clear and _has_same_trees(plan, fewer):
                plan = fewer
    return plan


def _has_same_trees(one: Plan, other: Plan) -> bool:
    """With all options, with none, and with those that each patch needs."""
    choices = {frozenset(), *(frozenset(needed_by(one, name)) for name in one.patches)}
    choices.add(frozenset().union(*choices))
    return all(with_options(one, it).changes() == with_options(other, it).changes() for it in choices)
