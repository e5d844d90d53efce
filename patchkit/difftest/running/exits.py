"""The outcome of a run, from what its process answered and how it ended."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun
from patchkit.difftest.building.includes import include_closure, included_on_disk
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.exit_status import true_status
from patchkit.difftest.driver.job import Channel, Job, Phase
from patchkit.difftest.processes import STOPPED_FROM_OUTSIDE, ProcessExit, last_lines
from patchkit.difftest.runs import CaseRun, Cause, RunOutcome
from patchkit.difftest.target import Target


def judge_sanitized_run(target: Target, job: Job, ended: ProcessExit) -> CaseRun:
    """`ended` is the sanitizer's end, and not the case's."""
    channel = Channel(ended.folder)
    reply = channel.reply()
    if (reply and reply.finished) or (ended.status in STOPPED_FROM_OUTSIDE and not ended.timed_out):
        return judge_run(target, job, ended)
    if channel.phase() is Phase.STARTING:
        said = "no answer in time" if ended.timed_out else last_lines(ended.log, 1).strip("= ") or ended.cause
        return CaseRun(RunOutcome.NOT_RUN, f"the sanitizer could not start it: {said}")
    ended = replace(ended, status=true_status(channel.folder, ended.status))
    try:
        return judge_run(target, job, ended)
    except CannotRun:
        run = apply_checkers(target, job, CaseRun(RunOutcome.CRASH), ended)
        if run.outcome is RunOutcome.NOT_RUN:  # the sanitizer says that it gave up
            return run
        raise


def apply_checkers(target: Target, job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    first = [target.sanitizer.checker] if target.sanitizer and job.sanitized else []
    for checker in (*first, *target.checkers):
        if (run := checker(job, run, ended)).needs:
            break
    return run


def judge_run(target: Target, job: Job, ended: ProcessExit) -> CaseRun:
    case, channel = job.case, Channel(ended.folder)
    if case.options.preload and "cannot be preloaded" in ended.log:  # the loader only warns
        message = f"{case.id}: {case.options.preload} was not loaded"
        raise CannotRun(message, case.place, detail=ended.log[:500])
    reply = channel.reply()
    run = reply.run if reply else CaseRun(RunOutcome.NOT_RUN)
    if reply and reply.problem:
        message = f"{case.id} on {target.name}: {reply.problem.message}"
        raise BadInput([replace(reply.problem, message=message)])
    if not (reply and reply.finished):
        has_computed = bool(run.ops) or not job.ggml_device
        detail = _describe_crash(case, channel.phase(), has_computed, ended)
        cause = Cause.TIMEOUT if ended.timed_out else None
        run = replace(run, outcome=RunOutcome.CRASH, detail=detail, cause=cause)
    if run.refused and not case.options.force and run.outcome is not RunOutcome.NOT_RUN:
        anyway = f"run anyway: {run.outcome.value}" + (f", {run.detail}" if run.detail else "")
        refused = f"supports_op refuses {run.refused}"
        run = replace(run, outcome=RunOutcome.UNSUPPORTED, detail=f"{refused}; {anyway}", headline=refused)
    run = replace(apply_checkers(target, job, run, ended), seconds=ended.seconds)
    if run.outcome is not RunOutcome.PASS and not (run.outcome is RunOutcome.WRONG and run.error_map):
        run = replace(run, error=None)  # it is that of checks passed on the way, and explains nothing
    if not case.options.preload:
        return replace(run, reads=channel.reads())
    device = f"a stand-in ({case.options.preload}){', emulated' if target.is_emulated else ''}"
    return replace(run, device=device, reads=channel.reads().union(_preload_sources(case)))


def _describe_crash(case: Case, phase: Phase, has_computed: bool, ended: ProcessExit) -> str:
    """How the code under test ended its process. Raises if something else did."""
    said = last_lines(ended.log)

    def fault(what: str, hint: str = "") -> CannotRun:
        return CannotRun(f"{case.id} {what}", case.place, hint, said)

    if ended.timed_out and phase is not Phase.INSIDE:
        raise fault("ran out of time outside the code under test", "give it longer, as in @case(timeout=600)")
    if ended.timed_out:
        return f"no answer in {case.options.timeout:g} s\n{said}".strip()
    if ended.status in STOPPED_FROM_OUTSIDE:
        raise fault("was killed from outside; is there enough memory?")
    # A kernel that spoils the heap may be found out only later, by a signal.
    if phase is Phase.STARTING or (phase is Phase.OUTSIDE and (ended.status >= 0 or not has_computed)):
        raise fault(f"ended outside the code under test: {ended.cause}")
    return f"{ended.cause}\n{said}".strip()


def _preload_sources(case: Case) -> set[str]:
    """The file, and the headers beside it that it includes."""
    return include_closure([str(Path(case.place.file).parent / case.options.preload)], included_on_disk)
