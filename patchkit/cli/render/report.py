"""The result of `report`."""

from __future__ import annotations

from patchkit.ops.report import ReportResult


def text(result: ReportResult) -> str:
    if result.file is None:
        return result.markdown
    if result.written:
        return f"Wrote the table of {result.registry.name} into {result.file}"
    return f"The table of {result.registry.name} in {result.file} is up to date" if result.ok else ""
