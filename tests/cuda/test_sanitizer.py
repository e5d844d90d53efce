"""Reading compute-sanitizer's output. These logs follow the formats in its binary; no GPU made them."""

import pytest

from patchkit.difftest.driver.backend_ops import ops_case
from patchkit.difftest.parts import split_by_outcome
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.targets.cuda import sanitizer
from patchkit.verify.results import CaseResult

PASS, WRONG, CRASH, UNSUPPORTED, NOT_RUN, _ = RunOutcome

STRAY_READ = """\
Invalid __global__ read of size 4 bytes
    at void ssm_conv_long_token_f32<(bool)0, (unsigned long)128>(const float *)+0x4d0
    by thread (97,0,0) in block (0,0,1)
    Access to 0x7f2c4a604800 is out of bounds
    and is 1 bytes after the nearest allocation at 0x7f2c4a600000 of size 18432 bytes

ERROR SUMMARY: 31 errors
"""
RACE = """\
Warning: Race reported between Read access at void ssm_scan_f32<128, 16, 1>(const float *)+0x6a0
    and Write access at void ssm_scan_f32<128, 16, 1>(const float *)+0x9f0 [64 hazards]

RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)
"""
NO_DEVICE = """\
Error: Device not supported. Please refer to the "Supported Devices" section of the sanitizer documentation

ERROR SUMMARY: 1 error
"""


def review(said, outcome, **facts):
    log = "".join(f"========= {line}\n" for line in f"COMPUTE-SANITIZER\n{said}".splitlines())
    run = CaseRun(outcome, "as it was", **facts)
    return sanitizer.interpret(run, ProcessExit(0, f"ggml_cuda_init: found 1 device\n{log}"))


@pytest.mark.parametrize(
    ("said", "plain", "sanitized", "detail"),
    [
        ("ERROR SUMMARY: 0 errors", PASS, PASS, "as it was"),
        ("RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", PASS, PASS, "as it was"),
        ("ERROR SUMMARY: 0 errors", WRONG, WRONG, "as it was"),
        ("Error: process didn't terminate successfully\nERROR SUMMARY: 0 errors", CRASH, CRASH, "as it was"),
        (STRAY_READ, PASS, WRONG, "Invalid __global__ read of size 4 bytes\n    at void ssm_conv_long"),
        (STRAY_READ, CRASH, CRASH, "1 bytes after the nearest allocation"),
        (STRAY_READ, UNSUPPORTED, UNSUPPORTED, "as it was\ncompute-sanitizer: Invalid"),
        (RACE, PASS, WRONG, "Race reported between Read access"),
        # The tool's own failure must neither pass nor, on stock, make a patch look `fixed`.
        (NO_DEVICE, CRASH, NOT_RUN, "Device not supported"),
        (NO_DEVICE, PASS, NOT_RUN, "Device not supported"),
        (
            "Internal Sanitizer Error: failed to handle a launch\nERROR SUMMARY: 0 errors",
            PASS,
            NOT_RUN,
            "Internal",
        ),
        (
            "Error: Target application terminated before first instrumented API call",
            PASS,
            NOT_RUN,
            "before first",
        ),
        ("Something new\nERROR SUMMARY: 1 error", PASS, NOT_RUN, "Something new"),
        ("", PASS, NOT_RUN, "no summary"),
    ],
)
def test_a_finding_fails_the_run_and_a_fault_of_the_tool_is_no_outcome(said, plain, sanitized, detail):
    run = review(said, plain)
    assert run.outcome is sanitized
    assert detail in run.detail


def test_a_finding_does_not_hide_behind_the_passing_tests_of_a_program():
    stock, patched = (review(said, PASS, parts={"ADD()": PASS}) for said in ("ERROR SUMMARY: 0 errors", RACE))
    [result] = split_by_outcome(CaseResult(ops_case("ADD"), "cuda", stock, patched))
    assert result.verdict.value == "regressed"


def test_a_plain_run_is_left_alone():
    run = CaseRun(PASS)
    assert sanitizer.interpret(run, ProcessExit(0, "this op is not supported\n")) is run
