"""Upstream, for a tree that is its own upstream and is patched in place."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from patchkit.core.anchors import CRLF, LF
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import STATE_FOLDER, File, Overlay, Snapshot, parent_folders
from patchkit.tree.digests import Digests
from patchkit.tree.disk import cache_path, remove_folder, write_file
from patchkit.tree.folder import Folder
from patchkit.tree.ignore import Ignored
from patchkit.tree.state import Digest, State, digest, mode_in, read_state

ADOPT = "if upstream itself moved, `patchkit apply --adopt` takes the files as they are for upstream's"


class OwnUpstream(Overlay):
    """The tree with what patchkit or a person changed put back.

    Originals of patched files are in `.patchkit/`. Those of other files come from git if the tree is a
    checkout, and else from the user's cache, which took a copy when patchkit first saw the tree.
    """

    def __init__(self, root: Path, adopt: bool = False, registry: Path | None = None) -> None:
        """A registry that lies inside the tree is no part of it."""
        inside = registry.relative_to(root).as_posix() if registry and registry.is_relative_to(root) else ""
        self.root, self.tree, self._registry = root, Folder(root, without=inside), inside
        self.state = state = read_state(root) or State()
        self._found = Digests(self.tree)
        self.is_checkout = (root / ".git").exists()
        self._dirty = self._ask_git() if self.is_checkout and not adopt else None
        foreign = [path for path in state.originals if not state.wrote(path, self._found[path])]
        adopted = {path for path in foreign if adopt or self._was_checked_out_anew(path)}
        patched = [path for path in state.originals if path not in adopted]
        restored = {path: _original(root, path, state.originals[path]) for path in patched}
        if not adopt:
            restored = (self._from_git() if self.is_checkout else self._from_cache()) | restored
        super().__init__(self.tree, restored)

    def watched(self) -> Iterable[str]:
        """The paths to keep a record of. In a checkout, git does that for the unpatched ones."""
        if self.is_checkout:
            return self.changes
        ignored = Ignored(self.tree)
        return [path for path in self if path in self.state.files or path not in ignored]

    def _ask_git(self) -> list[str] | None:
        """The paths that differ from HEAD."""
        from patchkit.tree.git import Git, GitFailed

        how = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules")
        try:
            status = Git(self.root).text("--git-dir=.git", "status", *how)
        except GitFailed:
            return None  # no git, or a .git file that leads nowhere: only patched files are watched
        return [row[3:] for row in status.split("\0") if row and STATE_FOLDER not in row[3:].split("/")]

    def _was_checked_out_anew(self, path: str) -> bool:
        """Whether git put another commit's file here: it is HEAD's, and has no line that a patch added."""
        now, written = self.tree.get(path), recall(self.state.files.get(path, ""))
        if self._dirty is None or path in self._dirty or not now or not written:
            return False
        original = _original(self.root, path, self.state.originals[path]) or File(b"")
        added = {*written.data.splitlines()} - {*original.data.splitlines()}
        return added.isdisjoint(now.data.splitlines())

    def _from_git(self) -> dict[str, File | None]:
        from patchkit.tree.git import Commit, Git

        git = Git(self.root)
        dirty = [path for path in self._dirty or () if path not in self.state.originals and path[-1] != "/"]
        dirty = [path for path in dirty if self._registry not in parent_folders(path)]
        head = git.commit_id("HEAD") if dirty else None
        if head is None:
            return {}
        commit = Commit(git, head)
        commit.preload(dirty)
        return {path: self._as_checked_out(path, commit.get(path)) for path in dirty}

    def _as_checked_out(self, path: str, stored: File | None) -> File | None:
        """Git may store with LF what it checks out with CRLF."""
        now = self.tree.get(path)
        if stored and now and CRLF not in stored.data and now.data.count(CRLF) == now.data.count(LF) > 0:
            return File(stored.data.replace(LF, CRLF), stored.mode)
        return stored

    def _from_cache(self) -> dict[str, File | None]:
        files = self.state.files
        if not files:
            return {}
        ignored = Ignored(self.tree)
        restored: dict[str, File | None] = {
            path: None for path in self.tree if path not in files and path not in ignored
        }
        drifted = [
            path for path in files if path not in self.state.originals and self._found[path] != files[path]
        ]
        restored |= {path: recall(files[path]) for path in drifted}
        if lost := [path for path in drifted if restored[path] is None]:
            message = "edited by hand, and this machine has no copy of the original"
            hint = f"put the file back as it was; {ADOPT}"
            raise Finding(
                Problem(message, Place(str(self.root / path)), hint, kind="hand-edit") for path in lost
            )
        return restored


def unpatched(root: Path) -> Snapshot:
    """A folder named as upstream, seen through any patches that were applied to it in place."""
    tree, state = Folder(root), read_state(root)
    if not root.is_dir():
        raise BadInput(f"upstream's folder {root} does not exist")
    if state is None or not state.originals:
        return tree
    for path, original in state.originals.items():
        if (now := digest(tree.get(path))) != original and not state.wrote(path, now):
            raise Finding("changed since patchkit patched it in place", Place(str(root / path)), ADOPT)
    return Overlay(tree, {path: _original(root, path, was) for path, was in state.originals.items()})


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


def remember(file: File) -> None:
    path = cache_path("files", file.sha256)
    if not path.exists():
        write_file(path, File(file.data))


def recall(wanted: Digest) -> File | None:
    return _read_kept(cache_path("files", "-").parent, wanted)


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
