"""Real processes, on cases that need no build."""

import os
import signal

from patchkit.difftest.catalog import Catalog
from patchkit.difftest.driver.job import Channel, Job
from patchkit.difftest.processes import Launch
from patchkit.difftest.running.batches import run_batched
from patchkit.difftest.target import Device
from patchkit.difftest.trees import Build

CASES = """
import os, signal
from patchkit.verify import case

@case(does=["pass", "pass too", "wrong", "abort", "pass after", "alarm", "last"])
def act(g, does):
    print(does, "in", os.getpid(), flush=does in ("abort", "alarm"))
    if does == "abort":
        os.abort()
    if does == "alarm":  # as if its time, which was set, had run out
        assert 0 < signal.alarm(0) <= 60
        signal.raise_signal(signal.SIGALRM)
    g.check(does != "wrong", "it is wrong")
"""


def run(folder, tasks):
    """Each task's exit, its reply, and the number of its process. A task is a case's index and a build."""
    (folder / "act.py").write_text(CASES)
    cases, launches = Catalog(folder).cases, []
    for number, (index, build) in enumerate(tasks):
        place = folder / str(number)
        place.mkdir()
        Channel(place).send(Job(cases[index], folder, "any", Device.session, "", Build(folder / build)))
        launches.append(Launch(place, dict(os.environ), 60, function="patchkit.difftest.driver.worker:main"))
    exits = sorted(run_batched(launches, 1))
    assert [index for index, _ in exits] == [*range(len(tasks))]
    pids = [ended.log.split()[-1] for _, ended in exits]
    processes = [[*dict.fromkeys(pids)].index(pid) for pid in pids]
    return [ended for _, ended in exits], [Channel(item.folder).reply() for item in launches], processes


def test_a_batch_goes_on_while_cases_pass_and_each_keeps_its_own_log_and_end(tmp_path):
    exits, replies, processes = run(tmp_path, [(index, "stock") for index in range(7)])
    assert processes == [0, 0, 0, 1, 2, 2, 3]
    assert [ended.log.rpartition(" in ")[0] for ended in exits] == [
        *("pass", "pass too", "wrong", "abort", "pass after", "alarm", "last")
    ]
    assert [ended.status for ended in exits] == [0, 0, 0, -signal.SIGABRT, 0, -signal.SIGALRM, 0]
    assert [ended.timed_out for ended in exits] == [index == 5 for index in range(7)]
    assert [reply and reply.run.outcome.value for reply in replies] == [
        *("pass", "pass", "wrong", None, "pass", None, "pass")
    ]


def test_builds_never_share_a_process_nor_do_rounds_of_timing(tmp_path):
    tasks = [(index, build) for index in (0, 1) for _ in range(2) for build in ("stock", "patched")]
    assert run(tmp_path, tasks)[2] == [0, 1, 2, 3, 0, 1, 2, 3]
