"""The files of a git source, with those of its submodules."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from patchkit.core.errors import BadInput, CannotRun
from patchkit.tree.archive import Member, unpack
from patchkit.tree.git import Commit, Git, GitFailed, require_git
from patchkit.tree.source import Source

if TYPE_CHECKING:
    from patchkit.tree.download import Progress

# As `git submodule` says it. Git then refuses `file` and other protocols that protocol.allow does not open.
_NOT_FROM_USER = {"GIT_PROTOCOL_FROM_USER": "0"}


def export_commit(source: Source, scratch: Path, progress: Progress) -> tuple[str, Path]:
    """Blobs are read as stored: a checkout or `git archive` would apply filters and attributes."""
    require_git()
    with progress(f"Fetching {source.spec()}", 1) as advance:
        if source.is_local and not os.path.exists(source.location):
            raise BadInput(f"there is no git repository at {source.location}")
        commit = _fetch(source.location, source.rev, scratch, {})
        members = _members(commit, source.location, "", source.subdir and f"{source.subdir}/", scratch)
        unpacked = unpack(members, source.spec(), scratch, source.subdir)
        advance(1)
    return commit.id, unpacked


def _fetch(url: str, revision: str, scratch: Path, env: dict[str, str]) -> Commit:
    folder = Path(mkdtemp(prefix="git-", dir=scratch))
    git = Git(folder / "clone", is_bare=True)
    Git(folder).run("init", "--quiet", "--bare", "clone")
    try:
        git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", url, revision, env=env)
        commit_id = git.commit_id("FETCH_HEAD")
    except GitFailed:  # a short commit id, another hash algorithm, or a server that sends only branches
        git = Git(folder / "whole", is_bare=True)
        Git(folder).run("clone", "--quiet", "--bare", "--", url, "whole", env=env)
        commit_id = git.commit_id(revision)
    if commit_id is None:
        raise BadInput(f"{url} has no revision {revision!r}")
    return Commit(git, commit_id)


def _members(commit: Commit, url: str, folder: str, wanted: str, scratch: Path) -> Iterator[Member]:
    """The commit lies in `folder`, and only what starts with `wanted` is read."""
    paths = [path for path in commit if (folder + path).startswith(wanted)]
    commit.preload(paths)
    for path in paths:
        file = commit[path]
        yield Member(folder + path, len(file.data), file.mode, partial(bytes, file.data))
    for path, written in _submodule_urls(commit).items():
        if (inner := f"{folder}{path}/").startswith(wanted) or wanted.startswith(inner):
            own_url = submodule_url(url, written)
            try:
                module = _fetch(own_url, commit.pin_of(path), scratch, _NOT_FROM_USER)
            except (BadInput, GitFailed) as error:
                message = f"cannot fetch the submodule {folder}{path} from {own_url}"
                hint = "git's `protocol.allow` and `url.BASE.insteadOf` apply, as in `git submodule update`"
                problems = (
                    replace(it, message=message, detail=it.detail or it.message, hint=hint)
                    for it in error.problems
                )
                raise CannotRun(problems) from None
            yield from _members(module, own_url, inner, wanted, scratch)


def _submodule_urls(commit: Commit) -> dict[str, str]:
    """By path. As in git, one with `update = none` is not fetched."""
    if not commit.submodules or ".gitmodules" not in commit:
        return {}
    listing = commit.git.text("config", "--no-includes", f"--blob={commit.id}:.gitmodules", "--list", "-z")
    values = dict(row.partition("\n")[::2] for row in listing.split("\0"))
    names = {path: key.removesuffix(".path") for key, path in values.items() if key.endswith(".path")}
    return {
        path: values[f"{name}.url"]
        for path, name in names.items()
        if path in commit.submodules and f"{name}.url" in values and values.get(f"{name}.update") != "none"
    }


def submodule_url(parent: str, url: str) -> str:
    """One that starts with ./ or ../ goes on from its parent's."""
    if not url.startswith(("./", "../")):
        return url
    parent = parent.replace(os.sep, "/").rstrip("/") + "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        parent = re.sub(r"[^/:]*/$", "", parent) if step == ".." else parent
    return parent + url
