"""The result of `export`."""

from __future__ import annotations

from patchkit.core.messages import count
from patchkit.ops.export import ExportResult


def text(result: ExportResult) -> str:
    verb = "would export" if result.dry_run else "exported"
    return "\n".join(
        [*result.files.values(), f"{verb} {count(len(result.files), 'patch')} to {result.folder}"]
    )
