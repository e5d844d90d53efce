"""What the emulator saw while a program ran."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPORT_VARIABLE = "PATCHKIT_EMULATOR_REPORT"  # names the file to write
REPORT_FILE = "emulator.jsonl"

Location = tuple[tuple[str, int], ...]  # files and lines: an instruction's own, then each caller's


@dataclass(frozen=True)
class Event:
    message: str
    location: Location = ()
    kind: str = ""  # of a fault: race, out-of-bounds, misaligned or barrier
    other: Location = ()  # the second access of a race, or where other threads wait


@dataclass
class Report:
    faults: list[Event] = field(default_factory=list)
    lacking: Event | None = None  # what ended the program
    defect: str = ""  # the emulator's own
    was_busy: bool = False  # the program ended while the emulator was at work


def read_report(path: Path) -> Report:
    report, depth = Report(), 0
    for line in path.read_text("utf-8", "replace").splitlines() if path.exists() else ():
        fields = json.loads(line)
        name = fields["event"]
        depth += (name == "enter") - (name == "leave")
        if name == "fault":
            report.faults.append(_event(fields))
        elif name == "lacks":
            report.lacking = report.lacking or _event(fields)
        elif name == "defect":
            report.defect = fields["message"]
    report.was_busy = depth > 0
    return report


def _event(fields: dict[str, Any]) -> Event:
    location, other = (tuple(map(tuple, fields.get(key, ()))) for key in ("location", "other"))
    return Event(fields["message"], location, fields.get("kind", ""), other)
