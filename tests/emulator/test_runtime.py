"""The CUDA runtime: its limits, its error codes, graphs and cuBLAS."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_limits_of_an_h100(device):
    assert device.run(device.build("limits")).output == Path(__file__).with_name("limits.txt").read_text()


@pytest.mark.parametrize(
    ("kernel", "error"), [("trap", "cudaErrorLaunchFailure"), ("assert", "cudaErrorAssert")]
)
def test_a_kernel_that_fails_spoils_every_later_call(device, kernel, error):
    output = device.run(device.build("limits"), kernel).output
    assert f">>>({'' if kernel == 'trap' else 1}): cudaSuccess\n" in output
    assert f"cudaDeviceSynchronize(): {error}\ncudaMalloc(&device, 1): {error}\n" in output
    assert kernel == "trap" or "Assertion `n == 0` failed" in output


def test_another_architecture_has_its_own_limits(emulator):
    output = emulator.run(emulator.build("limits", "sm_75"), architecture="sm_75").output
    assert "major: 7\nminor: 5\n" in output and "sharedMemPerBlockOptin: 65536\n" in output
    assert "cudaFuncSetAttribute(with_static, dynamic, 228352): cudaErrorInvalidValue" in output


def test_code_for_a_newer_architecture_is_not_run(emulator):
    lacking = emulator.run(emulator.build("limits"), architecture="sm_75").report.lacking
    assert "without plain PTX for sm_75" in lacking.message


def test_ptxas_limits_a_kernel_that_comes_as_ptx_alone(emulator):
    output = emulator.run(emulator.build("limits", "compute_90")).output
    assert "many_registers<<<1, 1024>>>(nullptr, 0): cudaErrorLaunchOutOfResources" in output


def test_graphs_and_cublas(device):
    lines = device.run(device.build("libraries")).output.splitlines()
    assert [line for line in lines if "illegal value" not in line] == [  # which NVIDIA's library prints
        "product: 23 34 31 46",
        "too small a pitch: 7",
        "captured, not run: 5 6 7 8",
        "run twice: 23 53 29 67",
        "batches of halves: 2 4 12 16",
        "solved: 1 2 3 4",
    ]
