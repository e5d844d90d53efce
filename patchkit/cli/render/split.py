"""The result of `split`."""

from __future__ import annotations

from patchkit.branches.split import Branch
from patchkit.cli.render import terminal
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.split import SplitResult


def text(result: SplitResult) -> str:
    def row(it: Branch) -> list[object]:
        ran = ["failed" if result.statuses[it.name] else "passed"] if result.statuses else []
        return [it.name, it.new[:9], it.action, *ran, len(it.patch.hunks), ", ".join(it.on)]

    headers = ["branch", "commit", "", *(["run"] if result.statuses else []), "hunks", "on top of"]
    lines = [terminal.table(map(row, result.branches), headers)] if result.branches else []
    lines += [f"skipped {name}: {why}" for name, why in result.skipped.items()]
    where = f"in {from_cwd(result.repository)}, from {result.base[:9]}"
    lines.append(f"would be {where}" if result.dry_run else where)
    return "\n".join(
        [*lines, f"{result.hunks}/{result.hunks} hunks assigned to {len(result.branches)} branches"]
    )
