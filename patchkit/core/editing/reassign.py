"""Moving changes between patches, and finding the fewest `requires` that keep the tree as it is.

`capture`, `import` and `assign` all come down to this. The result is checked by planning it afresh.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from patchkit.core import graph
from patchkit.core.editing.rewrite import rewrite_hunks
from patchkit.core.errors import Finding, Problem
from patchkit.core.files import parent_folders
from patchkit.core.linediff import trimmed
from patchkit.core.model import Chmod, Content, Delete, Hunk, Patch, Rename
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View, by_file

Dependency = tuple[str, str]  # the first patch requires the second


def reassign(
    plan: Plan,
    placed: Sequence[PlacedHunk],
    changed: Collection[str],
    seen: Collection[str],
    given: Sequence[Dependency] = (),
) -> Plan:
    """`placed` is all of the plan's hunks and perhaps more, each with its new owner as `patch`.

    Only the patches `changed` gained or lost some. The view of the patches `seen` must come out unchanged.
    """
    work = _Reassignment(plan, placed, changed, seen)
    needs = [*work.certain_needs, *(need for need in given if not plan.requires(*need[::-1]))]
    guessed: list[Dependency] = []
    trial = work.attempt(needs)
    while (missing := work.missing_needs(trial)) is not None:
        if set(missing) <= set(guessed):
            raise Finding(trial.problems or work.disorder(trial))
        guessed += missing
        trial = work.attempt([*needs, *guessed])
    for need in guessed[:-1]:  # a later guess can make an earlier one needless
        fewer = work.attempt([*needs, *(other for other in guessed if other != need)])
        if work.missing_needs(fewer) is None:
            trial, guessed = fewer, [other for other in guessed if other != need]
    return trial


def with_needs(plan: Plan, needs: Iterable[Dependency]) -> Plan:
    """The same tree, from patches that also have these `requires`. Their anchors change if they must."""
    needs = [need for need in needs if not plan.requires(*need)]
    return reassign(plan, plan.placed(), {name for name, _ in needs}, plan.patches, needs) if needs else plan


class _Reassignment:
    def __init__(
        self, plan: Plan, placed: Sequence[PlacedHunk], changed: Collection[str], seen: Collection[str]
    ):
        self.plan, self.placed, self.changed, self.seen = plan, placed, changed, set(seen)
        self.history = by_file(placed)
        self.expected = View(plan.base, (item for item in placed if item.patch in self.seen))
        self.affected = graph.dependents(plan.patches, changed)

    @cached_property
    def certain_needs(self) -> dict[Dependency, PlacedHunk]:
        """A hunk needs the patches that wrote the lines it changes, made its file or freed its path."""
        vacating = [
            item for item in self.placed if not item.change and isinstance(item.hunk, Delete | Rename)
        ]
        needs = (
            it
            for origin in self._origins()
            for it in _needs_in(self.history[origin], vacating, self.affected)
        )
        return {(it.patch, other): it for it, other in needs if it.patch != other and other in self.seen}

    def attempt(self, needs: Sequence[Dependency]) -> Plan:
        patches = _with_requires(self.plan, needs, self.certain_needs)
        self.affected = graph.dependents(patches, [*self.changed, *(name for name, _ in needs)])
        names = (name for name in self.affected if patches[name].is_applied)
        patches |= {name: self._rewritten(patches[name], graph.closure(patches, [name])) for name in names}
        # An emptied patch is deleted, which shortens chains and so can reorder insertions: try it that way.
        had_hunks = {name for name in self.affected if self.plan.patches[name].hunks}
        emptied = {name for name in had_hunks if not patches[name].hunks}
        self.affected |= {name for name, patch in patches.items() if not emptied.isdisjoint(patch.after)}
        return self.plan.with_patches(
            *(_bypassing(patches[name], emptied, patches) for name in self.affected)
        )

    def _rewritten(self, patch: Patch, sees: Collection[str]) -> Patch:
        owned = by_file(item for item in self.placed if item.patch == patch.name)
        above = graph.dependents(self.plan.patches, [patch.name])
        hunks: list[Hunk] = []
        for origin, items in owned.items():
            visible = [item for item in self.history[origin] if item.patch in sees]
            before = View(self.plan.base, (item for item in visible if item.patch != patch.name))
            old = [item for item in items if not item.is_draft]
            beside = (it for it in self.history[origin] if it.patch not in sees and it.patch not in above)
            inserted = sorted(it.change.added[0] for it in beside if it.change and it.change.added)
            hunks += rewrite_hunks(before, View(self.plan.base, visible), origin, old, inserted)
        position = {hunk.place or hunk: number for number, hunk in enumerate(patch.hunks)}
        hunks.sort(key=lambda hunk: position.get(hunk.place or hunk, len(patch.hunks)))
        return replace(patch, hunks=tuple(hunks))

    def missing_needs(self, trial: Plan) -> list[Dependency] | None:
        """None if the trial is right. Otherwise what to require next: nothing, if no more would help.

        At worst a new patch requires all others in its files. It then sees the very text that was edited.
        """
        conflicts = trial.conflicts({item.origin for item in trial.placed(self.affected)})
        wrong = trial.placement_errors() or conflicts
        pairs = [(conflict.first.patch, conflict.second.patch) for conflict in conflicts]
        origins = self._origins()
        if not wrong:
            view = trial.view(self.seen)
            origins = [origin for origin in origins if not self._comes_out_right(origin, view)]
            if not origins:
                return None
            pairs = [pair for origin in origins for pair in self._out_of_order(origin, view)]
        neighbours = (
            (item.patch, name) for origin in origins for item in self.history[origin] for name in self.changed
        )
        return self._directed(trial, pairs) or self._directed(trial, [*dict.fromkeys(neighbours)])[:1]

    def disorder(self, trial: Plan) -> Iterator[Problem]:
        """Where the trial is wrong."""
        view, names = trial.view(self.seen), tuple(sorted(self.changed))
        for origin in (it for it in self._origins() if not self._comes_out_right(it, view)):
            path = self.expected.path_of(origin) or origin.path
            line = self._first_difference(origin, view) + 1
            message = (
                f"no choice of `requires` for {', '.join(names)} keeps the order of lines at {path}:{line}"
            )
            hint = "give the change to a new patch"
            yield Problem(message, self.plan.patches[names[0]].place, hint, kind="order", patches=names)

    def _origins(self) -> list[FileOrigin]:
        return sorted({item.origin for item in self.placed if item.patch in self.affected})

    def _first_difference(self, origin: FileOrigin, view: View) -> int:
        other = view.origin_at(self.expected.path_of(origin) or "")
        return trimmed(self.expected.woven(origin).lines, view.woven(other).lines).start if other else 0

    def _comes_out_right(self, origin: FileOrigin, view: View) -> bool:
        path = self.expected.path_of(origin)
        return path is None or view.get(path) == self.expected.file(origin)

    def _out_of_order(self, origin: FileOrigin, view: View) -> Iterator[tuple[str, str]]:
        """The two patches whose insertions at one point have changed places."""
        other = view.origin_at(self.expected.path_of(origin) or "")
        if other is None:
            return
        ours, theirs = self.expected.woven(origin), view.woven(other)
        first = self._first_difference(origin, view)
        wanted = self.expected.writers(origin).get(ours.key(first))
        found = view.writers(other).get(theirs.key(first))
        if wanted and found:
            yield wanted.patch, found.patch

    def _directed(self, trial: Plan, pairs: Sequence[tuple[str, str]]) -> list[Dependency]:
        """In each pair of unrelated patches, the one that is being rewritten, or else the later, requires."""
        last = {item.patch: number for number, item in enumerate(self.placed)}
        needs: list[Dependency] = []
        for pair in pairs:
            below, above = sorted(pair, key=lambda name: (name in self.affected, last.get(name, 0)))
            related = above == below or trial.requires(above, below) or trial.requires(below, above)
            # A move past the lines of a patch out of sight changes nothing, and so has no hunks yet.
            are_there = self.seen.issuperset(pair) and above in last and trial.patches[below].hunks
            if above in self.affected and not related and are_there and (above, below) not in needs:
                needs.append((above, below))
        return needs


def _needs_in(
    history: Sequence[PlacedHunk], vacating: Sequence[PlacedHunk], names: Collection[str]
) -> Iterator[tuple[PlacedHunk, str]]:
    """The hunks of the patches `names` in one file, with each patch that they build on."""
    writers: dict[object, PlacedHunk] = {}
    for number, item in enumerate(history):
        if item.patch in names:
            below = _builds_on(item, history[:number], writers, vacating)
            yield from ((item, other.patch) for other in below)
        if item.change:
            writers.update(dict.fromkeys(item.change.added, item))
        elif isinstance(item.hunk, Content):
            writers.clear()


def _builds_on(
    item: PlacedHunk,
    earlier: Sequence[PlacedHunk],
    writers: Mapping[object, PlacedHunk],
    vacating: Sequence[PlacedHunk],
) -> Iterator[PlacedHunk]:
    hunk = item.hunk
    if earlier and earlier[0].creates:
        yield earlier[0]
    if item.claims_path:
        yield from (other for other in vacating if _in_the_way(other, item, hunk.new_path))
    if item.change:
        yield from (other for other in earlier if isinstance(other.hunk, Content))
        yield from (writers[key] for key in item.change.removed if key in writers)
        follows = item.change.added[0][:-1] if item.change.added else None
        if (other := writers.get(follows)) and other.change and follows != other.change.added[-1]:
            yield other
        yield from (other for other in earlier if _shares_the_end(item, other))
    elif isinstance(hunk, Delete):
        yield from earlier
    elif isinstance(hunk, Content):
        yield from (other for other in earlier if not isinstance(other.hunk, Rename | Chmod))
    else:
        yield from (other for other in earlier if _sets_the_same(hunk, other.hunk))


def _shares_the_end(item: PlacedHunk, earlier: PlacedHunk) -> bool:
    """Only the last line may lack an ending, so what made room at the end of the file is needed."""
    ours, theirs = item.change, earlier.change
    if not (ours and ours.added and theirs and theirs.removed):
        return False
    if theirs.removed[-1] > ours.added[-1]:
        return not ours.added_lines[-1].endswith(b"\n")
    return not theirs.removed_lines[-1].endswith(b"\n")


def _sets_the_same(hunk: Hunk, other: Hunk) -> bool:
    sets_mode = isinstance(other, Content) and other.executable is not None
    return type(other) is type(hunk) or (isinstance(hunk, Chmod) and sets_mode)


def _in_the_way(vacating: PlacedHunk, item: PlacedHunk, path: str) -> bool:
    old = vacating.hunk.file
    related = old == path or old in parent_folders(path) or path in parent_folders(old)
    return related and vacating.origin != item.origin and (item.is_draft or not vacating.is_draft)


def _bypassing(patch: Patch, emptied: Collection[str], patches: Mapping[str, Patch]) -> Patch:
    """The patch, naming in place of an emptied one what that one named."""

    def bypassed(of: Patch, key: str) -> tuple[str, ...]:
        names: list[str] = []
        for name in getattr(of, key):
            names += bypassed(patches[name], key) if name in emptied else [name]
        return tuple(dict.fromkeys(names))

    return replace(patch, requires=bypassed(patch, "requires"), after=bypassed(patch, "after"))


def _with_requires(
    plan: Plan, needs: Sequence[Dependency], causes: Mapping[Dependency, PlacedHunk]
) -> dict[str, Patch]:
    patches = dict(plan.patches)
    for name, other in needs:
        if name in graph.closure(patches, [other], graph.predecessors):
            raise _cycle(patches, name, other, causes.get((name, other)))
        if other not in graph.closure(patches, [name]):
            implied = graph.closure(patches, [other]).difference(plan.patches[name].requires)
            requires = (*(below for below in patches[name].requires if below not in implied), other)
            patches[name] = replace(patches[name], requires=requires)
    return patches


def _cycle(patches: Mapping[str, Patch], name: str, other: str, cause: PlacedHunk | None) -> Finding:
    message = f"{name} would have to require {other}"
    if cause:
        message = f"for its change in {cause.where}, {message}"
    if name in graph.closure(patches, [other]):
        hint = f"the change builds on lines of {other}: give it to {other}, or to a new patch"
        return Finding(f"{message}, which itself requires {name}", patches[other].place_of("requires"), hint)
    hint = f"give the change to {other} or to a new patch, or delete that `after`"
    return Finding(f"{message}, which `after` puts behind {name}", patches[other].place_of("after"), hint)
