"""Taking what reviewers did to a pull request's branch back into its patch."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from patchkit.branches.clone import Clone
from patchkit.branches.path_map import PathMap
from patchkit.core.carry.markers import leftover_marker
from patchkit.core.editing.amend import amend
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Changes, File, Overlay, Snapshot, split_lines
from patchkit.core.linediff import apply_splices, diff_lines
from patchkit.core.merging import merge_files
from patchkit.core.messages import one_line
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.tree.git import Commit

_MOST_COMMITS = 1000
_HOLDERS = ("refs/heads", "refs/remotes", "refs/tags")


class _Entry(NamedTuple):
    id: str
    parents: list[str]
    subject: str


class _Span(NamedTuple):
    """A pull request's commits."""

    base: str  # below the first, unless a later upstream was merged in
    first: _Entry  # the one that `split` wrote, perhaps amended or rebased since


class Review:
    """A patch's branch, as it is now and as patchkit last knew it."""

    def __init__(self, clone: Clone, branch: str, patch: Patch, path_map: PathMap) -> None:
        if (tip := clone.tip(branch)) is None:
            hint = (
                f"`patchkit split` makes it; for a remote's, run `git branch {branch} origin/{branch}` there"
            )
            raise BadInput(f"{clone.folder} has no branch {branch}", hint=hint)
        self.clone, self.branch, self.patch, self.path_map = clone, branch, patch, path_map
        self.tip, self.known = tip.id, clone.recorded(branch)

    def taken_into(self, plan: Plan, marker: bytes, force: bool) -> Plan:
        """What changed in the registry since `split` is kept. With `force`, the branch alone counts."""
        seen = plan.view([self.patch.name])
        ours = Overlay(plan.upstream, plan.changes([self.patch.name], marker))
        below = Overlay(plan.upstream, plan.changes(self.patch.requires, marker))
        patch = self.patch
        wanted: Changes
        if self.known and not force:
            if self._is_plain_addition():
                wanted = self._replayed(self.known, self.tip, ours)
            else:
                old, span = self._known_span, self._tip_span
                self._refuse_work_below(span, below)
                wanted, patch = self._since(old, span, ours), self._reworded(old.first, span.first)
        else:
            span = self._tip_span
            if not force:
                self._refuse_work_below(span, below)
            own = dict.fromkeys(seen.since(plan.view(self.patch.requires))[0])

            def whole(commit: str) -> Changes:
                return {path: below.get(path) for path in own} | self._replayed(span.base, commit, below)

            if not force and any(file != ours.get(path) for path, file in whole(span.first.id).items()):
                raise self._refusal(
                    "starts with another version of the patch, and nothing says which is newer"
                )
            wanted = whole(self.tip)
        edits = {
            path: _marked(file, ours.get(path), seen.get(path))
            for path, file in wanted.items()
            if file != ours.get(path)
        }
        if marked := [path for path, file in edits.items() if leftover_marker(seen.get(path), file, False)]:
            hint = "finish that merge on the branch, and import it again"
            raise Finding(f"{self.branch} has a conflict marker left in {marked[0]}", hint=hint)
        return amend(plan, patch, edits, seen=()).check() if edits else plan.with_patches(patch)

    def record(self) -> None:
        """Let `split` replace these commits."""
        first = self._tip_span.first.id
        self.clone.move({self.branch: self.tip}, {self.branch: first} if first != self.tip else None)

    def _reworded(self, old: _Entry, new: _Entry) -> Patch:
        """The patch with the first commit's message, if that was rewritten on the branch."""
        before, after = self._message(old), self._message(new)
        ours = self.patch.subject, self.patch.body
        if _words(after) in (_words(before), _words(ours)) or not after[0]:
            return self.patch
        if _words(ours) != _words(before):
            hint = "copy the message that you want into the patch's `subject` and `body`, or the commit"
            raise Finding(f"both {self.branch} and its patch were reworded", self.patch.place, hint)
        return replace(self.patch, subject=after[0], body=after[1] and f"{after[1]}\n")

    def _message(self, commit: _Entry) -> tuple[str, str]:
        text = self.clone.git.run("show", "-s", "--no-show-signature", "--format=%s%n%b", commit.id)
        subject, _, body = text.decode(errors="replace").partition("\n")
        return one_line(subject), body.strip("\n")

    def _refuse_work_below(self, span: _Span, below: Snapshot) -> None:
        """What lies below the first commit passes for upstream's, and the next `split` would drop it."""
        git = self.clone.git
        listing = git.text("for-each-ref", "--format=%(refname)", "--no-contains", span.first.id, *_HOLDERS)
        holders = [ref for ref in listing.split() if not ref.endswith(f"/{self.branch}")]
        others = "".join(f"^{it}\n" for it in [*holders, *filter(None, [self.known])]).encode()
        only_here = set(git.text("rev-list", "--stdin", span.base, stdin=others).split())
        commits = [*takewhile(lambda it: it.id in only_here, self._history(span.base))]
        if not commits or commits[-1].parents[0] in only_here:  # no other ref says where upstream ends
            return
        with suppress(Finding):  # they may be those of a required patch
            changes = self._replayed(commits[-1].parents[0], span.base, below)
            if all(file == below.get(path) for path, file in changes.items()):
                return
        raise Finding(
            f"only {self.branch} has the commit {commits[0].subject!r}, below the patch's own",
            hint="move it on top with `git rebase -i`; if it is upstream's, give it a branch",
        )

    def _since(self, old: _Span, new: _Span, ours: Snapshot) -> Changes:
        """Amended, rebased or merged with upstream: first bring what was known to the new base."""
        base, tip = self._commit(new.base), self._commit(self.tip)
        old_base, known = self._commit(old.base), self._commit(self.known)
        wanted = {}
        for there in sorted(_differing(old_base, known) | _differing(base, tip)):
            path = self._to_registry(there, ours)
            then = self._merged(path, old_base.get(there), known.get(there), base.get(there))
            wanted[path] = self._merged(path, then, tip.get(there), ours.get(path))
        return wanted

    def _is_plain_addition(self) -> bool:
        """Whether the branch is the known commit and more commits, none of which merges anything."""
        for entry in self._history(self.tip):
            if entry.id == self.known or len(entry.parents) > 1:
                return entry.id == self.known
        return False

    def _replayed(self, start: str, end: str, onto: Snapshot) -> dict[str, File | None]:
        """The files that differ between two commits, with that difference made in `onto`."""
        old, new = self._commit(start), self._commit(end)
        paths = {self._to_registry(there, onto): there for there in sorted(_differing(old, new))}
        return {
            path: self._merged(path, old.get(it), new.get(it), onto.get(path)) for path, it in paths.items()
        }

    @cached_property
    def _known_span(self) -> _Span:
        history, first = self._history(self.known), self.clone.recorded_first(self.branch)
        # Earlier releases took reviews back without recording the first commit.
        return self._span(history, _where(history, id=first) or self._titled(history) or [0])

    @cached_property
    def _tip_span(self) -> _Span:
        """The known first commit counts for more than the patch's subject, which anyone may edit."""
        history = self._history(self.tip)
        found = self._titled(history)
        if self.known:
            old = self._known_span.first
            same = _where(history, id=old.id) or _where(history, subject=old.subject)
            found = same or found or _where(history, parents=old.parents)
        return self._span(history, found)

    def _titled(self, history: list[_Entry]) -> list[int]:
        return _where(history, subject=one_line(self.patch.subject))

    def _span(self, history: list[_Entry], found: list[int]) -> _Span:
        """`found` has the positions at which the first commit may be."""
        if not found:
            hint = "give its first commit that subject, or import its diff with `patchkit import --force`"
            raise Finding(f"no commit of {self.branch} has the subject {self.patch.subject!r}", hint=hint)
        at = next(n for n in found if n + 1 not in found)
        first = history[at]
        merged_in = (parent for entry in history[:at] for parent in entry.parents[1:])
        upstream = (it for it in merged_in if self.clone.git.text("rev-list", "-n1", first.id, f"^{it}"))
        return _Span(next(upstream, first.parents[0]), first)

    def _history(self, tip: str) -> list[_Entry]:
        """Newest first, along first parents, without the root."""
        options = ("--first-parent", f"-n{_MOST_COMMITS}", "--format=%P%x00%s")
        lines = self.clone.git.text("rev-list", *options, tip, "--").split("\n")
        rows = (
            (title.split()[1], *rest.split("\0", 1))
            for title, rest in zip(lines[::2], lines[1::2], strict=True)
        )
        return [_Entry(id, parents.split(), one_line(subject)) for id, parents, subject in rows if parents]

    def _commit(self, commit_id: str) -> Commit:
        return Commit(self.clone.git, commit_id)

    def _to_registry(self, there: str, tree: Snapshot) -> str:
        paths = self.path_map.to_registry(there)
        if not paths:
            raise Finding(f"{self.branch} changes {there}, which `map` under [split] does not cover")
        return next((path for path in paths if path in tree), paths[0])

    def _merged(self, path: str, base: File | None, theirs: File | None, ours: File | None) -> File | None:
        if base == theirs or theirs == ours:
            return ours
        if base == ours:
            return theirs
        if base and theirs and ours and (merged := merge_files(base, theirs, ours)):
            return merged
        if base and not ours:
            hint = "take that change off the branch, or pin an upstream that has the file"
            raise Finding(f"{self.branch} changes {path}, which the registry's tree lacks", hint=hint)
        raise self._refusal(f"changes lines of {path} that are different in the registry or its upstream")

    def _refusal(self, cause: str) -> Finding:
        hint = (
            "if the branch stands on a newer upstream, `patchkit bump` to it first; "
            "--force makes the patch what the branch has"
        )
        message, name = f"the branch {self.branch} {cause}", self.patch.name
        return Finding([Problem(message, self.patch.place, hint, kind="conflict", patches=(name,))])


def _where(history: list[_Entry], **fields: object) -> list[int]:
    return [n for n, entry in enumerate(history) if fields.items() <= entry._asdict().items()]


def _words(message: tuple[str, str]) -> list[str]:
    return " ".join(message).split()


def _differing(old: Commit, new: Commit) -> set[str]:
    listing = old.git.text("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old.id, new.id)
    paths = set(listing.split("\0")[:-1])
    if moved := paths & (old.submodules | new.submodules):
        raise BadInput(
            f"a patch cannot move the submodule {min(moved)}", hint="take that change off the branch"
        )
    return paths


def _marked(file: File | None, unmarked: File | None, marked: File | None) -> File | None:
    """`split` drops the registry's marker. Lines that the review left alone get it back."""
    if not (file and unmarked and marked) or unmarked == marked:
        return file
    splices = diff_lines(split_lines(unmarked.data), split_lines(file.data))
    return replace(file, data=b"".join(apply_splices(split_lines(marked.data), splices)))
