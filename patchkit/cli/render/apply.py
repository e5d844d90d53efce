"""The result of `apply`."""

from __future__ import annotations

from patchkit.cli import apply_cache
from patchkit.cli.render import sync, terminal
from patchkit.core.messages import count
from patchkit.ops.apply import ApplyResult


def show(result: ApplyResult) -> None:
    summary = terminal.show(result, _text)
    if result.inputs:
        notes = "".join(f"{terminal.note_text(note)}\n" for note in result.notes)
        apply_cache.store([*result.inputs], notes, summary)


def _text(result: ApplyResult) -> str:
    summary = f"{count(result.hunks, 'hunk')} of {count(len(result.patches), 'patch')}"
    if result.options:
        summary += f" with {' and '.join(result.options)}"
    if result.left_out:
        summary += f" ({len(result.left_out)} optional left out)"
    return sync.text(result, summary)
