"""Runs one case: `python -m patchkit.difftest.driver.worker FOLDER`."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from patchkit.difftest import catalog
from patchkit.difftest.cases import parameter_sets
from patchkit.difftest.driver.exit_status import record_exit
from patchkit.difftest.driver.job import Channel, Job, Reply
from patchkit.difftest.driver.reads import watch_reads
from patchkit.difftest.driver.session import outcome_of
from patchkit.difftest.runs import CaseRun, RunOutcome


def main(folder: Path) -> None:
    channel = Channel(folder)
    job = channel.job()
    if job.sanitized:
        record_exit(folder)
    watch_reads(job.kernels, channel.note_read)
    try:
        function, session = _function(job), resolve_name(job.session)(job, channel)
        run = outcome_of(session, session.open, partial(function, session), session.finish)
        channel.answer(Reply(run, finished=True))
    except (Exception, SystemExit) as error:
        problem = catalog.problem_in(error, job.kernels, job.case.place)
        known = channel.reply() or Reply(CaseRun(RunOutcome.NOT_RUN))
        channel.answer(Reply(known.run, finished=True, problem=problem))
    if job.counters:
        signal.raise_signal(signal.SIGTERM)  # it makes building/dump.c write the counters


def _function(job: Job) -> Callable[..., object]:
    if job.case.graphs:
        from patchkit.difftest.driver.checking import run_graphs  # it brings every op's reference

        return run_graphs
    function = catalog.load(Path(job.case.place.file), job.kernels)[job.case.name]
    return partial(function, **parameter_sets(function)[job.case.index][0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
