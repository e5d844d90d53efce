"""Several runs in one process, for a device that takes seconds to start. A batch goes on while they pass."""

from __future__ import annotations

import ctypes
import gc
import math
import os
import pickle
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from patchkit.difftest.driver.job import Channel
from patchkit.difftest.processes import LOG, Launch, ProcessExit, read_log, run_all
from patchkit.difftest.runs import RunOutcome

_MEMBERS = "members"


def run_batched(launches: Sequence[Launch], jobs: int) -> Iterator[tuple[int, ProcessExit]]:
    """As `run_all`. What follows a run that did not pass starts again, in a process that is not spoiled."""
    groups = _groups(launches)
    while groups:
        ways = max(1, jobs // len(groups))
        batches = [group[start::ways] for group in groups for start in range(min(ways, len(group)))]
        groups = []
        with tempfile.TemporaryDirectory(prefix="patchkit-", dir=launches[0].folder.parent) as scratch:
            processes = [
                _as_one([launches[index] for index in batch], Path(scratch, str(number)))
                for number, batch in enumerate(batches)
            ]
            for number, ended in run_all(processes, jobs):
                batch = batches[number]
                if len(batch) == 1:
                    yield batch[0], ended
                    continue
                *passed, last = [i for i in batch if (launches[i].folder / LOG).exists()] or batch[:1]
                for index in passed:
                    folder = launches[index].folder
                    yield index, ProcessExit(0, read_log(folder), folder=folder)
                timed_out = ended.timed_out or ended.status == -signal.SIGALRM
                folder = launches[last].folder
                yield last, ProcessExit(ended.status, ended.log + read_log(folder), timed_out, folder)
                groups += filter(None, [batch[len(passed) + 1 :]])


def _groups(launches: Sequence[Launch]) -> list[list[int]]:
    """Those that may share a process. Repeats of a case do not, so rounds of timings still take turns."""
    groups = defaultdict(list)
    seen: Counter[object] = Counter()
    for index, launch in enumerate(launches):
        job = Channel(launch.folder).job()
        seen[job.case.id, job.build] += 1
        key = job.build, frozenset(launch.env.items()), seen[job.case.id, job.build]
        groups[index if launch.command else key].append(index)
    return list(groups.values())


def _as_one(members: list[Launch], folder: Path) -> Launch:
    if len(members) == 1:
        return members[0]
    folder.mkdir()
    (folder / _MEMBERS).write_bytes(pickle.dumps(members))
    return Launch(folder, members[0].env, sum(item.timeout for item in members), function=f"{__name__}:main")


def main(folder: Path) -> None:
    from patchkit.difftest.driver import worker

    for launch in pickle.loads((folder / _MEMBERS).read_bytes()):
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        with (launch.folder / LOG).open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        (launch.folder / "work").mkdir()
        os.chdir(launch.folder / "work")
        signal.alarm(math.ceil(launch.timeout))  # with no handler, it ends even a process that hangs in C
        worker.main(launch.folder)
        signal.alarm(0)
        reply = Channel(launch.folder).reply()
        if not reply or reply.run.outcome is not RunOutcome.PASS:
            return
        gc.collect()  # the last case's arrays
