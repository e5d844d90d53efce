"""Upstream's commits since the pin, read from a clone of its repository or of another that holds ggml."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

from patchkit.branches.path_map import PathMap
from patchkit.core.errors import BadInput, Problem
from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.fork.replay import FileChange, file_changes
from patchkit.core.ggml_folder import ggml_folder
from patchkit.core.merging import merge_files
from patchkit.core.messages import count
from patchkit.core.picking.pick import merge_in_place, moved_to
from patchkit.formats.git_encoding import blob_id
from patchkit.tree.git import Commit
from patchkit.tree.history import EntryChanges, History, LogEntry, TreeEntry
from patchkit.tree.source import Source, subdir_prefixes

# The parts of ggml's folder that its three repositories copy to each other, and how a copy names its origin.
_SHARED = ("CMakeLists.txt", "cmake/", "include/", "src/")
_ORIGIN = re.compile(r"\((ggml|llama|whisper)/([1-9]\d*)\)$")
_ON_GITHUB = re.compile(r"(?:^|[@/])github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")
_FILE_MODES = {mode.value for mode in Mode}


class PinCommit(NamedTuple):
    id: str
    differing: list[str]  # the files that the pin has otherwise
    is_like_tip: bool = False  # the tip differs in as few


class SincePin:
    """It follows first parents, so a merge is one commit, as for `git cherry-pick -m 1`."""

    def __init__(
        self,
        history: History,
        tip: str,
        upstream: Snapshot,
        source: Source | None,
        folders: Mapping[str, str],
        is_placed: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`folders` is `map` under [split], and `is_placed` says which files of upstream the tree has."""
        self.history, self.tip, self._upstream, self._source = history, tip, upstream, source
        self._at_tip = Commit(history.git, tip)
        self._our_path = cache(self._path_finder(folders))
        self._blobs: dict[str, bytes] = {}
        self._is_placed = is_placed
        by_git = partial(merge_files, merge_text=history.git.merge_text)
        self.merge = lru_cache(4096)(partial(merge_in_place, by_git))

    def _path_finder(self, folders: Mapping[str, str]) -> Callable[[str], str | None]:
        upstream, theirs = self._upstream, self._at_tip
        subdir = self._source.subdir if self._source else ""
        nested = tuple(f"{it}/" for it in theirs.submodules)
        if f"{subdir}/".startswith(nested):
            message = f"{subdir} is in a submodule, whose commits {self.history.git.folder} does not have"
            raise BadInput(message, hint="take the history from a clone of that submodule")
        maps = [PathMap({"": prefix.rstrip("/")}) for prefix in subdir_prefixes(subdir)]
        our_ggml, their_ggml = ggml_folder(upstream), ggml_folder(theirs)
        shared = () if our_ggml is None else tuple(our_ggml + part for part in _SHARED)

        def found(path_map: PathMap, paths: Iterable[str], among: Container[str] = theirs) -> int:
            return sum(it in among or it.startswith(nested) for it in map(path_map.to_repository, paths))

        # By all of the history, since the folder may be gone, and the top have a README too.
        ever = {path for changes in self._along.values() for path in changes}
        path_map = max([PathMap(folders)] * bool(folders) + maps, key=lambda it: found(it, upstream, ever))
        own = [path for path in upstream if not path.startswith(shared)]
        within: tuple[str, ...] = ("",)
        if our_ggml is not None and their_ggml is not None and 2 * found(path_map, own) <= len(own):
            # Another project, whose README and CMakeLists.txt are not ours.
            path_map, within = PathMap({our_ggml.rstrip("/"): their_ggml.rstrip("/")}), shared
        elif found(path_map, upstream, ever) and not found(path_map, upstream):
            message = f"upstream has moved or deleted all of {subdir or 'its files'} by {self.tip[:9]}"
            raise BadInput(message, hint="name an earlier commit, or first bump with the new --subdir")

        def our_path(path: str) -> str | None:
            guesses = [it for it in path_map.to_registry(path) if it.startswith(within)]
            return next((it for it in guesses if it in upstream), guesses[0] if guesses else None)

        return our_path

    @cached_property
    def _along(self) -> dict[str, EntryChanges]:
        return self.history.changes_along(self.tip)

    @cached_property
    def pin(self) -> PinCommit:
        """The commit that is pinned or else, as an archive names none, the oldest that is most like it."""
        rev = self._source.rev if self._source and self._source.kind == "git" else ""
        if rev and self.history.git.commit_id(rev) and self.history.is_ancestor(rev, self.tip):
            return PinCommit(rev, [])
        algorithm = "sha1" if len(self.tip) == 40 else "sha256"
        known = {*map(self._our_path, {path for changes in self._along.values() for path in changes})}
        wanted = {
            path: blob_id(self._upstream[path].data, algorithm) for path in self._upstream if path in known
        }
        differing, best = set(wanted), PinCommit("", [*wanted])
        for id, changes in reversed(self._along.items()):
            for path, (_, entry) in changes.items():
                if (ours := self._our_path(path)) in wanted:
                    (differing.discard if entry and entry.id == wanted[ours] else differing.add)(ours)
            best = PinCommit(id, sorted(differing)) if len(differing) < len(best.differing) else best
        if not best.id:
            hint = "it must be a clone of upstream, or of a project that holds the same ggml"
            raise BadInput(f"no commit in {self.history.git.folder} has any file of the pin", hint=hint)
        return best._replace(is_like_tip=len(differing) == len(best.differing))

    @cached_property
    def doubt(self) -> Problem | None:
        """If the likest commit is at one end of the history, the pin may well lie beyond it."""
        id, differing, is_like_tip = self.pin
        folder, how = self.history.git.folder, f"{id[:9]} differs from it in {count(len(differing), 'file')}"
        if differing and id == next(reversed(self._along)) and self.history.git.is_shallow():
            return Problem(f"{folder} does not go back to the pin: {how}", hint="run `git fetch --unshallow`")
        if differing and is_like_tip:
            hint = "run `git fetch` there, or name a newer commit"
            return Problem(f"{folder} does not reach the pin by {self.tip[:9]}: {how}", hint=hint)
        return None

    @cached_property
    def entries(self) -> list[LogEntry]:
        """Oldest first."""
        return self.history.log("--first-parent", f"{self.pin.id}..{self.tip}")

    def _changes(self, id: str) -> EntryChanges:
        if id not in self._along:
            return self.history.changes_along(id)[id]
        return self._along[id]

    def paths(self, id: str) -> set[str]:
        """What a commit changes of upstream, by the registry's paths."""
        return {*filter(None, map(self._our_path, self._changes(id)))}

    @cached_property
    def _omitted(self) -> set[str | None]:
        """What the repository had at the pin, and an archive left out."""
        at_pin = () if self.doubt else Commit(self.history.git, self.pin.id)
        return {*map(self._our_path, at_pin)}.difference(self._upstream)

    @cached_property
    def _new_names(self) -> set[str]:
        """The files that the tree's code has moved to since the pin."""
        names: set[str] = set()

        def is_wanted(path: str) -> bool:
            return self._is_placed(path) or path in names

        for entry in self.entries:
            if any(not new for _, new in self._changes(entry.id).values()):
                found = self._read(entry.id, is_wanted)[0]
                names |= {it.new_path for it in found if it.new_path != it.old_path}
            if {*map(is_wanted, self.paths(entry.id))} == {True, False}:
                found = self._read(entry.id, lambda _: True)[0]
                names |= moved_to([it for it in found if is_wanted(it.old_path)], found)
        return names

    def changes(self, id: str) -> tuple[list[FileChange], list[str]]:
        """A commit's changes to the tree's files, and the clone's paths of its other files."""
        return self._read(id, lambda it: self._is_placed(it) or it in self._new_names)

    def unplaced(self, id: str) -> dict[str, File | None]:
        """The files that a commit adds to upstream, and the tree has no place for."""
        found = self._read(id, lambda it: not self._is_placed(it))[0]
        return {it.new_path: it.new for it in found if not it.old}

    def _read(self, id: str, is_wanted: Callable[[str], bool]) -> tuple[list[FileChange], list[str]]:
        own = {path: self._our_path(path) or "" for path in self._changes(id)}
        sides = {
            own[path]: it
            for path, it in self._changes(id).items()
            if own[path] and own[path] not in self._omitted
        }
        wanted = {path for path in sides if self._holds(path, sides[path], is_wanted)}
        # A file of the tree may live on under a name that the tree has no place for.
        loses_one = any(not sides[path][1] for path in wanted)
        taken = {path: it for path, it in sides.items() if path in wanted or (loses_one and not it[0])}
        entries = (it for pair in taken.values() for it in pair if it and it.mode in _FILE_MODES)
        unread = [*{it.id for it in entries} - self._blobs.keys()]
        self._blobs.update(zip(unread, self.history.git.objects(unread), strict=True))
        before = {path: self._file(old) for path, (old, _) in taken.items() if old}
        found = file_changes(before, {path: new and self._file(new) for path, (_, new) in taken.items()})
        found = [it for it in found if wanted & {it.old_path, it.new_path}]
        held = {path for it in found for path in (it.old_path, it.new_path)}
        return found, [path for path, ours in own.items() if ours not in held]

    def _holds(
        self, path: str, sides: Collection[TreeEntry | None], is_wanted: Callable[[str], bool]
    ) -> bool:
        """A submodule that moves counts if any file of it does."""
        if all(it.mode in _FILE_MODES for it in sides if it):
            return is_wanted(path)
        return all(sides) and any(it.startswith(f"{path}/") and is_wanted(it) for it in self._upstream)

    def _file(self, entry: TreeEntry) -> File:
        """For a submodule, one that no tree has, so that a change to it always conflicts."""
        is_file = entry.mode in _FILE_MODES
        return File(self._blobs[entry.id], Mode(entry.mode)) if is_file else File(entry.id.encode())

    def link(self, entry: LogEntry) -> str:
        """To the pull request that the subject ends in, or else to the commit on GitHub. Or ""."""
        if origin := _ORIGIN.search(entry.subject):
            project = origin[1] if origin[1] == "ggml" else f"{origin[1]}.cpp"
            return f"https://github.com/ggml-org/{project}/pull/{origin[2]}"
        if not self._on_github:
            return ""
        squashed = re.search(r"\(#([1-9]\d*)\)$", entry.subject)
        return f"https://github.com/{self._on_github[1]}/" + (
            f"pull/{squashed[1]}" if squashed else f"commit/{entry.id}"
        )

    @cached_property
    def _on_github(self) -> re.Match[str] | None:
        return _ON_GITHUB.search(self.history.git.text("config", "--default=", "--get", "remote.origin.url"))
