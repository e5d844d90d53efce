"""The result of `incoming`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from patchkit.core.messages import count
from patchkit.core.picking.states import PickState
from patchkit.ops.incoming import IncomingCommit, IncomingResult

_LISTED = 4
_BY = {PickState.CARRIED: "by", PickState.CONFLICTS: "with"}


def text(result: IncomingResult) -> str:
    parts = []
    for title, is_fix in (("Fixes:", True), ("Other commits:", False)):
        if rows := [row for it in result.commits if it.is_fix is is_fix for row in _rows(it)]:
            parts.append("\n".join([title, *rows]))
    times = Counter(it.standing.state for it in result.commits)
    tally = ", ".join(f"{times[state]} {state.value}" for state in PickState if times[state])
    total = f"{count(len(result.commits), 'commit')} from {result.base[:9]} to {result.tip[:9]}"
    return "\n\n".join([*parts, f"{total}: {tally}" if tally else total])


def _rows(commit: IncomingCommit) -> Iterator[str]:
    standing, swept = commit.standing, commit.sweep
    yield f"  {standing.state.value:<10} {commit.entry.title}"
    notes = [f"{_BY[standing.state]} {_some(standing.patches)}"] if standing.patches else []
    notes += [f"after {_some([id[:9] for id in standing.needs])}"] if standing.needs else []
    if swept:
        verdict = f"{swept.verdict}: {swept.reason}" if swept.reason else swept.verdict
        notes.append(f"sweep{'' if swept.patched else ' without our patches'}: {verdict}")
        notes += [f"  it fixes {fault}" for fault in swept.faults]
    yield from (f"{'':<15}{note}" for note in notes)


def _some(words: Sequence[str]) -> str:
    more = f" and {len(words) - _LISTED} more" if len(words) > _LISTED else ""
    return ", ".join(words[:_LISTED]) + more
