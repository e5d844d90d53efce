"""The result of `apply`."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.cli import apply_cache
from patchkit.cli.render import sync, terminal
from patchkit.core.messages import count
from patchkit.ops.apply import ApplyResult


def show(result: ApplyResult) -> None:
    notes = "".join(map(terminal.note, _notes(result)))
    summary = terminal.show(result, _text)
    if result.inputs:
        apply_cache.store([*result.inputs], notes, summary)


def _notes(result: ApplyResult) -> Iterator[str]:
    for name in result.parked:
        yield f"note: {name} is parked, so it is not applied"
    if files := result.untracked:
        yield f"note: left {count(len(files), 'file')} added by hand, such as {files[0]}"


def _text(result: ApplyResult) -> str:
    return sync.text(result, f"{count(result.hunks, 'hunk')} of {count(len(result.patches), 'patch')}")
