"""Recovering upstream's files from a tree that is patched in place."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import STATE_FOLDER, File, Overlay, Snapshot, parent_folders, path_error
from patchkit.core.ignore import Ignored
from patchkit.core.layout.rules import Layout
from patchkit.tree.cache import cache_folder
from patchkit.tree.digests import digests_of
from patchkit.tree.disk import (
    cache_path,
    cached_entries,
    remove_folder,
    short_hash,
    write_file,
    writing_to_cache,
)
from patchkit.tree.folder import Folder, SourceFolder
from patchkit.tree.pinned import PinnedFolder, is_pinned
from patchkit.tree.state import Digest, State, mode_in, read_state, state_file

ADOPT = "if upstream itself changed, `patchkit apply --adopt` accepts these files as the new upstream"


class InPlaceUpstream(Overlay):
    """The tree with what patchkit or a person changed put back.

    Originals of patched files are in `.patchkit/`. Those of other files come from git if the tree is a
    checkout, and else from the user's cache, which took a copy when patchkit first saw the tree.
    """

    links = ()  # those that it has are not of patchkit's making, so they may lead anywhere

    def __init__(
        self,
        root: Path,
        layout: Layout,
        adopt: bool = False,
        registry: Path | None = None,
        force: bool = False,
    ) -> None:
        """A registry that lies inside the tree is no part of it."""
        inside = registry.relative_to(root).as_posix() if registry and registry.is_relative_to(root) else ""
        self.root, self.tree, self._registry = root, Folder(root, without=inside), inside
        self.state = state = read_state(root) or State()
        self._is_ours = layout.is_ours
        self._found = digests_of(self.tree, {*state.files, *state.originals})
        self.checkout = None
        if is_checkout(root):
            from patchkit.tree.checkout import Checkout

            self.checkout = Checkout(root)
        foreign = [path for path in _changed_by_others(state, self._found) if not self._is_ours(path)]
        if adopt and not force:
            hint = "if upstream has them now, add --force; if you edited the file, `patchkit capture` it"
            _require_no_patched_lines(self.tree, state, foreign, hint)
        adopted = {*foreign} if adopt else self._checked_out_anew(foreign)
        restored = {
            path: _original(root, path, was) for path, was in state.originals.items() if path not in adopted
        }
        if not adopt:
            restored = (self._from_git() if self.checkout else self._from_cache()) | restored
        super().__init__(self.tree, restored)

    def watched(self) -> Iterable[str]:
        """The paths to keep a record of. In a checkout, git does that for the unpatched ones."""
        if self.checkout:
            return self.changes
        ignored = Ignored(self.tree)
        return [path for path in self if path in self.state.files or path not in ignored]

    def _checked_out_anew(self, paths: Iterable[str]) -> set[str]:
        """Where git put another commit's file: it is HEAD's, and has no line that a patch added."""
        known = (path for path in paths if self.state.originals[path])
        heads = self.checkout.as_committed(known, self.tree) if self.checkout else []
        return {path for path in heads if not self.state.has_patched_lines(path, self.tree.get(path))}

    def _from_git(self) -> dict[str, File | None]:
        assert self.checkout
        state = self.state
        edited = [
            path
            for path in self.checkout.dirty.difference(state.originals)
            if self._registry not in parent_folders(path)
            and not self._is_ours(path)
            and state.files.get(path) != self._found.get(path, "")
        ]
        return dict(self.checkout.originals(edited, self.tree))

    def _from_cache(self) -> dict[str, File | None]:
        files = {path: known for path, known in self.state.files.items() if not self._is_ours(path)}
        if not self.state.files:
            return {}
        ignored = Ignored(self.tree)
        restored: dict[str, File | None] = {
            path: None for path in self.tree if path not in files and path not in ignored
        }
        drifted = [
            path for path in files if path not in self.state.originals and self._found[path] != files[path]
        ]
        restored |= {path: None if path_error(path) else cached_file(files[path]) for path in drifted}
        if lost := [path for path in drifted if restored[path] is None]:
            message = "edited by hand, and this machine has no copy of the original"
            hint = f"put the file back as it was; {ADOPT}"
            raise Finding(
                Problem(message, Place(str(self.root / path)), hint, kind="hand-edit") for path in lost
            )
        return restored


def is_checkout(root: Path) -> bool:
    """Source archives often hold a `.git` file that leads nowhere."""
    link = root / ".git"
    if link.is_file():
        link = root / os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
    return link.is_dir()


def unpatched(root: Path) -> Snapshot:
    """A folder named as upstream, seen through any patches that were applied to it in place."""
    if is_pinned(root):
        return PinnedFolder(root)
    tree, state = SourceFolder(root), read_state(root) or State()
    if not tree:
        hint = "if it is a submodule, run `git submodule update --init`" if root.is_dir() else ""
        raise BadInput(f"upstream's folder {root} {'has no files' if hint else 'does not exist'}", hint=hint)
    if not state.originals:
        return tree
    foreign = _changed_by_others(state, digests_of(tree, state.originals))
    _require_no_patched_lines(tree, state, foreign, "`patchkit capture NAME` keeps the edit as a patch")
    if foreign and not state.in_place:
        raise Finding("changed since patchkit patched it", Place(str(root / foreign[0])))
    patched = state.originals.keys() - foreign
    return Overlay(tree, {path: _original(root, path, state.originals[path]) for path in patched})


def _changed_by_others(state: State, found: Mapping[str, Digest]) -> list[str]:
    """The patched paths that hold neither what patchkit wrote nor the original."""
    return [
        path
        for path, was in state.originals.items()
        if found[path] != was and not state.wrote(path, found[path])
    ]


def _require_no_patched_lines(tree: Folder, state: State, paths: Iterable[str], hint: str) -> None:
    """Taking such a file for upstream's would apply its patches twice."""
    if traced := [path for path in paths if state.has_patched_lines(path, tree.get(path))]:
        message = "changed since it was patched, and still has lines that a patch added"
        raise Finding(Problem(message, Place(str(tree.root / it)), hint, kind="hand-edit") for it in traced)


