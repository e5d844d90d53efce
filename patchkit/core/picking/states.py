"""How each of upstream's commits since the pin stands to the patched tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache

from patchkit.core.files import File, Overlay, Snapshot
from patchkit.core.fork.merge import is_text, splices_between
from patchkit.core.fork.replay import FileChange
from patchkit.core.linediff import Splice
from patchkit.core.picking.origin import origin_of
from patchkit.core.picking.pick import Merge, Picked, pick
from patchkit.core.planning.options import needed_by
from patchkit.core.planning.plan import Plan


class PickState(str, Enum):
    CARRIED = "carried"
    APPLIES = "applies"
    NEEDS = "needs"
    CONFLICTS = "conflicts"


@dataclass(frozen=True)
class Standing:
    state: PickState
    needs: Sequence[str] = ()  # earlier commits that the tree lacks, oldest first
    patches: Sequence[str] = ()  # those that carry it, or that it collides with


class Picker:
    """Each answer comes from making the picks. The lines that a commit changes only say what to try."""

    def __init__(
        self, plan: Plan, commits: Mapping[str, Sequence[FileChange]], links: Mapping[str, str], merge: Merge
    ) -> None:
        """`commits` are by id, each after its parent. `links` has each one's pull request, or ""."""
        self._links = links
        self.plan, self.commits, self._merge = plan, commits, merge
        self._position = {id: number for number, id in enumerate(commits)}
        self._needs: dict[str, list[str]] = {}
        self._view, self._carriers = cache(plan.view), cache(self._find_carriers)
        self._splices = cache(splices_between)

    def standing(self, id: str) -> Standing:
        picked = self._pick(id, self.plan.view())
        if picked.is_empty or (picked.conflicts and self._carriers(id)):
            if picked.conflicts and (changers := self._changed_again_by(id)):
                return Standing(PickState.CONFLICTS, patches=changers)
            carriers = self._carriers(id)
            is_optional = carriers and all(needed_by(self.plan, name) for name in carriers)
            return Standing(PickState.CONFLICTS if is_optional else PickState.CARRIED, patches=carriers)
        series = [*self.needs_on_pin(id), id] if picked.conflicts else [id]
        needs = [it for it in series[:-1] if not self._carriers(it)]
        versions = self._other_versions([*needs, id])
        if self.replay([*needs, id], self.plan.view()) is None:
            return Standing(PickState.CONFLICTS, needs, sorted({*versions, *self._colliding(series)}))
        if versions:
            return Standing(PickState.CONFLICTS, needs, versions)
        return Standing(PickState.NEEDS if needs else PickState.APPLIES, needs)

    def replay(self, ids: Sequence[str], tree: Snapshot) -> dict[str, File | None] | None:
        """What these commits change, one after the other, or None if there is a conflict."""
        changes, conflict = self._until_conflict(ids, tree)
        return None if conflict else changes

    def needs_on_pin(self, id: str) -> list[str]:
        """Earlier commits after which it applies without our patches, as far as there are any."""
        if id not in self._needs:
            taken = {id}
            while conflict := self._until_conflict(self._in_order(taken), self.plan.upstream)[1]:
                if not (cause := self._cause(*conflict, taken)):
                    break
                taken |= {cause, *self._needs.get(cause, ())}
            self._needs[id] = self._in_order(taken)[:-1]
        return self._needs[id]

    def _in_order(self, ids: Collection[str]) -> list[str]:
        return sorted(ids, key=self._position.__getitem__)

    def _pick(self, id: str, tree: Snapshot) -> Picked:
        return pick(self.commits[id], tree, self._merge)

    def _until_conflict(
        self, ids: Sequence[str], tree: Snapshot
    ) -> tuple[dict[str, File | None], tuple[str, FileChange] | None]:
        changes: dict[str, File | None] = {}
        for id in ids:
            picked = self._pick(id, Overlay(tree, changes))
            if picked.conflicts:
                return changes, (id, picked.conflicts[0])
            changes |= picked.changes
        return changes, None

    def _cause(self, id: str, change: FileChange, taken: Collection[str]) -> str | None:
        """The last commit that is missing and changed lines at or beside these. Else the last to the file."""
        spans = [(it.start, it.end) for it in self._lines(change) or ()]
        last = None
        for earlier, step in self._history(id, change.old_path):
            splices, is_missing = self._lines(step), earlier not in taken
            last = last or (earlier if is_missing else None)
            if is_missing and splices is None:
                return earlier
            for start, end, lines in splices or ():  # from the top, each is undone
                if is_missing and any(low <= start + len(lines) and start <= high for low, high in spans):
                    return earlier
                by = end - start - len(lines)
                spans = [(_back(low, start, by), _back(high, start, by)) for low, high in spans]
        return last

    def _history(self, id: str, path: str) -> Iterator[tuple[str, FileChange]]:
        """The earlier changes to a file, newest first, through its renames."""
        for earlier in reversed([*self.commits][: self._position[id]]):
            if step := next((it for it in self.commits[earlier] if path in (it.new_path, it.old_path)), None):
                yield earlier, step
                path = step.old_path

    def _lines(self, change: FileChange) -> list[Splice] | None:
        """None for a change to the file as a whole."""
        old_path, path, old, new = change
        is_edit = old_path == path and is_text(old) and is_text(new)
        return self._splices(old.data, new.data) if old and new and is_edit else None

    def _near(self, ids: Sequence[str]) -> list[str]:
        paths = {path for id in ids for it in self.commits[id] for path in (it.old_path, it.new_path)}
        return [patch.name for patch in self.plan.applied if patch.paths & paths]

    def _find_carriers(self, id: str) -> list[str]:
        """By the tree that each patch leaves, since a later patch may have changed the lines again."""
        near = (self.plan.patches[name] for name in self._near([id]))
        return [it.name for it in near if self._has(id, (it.name,)) and not self._has(id, it.requires)]

    def _changed_again_by(self, id: str) -> list[str]:
        """Our own patches that rewrite a commit's lines, and so may have undone it."""
        near = (self.plan.patches[name] for name in self._near([id]))
        own = (it for it in near if not origin_of(it))
        return [it.name for it in own if self._has(id, it.requires) and not self._has(id, (it.name,))]

    def _has(self, id: str, names: tuple[str, ...]) -> bool:
        """Whether the tree with these patches has the commit's result."""
        return self._pick(id, self._view(names)).is_empty

    def _other_versions(self, ids: Sequence[str]) -> list[str]:
        """Our own wordings of these commits' pull requests. Both might apply, and make the change twice."""
        links = {self._links[id] for id in ids} - {""}
        return [it.name for it in self.plan.applied if it.pr in links and not origin_of(it)]

    def _colliding(self, series: Sequence[str]) -> list[str]:
        """The patches that the commits conflict with. If it takes several, all that share their files."""

        def fits(names: tuple[str, ...]) -> bool:
            held = self.plan.closure(names)
            lacking = [id for id in series if held.isdisjoint(self._carriers(id))]
            return self.replay(lacking, self._view(names)) is not None

        near = self._near(series)
        alone = [name for name in near if not fits((name,)) and fits(self.plan.patches[name].requires)]
        return alone or (near if fits(()) else [])


def _back(line: int, start: int, by: int) -> int:
    return line if line <= start else max(line + by, start)
