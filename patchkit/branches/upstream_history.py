"""The commits between two versions of upstream, in a clone of the user's or in one that is fetched."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from patchkit.branches.clone import Clone
from patchkit.core.files import File, Mode, Snapshot
from patchkit.formats.git_encoding import blob_id
from patchkit.tree.disk import cache_path, locked, short_hash
from patchkit.tree.git import Git
from patchkit.tree.history import History, LogEntry
from patchkit.tree.source import Source, subdir_prefixes

if TYPE_CHECKING:
    from patchkit.tree.download import Progress

_DEPTHS = (256, 2048, 16384)  # commits to fetch, until the old version is among them


class Release(NamedTuple):
    source: Source
    files: Snapshot


@dataclass(frozen=True)
class CommitRange:
    history: History
    old: str
    new: str
    prefix: str  # upstream's folder in the repository
    alike: Sequence[str]  # all that the new version may be, such as before a fix and after its revert

    def first(self, paths: Collection[str], shows: Callable[[str], bool]) -> LogEntry | None:
        """A commit that shows something which its parent does not, as `git bisect` finds one."""
        found, old, new = None, self.old, self.new
        while True:
            chain = self.history.log("--first-parent", f"{old}..{new}", paths=self._there(paths))
            if not chain or not chain[0].parents or shows(chain[0].parents[0]) or not shows(chain[-1].id):
                return found
            low, high = 0, len(chain) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if shows(chain[middle].id) else (middle + 1, high)
            found = chain[low]
            if len(found.parents) < 2:
                return found
            old, new = found.parents[:2]  # a merge: look in the branch that it brought

    def bringing(self, commit: str) -> str:
        """The commit itself, or the merge that brought it to the new version's own branch."""
        chain = [it.id for it in self.history.log("--first-parent", f"{self.old}..{self.new}")]
        return chain[bisect_left(chain, True, key=lambda it: self.history.is_ancestor(commit, it))]

    def has(self, commit: str) -> bool:
        """Whether the new version is sure to descend from a commit."""
        history = self.history
        return bool(history.git.commit_id(commit)) and all(
            history.is_ancestor(commit, it) for it in self.alike
        )

    def files(self, commit: str, paths: Collection[str]) -> dict[str, File]:
        entries = self.history.entries(commit, self._there(paths))
        blobs = self.history.git.objects(entry.id for entry in entries.values())
        return {
            path.removeprefix(self.prefix): File(data, Mode(entry.mode))
            for (path, entry), data in zip(entries.items(), blobs, strict=True)
        }

    def changed_by(self, entry: LogEntry) -> set[str]:
        paths = self.history.changes(entry.parents[0], entry.id)
        return {path.removeprefix(self.prefix) for path in paths if path.startswith(self.prefix)}

    def _there(self, paths: Collection[str]) -> list[str]:
        return [self.prefix + path for path in sorted(paths)]


def find_range(history: History, old: Release, new: Release, paths: Collection[str]) -> CommitRange | None:
    """A release that is no commit of the clone is known by its versions of the `paths`."""
    prefixes = (prefix for release in (new, old) for prefix in subdir_prefixes(release.source.subdir))
    for prefix in dict.fromkeys(prefixes):
        last = _commits_of(history, new, prefix, paths, "--all")
        if last and (first := _commits_of(history, old, prefix, paths, last[0])):
            return CommitRange(history, first[0], last[0], prefix, last)
    return None


def _commits_of(
    history: History, release: Release, prefix: str, paths: Collection[str], tip: str
) -> list[str]:
    """Newest first."""
    files = {prefix + path: release.files.get(path) for path in paths}
    pinned = history.git.commit_id(release.source.rev) if release.source.kind == "git" else None
    if pinned and (tip == "--all" or history.merge_base(pinned, tip) == pinned):
        commits = [pinned]
    elif not (commits := [entry.id for entry in reversed(history.log(tip, paths=files))]):
        return []
    algorithm = "sha1" if len(commits[0]) == 40 else "sha256"
    for path, file in files.items():
        wanted = file and blob_id(file.data, algorithm)
        ids = history.git.object_ids(f"{commit}:{path}" for commit in commits)
        commits = [commit for commit, id in zip(commits, ids, strict=True) if id == wanted]
    modes = {path: file.mode.value for path, file in files.items() if file}

    def has_the_modes(commit: str) -> bool:
        return {path: entry.mode for path, entry in history.entries(commit, files).items()} == modes

    return [*filter(has_the_modes, commits)] or commits  # an archive may lack modes


@contextmanager
def source_histories(source: Source, clone: Clone | None, progress: Progress) -> Iterator[Iterator[History]]:
    """The clone's history, or else a git source's, each time with more of it. That stays in the cache."""
    if clone or (source.is_local and Path(source.location).is_dir()):
        yield iter([History((clone or Clone(Path(source.location))).git)])
        return
    folder = cache_path("histories", short_hash(source.location))
    with locked(folder):
        folder.mkdir(parents=True, exist_ok=True)
        algorithm = "sha1" if len(source.rev) == 40 else "sha256"
        Git(folder).run("init", "--quiet", "--bare", f"--object-format={algorithm}")
        yield _deepened(Git(folder, is_bare=True), source, progress)


def _deepened(git: Git, source: Source, progress: Progress) -> Iterator[History]:
    if git.commit_id(source.rev):
        yield History(git)
    for depth in _DEPTHS:
        with progress(f"Fetching up to {depth} commits of {source.location}", 1) as advance:
            refspec = f"+{source.rev}:refs/heads/last"
            git.run("fetch", "--quiet", f"--depth={depth}", "--no-tags", "--", source.location, refspec)
            advance(1)
        yield History(git)
        if not git.is_shallow():
            return
