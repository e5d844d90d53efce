"""Our OpenVINO patches, built and run on the CPU plugin."""

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

FOR_GPU = {"openvino-gemm-double-eltwise", "openvino-gpu-precision-env"}


def verify(registry, *arguments):
    options = "--backend", "openvino", "--no-record", "--json"
    return run("-r", f"patches/{registry}", "verify", *options, *arguments, cwd=ROOT).json


def names(registry):
    return {path.stem for path in (ROOT / "patches" / registry).glob("openvino-*.toml")}


@pytest.mark.parametrize("registry", ["llama.cpp", "whisper.cpp"])
def test_every_patch_that_the_cpu_can_show_is_fixed(registry):
    done = verify(registry, *names(registry))
    fixed = {item["patch"] for item in done["patches"] if item["standing"] == "fixed"}
    assert fixed - FOR_GPU == names(registry) - FOR_GPU
    for result in done["results"]:
        if result["verdict"] == "not run":
            assert "GPU" in result["patched_detail"], result["case"]


def test_cases_that_no_patch_lists():
    """Graphs of random shape, and what a GPU would be asked to do."""
    cases = "random_graphs", "gemm_model_for_gpu", "two_gemms_model_for_gpu", "gpu_precision_misspelt"
    results = verify("llama.cpp", *(f"--case={name}" for name in cases))["results"]
    assert {result["case"].partition("[")[0] for result in results} == set(cases)
    assert {result["verdict"] for result in results} == {"fixed"}
