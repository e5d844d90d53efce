"""How patches changed from one version of a registry to another, in the manner of `git range-diff`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import unified_diff
from typing import NamedTuple

import tomlkit

from patchkit.core.editing.selection import kind_of
from patchkit.core.files import File
from patchkit.core.messages import printable
from patchkit.core.model import Edit, Hunk, Patch, fingerprint
from patchkit.core.planning.plan import Plan
from patchkit.formats.diff_writer import write_diff

_SAID = ("subject", "author", "pr", "reason", "when", "requires", "after", "cases", "ops", "test", "speed")
_HEADER = re.compile(
    r"^diff --git \S+ b/|^(?:index .*\n)?--- .*\n\+\+\+ .*\n(?=@@)|^index .*\n", re.MULTILINE
)
_NUMBERS = re.compile(r"^@@ -\S+ \+\S+ @@", re.MULTILINE)


class PatchDifference(NamedTuple):
    name: str
    change: str  # same, changed, added or removed
    diff: str  # of the patch's words and its diff, with no line numbers


def range_diff(old: Plan, new: Plan) -> Iterator[PatchDifference]:
    for name in sorted({*old.patches, *new.patches}):
        before, after = _code(old, name), _code(new, name)
        if name not in old.patches or name not in new.patches:
            change = "added" if name in new.patches else "removed"
        else:
            change = "changed"
            if None in (before, after) and fingerprint(old.patches[name]) == fingerprint(new.patches[name]):
                before = after = before or after  # as when it was only parked
            elif before and before == after and _has_same_base(old, new, name):
                before, after = (printable(_diff(it, name)) for it in (old, new))  # it may have moved
        sides = (_lines(plan.patches.get(name), code) for plan, code in ((old, before), (new, after)))
        diff = _changed_lines(*sides)
        yield PatchDifference(name, change if diff else "same", diff)


def settings_diff(old: bytes, new: bytes) -> str:
    """Of two versions of `upstream.toml`, whose rules shape the tree too. `[source]` may hold a login."""
    tables = [tomlkit.parse(it.decode("utf-8-sig")) for it in (old, new)]
    for table in tables:
        table.pop("source", None)
    return _changed_lines(
        *([*filter(None, printable(it.as_string().encode()).splitlines())] for it in tables)
    )


def _changed_lines(old: list[str], new: list[str]) -> str:
    rows = [*unified_diff(old, new, lineterm="")][2:]
    return "".join("@@\n" if row.startswith("@@") else f"{row}\n" for row in rows)


def _code(plan: Plan, name: str) -> str | None:
    """None if the patch has no place in the plan's upstream."""
    patch = plan.patches.get(name)
    if not patch or patch.parked or any(plan.placements[it].failed for it in plan.closure([name])):
        return None
    return _without_numbers(_diff(plan, name))


def _diff(plan: Plan, name: str) -> bytes:
    below = plan.view(plan.patches[name].requires)
    return write_diff(below, *plan.view([name]).since(below))


def _has_same_base(old: Plan, new: Plan, name: str) -> bool:
    before, after = (it.view(it.patches[name].requires) for it in (old, new))
    return all(before.get(path) == after.get(path) for path in new.patches[name].paths)


def _without_numbers(diff: bytes) -> str:
    text = _HEADER.sub(lambda it: "## " if it[0].startswith("diff") else "", printable(diff))
    return _NUMBERS.sub("@@", text)


def _alone(hunk: Hunk) -> str:
    """As a diff that has only the anchor for its context."""
    if not isinstance(hunk, Edit):
        digest = fingerprint(Patch("", hunks=(hunk,)))
        return f"## {' -> '.join(hunk.paths)}\n{kind_of(hunk)} {digest}\n"
    old, new = (File(it.removesuffix(b"\n") + b"\n") for it in (hunk.anchor, hunk.replace))
    return _without_numbers(write_diff({hunk.file: old}, {hunk.file: new}))


def _lines(patch: Patch | None, code: str | None) -> list[str]:
    if patch is None:
        return []
    said = {key: getattr(patch, key) for key in _SAID}
    said |= {"status": patch.status.value, "parked": patch.parked and patch.parked.reason}
    words = (f"{key}: {', '.join(it) if isinstance(it, tuple) else it}\n" for key, it in said.items() if it)
    body = (f"    {line}\n" for line in patch.body.splitlines())
    return "".join([*words, *body, *(map(_alone, patch.hunks) if code is None else [code])]).split("\n")[:-1]
