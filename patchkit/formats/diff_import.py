"""Turning diffs into patches: find the tree that each was made against, apply it, and amend a patch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.errors import BadInput, Finding, PatchkitError, Problem
from patchkit.core.files import Snapshot, split_lines
from patchkit.core.graph import dependents
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.rules import Layout
from patchkit.core.linediff import diff_lines
from patchkit.core.messages import one_line
from patchkit.core.model import UNASSIGNED, Patch, Status
from patchkit.core.planning.options import with_options
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.repeats import added_by_both
from patchkit.formats.diff_apply import AppliedDiff, apply_diff, has_id
from patchkit.formats.diff_model import FileDiff
from patchkit.formats.diff_paths import guess_level, in_tree, level_warnings, paths_at_any_level
from patchkit.formats.hunk_fit import Ambiguous, OffsetLimit, TargetFile
from patchkit.formats.patch_reader import ParsedPatch
from patchkit.formats.tree_diffs import in_upstreams_terms


class _Base(NamedTuple):
    """A tree that a diff may have been made against."""

    seen: Collection[str] | None  # None for every patch
    tree: Snapshot
    is_stack: bool = True


def unique_names(names: Iterable[str]) -> list[str]:
    """A repeated name gets -2, -3 and so on. Letter case is ignored, as on Windows and macOS."""
    taken: dict[str, str] = {}
    for wanted in names:
        name, number = wanted, 1
        while name.lower() in taken:
            number += 1
            name = f"{wanted}-{number}"
        taken[name.lower()] = name
    return list(taken.values())


def with_unique_names(incoming: Sequence[ParsedPatch]) -> list[ParsedPatch]:
    named = zip(incoming, unique_names(item.patch.name for item in incoming), strict=True)
    return [replace(item, patch=replace(item.patch, name=name)) for item, name in named]


def require_free_names(plan: Plan, patches: Sequence[Patch], force: bool) -> None:
    known = {name.lower(): patch for name, patch in plan.patches.items() if name != UNASSIGNED}
    pairs = [(known[new.name.lower()], new) for new in patches if new.name.lower() in known]
    if refused := [old for old, new in pairs if not force or old.name != new.name]:
        hint = "replace it with --force, or give the new one another name (--name)"
        raise Finding(
            Problem(
                f"there is already a patch {old.name}", old.place, hint, kind="exists", patches=(old.name,)
            )
            for old in refused
        )


def without_replaced(plan: Plan, patches: Sequence[Patch], force: bool) -> tuple[Plan, list[Patch]]:
    """The plan less the hunks that these patches replace, and the patches on top of those, to put back."""
    require_free_names(plan, patches, force)
    replaced = plan.patches.keys() & {patch.name for patch in patches} - {UNASSIGNED}
    above = [plan.patches[name] for name in dependents(plan.patches, replaced) - replaced]
    emptied = [replace(plan.patches[name], hunks=(), requires=(), parked=None) for name in replaced]
    return plan.with_patches(*emptied, *(replace(patch, hunks=()) for patch in above)), above


def replacement_patch(patches: Mapping[str, Patch], patch: Patch) -> Patch:
    """A new patch, with whatever the one that it replaces says and it does not."""
    patch = _plainly_worded(patch)
    requires, after = (
        tuple(name for name in names if name in patches and name != patch.name)
        for names in (patch.requires, patch.after)
    )
    old = patches.get(patch.name)
    if old is None:
        return replace(patch, requires=requires, after=after)
    keys = ("body", "author", "pr", "reason", "when", "cases", "ops", "test", "speed")
    said = {key: value for key in keys if (value := getattr(patch, key))}
    if patch.status is not Status.PENDING or old.status is Status.MERGED:
        said["status"] = patch.status
    subject = old.subject if patch.subject == patch.name else patch.subject
    return replace(old, subject=subject, requires=requires or old.requires, after=after or old.after, **said)


def _plainly_worded(patch: Patch) -> Patch:
    """Mail can spell any character, and a patch's file holds only some."""
    words: dict[str, Any] = {
        key: one_line(getattr(patch, key)) for key in ("subject", "reason", "pr", "author")
    }
    if not words["subject"] and patch.name != UNASSIGNED:
        words["subject"] = patch.name
    return replace(patch, body=patch.body.encode(errors="replace").decode(), **words)


def import_diffs(
    plan: Plan,
    incoming: Sequence[ParsedPatch],
    notes: list[Problem],
    layout: Layout | None = None,
    options: Collection[str] = (),
) -> Plan:
    """Loose diffs that do not fit are reported together. A series stops at the first.

    With a `layout`, the diffs were made against the tree that it lays out. `options` are the tree's.
    """
    problems: list[Problem] = []
    so_far, had_patches = IncrementalPlan(plan), any(patch.hunks for patch in plan.applied)
    held = with_options(plan, options).patches.keys()
    imported: set[str] = set()  # with all that they require
    for item in incoming:
        try:
            paths = layout.all_targets(so_far.paths) if layout else so_far.paths
            level = guess_level(item.files, paths) if item.level is None else item.level
            if layout:  # any file may bear on the way back
                whole = _bases(so_far, {*so_far.paths, *so_far.base.files}, imported, had_patches, held)
                bases = [base._replace(tree=LaidOut(layout, base.tree)) for base in whole]
            else:
                bases = _bases(so_far, paths_at_any_level(item.files), imported, had_patches, held)
            (seen, tree, _), applied = _fit(item, level, bases)
            if isinstance(tree, LaidOut):
                applied = in_upstreams_terms(applied, item.files, level, tree.check())
            if not applied.changes:
                raise Finding("this diff changes nothing", item.place, "leave it out")
            doubted = [*level_warnings(item.files, level, paths)] if item.level is None else []
            so_far.amend(
                replacement_patch(so_far.patches, item.patch),
                applied.changes,
                seen,
                applied.renames or None,
            )
            if seen is not None:
                _refuse_repeats(so_far, item.patch.name, seen)
        except BadInput as error:
            raise BadInput(_with_place(error, item)) from None
        except Finding as failure:
            problems += _with_place(failure, item)
            if item.is_stacked:
                break
        else:
            notes += [*applied.notes, *doubted]
            imported |= {item.patch.name, *so_far.placements[item.patch.name].sees}
    if problems:
        raise Finding(problems)
    return so_far.whole()


