"""What the emulator saw while a program ran."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

REPORT_VARIABLE = "PATCHKIT_EMULATOR_REPORT"  # names the file to write
COUNTS_VARIABLE, COVERAGE_VARIABLE = "PATCHKIT_EMULATOR_COUNTS", "PATCHKIT_EMULATOR_COVERAGE"  # "1" for on
SPARSE_VARIABLE = "PATCHKIT_EMULATOR_SPARSE"  # while it is set, allocations may exceed the memory
REUSE_VARIABLE = "PATCHKIT_EMULATOR_REUSE"  # "1" gives a freed address to a later allocation
OUTER_REPORT_VARIABLE = "PATCHKIT_EMULATOR_OUTER_REPORT"  # `emulate` adds its report to that file
ALLOW_VARIABLE = "PATCHKIT_EMULATOR_ALLOW_UNCHECKED"  # "1" for on
REPORT_FILE = "emulator.jsonl"
UNDECIDED = "undecided"  # the kind of a lack that kept a check from being made, and let the program go on
UNCHECKED = "unchecked"  # likewise, and the user can accept it
_LIBRARY = re.compile(r"(.*?)/(cccl/)?(cub/|cooperative_groups)")  # whose flags are right in any order
_NO_LAUNCHER = re.compile(r"(.*/)?(ldconfig(\.real)?|ld-linux[^/]*)")  # statically linked parts of glibc
_DOUBT = "a way to tell whether the host polls a flag: it reads once what a kernel writes, and has not waited"

Location = tuple[tuple[str, int], ...]  # files and lines: an instruction's own, then each caller's


@dataclass(frozen=True)
class Event:
    message: str
    location: Location = ()
    kind: str = ""  # of a fault: race, out-of-bounds, misaligned, barrier, trap or launch
    other: Location = ()  # the second access of a race, or where other threads wait


class Executed(NamedTuple):
    file: str
    line: int
    kernel: str
    outcome: str = ""  # of a comparison on that line


class Counts(NamedTuple):
    """native/counts.h says what each is."""

    instructions: int = 0
    sectors: int = 0
    bank_conflicts: int = 0
    barriers: int = 0


@dataclass
class Program:
    """One run of a program that has kernels, or that calls CUDA."""

    name: str
    # Of: called CUDA, registered kernels, asked about the device, worked (a copy will do), launched a kernel.
    deeds: set[str] = field(default_factory=set)
    precedes_nvcc: bool = False

    @property
    def may_have_skipped(self) -> bool:
        """A build may ask too, in order to compile for the device. Its program has no kernels."""
        is_of_build = self.precedes_nvcc and "registered" not in self.deeds
        return "asked" in self.deeds and "worked" not in self.deeds and not is_of_build


@dataclass
class Report:
    faults: list[Event] = field(default_factory=list)
    # Kernels that trapped, and refused launches whose error nobody fetched. ggml stops at these by itself.
    failures: list[Event] = field(default_factory=list)
    lacking: Event | None = None  # what ended the program, or kept a check from being made
    programs: dict[str, Program] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # programs that may have, in a command that passed
    has_program_outside: bool = False  # one was started without the emulator
    defect: str = ""  # the emulator's own
    was_busy: bool = False  # the program ended while the emulator was at work
    has_invented_times: bool = False
    accepted: list[Event] = field(default_factory=list)  # what is unchecked, with the user's leave
    unloaded: list[str] = field(default_factory=list)  # programs that can start others without the emulator
    refused: dict[int, str] = field(
        default_factory=dict
    )  # each thread's first call whose error it never fetched
    kernels: list[str] = field(default_factory=list)  # those that were launched, by their symbols
    executed: set[Executed] = field(default_factory=set)
    counts: list[Counts] = field(default_factory=list)  # for each launch


def read_report(path: Path) -> Report:
    report, depth, doubts = Report(), 0, 0
    refused: dict[int, list[Event]] = {}  # by the host's thread
    unchecked: list[Event] = []
    starting: dict[int, str] = {}  # by process
    loaded: set[int] = set()
    for line in path.read_text("utf-8", "replace").splitlines() if path.exists() else ():
        fields = json.loads(line)
        name = fields["event"]
        depth += (name == "enter") - (name == "leave")
        doubts += (name == "doubted") - (name == "settled")
        if name == "fault":
            report.faults.append(_event(fields))
        elif name == "failed":
            is_launch = fields["kind"] == "launch"
            (refused.setdefault(fields["thread"], []) if is_launch else report.failures).append(
                _event(fields)
            )
        elif name == "refused":
            report.refused.setdefault(fields["thread"], fields["name"])
        elif name == "noticed":
            report.refused.pop(fields["thread"], None)
            refused.pop(fields["thread"], None)
        elif name == "program":
            report.programs.setdefault(fields["id"], Program(fields["name"])).deeds.add(fields["deed"])
        elif name == "compiled":
            for program in report.programs.values():
                program.precedes_nvcc = True
        elif name == "skipped":
            report.skipped.append(fields["name"])
        elif name == "outside":
            report.has_program_outside = True
        elif name == "lacks":
            report.lacking = report.lacking or _event(fields)
        elif name == "launched":
            report.kernels.append(fields["kernel"])
        elif name == "times":
            report.has_invented_times = True
        elif name in (UNCHECKED, "accepted") and not _is_in_library((event := _event(fields)).location):
            (unchecked if name == UNCHECKED else report.accepted).append(replace(event, kind=UNCHECKED))
        elif name == "starting" or (name == "spawned" and fields["id"] not in loaded):
            starting[fields["id"]] = fields["name"]
        elif name == "loaded":
            loaded.add(fields["id"])
            starting.pop(fields["id"], None)
        elif name == "executed":
            for text in fields["texts"]:
                frames, outcome = text.values() if isinstance(text, dict) else (text, "")
                report.executed.update(
                    Executed(file, line, fields["kernel"], outcome) for file, line in frames
                )
        elif name == "counts":
            report.counts.append(Counts(*fields["counts"]))
        elif name == "defect":
            report.defect = fields["message"]
    report.failures += [event for events in refused.values() for event in events]
    report.was_busy = depth > 0
    report.lacking = report.lacking or (Event(_DOUBT, kind=UNDECIDED) if doubts else None)
    report.lacking = report.lacking or next(iter(unchecked), None)
    report.unloaded = sorted({it for it in starting.values() if not _NO_LAUNCHER.fullmatch(it)})
    return report


def add_event(path: Path, event: str, **fields: object) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


def add_gaps(path: Path, allows_unchecked: bool) -> None:
    """For a command that has passed."""
    report = read_report(path)
    for it in report.programs.values():
        if it.may_have_skipped:
            add_event(path, "skipped", name=it.name)
    lacking = [f"a way to follow {it}, which the command left running" for it in _running(path)] or [
        f"a way to follow what {it} starts: that did not load the emulator, as if statically linked or in Go"
        for it in report.unloaded
    ]
    # Only a warning, since a test may provoke errors and check each result.
    for call in report.refused.values():
        lacks = f"a way to tell whether the program noticed the failure of {call}"
        add_event(path, "accepted", message=lacks)
    for message in lacking:
        add_event(path, "accepted" if allows_unchecked else UNCHECKED, message=message)


def _running(report: Path) -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"{REPORT_VARIABLE}={report}\0".encode() in (process / "environ").read_bytes():
                yield (process / "comm").read_text("utf-8", "replace").strip()


def _is_in_library(location: Location) -> bool:
    """A function of the user's that the library calls is not."""
    files = [file for file, _ in location]
    found = next(filter(None, map(_LIBRARY.match, files)), None)
    return bool(found and all(it.startswith(found[1]) for it in files[: files.index(found.string)]))


def _event(fields: dict[str, Any]) -> Event:
    location, other = (tuple(map(tuple, fields.get(key, ()))) for key in ("location", "other"))
    return Event(fields["message"], location, fields.get("kind", ""), other)
