"""A fork in the user's clone: the upstream that it last merged, its tip, and its own commits."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import permutations

from patchkit.branches.clone import Clone
from patchkit.core.errors import BadInput, Problem
from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.fork.replay import ForkCommit, file_changes
from patchkit.core.ignore import Ignored
from patchkit.core.messages import count
from patchkit.tree.git import Commit
from patchkit.tree.history import History, LogEntry, TreeEntry
from patchkit.tree.source import subdir_prefixes

MOST_COMMITS = 2000
_SUBMODULE = "160000"
_LISTED = 5
_Entries = dict[str, tuple[TreeEntry | None, TreeEntry | None]]


class Fork:
    def __init__(self, clone: Clone, span: str, upstream: Snapshot, subdir: str) -> None:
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
        self.prefix = self._find_upstream(upstream, subdir)
        self._files: dict[TreeEntry, File] = {}

    def _require_merged(self) -> None:
        """Else the patches would undo all that upstream has done since."""
        common = self.history.merge_base(self.base, self.tip)
        if common != self.base and (common or not self.clone.git.is_shallow()):
            hint = f"it last merged {common}: make that BASE" if common else "they have no commit in common"
            raise BadInput(f"{self._names[1]} has not merged {self._names[0]}", hint=hint)

    def _find_upstream(self, upstream: Snapshot, subdir: str) -> str:
        commits = (Commit(self.clone.git, self.base, prefix) for prefix in subdir_prefixes(subdir))
        commit = max(commits, key=lambda it: sum(path in upstream for path in it))
        if rows := [*_differences(commit, upstream)]:
            spec = f"git+{self.clone.folder}@{self.base}"
            raise BadInput(
                f"{self._names[0]} is not the registry's upstream: they differ in {count(len(rows), 'file')}",
                detail="\n".join(rows[:_LISTED] + ["..."] * (len(rows) > _LISTED)),
                hint=f"start a registry with `patchkit init --source {spec}`, and `bump` it after the import",
            )
        return commit.prefix

    @cached_property
    def own(self) -> list[LogEntry]:
        """The commits that BASE lacks, less merges."""
        entries = self.history.log("--no-merges", f"-n{MOST_COMMITS + 1}", f"{self.base}..{self.tip}")
        if len(entries) > MOST_COMMITS:
            hint = "BASE must be the newest upstream commit that the fork has; `git merge-base` finds it"
            raise BadInput(f"the fork has over {MOST_COMMITS:,} commits of its own", hint=hint)
        return entries

    @cached_property
    def cut_off(self) -> list[LogEntry]:
        return [entry for entry in self.own if self.history.is_cut_off(entry)]

    @cached_property
    def taken(self) -> set[str]:
        """The own commits that were cherry-picked to or from upstream. Each merge brought their copies."""
        merges = self.history.log("--merges", f"{self.base}..{self.tip}")
        ours = {entry.id for entry in (*self.own, *merges)}
        pairs = (pair for merge in merges for pair in permutations(merge.parents, 2))
        return {id for a, b in pairs if a in ours and b not in ours for id in self.history.copied(a, b)}

    def commits(self) -> list[ForkCommit]:
        """Those that are worth replaying."""
        readable = [entry for entry in self.own if entry not in self.cut_off and entry.id not in self.taken]
        listings = [self._inside(self.history.changes(entry.id)) for entry in readable]
        self._read(*listings)
        return [*map(self._commit, readable, listings)]

    def changes(self) -> dict[str, File | None]:
        """From BASE to TIP."""
        self._read(listing := self._inside(self._to_tip))
        return {path: new and self._files[new] for path, (_, new) in listing.items()}

    def left_out(self) -> Iterator[Problem]:
        """What no patch can hold, or no commit can be credited with."""
        if outside := [path for path in self._to_tip if not path.startswith(self.prefix)]:
            message = f"left out the changes to {count(len(outside), 'file')} outside {self.prefix}"
            yield Problem(message, detail="\n".join(outside[:_LISTED]), kind="left-out")
        for path, sides in self._to_tip.items():
            if path.startswith(self.prefix) and any(side and side.mode == _SUBMODULE for side in sides):
                yield Problem(f"left out the change to the submodule {path}", kind="left-out")
        if self.cut_off:
            message = (
                f"the clone is shallow, so what the fork did up to {self.cut_off[-1].title} is unassigned"
            )
            yield Problem(message, hint="`git fetch --unshallow` there brings the commits", kind="shallow")

    @cached_property
    def _to_tip(self) -> _Entries:
        return self.history.changes(self.base, self.tip)

    def _inside(self, listing: _Entries) -> _Entries:
        """The files in upstream's folder, by their paths there."""

        def file(entry: TreeEntry | None) -> TreeEntry | None:
            return entry if entry and entry.mode != _SUBMODULE else None

        return {
            path.removeprefix(self.prefix): (file(old), file(new))
            for path, (old, new) in listing.items()
            if path.startswith(self.prefix) and (file(old) or file(new))
        }

    def _read(self, *listings: _Entries) -> None:
        entries = {entry for listing in listings for sides in listing.values() for entry in sides if entry}
        new = [*entries - self._files.keys()]
        for entry, data in zip(new, self.clone.git.objects(it.id for it in new), strict=True):
            self._files[entry] = File(data, Mode(entry.mode))

    def _commit(self, entry: LogEntry, listing: _Entries) -> ForkCommit:
        before = {path: self._files[old] for path, (old, _) in listing.items() if old}
        changes = {path: new and self._files[new] for path, (_, new) in listing.items()}
        parent = Commit(self.clone.git, entry.parents[0], self.prefix) if entry.parents else ()
        return ForkCommit(entry.id, file_changes(before, changes), parent)


def _differences(base: Commit, upstream: Snapshot) -> Iterator[str]:
    for path in base:
        if not base.holds(path, upstream.get(path)):
            yield f"{path}: {'differs' if path in upstream else 'only in BASE'}"
    # A checkout also has the files of its submodules, and build products.
    submodules, ignored = tuple(f"{path}/" for path in base.submodules), Ignored(upstream)
    for path in upstream:
        if not (path in base or path.startswith(submodules) or path in ignored):
            yield f"{path}: only in the registry's upstream"