def _refuse_repeats(so_far: IncrementalPlan, name: str, seen: Collection[str]) -> None:
    """Of patches that the diff was made without. Two versions of one fix would both be applied."""
    own = so_far.placements[name]
    others = sorted(so_far.placements.keys() - {name, *seen, *own.sees})
    unseen = (it for other in others for it in so_far.placements[other].placed)
    if problems := [*added_by_both(own.placed, unseen)]:
        raise Finding(problems)


def _with_place(error: PatchkitError, item: ParsedPatch) -> Iterator[Problem]:
    for problem in error.problems:
        yield replace(
            problem, place=problem.place or item.place, patches=problem.patches or (item.patch.name,)
        )


def _bases(
    so_far: IncrementalPlan, paths: Set[str], imported: Set[str], had_patches: bool, held: Set[str]
) -> list[_Base]:
    """Every patch so far, then less the optional ones that the tree lacks, then this import's, then none."""
    bases = [_Base(None, so_far.view(paths))]
    if (seen := held | imported) < so_far.patches.keys():
        bases.append(_Base(seen, so_far.view(paths, seen)))
    if imported and had_patches:
        bases.append(_Base(imported, so_far.view(paths, imported)))
    if imported or had_patches:
        bases.append(_Base((), so_far.base.files, is_stack=False))
    return bases


def _fit(item: ParsedPatch, level: int, bases: list[_Base]) -> tuple[_Base, AppliedDiff]:
    exact, anywhere = OffsetLimit.EXACT, OffsetLimit.UNIQUE
    if item.in_series:
        exact, anywhere = OffsetLimit.STATED, OffsetLimit.NEAREST
    # git's hashes say what the diff was made against.
    named = [base for base in bases if not item.in_series and _is_named_by(item.files, level, base.tree)]
    tries = [(base, exact) for base in named]
    if item.is_stacked:
        stacks = [base for base in bases if base.is_stack]
        tries += [(base, reach) for reach in (exact, anywhere) for base in stacks]
        tries += [(base, exact) for base in bases if not base.is_stack]
    else:
        tries += [(base, reach) for reach in (exact, anywhere) for base in bases]
    failures = []
    for number, (base, reach) in enumerate(tries):
        try:
            applied = apply_diff(item.files, level, base.tree, reach)
        except Ambiguous:
            raise
        except Finding as failure:
            if reach is anywhere:
                failures.append(failure)
            continue
        if not item.is_stacked and reach is exact and number >= len(named):
            for other in bases[bases.index(base) + 1 :]:
                _refuse_coincidence(item.files, level, base.tree, other.tree)
        return base, applied
    if not item.fuzz:
        raise failures[0]
    # `patch` knows only one tree: that with every patch so far.
    return bases[0], apply_diff(item.files, level, bases[0].tree, anywhere, item.fuzz)


def _is_named_by(files: Sequence[FileDiff], level: int, tree: Snapshot) -> bool:
    hashed = [in_tree(file, level, tree) for file in files if file.old_id and not file.creates]
    return bool(hashed) and all(file.old in tree and has_id(tree[file.old], file.old_id) for file in hashed)


def _refuse_coincidence(files: Sequence[FileDiff], level: int, stack: Snapshot, lower: Snapshot) -> None:
    """Other patches may have pushed look-alike lines to just the numbers that the diff names."""
    for file in (in_tree(file, level, stack) for file in files):
        ours, theirs = stack.get(file.old), lower.get(file.old)
        if not ours or not theirs or ours.data == theirs.data:
            continue
        target = TargetFile(file.old, ours.data)
        vague = [hunk for hunk in file.hunks if not hunk.old or len(target.places(hunk.old)) > 1]
        if not vague or not _fits_exactly(files, level, lower):
            continue
        splices = diff_lines(split_lines(theirs.data), target.lines)
        for hunk in vague:
            if sum(len(s.lines) - (s.end - s.start) for s in splices if s.end <= hunk.start):
                message = (
                    f"line {hunk.start + 1} of {file.old} fits this hunk both with and without the other"
                )
                message += " patches, and is not the same line"
                hint = "if the diffs build on each other, list them in a `series`; else give it more context"
                raise Ambiguous([Problem(message, hunk.place, hint, kind="ambiguous")])


def _fits_exactly(files: Sequence[FileDiff], level: int, tree: Snapshot) -> bool:
    try:
        apply_diff(files, level, tree, OffsetLimit.STATED)
    except Finding:
        return False
    return True
