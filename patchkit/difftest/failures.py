"""How a run failed, in a form that is equal for failures of one cause."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum

from patchkit.difftest.runs import CaseRun, Cause, RunOutcome

_ABORT = re.compile(r"^(?:\S*/)?([\w.-]+\.\w+:\d+): (.+)", re.MULTILINE)  # as ggml_abort prints it
_DEVICE_ERROR = re.compile(r"CUDA error: .+")
_OF_MEMORY = re.compile(r"Segmentation|Bus error|malloc|free\(\)|corrupt|munmap|stack smashing")


class Kind(IntEnum):
    """The most serious first."""

    WRONG_VALUES = 0
    MEMORY_FAULT = 1
    ABORT = 2
    REFUSAL = 3
    INVALID = 4  # ggml's constructor does not accept the graph
    NONE = 5


@dataclass(frozen=True)
class Symptom:
    # With one bad index, the sizes decide whether values come out wrong or memory is hit. So those are equal.
    site: str
    kind: Kind = field(compare=False)
    words: str = field(compare=False)
    line: str = field(default="", compare=False)  # of the source, where that tells the cause
    has_message: bool = field(default=False, compare=False)  # the backend failed, and said why

    @property
    def is_failure(self) -> bool:
        return self.kind <= Kind.ABORT


def symptom_of(run: CaseRun) -> Symptom:
    if run.outcome is RunOutcome.PASS:
        return Symptom("pass", Kind.NONE, "right values")
    if run.outcome is RunOutcome.NOT_RUN:
        return Symptom("not run", Kind.NONE, run.reason)
    if run.outcome is RunOutcome.UNSUPPORTED:
        return Symptom("refusal", Kind.REFUSAL, "a refusal")
    if run.faults:
        fault = run.faults[0]
        return Symptom(f"{fault.kind} in {fault.line.file}", Kind.MEMORY_FAULT, str(fault), line=str(fault))
    if run.cause is Cause.TIMEOUT:
        return Symptom("hang", Kind.ABORT, "a hang")
    if run.cause is Cause.STRAY_WRITE:
        return Symptom("", Kind.MEMORY_FAULT, "a write outside its output")
    if run.outcome is RunOutcome.WRONG or (run.outcome is RunOutcome.FLAKY and run.error_map):
        return Symptom("", Kind.WRONG_VALUES, "wrong values")
    abort = _ABORT.search(run.detail)
    if not run.ops:
        return Symptom(abort[1] if abort else "invalid", Kind.INVALID, "an invalid graph")
    if abort:
        message = error[0] if (error := _DEVICE_ERROR.search(run.detail)) else abort[2]
        site, words = f"{abort[1]} {error[0] if error else ''}", f"an abort at {abort[1]} ({message})"
        # A device's errors all come out at one line of the host's code.
        return Symptom(site, Kind.ABORT, words, line="" if error else abort[1])
    if _OF_MEMORY.search(run.detail):
        return Symptom("", Kind.MEMORY_FAULT, "a bad access to memory")
    message = run.detail.splitlines()[-1].strip()
    site = re.sub(r"[\d_]+|\[.*\]", "", message)
    return Symptom(site, Kind.ABORT, f"a failure ({message[:120]})", has_message=True)
