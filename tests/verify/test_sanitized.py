"""Real processes under a stand-in that, like compute-sanitizer, exits 255 however its target died."""

import pytest
from support import write_files

from patchkit.core.errors import CannotRun
from patchkit.verify.backends.base import Backend
from patchkit.verify.backends.cuda import sanitizer
from patchkit.verify.building.variants import Build
from patchkit.verify.cases.catalog import Catalog
from patchkit.verify.running.runner import Runner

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


class Watched(Backend):
    name, has_sanitizer = "any", True
    owns = build = None

    def __init__(self, tool):
        self.tool = tool

    def sanitizers(self):
        return [[str(self.tool)]]

    def interpret(self, case, run, ended):
        return sanitizer.interpret(run, ended)


@pytest.fixture
def watch(tmp_path):
    def run(does, tool=BANNER + RUNS, timeout=60):
        write_files(tmp_path, {"act.py": CASE.format(does=does, timeout=timeout), "tool": tool})
        (tmp_path / "tool").chmod(0o755)
        [case] = Catalog(tmp_path).cases
        return Runner(tmp_path).run(Watched(tmp_path / "tool"), [(case, Build(tmp_path))])[0]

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
