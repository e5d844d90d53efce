"""What the end of a command says: of the code, of the command itself, or of the machine."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from patchkit.core.errors import CannotRun, Place
from patchkit.core.files import Snapshot
from patchkit.difftest.cases import Case
from patchkit.difftest.processes import STOPPED_FROM_OUTSIDE, ProcessExit, last_lines
from patchkit.difftest.runs import CaseRun, Cause, RunOutcome
from patchkit.difftest.targets.command.shared_files import mentions
from patchkit.difftest.tools import MACHINE_FAULTS, BuildFailed
from patchkit.difftest.trees import Variant

_SKIP, _UNTESTABLE = 77, 125  # by the conventions of Automake and of `git bisect run`
_CANNOT_EXECUTE = (126, 127)  # as the shell exits
# How make, ctest and the shell pass on that a child was killed.
_KILLED = re.compile(
    r"\*\*\* \[.*\] (Killed|Terminated|Error 137)$|Subprocess (killed|terminated)|^Killed$|\[code=137\]", re.M
)
# How ctest, unittest and pytest say that they ran nothing.
_NO_TEST = re.compile(
    r"^(No tests were found!|No test configuration file found|Ran 0 tests in |(=+ )?no tests ran in )",
    re.M,
)
_RAN_A_TEST = re.compile(r"\d% tests passed|^Ran [1-9]\d* tests? in|\b[1-9]\d* (passed|failed)", re.M)
# How make, ninja, ctest and Python say that what they were told to run is not there.
_NO_TARGET = re.compile(
    r"No rule to make target [`'][^']*'\. |ninja: error: unknown target|^Could not find executable "
    r"|^\S*python[\d.]*: (No module named|can't open file) |^ERROR: (file or directory )?not found: "
    r"|unittest\.loader\._FailedTest(?s:.*)^ModuleNotFoundError",
    re.M,
)
# In any runner's words, unless they count none. CMake says "skipped" of its own checks, after "--".
_SKIPPING = re.compile(
    r"^(?!-- ).*(?<!\b0 )\b(skip(ped|ping)?|xfail(ed)?|not run)\b(?![:= ]+0\b)", re.M | re.I
)
_SHOWN_LINES = 12


def check_build(ended: ProcessExit, place: Place | None, tree: Path, variant: Variant) -> None:
    """Raises BuildFailed where the sources may be at fault, and CannotRun where they cannot be."""
    what = f"the build of {variant.label}"
    if ended.timed_out:
        message = f"{what} timed out after {ended.seconds:.0f} s"
        raise CannotRun(message, place, "raise `build_timeout`", last_lines(ended.log))
    _check_machine(ended, what, place)
    if ended.status:
        why = "a command was not found or not executable" if ended.status in _CANNOT_EXECUTE else ended.cause
        raise BuildFailed(f"run `build`: {why}", _as_a_compilers_output(ended.log, tree, variant.tree))


def judge_test(
    ended: ProcessExit, case: Case, variant: Variant, parts: Mapping[str, RunOutcome], absent: Iterable[str]
) -> CaseRun:
    """`absent` are files that only the other side has. Raises where the machine is at fault."""
    said = last_lines(ended.log, _SHOWN_LINES)

    def run(outcome: RunOutcome, why: str, cause: Cause | None = None) -> CaseRun:
        return CaseRun(outcome, f"{why}\n{said}".strip(), parts=parts, cause=cause)

    if ended.timed_out:
        return run(RunOutcome.CRASH, f"timed out after {case.options.timeout:g} s", Cause.TIMEOUT)
    _check_machine(ended, f"the test {case.title} on {variant.label}", case.place)
    if missing := _what_is_missing(ended, parts, absent):
        return run(RunOutcome.UNSUPPORTED, missing, Cause.NO_TEST)
    if not ended.status:
        return CaseRun(RunOutcome.PASS, parts=parts, may_skip=bool(_SKIPPING.search(ended.log)))
    cause = Cause.UNTESTABLE if ended.status == _UNTESTABLE else None
    return run(RunOutcome.WRONG if ended.status > 0 else RunOutcome.CRASH, ended.cause, cause)


def _check_machine(ended: ProcessExit, what: str, place: Place | None) -> None:
    said = last_lines(ended.log)
    if ended.status in STOPPED_FROM_OUTSIDE or (ended.status and _KILLED.search(ended.log)):
        raise CannotRun(f"{what} was killed from outside; is there enough memory?", place, detail=said)
    if ended.status and (sign := next((it for it in MACHINE_FAULTS if it in ended.log), "")):
        raise CannotRun(f"the machine stopped {what}: {sign}", place, detail=said)


def _what_is_missing(ended: ProcessExit, parts: Mapping[str, RunOutcome], absent: Iterable[str]) -> str:
    if _NO_TEST.search(ended.log) and not _RAN_A_TEST.search(ended.log):
        return "the command found no test to run"
    if not ended.status:
        return "every test was skipped" if {*parts.values()} == {RunOutcome.NOT_RUN} else ""
    if ended.status == _SKIP:
        return "it skipped itself"
    if ended.status in _CANNOT_EXECUTE:
        return f"a command was not found or not executable: {last_lines(ended.log, 1) or ended.cause}"
    for path in absent:
        if mentions(ended.log, path):
            return f"{path} was not found"
    return "what the command names was not found" if _NO_TARGET.search(ended.log) else ""


def _as_a_compilers_output(log: str, tree: Path, files: Snapshot) -> str:
    """With each source under tree/, as it is in verify's own builds, so that an error finds its hunk."""

    def in_tree(found: re.Match[str]) -> str:
        return f"../tree/{found[1]}" if found[1] in files else found[0]

    log = re.sub(r"(?m)^(?:\.\.?/)*([^\s:()]+)(?=[:(]\d)", in_tree, log.replace(f"{tree}/", ""))
    log = log.replace("CMake Error at ", "CMake Error at tree/")
    return log if re.search(r"\b[Ee]rror\b|undefined", log) else last_lines(log, _SHOWN_LINES)
