"""A run counts only on the device that its case asked for."""

from pathlib import Path

import pytest

from patchkit.core.errors import Place
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.targets.openvino import check_device
from patchkit.difftest.trees import Build

FALLBACK = "GGML OpenVINO Backend: device GPU is not available, fallback to CPU\n"


def review(outcome, log):
    case = Case("example", {}, CaseOptions(device="GPU"), Place("example.py"), 0)
    return check_device(
        Job(case, Path(), "openvino", "", "", Build(Path())), CaseRun(outcome), ProcessExit(0, log)
    )


@pytest.mark.parametrize("outcome", [RunOutcome.PASS, RunOutcome.WRONG, RunOutcome.CRASH])
@pytest.mark.parametrize("log", [FALLBACK, "OpenVINO: using device CPU\n"])
def test_a_gpu_that_became_the_cpu_is_not_run(outcome, log):
    assert review(outcome, log).outcome is RunOutcome.NOT_RUN


def test_a_gpu_that_was_used_is_named():
    assert review(RunOutcome.WRONG, "OpenVINO: using device GPU\n") == CaseRun(
        RunOutcome.WRONG, device="OpenVINO GPU"
    )
