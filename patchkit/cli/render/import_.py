"""The result of `import`."""

from __future__ import annotations

from collections.abc import Iterator

from patchkit.cli.render import editing, terminal
from patchkit.core.messages import count
from patchkit.core.model import UNASSIGNED, Patch, Status
from patchkit.ops.import_ import BranchImportResult, ForkImportResult, ImportResult

_SKIPPED = {
    "upstream": "upstream has it",
    "reverted": "a later commit reverts it",
    "revert": "it reverts a skipped commit",
    "conflict": "it conflicts with a merge in {}",
    "redundant": "the tree has its result without it",
    "undone": "its changes do not last to the tip",
    "empty": "it changes no file of the tree",
}


def text(result: ImportResult | BranchImportResult) -> str:
    if isinstance(result, BranchImportResult):
        return editing.text(result)
    named = [patch for patch in result.patches if patch.name != UNASSIGNED]
    hunks = count(sum(len(patch.hunks) for patch in named), "hunk")
    summary = f"{'would import' if result.dry_run else 'imported'} {hunks} in {count(len(named), 'patch')}"
    if waiting := sum(len(patch.hunks) for patch in result.patches if patch.name == UNASSIGNED):
        summary += f"; unassigned.toml has {count(waiting, 'hunk')} for `patchkit assign`"
    rows = [_row(patch, patch.name in result.replaced) for patch in result.patches]
    commits = _commit_lines(result) if isinstance(result, ForkImportResult) else ()
    return "\n".join(filter(None, (terminal.table(rows), *commits, summary)))


def _commit_lines(result: ForkImportResult) -> Iterator[str]:
    for commit in result.commits:
        files = ", ".join(commit.conflicts)
        if not commit.patch:
            yield f"skipped {commit.entry.title}: {_SKIPPED[commit.outcome].format(files)}"
        elif files:
            yield f"review: {commit.patch}: part of it conflicts with a merge in {files}"


def _row(patch: Patch, is_replaced: bool) -> tuple[str, ...]:
    files = {hunk.file for hunk in patch.hunks}
    where = min(files) if len(files) == 1 else count(len(files), "file")
    remarks = ["replaced"] if is_replaced else []
    if patch.status is not Status.PENDING:
        remarks.append(patch.status.value)
    if patch.requires:
        remarks.append(f"requires {', '.join(patch.requires)}")
    return patch.name, f"{count(len(patch.hunks), 'hunk')} in {where}", "; ".join(remarks)
