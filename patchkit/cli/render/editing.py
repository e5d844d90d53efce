"""What `capture`, `assign` or `import --branch` changed in the patches."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.cli.render import terminal
from patchkit.core.messages import count
from patchkit.core.model import Delete, Hunk, Rename
from patchkit.ops.common.editing import EditResult, PatchChange, first_few


def text(result: EditResult) -> str:
    lines = []
    for change in result.patches:
        lines.append(f"{change.new.name}: {'; '.join(_differences(change)) or 'hunks reordered'}")
        # A stray file is easily taken by accident, so these are named.
        lines += [f"  {line}" for line in first_few([*map(_file_action, change.new_file_hunks)])]
    summary = "\n".join(lines) or "no patch changed"
    return f"{summary}\n{terminal.DRY_RUN}" if result.dry_run else summary


def _differences(change: PatchChange) -> Iterator[str]:
    old, new = change.old, change.new
    yield from (f"{count(number, 'hunk')} {verb}" for verb, number in change.counts.items() if number)
    for key, was, now in (("requires", old.requires, new.requires), ("after", old.after, new.after)):
        if added := [name for name in now if name not in was]:
            yield f"now {key} {', '.join(added)}"
        if dropped := [name for name in was if name not in now]:
            yield f"no longer {key} {', '.join(dropped)}"
    if cases := [name for name in new.cases if name not in old.cases]:
        yield f"{count(len(cases), 'case')} added"
    if old.subject and (old.subject, old.body) != (new.subject, new.body):
        yield "reworded"
    if old.parked and not new.parked:
        yield "no longer parked"
    if old.hunks and not new.hunks:
        yield "deleted, as it has no hunks left"


def _file_action(hunk: Hunk) -> str:
    if isinstance(hunk, Rename):
        return f"renames {hunk.file} to {hunk.to}"
    return f"{'deletes' if isinstance(hunk, Delete) else 'creates'} {hunk.file}"
