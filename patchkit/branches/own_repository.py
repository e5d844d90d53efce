"""The repository that `split` makes from upstream when it is given no clone."""

from __future__ import annotations

from pathlib import Path

from patchkit.branches.clone import HEADS, Clone
from patchkit.branches.fast_import import NewCommit, write_commits
from patchkit.branches.path_map import PathMap
from patchkit.core.files import File, Snapshot
from patchkit.tree.disk import cache_path, short_hash
from patchkit.tree.git import Git, require_git

BRANCH = "upstream"  # no patch can have this name


def own_repository(registry: Path) -> Path:
    registry = registry.resolve()
    return cache_path("branches", f"{registry.name}-{short_hash(str(registry))[:8]}.git")


def bring_up_to_date(folder: Path, upstream: Snapshot, path_map: PathMap, title: str) -> Clone:
    """Make the branch `upstream` hold upstream, with a new commit if it does not."""
    require_git()
    Git(folder.parent).run("init", "--quiet", "--bare", f"--initial-branch={BRANCH}", str(folder))
    clone = Clone(folder, is_bare=True)
    old = clone.commit(HEADS + BRANCH) if clone.tip(BRANCH) else None
    changes: dict[str, File | None] = {
        path: file
        for path, file in ((path_map.to_repository(path), upstream[path]) for path in upstream)
        if not (old and old.holds(path, file))
    }
    changes |= dict.fromkeys({*(old or ())}.difference(map(path_map.to_repository, upstream)))
    if changes:
        who, now = clone.author
        commit = NewCommit([old.id] if old else [], changes, f"{title}\n", who, who, now)
        clone.move({BRANCH: write_commits(clone.git, [commit])[0]})
    return clone
