"""Runs one case: `python -m patchkit.verify.driver.worker FOLDER`."""

from __future__ import annotations

import signal
import sys
from dataclasses import replace
from pathlib import Path

from patchkit.verify.cases import catalog
from patchkit.verify.cases.declaration import parameter_sets
from patchkit.verify.driver.exit_status import record_exit
from patchkit.verify.driver.job import Channel, Reply
from patchkit.verify.driver.reads import watch_reads
from patchkit.verify.driver.session import StopRun
from patchkit.verify.results import CaseRun, RunOutcome


def main(folder: Path) -> None:
    channel = Channel(folder)
    job = channel.job()
    if job.sanitized:
        record_exit(folder)
    watch_reads(job.kernels, channel.note_read)
    try:
        function = catalog.load(Path(job.case.place.file), job.kernels)[job.case.name]
        parameters, _ = parameter_sets(function)[job.case.index]
        session = job.session()(job, channel)
        try:
            session.open()
            function(session, **parameters)
            session.finish()
            run = replace(session.so_far, outcome=RunOutcome.PASS)
        except StopRun as ended:
            run = replace(session.so_far, outcome=ended.outcome, detail=ended.detail)
        channel.answer(Reply(run, finished=True))
    except (Exception, SystemExit) as error:
        problem = catalog.problem_in(error, job.kernels, job.case.place)
        known = channel.reply()
        channel.answer(
            Reply(known.run if known else CaseRun(RunOutcome.NOT_RUN), finished=True, problem=problem)
        )
    if job.instrumented:
        signal.raise_signal(signal.SIGTERM)  # it makes coverage/dump.c write the counters


if __name__ == "__main__":
    main(Path(sys.argv[1]))
