"""Our OpenVINO patches, built and run on the CPU plugin."""

import pytest
import tomli
from support import ROOT, run

from patchkit.difftest.catalog import Catalog

pytestmark = [pytest.mark.slow, pytest.mark.long]

FOR_GPU = {"openvino-gemm-double-eltwise", "openvino-gpu-precision-env"}


def verify(registry, *arguments):
    options = "--backend", "openvino", "--no-record", "--json"
    return run("-r", f"patches/{registry}", "verify", *options, *arguments, cwd=ROOT).json


def names(registry):
    return {path.stem for path in (ROOT / "patches" / registry).glob("openvino-*.toml")}


def test_every_patch_that_the_cpu_can_show_is_fixed():
    done = verify("whisper.cpp", *names("whisper.cpp"))
    assert {it["patch"] for it in done["patches"] if it["standing"] == "fixed"} == names("whisper.cpp")
    assert all("GPU" in it["patched_detail"] for it in done["results"] if it["verdict"] == "not run")


def test_llamas_patches_fix_their_cases():
    """They run for no patch, since a patch's verdict takes two more builds. `make openvino` gives those."""
    files = (ROOT / f"patches/llama.cpp/{name}.toml" for name in names("llama.cpp") - FOR_GPU)
    listed = [tomli.loads(path.read_text())["cases"] for path in files]
    cases = {f"--case={name}" for cases in listed for name in cases}
    results = verify("llama.cpp", "cpu-sort-strides", *cases)["results"]
    catalog = Catalog(ROOT / "kernels")
    fixed = {result["case"] for result in results if result["verdict"] == "fixed"}
    assert all(fixed & {case.id for name in cases for case in catalog.select(name)} for cases in listed)
    assert all("GPU" in it["patched_detail"] for it in results if it["verdict"] == "not run")


def test_cases_that_no_patch_lists():
    """Graphs of random shape, and what a GPU would be asked to do."""
    cases = "random_graphs", "gemm_model_for_gpu", "two_gemms_model_for_gpu", "gpu_precision_misspelt"
    results = verify("llama.cpp", *(f"--case={name}" for name in cases))["results"]
    assert {result["case"].partition("[")[0] for result in results} == set(cases)
    assert {result["verdict"] for result in results} == {"fixed"}
