"""Leaving out of a replay what the fork took back later, so that no patch exists only to be undone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from patchkit.core.files import split_lines
from patchkit.core.fork.merge import changed_lines, is_text, splices_between
from patchkit.core.fork.replay import FileChange, ForkCommit, Replay, Replayer, Step
from patchkit.core.linediff import Splice, apply_splices

_Effect = frozenset[tuple[str, object, int]]


class Pruning:
    """A change is left out only if that takes the replay no further from the tip."""

    def __init__(self, replayer: Replayer, commits: Sequence[ForkCommit]) -> None:
        self._replayer, self._kept = replayer, {commit.id: commit for commit in commits}
        self.whole = self.pruned = replayer.replay(commits)
        # The commit that each revert undoes.
        self.reverts = {ids[0]: ids[1] for ids in _reverts(self.whole) if self._try(dict.fromkeys(ids, ()))}
        self._drop_passing_files()
        for id in reversed(self._kept):
            self._drop_undone_deletions(id)
        for id in reversed(self._kept):
            self._drop_undone_lines(id)

    def _try(self, changes: Mapping[str, Sequence[FileChange]], gain: int = 0) -> bool:
        """Give these commits other changes, if that ends at least `gain` lines nearer to the tip."""
        kept = self._kept | {id: replace(self._kept[id], changes=fewer) for id, fewer in changes.items()}
        trial = self._replayer.replay(kept.values())
        if is_better := trial.distance + gain <= self.pruned.distance:
            self.pruned, self._kept = trial, kept
        return is_better

    def _without(self, id: str, paths: Container[str]) -> list[FileChange]:
        dropped = [change for path, change in self.pruned.steps[id].sources.items() if path in paths]
        return [change for change in self._kept[id].changes if change not in dropped]

    def _drop_passing_files(self) -> None:
        """Those that end as upstream has them, or absent as they are there."""
        steps = [*self.pruned.steps.values(), self.pruned.rest]
        renamed = {path for step in steps for pair in step.renames.items() for path in pair}
        if passing := {path for step in steps for path in step.changes} - {*self._replayer.to_tip, *renamed}:
            self._try({id: self._without(id, passing) for id in self._kept})

    def _drop_undone_deletions(self, id: str) -> None:
        """A merge brings a file back if the other side changed it."""
        for path, file in self.pruned.steps[id].changes.items():
            steps = self.pruned.steps.values()
            missed = (path in it.conflicts or path in it.forced for it in steps)
            if not file and (path in self.pruned.rest.changes or any(missed)):
                self._try({id: self._without(id, [path])}, gain=1)

    def _drop_undone_lines(self, id: str) -> None:
        for path, change in self.pruned.steps[id].sources.items():
            for splice in _undone_splices(change, path, self.pruned.rest):
                smaller = _without_splice(change, splice)
                if self._try({id: [smaller if it == change else it for it in self._kept[id].changes]}):
                    change = smaller


def _reverts(replay: Replay) -> Iterator[tuple[str, str]]:
    """Pairs of a commit and an earlier one that it undoes, whatever their messages say."""
    standing: dict[_Effect, list[str]] = defaultdict(list)
    for id, step in replay.steps.items():
        effect = _effect(step)
        if earlier := standing[frozenset((path, part, -times) for path, part, times in effect)]:
            yield id, earlier.pop()
        elif effect:
            standing[effect].append(id)


def _effect(step: Step) -> _Effect:
    return frozenset(
        (path, part, times)
        for path, file in step.changes.items()
        for part, times in changed_lines(step.before.get(path), file)
    )


def _undone_splices(change: FileChange, path: str, rest: Step) -> list[Splice]:
    """The parts of a change that `rest` reverses, from the bottom up."""
    old, new, ours, tip = change.old, change.new, rest.before.get(path), rest.changes.get(path)
    if not (old and new and ours and tip and all(map(is_text, (old, new, ours, tip)))):
        return []
    old_lines, our_lines = split_lines(old.data), split_lines(ours.data)
    # Equal lines let a change slide, so the order of its lines says nothing.
    later = [
        (Counter(our_lines[a:b]), Counter(lines)) for a, b, lines in splices_between(ours.data, tip.data)
    ]
    return [
        splice
        for splice in reversed(splices_between(old.data, new.data))
        for removed, added in [(Counter(old_lines[splice.start : splice.end]), Counter(splice.lines))]
        if any(added <= taken_out and removed == put_back for taken_out, put_back in later)
    ]


def _without_splice(change: FileChange, splice: Splice) -> FileChange:
    assert change.old and change.new
    others = [it for it in splices_between(change.old.data, change.new.data) if it != splice]
    return change._replace(
        new=replace(change.new, data=b"".join(apply_splices(split_lines(change.old.data), others)))
    )
