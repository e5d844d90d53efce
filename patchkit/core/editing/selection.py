"""Naming a hunk on the command line, as [PATCH:]FILE:KEY."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from patchkit.core import graph
from patchkit.core.editing.reassign import reassign
from patchkit.core.errors import BadInput
from patchkit.core.files import split_lines
from patchkit.core.messages import did_you_mean
from patchkit.core.model import UNASSIGNED, Chmod, Content, Delete, Edit, Hunk, Patch, Rename, Symlink
from patchkit.core.planning.anchors import distinctiveness
from patchkit.core.planning.plan import Plan

OwnedHunk = tuple[str, Hunk]  # a hunk and its patch's name


def kind_of(hunk: Hunk) -> str:
    kinds = {Edit: "edit", Content: "content", Delete: "delete", Rename: "rename", Chmod: "executable"}
    return "symlink" if isinstance(hunk, Symlink) else kinds[type(hunk)]


def matching_hunks(hunks: Sequence[Hunk], key: str) -> list[int]:
    """Which of one file's hunks the key names: by anchor, or else by replacement, an exact match first."""
    texts = [_texts(hunk) for hunk in hunks]
    for side in (0, 1):
        for fits in (str.__eq__, lambda text, key: text.strip() == key.strip(), str.__contains__):
            if found := [number for number, text in enumerate(texts) if fits(text[side], key)]:
                if side == 0 and len(found) > 1:  # equal anchors can still differ in their replacements
                    return [n for n, text in enumerate(texts) if text[1] == key] or found
                return found
    return []


def select(patches: Mapping[str, Patch], name: str) -> OwnedHunk:
    scope, _, rest = name.partition(":")
    if scope in patches and any(
        rest.startswith(f"{hunk.file}:") or rest == hunk.file for hunk in patches[scope].hunks
    ):
        everyone, name = [patches[scope]], rest
    else:
        everyone = list(patches.values())
    owned = [(patch.name, hunk) for patch in everyone for hunk in patch.hunks]
    in_file = [(owner, hunk) for owner, hunk in owned if f"{name}:".startswith(f"{hunk.file}:")]
    if not in_file:
        near = did_you_mean(scope, {*patches, *(hunk.file for _, hunk in owned)})
        listed = _listed(patches, [pair for pair in owned if pair[0] == scope] or owned[:20])
        raise BadInput(
            f"{name!r} names no file that has a hunk",
            hint=near or "a hunk is [PATCH:]FILE:KEY",
            detail=listed,
        )
    key = name[len(in_file[0][1].file) + 1 :]
    found = [in_file[number] for number in matching_hunks([hunk for _, hunk in in_file], key)]
    if len(found) != 1:
        message = f"{key!r} fits {len(found) or 'no'} hunks in {in_file[0][1].file}"
        raise BadInput(message, hint="name one of these", detail=_listed(patches, found or in_file))
    return found[0]


def name_of(patch: Patch, hunk: Hunk) -> str:
    """A short name that `select` takes back to this hunk."""
    rivals = [other for other in patch.hunks if other.file == hunk.file]
    keys = [*_keys(hunk)]
    key = next((key for key in keys if [rivals[n] for n in matching_hunks(rivals, key)] == [hunk]), keys[-1])
    return f"{patch.name}:{hunk.file}:{key}"


def move(plan: Plan, chosen: Iterable[OwnedHunk], target: Patch) -> Plan:
    """A plan with the same result, in which the chosen hunks belong to `target`."""
    plan = plan if target.name in plan.patches else plan.with_patches(target)
    chosen = set(chosen)
    placed = [
        replace(item, patch=target.name) if (item.patch, item.hunk) in chosen else item
        for item in plan.placed()
    ]
    owners = {owner for owner, _ in chosen}
    # The `requires` to and from a patch that moves whole follow it: the need may be for more than lines.
    whole = owners - {UNASSIGNED, *(item.patch for item in placed)}
    following = [
        (name, target.name)
        for name, patch in plan.patches.items()
        if name != target.name and not whole.isdisjoint(patch.requires)
    ]
    following += [
        (target.name, below)
        for name in sorted(whole)
        for below in plan.patches[name].requires
        if below not in {target.name, *whole}
    ]
    ordered = _keeping_order(plan, chosen, target.name)
    changed = {target.name, *owners, *(patch.name for patch in ordered)}
    return reassign(plan.with_patches(*ordered), placed, changed, plan.patches, following)


def _keeping_order(plan: Plan, chosen: Collection[OwnedHunk], target: str) -> list[Patch]:
    """The patches whose `after` grows, so that what it said of a moving insertion still holds."""
    insertions = [item for item in plan.placed() if item.inserted]
    moving = [item for item in insertions if (item.patch, item.hunk) in chosen]
    patches = dict(plan.patches)
    for item, other in product(moving, insertions):
        if other in moving or (item.origin, item.inserted[0]) != (other.origin, other.inserted[0]):
            continue
        if plan.is_after(item.patch, other.patch):
            name, first = target, other.patch
        elif plan.is_after(other.patch, item.patch):
            name, first = other.patch, target
        else:
            continue
        is_cycle = name in graph.closure(patches, [first], graph.predecessors)
        if not is_cycle and first not in patches[name].after and UNASSIGNED not in (name, first):
            patches[name] = replace(patches[name], after=(*patches[name].after, first))
    return [patch for name, patch in patches.items() if patch is not plan.patches[name]]


def _texts(hunk: Hunk) -> tuple[str, str]:
    if isinstance(hunk, Edit):
        return hunk.anchor.decode(hunk.encoding, "replace"), hunk.replace.decode(hunk.encoding, "replace")
    return kind_of(hunk), hunk.to if isinstance(hunk, Rename) else ""


def _keys(hunk: Hunk) -> Iterator[str]:
    if isinstance(hunk, Edit):
        for data in (hunk.anchor, hunk.replace):
            lines = [
                line.decode(hunk.encoding, "replace").strip()
                for line in split_lines(data)
                if distinctiveness(line)
            ]
            yield from (line[:length].rstrip() for length in (48, 200) for line in lines)
    yield from _texts(hunk)  # a deletion may differ from another hunk only in its empty replacement


def _listed(patches: Mapping[str, Patch], hunks: Iterable[OwnedHunk]) -> str:
    return "\n".join(name_of(patches[owner], hunk) for owner, hunk in hunks)
