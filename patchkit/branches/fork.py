"""A fork in the user's clone: the upstream that it last merged, its tip, and its own commits."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Container, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.core.files import File, Mode, Snapshot, parent_folders
from patchkit.core.fork.merge import changed_lines
from patchkit.core.fork.replay import ForkCommit, file_changes
from patchkit.core.fork.subtree import subtree_folder
from patchkit.core.ignore import Ignored
from patchkit.core.messages import count
from patchkit.tree.git import Commit
from patchkit.tree.history import History, LogEntry, TreeEntry
from patchkit.tree.source import subdir_prefixes

MOST_COMMITS = 2000
_SUBMODULE = "160000"
_LISTED = 5
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n")
_Entries = dict[str, tuple[TreeEntry | None, TreeEntry | None]]
_Files = dict[str, tuple[File | None, File | None]]


class _Merges(NamedTuple):
    """What the merges between a commit and TIP did with its tree."""

    folder: str = ""  # where they put it
    changed: frozenset[str] = frozenset()


class Fork:
    def __init__(
        self, clone: Clone, span: str, upstream: Snapshot, subdir: str, included: Container[str]
    ) -> None:
        """`span` is BASE..TIP. The clone may hold `upstream` at its top, or in all or the end of `subdir`."""
        base, dots, tip = span.partition("..")
        if not (base and dots) or tip.startswith("."):
            raise BadInput(
                f"{span!r} is not of the form BASE..TIP",
                hint="BASE is the upstream commit that the fork last merged, and TIP the fork's branch",
            )
        self.clone, self.history, self._names = clone, History(clone.git), (base, tip or "HEAD")
        self.base, self.tip = (clone.commit(name).id for name in self._names)
        self._require_merged()
        self._upstream, self._base = upstream, self._find_upstream(upstream, subdir)
        self.prefix, self._included = self._base.prefix, included
        self._tip = Commit(clone.git, self.tip, self.prefix)
        self._files: dict[TreeEntry, File] = {}

    def _require_merged(self) -> None:
        """Else the patches would undo all that upstream has done since."""
        common = self.history.merge_base(self.base, self.tip)
        if common != self.base and (common or not self.clone.git.is_shallow()):
            hint = f"it last merged {common}: make that BASE" if common else "they have no commit in common"
            raise BadInput(f"{self._names[1]} has not merged {self._names[0]}", hint=hint)

    def _find_upstream(self, upstream: Snapshot, subdir: str) -> Commit:
        commits = (Commit(self.clone.git, self.base, prefix) for prefix in subdir_prefixes(subdir))
        commit = max(commits, key=lambda it: sum(path in upstream for path in it))
        if rows := [*_differences(commit, upstream)]:
            spec = f"git+{self.clone.folder}@{self.base}"
            raise BadInput(
                f"{self._names[0]} is not the registry's upstream: they differ in {count(len(rows), 'file')}",
                detail=_listed(rows),
                hint=f"start a registry with `patchkit init --source {spec}`, and `bump` it after the import",
            )
        return commit

    @cached_property
    def _in_submodules(self) -> dict[str, str]:
        """The submodule of each file that upstream has from one, as a checkout does."""
        submodules = self._base.submodules
        paths = self._upstream if submodules else ()
        return {path: it for path in paths for it in parent_folders(path) if it in submodules}

    @cached_property
    def _range(self) -> list[str]:
        """A submodule that became a subtree brings its history, and upstream has that up to its pin."""
        folders = {self.prefix + folder for folder in self._in_submodules.values()}
        pins = (old.id for path, (old, _) in self._to_tip.items() if old and path in folders)
        return [f"{self.base}..{self.tip}", *(f"^{id}" for id in pins if self.clone.git.commit_id(id))]

    @cached_property
    def own(self) -> list[LogEntry]:
        """The commits that BASE lacks, less merges."""
        entries = self.history.log("--no-merges", f"-n{MOST_COMMITS + 1}", *self._range)
        if len(entries) > MOST_COMMITS:
            hint = "BASE must be the newest upstream commit that the fork has; `git merge-base` finds it"
            raise BadInput(f"the fork has over {MOST_COMMITS:,} commits of its own", hint=hint)
        return entries

    @cached_property
    def _all(self) -> dict[str, LogEntry]:
        return {entry.id: entry for entry in self.history.log(*self._range)}

    @cached_property
    def cut_off(self) -> list[LogEntry]:
        return [entry for entry in self.own if self.history.is_cut_off(entry)]

    @cached_property
    def taken(self) -> set[str]:
        """The own commits that were cherry-picked to or from upstream. Each merge brought their copies."""
        taken: set[str] = set()
        for ours, theirs in (pair for it in self._all.values() for pair in permutations(it.parents, 2)):
            if ours in self._all and theirs not in self._all and (ids := self.history.copied(ours, theirs)):
                # git overlooks blanks, and a commit may be about nothing else.
                copies = [*map(self._lines, self.history.copied(theirs, ours))]
                taken |= {id for id in ids if (lines := self._lines(id)) and lines in copies}
        return taken

    def _lines(self, id: str) -> Counter[object]:
        sides = self._read(self.history.changes(id))
        return Counter((path, line) for path, (old, new) in sides.items() for line in changed_lines(old, new))

    def commits(self) -> list[ForkCommit]:
        """Those that are worth replaying."""
        readable = [entry for entry in self.own if entry not in self.cut_off and entry.id not in self.taken]
        return [*map(self._commit, readable)]

    def changes(self) -> dict[str, File | None]:
        """From upstream to TIP."""
        taken = {it for path, it in self._in_submodules.items() if path in self._included}
        if stale := sorted(self._moved_submodules & taken):
            raise BadInput(
                f"the fork moves the submodule {stale[0]}, and the tree would keep upstream's files there",
                hint="leave it out with --include, then bring its new files into the tree and `capture` them",
            )
        sides = self._read(self._to_tip)
        return {path: new for path, (_, new) in sides.items() if new != self._upstream.get(path)}

    @property
    def changed_paths(self) -> list[str]:
        """Included or not."""
        return [path.removeprefix(self.prefix) for path in self._to_tip if path.startswith(self.prefix)]

    def upstream_of(self, entry: LogEntry) -> Snapshot:
        """Upstream as the commit knew it."""
        common = self.history.merge_base(self.base, entry.id)
        return Commit(self.clone.git, common, self.prefix) if common else {}

    def left_out(self) -> Iterator[Problem]:
        """What no patch can hold, or no commit can be credited with."""
        if outside := [path for path in self._to_tip if not path.startswith(self.prefix)]:
            message = f"left out the changes to {count(len(outside), 'file')} outside {self.prefix}"
            yield Problem(message, detail=_listed(outside), kind="left-out")
        for path in sorted(self._moved_submodules):
            yield Problem(f"left out the change to the submodule {self.prefix}{path}", kind="left-out")
        if pointers := [path for path, file in self.changes().items() if _is_lfs_pointer(file)]:
            message = f"the tree gets Git LFS pointers, not content, for {count(len(pointers), 'file')}"
            hint = "after `apply`, copy them into the tree from a checkout, and `capture` them"
            yield Problem(message, None, hint, _listed(pointers), "lfs")
        if self.cut_off:
            message = (
                f"the clone is shallow, so what the fork did up to {self.cut_off[-1].title} is unassigned"
            )
            yield Problem(message, hint="`git fetch --unshallow` there brings the commits", kind="shallow")

    @cached_property
    def _to_tip(self) -> _Entries:
        return self.history.changes(self.base, self.tip)

    @cached_property
    def _moved_submodules(self) -> set[str]:
        """With those that the fork adds."""
        return {path for path in self._tip.submodules if self.prefix + path in self._to_tip}

    @cached_property
    def _merges_after(self) -> dict[str, _Merges]:
        found = {self.tip: _Merges()}
        for entry in reversed(self._all.values()):
            for parent in filter(self._all.__contains__, entry.parents):
                merges = found[entry.id]
                if len(entry.parents) > 1:
                    merges = self._with_merge(merges, entry.id, parent)
                other = found.get(parent, merges)
                if other is not merges:
                    merges = _Merges(
                        min(merges.folder, other.folder, key=len), merges.changed | other.changed
                    )
                found[parent] = merges
        return found

    def _with_merge(self, later: _Merges, merge: str, parent: str) -> _Merges:
        before, after = (Commit(self.clone.git, id).entries for id in (parent, merge))
        folder = subtree_folder(before, after)
        moved = {folder + path: entry for path, entry in before.items()}
        changed = {
            (later.folder + path).removeprefix(self.prefix) for path, _ in moved.items() ^ after.items()
        }
        return _Merges(later.folder + folder, later.changed | changed)

    def _read(self, listing: _Entries, folder: str = "") -> _Files:
        """The files in upstream's folder, by their paths there. The listing's paths start in `folder`."""
        inside = {
            whole.removeprefix(self.prefix): sides
            for path, sides in listing.items()
            if (whole := folder + path).startswith(self.prefix)
        }
        self._load({it: path for path, sides in inside.items() for it in sides if it})
        files: _Files = {
            path: (old and self._files.get(old), new and self._files.get(new))
            for path, (old, new) in inside.items()
        }
        # A submodule's files stay until a commit replaces them, unless TIP lacks them.
        for path, submodule in self._in_submodules.items():
            if path in files:
                files[path] = files[path][0] or self._upstream[path], files[path][1]
            elif submodule in inside and submodule not in self._tip.submodules and path not in self._tip:
                files[path] = self._upstream[path], None
        return {
            path: (old, new) for path, (old, new) in files.items() if old != new and path in self._included
        }

    def _load(self, paths: dict[TreeEntry, str]) -> None:
        unread = [it for it in paths if it.mode != _SUBMODULE and it not in self._files]
        objects = self.clone.git.objects(it.id for it in unread)
        for entry in unread:
            try:
                self._files[entry] = File(next(objects), Mode(entry.mode))
            except CannotRun as error:
                detail = f"it is a version of {self.prefix}{paths[entry]}"
                raise CannotRun(replace(it, detail=it.detail or detail) for it in error.problems) from None

    def _commit(self, entry: LogEntry) -> ForkCommit:
        folder, merged = self._merges_after[entry.id]
        sides = self._read(self.history.changes(entry.id), folder)
        before = {path: old for path, (old, _) in sides.items() if old}
        changes = file_changes(before, {path: new for path, (_, new) in sides.items()})
        parent = Commit(self.clone.git, entry.parents[0], self.prefix) if entry.parents and not folder else ()
        return ForkCommit(entry.id, changes, parent, merged)


def _listed(rows: Collection[str]) -> str:
    return "\n".join([*rows][:_LISTED] + ["..."] * (len(rows) > _LISTED))


def _is_lfs_pointer(file: File | None) -> bool:
    return bool(file and _LFS_POINTER.match(file.data))


def _differences(base: Commit, upstream: Snapshot) -> Iterator[str]:
    differing = [path for path in base if not base.holds(path, upstream.get(path))]
    for number, path in enumerate(differing):
        remark = ", and BASE has a Git LFS pointer" * (number < _LISTED and _is_lfs_pointer(base[path]))
        yield f"{path}: {'differs' if path in upstream else 'only in BASE'}{remark}"
    # A checkout also has the files of its submodules, and build products.
    submodules, ignored = tuple(f"{path}/" for path in base.submodules), Ignored(upstream)
    for path in upstream:
        if not (path in base or path.startswith(submodules) or path in ignored):
            yield f"{path}: only in the registry's upstream"
