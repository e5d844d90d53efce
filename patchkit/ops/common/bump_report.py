"""`bump --report`: the text of the update's pull request, in GitHub's Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from patchkit.core.carry.results import PatchResult
from patchkit.core.messages import count
from patchkit.core.urls import without_logins
from patchkit.ops.common.bump_result import BumpResult, patch_outcome
from patchkit.ops.common.carrying import new_place, old_place, tally_text
from patchkit.reports.markdown import literal

_MOST_ITEMS = 50  # GitHub limits the length of a description


def bump_report(name: str, bump: BumpResult) -> str:
    def patches(*outcomes: str) -> Iterator[str]:
        return (_patch(bump, it) for it in bump.patches if patch_outcome(it) in outcomes)

    verdicts = bump.verification.patches if bump.verification else ()
    others = (it for it in bump.problems if it.kind not in ("conflict", "review"))
    sections = {
        "Parked" if bump.written else "Stopping the bump": patches("conflict", "review", "waiting"),
        "Problems": (literal(without_logins(it.message)) for it in others),
        "Still parked": map(literal, bump.still_parked),
        "Accepted without proof": _accepted(bump),
        "Reverted upstream, or rewritten": map(literal, bump.reverted),
        "Merged earlier, and not known to be in the new upstream": map(literal, bump.lost),
        "Merged upstream": patches("merged"),
        "Carried": patches("carried"),
        "Verdicts on the new upstream": (f"{literal(it.name)}: {it.verdict.value}" for it in verdicts),
        "Files entering the tree": map(literal, bump.tree.entering),
        "Files leaving the tree": map(literal, bump.tree.leaving),
    }
    parts = [*_opening(name, bump), *(_section(title, items) for title, items in sections.items())]
    return "\n\n".join(filter(None, parts)) + "\n"


def _opening(name: str, bump: BumpResult) -> Iterator[str]:
    yield f"Update {literal(name)} from {literal(bump.old)} to {literal(bump.new)}."
    if not bump.written:
        yield "This was a dry run." if bump.dry_run else "**The bump stopped, and wrote nothing.**"
    if stop := bump.stopped_by:
        yield (
            f"Upstream has {count(stop.left, 'more commit')}. The first, {literal(stop.entry.title)}, "
            f"stops {', '.join(map(literal, stop.patches))}."
        )
    if not bump.verification:
        yield "Nothing was built or tested."


def _patch(bump: BumpResult, result: PatchResult) -> str:
    waits = f", and waits for {', '.join(map(literal, result.waits_for))}" if result.waits_for else ""
    notes = [
        f"{it.outcome.value} at {literal(old_place(it))}: {literal(it.note)}" for it in result.stuck_hunks
    ]
    notes += (f"upstream's commit {literal(it.title)}" for it in map(bump.commit_behind, result.hunks) if it)
    return "\n  - ".join(
        [f"{literal(result.patch.name)}: {tally_text(result.hunks)}{waits}", *dict.fromkeys(notes)]
    )


def _accepted(bump: BumpResult) -> Iterator[str]:
    for result in bump.patches:
        for hunk in (it for it in result.hunks if it.note and not it.is_stuck):
            yield f"{literal(result.patch.name)} at {literal(new_place(hunk))}: {literal(hunk.note)}"


def _section(title: str, items: Iterable[str]) -> str:
    rows = [f"- {item}" for item in items]
    more = [f"- and {len(rows) - _MOST_ITEMS} more"] if len(rows) > _MOST_ITEMS else []
    return "\n".join([f"### {title} ({len(rows)})\n", *rows[:_MOST_ITEMS], *more]) if rows else ""
