"""Translating between the registry's paths and those of the repository that gets the branches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from posixpath import splitext

from patchkit.core.errors import BadInput
from patchkit.core.files import Changes, File, Snapshot, parent_folders
from patchkit.tree.git import Commit


class PathMap:
    """`map` under [split]: the longest folder that fits a path decides, and other paths stay."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = sorted(folders.items(), key=lambda pair: -len(pair[0]))

    def to_repository(self, path: str) -> str:
        return next(_moved(path, self._folders), path)

    def to_registry(self, path: str) -> list[str]:
        """The registry's paths that come out at this one."""
        guesses = (*_moved(path, [(new, old) for old, new in self._folders]), path)
        return [guess for guess in guesses if self.to_repository(guess) == path]

    def map_changes(self, changes: Changes) -> dict[str, File | None]:
        sources: dict[str, str] = {}
        for path in changes:
            if (rival := sources.setdefault(self.to_repository(path), path)) != path:
                raise BadInput(f"`map` under [split] sends {rival} and {path} to one file")
        return {new: changes[old] for new, old in sources.items()}


def _moved(path: str, folders: Iterable[tuple[str, str]]) -> Iterator[str]:
    for old, new in folders:
        if not old or f"{path}/".startswith(f"{old}/"):
            yield "/".join(filter(None, (new, path.removeprefix(old).lstrip("/"))))


class MappedCommit(Snapshot):
    """Files that upstream has too are read from there, which spares a partial clone their download."""

    def __init__(self, commit: Commit, path_map: PathMap, upstream: Snapshot) -> None:
        self.commit, self.path_map, self._upstream = commit, path_map, upstream

    @cached_property
    def _names(self) -> list[str]:
        guesses = filter(None, map(self.path_map.to_registry, self.commit))
        return [next((path for path in some if path in self._upstream), some[0]) for some in guesses]

    def is_as_upstream(self, path: str) -> bool:
        return self.commit.holds(self.path_map.to_repository(path), self._upstream.get(path))

    def preload(self, paths: Iterable[str]) -> None:
        self.commit.preload(
            self.path_map.to_repository(path) for path in paths if not self.is_as_upstream(path)
        )

    def obstacles(self, path: str) -> Iterator[str]:
        """The files and submodules that a file written at this path would wipe out, above it or below."""
        there, commit = self.path_map.to_repository(path), self.commit
        if there not in commit:
            yield from (
                it for it in (there, *parent_folders(there)) if it in commit or it in commit.submodules
            )
            yield from (it for it in (*commit, *commit.submodules) if it.startswith(f"{there}/"))

    def __getitem__(self, path: str) -> File:
        there = self.path_map.to_repository(path)
        if there not in self.commit:
            raise KeyError(path)
        if not self.commit.has_read(there):
            if self.is_as_upstream(path):
                return self._upstream[path]
            # A search for moved lines is under way, and will ask for the others of this kind.
            self.preload([path, *(other for other in self if splitext(other)[1] == splitext(path)[1])])
        return self.commit[there]

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self.path_map.to_repository(path) in self.commit

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