def keep_originals(root: Path, files: Iterable[File]) -> None:
    folder = root / STATE_FOLDER / "originals"
    for file in files:
        if not (folder / file.sha256).exists():
            if not (folder / ".gitattributes").exists():
                write_file(folder / ".gitattributes", File(b"* -text\n"))  # or git could change line endings
            write_file(folder / file.sha256, File(file.data), scratch=folder.parent)


def drop_unused_originals(root: Path, state: State) -> None:
    folder = root / STATE_FOLDER / "originals"
    used = {value[:64] for value in state.originals.values() if value}
    if folder.is_dir() and not used:
        remove_folder(folder)
    for path in folder.glob("[0-9a-f]*"):
        if path.name not in used:
            path.unlink()


def cache_files(root: Path, files: Snapshot, digests: Mapping[str, Digest]) -> None:
    """Copy these paths to the cache, for the tree at `root`. One that is there already is not read."""
    folder, note = cache_folder("files"), cache_path("trees", short_hash(str(root.resolve())))
    if not note.exists():
        with writing_to_cache():
            write_file(note, File(os.fsencode(root.resolve())))
    for path, known in digests.items():
        if known and not os.path.exists(f"{folder}/{known[:64]}"):
            file = files[path]
            with writing_to_cache():
                write_file(Path(folder, file.sha256), File(file.data))


def prune_cached_files() -> None:
    """Keep only those that the state of some tree still names."""
    used = set()
    for note in cached_entries("trees"):
        if (state := state_file(Path(os.fsdecode(note.read_bytes())))).exists():
            used.update(re.findall(rb"[0-9a-f]{64}", state.read_bytes()))
        else:
            note.unlink()
    for path in cached_entries("files"):
        if os.fsencode(path.name) not in used:
            path.unlink()


def cached_file(wanted: Digest) -> File | None:
    return _read_kept(Path(cache_folder("files")), wanted)


def _read_kept(folder: Path, wanted: Digest) -> File | None:
    path = folder / wanted[:64]
    file = File(path.read_bytes(), mode_in(wanted)) if wanted[:64].isalnum() and path.is_file() else None
    return file if file and file.sha256 == wanted[:64] else None


def _original(root: Path, path: str, wanted: Digest) -> File | None:
    file = _read_kept(root / STATE_FOLDER / "originals", wanted)
    if wanted and file is None:
        raise BadInput(
            f"{root} is patched, and {STATE_FOLDER}/originals has no good copy of {path}",
            hint="name an unpatched copy of upstream instead",
        )
    return file
