"""One branch for each pull request: carry the patches to the base, make the commits, then move the refs."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.branches.clone import Clone
from patchkit.branches.fast_import import NewCommit, Timestamp, identity, write_commits
from patchkit.branches.path_map import MappedCommit
from patchkit.branches.stack import Heads, heads_below, planned_commits
from patchkit.core import graph
from patchkit.core.errors import Finding, Problem
from patchkit.core.files import files_near, parent_folders
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan

if TYPE_CHECKING:
    from patchkit.core.carry.results import PatchResult


@dataclass(frozen=True)
class Branch:
    name: str
    patch: Patch  # as carried to the base
    on: Heads
    old: str  # the commit that it had, or ""
    new: str

    @property
    def action(self) -> str:
        return "unchanged" if self.old == self.new else "updated" if self.old else "created"


def carried_to(
    target: MappedCommit, whole: Plan, names: Sequence[str], marker: bytes, accept: Container[str]
) -> tuple[Plan, list[PatchResult]]:
    """These patches and what they require, on the target, and how each fared.

    There are no results if no patched file differs.
    """
    plan = whole.part(names)
    paths = {path for patch in plan.applied for path in patch.paths}
    beside_new = files_near((posixpath.dirname(it) for it in paths if it not in plan.upstream), plan.upstream)
    if all(map(target.is_as_upstream, paths)) and all(it in target for it in beside_new):
        return plan, []
    from patchkit.core.carry.patches import carry

    target.preload(paths)
    # The patches in `after` are carried too, as the order of the others' lines may rest on them.
    wider = whole.part(graph.closure(whole.patches, names, graph.predecessors))
    others = (it for it in whole.patches.values() if it.name not in wider.patches)
    results = carry(wider, target, marker, accept, others).values()
    carried = Plan(target, [*wider.patches.values(), *(result.carried for result in results)])
    return carried.part(plan.patches), [result for result in results if result.patch.name in plan.patches]


def make_commits(
    clone: Clone, target: MappedCommit, plan: Plan, names: dict[str, str], marker: bytes, keep: bool
) -> list[Branch]:
    """`names` has the branch of each patch that gets one. Without `keep`, the clone gains no object.

    A branch keeps the date that it has, so the same patch on the same base gives the same commit again.
    """
    _require_room(target, plan)
    (author, now), committer = clone.author, clone.committer
    moments: dict[Heads, Timestamp] = {(): clone.moment_of(target.commit)}
    positions: dict[Heads, str | int] = {(): target.commit.id}

    def commits() -> Iterator[NewCommit]:
        for position, planned in enumerate(planned_commits(plan, marker)):
            dates = [moments[parent] for parent in planned.parents]
            if len(planned.heads) == 1 and planned.heads[0] in names:
                tip = clone.tip(names[planned.heads[0]])
                dates.insert(0, tip.moment if tip else now)
            moments[planned.heads] = max(dates, key=lambda moment: moment.seconds)
            positions[planned.heads] = position
            yield NewCommit(
                [positions[parent] for parent in planned.parents],
                target.path_map.map_changes(planned.changes),
                planned.message,
                identity(planned.author) if planned.author.strip() else author,
                committer,
                moments[planned.heads],
                planned.stands_alone,
            )

    with _object_store(clone, keep) as env:
        ids = write_commits(clone.git, commits(), env)
    new = dict(zip([*positions][1:], ids, strict=True))
    tips = {name: clone.tip(branch) for name, branch in names.items()}
    return [
        Branch(names[name], plan.patches[name], heads_below(plan, name), tip.id if tip else "", new[(name,)])
        for name, tip in tips.items()
    ]


def refusals(clone: Clone, branches: Sequence[Branch], force: bool) -> Iterator[Problem]:
    """Why some of these branches may not move."""
    existing = set(clone.branches)
    nested = {folder: name for name in existing for folder in parent_folders(name)}
    for branch in (branch for branch in branches if branch.old != branch.new):
        name, patch = branch.name, branch.patch
        if name in clone.checked_out:
            kind, message = "checked-out", f"the branch {name} is checked out in {clone.checked_out[name]}"
            hint = "switch to another branch there"
        elif branch.old and branch.old != clone.recorded(name) and not force:
            kind, message = "foreign-commits", f"the branch {name} holds commits that split did not write"
            hint = f"`patchkit import --branch {clone.folder} {name}` keeps them; --force discards them"
        elif rival := nested.get(name) or next((it for it in parent_folders(name) if it in existing), ""):
            kind, message = "branch-name", f"git cannot have a branch {name} beside the branch {rival}"
            hint = "rename one, or set `prefix` under [split]"
        else:
            continue
        yield Problem(message, patch.place, hint, kind=kind, patches=(patch.name,))


def _require_room(target: MappedCommit, plan: Plan) -> None:
    touched = plan.view().touched
    leaving = {target.path_map.to_repository(path) for path in touched} - target.commit.submodules
    made = (path for path, origin in touched.items() if origin)
    hint = "split in the repository that holds the file, with `map` under [split] if its path differs there"
    problems = [
        Problem(
            f"cannot make {target.path_map.to_repository(path)}: {rival} is in the way",
            hint=hint,
            kind="path",
        )
        for path in made
        if (rival := next((it for it in target.obstacles(path) if it not in leaving), ""))
    ]
    if problems:
        raise Finding(problems)


@contextmanager
def _object_store(clone: Clone, keep: bool) -> Iterator[dict[str, str]]:
    if keep:
        yield {}
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="patchkit-") as scratch:
        for folder in ("info", "pack"):
            Path(scratch, folder).mkdir()
        Path(scratch, "info/alternates").write_bytes(bytes(clone.git_folder / "objects") + b"\n")
        yield {"GIT_OBJECT_DIRECTORY": scratch}
