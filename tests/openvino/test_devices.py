"""A run counts only on the device that its case asked for."""

import pytest

from patchkit.core.errors import Place
from patchkit.verify.backends.openvino import OpenVino
from patchkit.verify.cases import Case, Options
from patchkit.verify.processes import Exit
from patchkit.verify.results import Outcome, Run

FALLBACK = "GGML OpenVINO Backend: device GPU is not available, fallback to CPU\n"


def review(outcome, log):
    case = Case("example", {}, Options(device="GPU"), Place("example.py"), 0)
    return OpenVino().review(case, Run(outcome), Exit(0, log))


@pytest.mark.parametrize("outcome", [Outcome.PASS, Outcome.WRONG, Outcome.CRASH])
@pytest.mark.parametrize("log", [FALLBACK, "OpenVINO: using device CPU\n"])
def test_a_gpu_that_became_the_cpu_is_not_run(outcome, log):
    assert review(outcome, log).outcome is Outcome.NOT_RUN


def test_a_gpu_that_was_used_is_named():
    assert review(Outcome.WRONG, "OpenVINO: using device GPU\n") == Run(Outcome.WRONG, device="OpenVINO GPU")
