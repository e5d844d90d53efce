"""Real processes under a stand-in that, like compute-sanitizer, exits 255 however its target died."""

from dataclasses import replace

import pytest
from support import write_files

from patchkit.core.errors import CannotRun
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.cuda import sanitizer
from patchkit.difftest.trees import Build

CASE = """
import ctypes, os, signal
from patchkit.verify import case

@case(sanitize=True, timeout={timeout})
def act(g):
    with g.under_test():
        {does}
    g.check(True, "")
"""
BANNER = '#!/bin/sh\necho "========= COMPUTE-SANITIZER"\n'
RUNS = """\
"$@" || { echo "========= Error: process didn't terminate successfully"; status=255; }
echo "========= ERROR SUMMARY: 0 errors"
exit $status
"""


@pytest.fixture
def watch(tmp_path):
    def run(does, tool=BANNER + RUNS, timeout=60):
        write_files(tmp_path, {"act.py": CASE.format(does=does, timeout=timeout), "tool": tool})
        (tmp_path / "tool").chmod(0o755)
        [case] = Catalog(tmp_path).cases
        watching = replace(sanitizer.SANITIZER, prefixes=lambda: [[str(tmp_path / "tool")]])
        target = Target("any", None, Device(), in_processes, sanitizer=watching)
        return Runner(tmp_path).run(target, [(case, Build(tmp_path))])[0]

    return run


@pytest.mark.parametrize(
    ("does", "outcome", "detail"),
    [
        ("pass", "pass", ""),
        ("os.abort()", "crash", "Abort"),
        ("ctypes.string_at(0)", "crash", "Segmentation fault"),
        ("ctypes.CDLL(None).exit(1)", "crash", "exit status"),
    ],
)
def test_a_death_of_its_own_is_a_crash(watch, does, outcome, detail):
    run = watch(does)
    assert run.outcome.value == outcome and run.detail.startswith(detail)


@pytest.mark.parametrize("whom", ["os.getpid()", "-os.getpgid(0)"])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP"])
def test_a_kill_is_no_outcome(watch, whom, name):
    with pytest.raises(CannotRun, match="killed from outside"):
        watch(f"os.kill({whom}, signal.{name})")


def test_a_sanitizer_that_gives_up_midway_checked_nothing(watch):
    run = watch("print('========= Internal Sanitizer Error', flush=True); signal.raise_signal(9)")
    assert (run.outcome.value, "Internal Sanitizer Error" in run.detail) == ("not run", True)


@pytest.mark.parametrize(
    ("tool", "said"),
    [
        (BANNER + 'echo "========= Error launching target app."; exit 1', "Error launching target app."),
        ("#!/bin/sh\nexit 0", "exit status 0"),
        ("#!/bin/sh\nkill -SEGV $$", "Segmentation fault"),
        ("#!/bin/sh\nsleep 60", "no answer in time"),
        ("#!/no/such/shell\n", "No such file"),
    ],
)
def test_a_sanitizer_that_cannot_start_the_case_leaves_it_not_run(watch, tool, said):
    run = watch("pass", tool, timeout=0.05 if "sleep" in tool else 60)
    assert run.outcome.value == "not run"
    assert run.detail.startswith("the sanitizer could not start it") and said in run.detail
