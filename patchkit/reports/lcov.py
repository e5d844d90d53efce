"""The coverage of the hunks as an LCOV tracefile, by the lines of the tree with every patch applied."""

from __future__ import annotations

from patchkit.difftest.runs import LineStatus
from patchkit.verify.results import VerifyReport


def document(report: VerifyReport) -> str:
    files: dict[str, dict[int, int]] = {}
    for line in (line for hunk in report.coverage or () for line in hunk.lines):
        if line.in_tree and line.status in (LineStatus.RUN, LineStatus.MISSED):
            files.setdefault(line.in_tree.file, {})[line.in_tree.line] = int(line.status is LineStatus.RUN)
    records = []
    for path, hits in sorted(files.items()):
        records += ["TN:", f"SF:{path}", *(f"DA:{number},{hit}" for number, hit in sorted(hits.items()))]
        records += [f"LF:{len(hits)}", f"LH:{sum(hits.values())}", "end_of_record"]
    return "".join(f"{record}\n" for record in records)
