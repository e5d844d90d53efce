"""Making a folder hold upstream plus changes: compare first, then write only what differs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import STATE_FOLDER, Changes, File, Overlay, Snapshot, all_folders, parent_folders
from patchkit.core.ignore import Ignored
from patchkit.core.layout.laid_out import LaidOut, lay_out, lay_out_changes
from patchkit.core.layout.rules import Layout
from patchkit.core.planning.anchors import CRLF, LF
from patchkit.tree import originals
from patchkit.tree.digests import digests_of
from patchkit.tree.disk import locked, remove_file, remove_folder, write_file
from patchkit.tree.folder import Folder
from patchkit.tree.new_files import add_files
from patchkit.tree.state import Digest, State, added_line_checksums, digest, read_state, state_file

KEEP_IT = "`patchkit capture NAME` keeps the edit as a patch; `patchkit apply --force` discards it"


class SyncStep(NamedTuple):
    path: str
    has: Digest
    wants: Digest

    @property
    def action(self) -> str:
        return "delete" if not self.wants else "change" if self.has else "create"


class SyncPlan:
    """How a folder differs from upstream plus changes. Hold the folder's lock from here to `write`.

    It takes both in upstream's terms. All that it holds and returns is in the tree's.
    """

    def __init__(self, root: Path, upstream: Snapshot, changes: Changes, layout: Layout) -> None:
        if root.exists() and not root.is_dir():
            raise BadInput(f"{root} is a file, not a folder")
        self.root, self.layout = root, layout
        self.own = (
            upstream if isinstance(upstream, originals.InPlaceUpstream) and upstream.root == root else None
        )
        self.tree = self.own.tree if self.own else Folder(root)
        self.placed = LaidOut(layout, Overlay(upstream, changes))
        self.changes = changes = lay_out_changes(layout, upstream, changes)
        self.upstream = upstream = self.own or lay_out(layout, upstream)
        self.wanted = Overlay(upstream, changes)
        self._recorded = read_state(root)
        self.state = self._recorded or State()
        self.ignored = Ignored(self.tree)
        self.steps: list[SyncStep] = []  # all that differs, hand edits included
        self.hand_edits: list[SyncStep] = []
        self.reset: set[str] = set()  # patched files that somebody put back to upstream's
        watched = self.own.watched() if self.own else upstream
        paths = {*watched, *changes, *self.state.files, *self.state.originals, *self.state.writing}
        paths -= {*filter(layout.is_ours, paths)} if layout.ours else set()
        found = digests_of(self.tree, paths)
        if self.own:  # upstream is the tree but for these, so the files need no second look
            self._original = found | digests_of(upstream, paths & self.own.changes.keys())
        else:
            self._original = digests_of(upstream, paths)
        wanted = self._original | {path: digest(file) for path, file in changes.items()}
        self.files = {path: wants for path, wants in wanted.items() if wants}
        for path in sorted(path for path, wants in wanted.items() if found[path] != wants):
            self._judge(SyncStep(path, found[path], wanted[path]))
        self._find_obstacles()

    def _judge(self, step: SyncStep) -> None:
        path, _, wants = step
        is_known = path in self.changes or path in self.state.originals
        is_ours = step.has in (self.written(path), self.state.writing.get(path))
        if not is_ours and is_known and step.has == self._original[path]:
            is_ours = True  # nothing is lost with upstream's own text
            self.reset.add(path)
        if not is_ours and not is_known:
            if not wants and not self.written(path):
                return  # an untracked file
            is_ours = not step.has and path in self.ignored  # git drops such a file, so it is put back
        if self._would_lose_upstream(step):
            is_ours = False
        self.steps.append(step)
        if not is_ours:
            self.hand_edits.append(step)

    def _would_lose_upstream(self, step: SyncStep) -> bool:
        """A tree that was patched in place is the only copy of its upstream, and this is another."""
        if self.own or not self.state.in_place:
            return False
        return self.state.originals.get(step.path, step.has) not in ("", self._original[step.path])

    def written(self, path: str) -> Digest:
        """What the path held when patchkit last left the folder."""
        if self.own and path not in self.state.files and path not in self.state.originals:
            return self._original[path] if path in self._original else digest(self.upstream.get(path))
        return self.state.files.get(path, "")

    def _find_obstacles(self) -> None:
        """An untracked file where a folder must go, or such files in a folder where a file must go."""
        for path in self._in_the_way(lambda: self.unknown):
            self.hand_edits.append(SyncStep(path, digest(self.tree[path]), ""))
            self.steps.append(self.hand_edits[-1])

    def _in_the_way(self, paths: Callable[[], Iterable[str]]) -> list[str]:
        new = {step.path for step in self.steps if step.wants and not step.has}
        others = [*paths()] if new else []
        folders = all_folders(new) if others else set()
        return [path for path in others if path in folders or not new.isdisjoint(parent_folders(path))]

    def check(self) -> SyncPlan:
        """Stop at what not even --force can write."""
        self.placed.check()
        if ours := self._in_the_way(lambda: filter(self.layout.is_ours, self.tree)):
            message, hint = (
                "`ours` names this file, and it is in the way",
                "move it, or change the [[layout]]",
            )
            raise Finding(Problem(message, Place(str(self.root / it)), hint, kind="layout") for it in ours)
        return self

    @cached_property
    def unknown(self) -> list[str]:
        """Files that are neither upstream's nor a patch's, and that `ours` does not name."""
        leaving = {step.path for step in self.steps}
        others = {*self.tree} - self.files.keys() - leaving
        return sorted(path for path in others if path not in self.wanted and not self.layout.is_ours(path))

    @cached_property
    def untracked(self) -> list[str]:
        in_the_way = {step.path for step in self.steps}
        return [path for path in self.unknown if path not in self.ignored and path not in in_the_way]

    @property
    def has_other_upstream(self) -> bool:
        """Whether upstream's version of a patched file is not the one that the folder was made from."""
        return any(self._original.get(path, was) != was for path, was in self.state.originals.items())

    @property
    def out_of_date(self) -> list[str]:
        """What the next `apply` would write, hand edits aside."""
        edited = {step.path for step in self.hand_edits}
        return [step.path for step in self.steps if step.path not in edited]

    @property
    def lost(self) -> list[str]:
        """Files that the tree was given and lacks, as when git left them out of a commit."""
        absent = [path for path in self.out_of_date if path not in self.tree]
        if self.own:  # `git clean` takes a patch's new files away, and that loses nothing
            return [path for path in absent if path in self.state.files and path in self.ignored]
        if not self._recorded and any(path in self.tree for path in self.files):
            return [path for path in absent if path in self.upstream]
        return [path for path in absent if path in self.state.files]

    @property
    def changed_by_hand(self) -> list[str]:
        """A checkout in which every patched file was reset is unpatched, not edited."""
        reset = () if self.own and self.own.checkout and self.reset >= self.changes.keys() else self.reset
        return sorted({*(step.path for step in self.hand_edits), *reset, *self.untracked})

    def problems(self, hint: str = KEEP_IT) -> list[Problem]:
        if self.own:
            hint = f"{hint}; {originals.ADOPT}"
        return [
            Problem(self._describe(step), Place(str(self.root / step.path)), hint, kind="hand-edit")
            for step in self.hand_edits
        ]

    def _describe(self, step: SyncStep) -> str:
        found, wanted = self.tree.get(step.path), self.wanted.get(step.path)
        if self._would_lose_upstream(step):
            return "this tree is its own upstream, and another upstream's file would overwrite this one"
        if not found:
            return "deleted by hand"
        if not wanted:
            return "edited by hand" if step.path in self.state.files else "added by hand, and in the way"
        if found.data == wanted.data:
            return "its mode was changed by hand"
        if found.data.replace(CRLF, LF) == wanted.data.replace(CRLF, LF):
            return "its line endings were changed, perhaps by an editor or by git's core.autocrlf"
        return "edited by hand" if self._recorded else "differs from upstream, and no hunk explains it"

    def write(
        self,
        patches: Mapping[str, str],
        leave: Collection[str] = (),
        revertible: bool = False,
        options: Collection[str] | None = None,
    ) -> None:
        """Take every step but those for the paths in `leave`. `patches` are the fingerprints to record.

        `revertible` keeps the originals in the tree, as is always done for one that is its own upstream.
        `options` are recorded too; by default the tree keeps its own.
        """
        steps = [step for step in self.steps if step.path not in leave]
        done = State(
            dict(patches), {path: self._original[path] for path in self.changes}, {}, dict(self.files)
        )
        done.rewrites = self.layout.rewrites_fingerprint
        done.in_place = done != State() and bool(self.own or (self.state.in_place and not self.hand_edits))
        done.options = self.state.options if options is None else sorted(set(options))
        if revertible := revertible or done.in_place:
            done.traces = {path: self._trace(path, file) for path, file in self.changes.items() if file}
        # In place, the original of a file that has become `ours` is the only copy.
        for path in (*leave, *filter(self.layout.is_ours, self.state.originals if self.own else ())):
            _carry_over(path, self.state, done)
        if done != State() and originals.is_checkout(self.root):
            from patchkit.tree.submodule import hide_state

            hide_state(self.root)
        if not steps and done == (self._recorded or State()):
            return
        self._keep_copies(revertible)
        scratch = self.root / STATE_FOLDER
        if steps:
            self._record(self._interim_state(steps, done))
        for step in steps:
            if not step.wants:
                remove_file(self.root / step.path, self.root)
        for step in steps:
            if step.wants and step.has:
                write_file(self.root / step.path, self.wanted[step.path], scratch)
        add_files(self.root, [step.path for step in steps if not step.has], self.wanted)
        self._record(done)
        originals.drop_unused_originals(self.root, done)
        for leftover in scratch.glob(".patchkit-*.tmp"):
            leftover.unlink()
        if self.own and done == State():
            remove_folder(scratch)

    def _trace(self, path: str, file: File) -> str:
        state = self.state
        is_as_recorded = (state.files.get(path), state.originals.get(path)) == (
            digest(file),
            self._original[path],
        )
        if is_as_recorded and path in state.traces and not state.writing:
            return state.traces[path]
        return added_line_checksums(self.upstream.get(path), file)

    def _interim_state(self, steps: Iterable[SyncStep], done: State) -> State:
        """A record that is true of the tree at any moment of the writing."""
        patched = self.state.originals | done.originals
        if self.own:  # a new upstream's file must not pass for a patched version of the old one
            adopted = self.state.originals.keys() - self.own.changes.keys() - done.originals.keys()
            patched = {path: was for path, was in patched.items() if path not in adopted}
        # In place, `files` is all that says what an unpatched file's original is, so no edit goes there.
        found = {step.path: step.has for step in steps if not self.own or step.path in patched}
        files = done.files | found
        traced = self.state.traces.keys() | done.traces.keys()
        return State(
            {name: mark for name, mark in self.state.patches.items() if done.patches.get(name) == mark},
            patched,
            {step.path: step.wants for step in steps},
            {path: value for path, value in files.items() if value},
            {path: f"{self.state.traces.get(path, '')} {done.traces.get(path, '')}" for path in traced},
            self.state.in_place or done.in_place,
            options=done.options,
            rewrites=done.rewrites if done.rewrites == self.state.rewrites else "changing",
        )

    def _keep_copies(self, revertible: bool) -> None:
        # These let `capture` tell a hand edit from a later change of the registry.
        originals.cache_files(
            self.root, self.wanted, {path: digest(file) for path, file in self.changes.items()}
        )
        if not revertible:
            return
        patched = (self.upstream.get(path) for path in self.changes)
        originals.keep_originals(self.root, filter(None, patched))
        if self.own and not self.own.checkout:
            new = (path for path, wants in self.files.items() if self.state.files.get(path) != wants)
            originals.cache_files(self.root, self.upstream, {path: self._original[path] for path in new})

    def _record(self, state: State) -> None:
        write_file(state_file(self.root), File(state.to_bytes()))


def _carry_over(path: str, old: State, new: State) -> None:
    for old_table, new_table in (
        (old.files, new.files),
        (old.originals, new.originals),
        (old.traces, new.traces),
    ):
        if path in old_table:
            new_table[path] = old_table[path]


def sync_tree(root: Path, upstream: Snapshot, changes: Changes) -> SyncPlan:
    with locked(root):
        sync_plan = SyncPlan(root, upstream, changes, Layout())
        if sync_plan.hand_edits:
            raise Finding(sync_plan.problems())
        sync_plan.write({})
    return sync_plan
