"""The demo's two patches, on OpenVINO's CPU plugin."""

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

QUIET = "--json", "--no-record"


def test_the_demo_patches_fix_real_faults():
    command = "-r", "patches/whisper.cpp", "verify", "openvino-gelu-modes", "openvino-geglu-tanh", *QUIET
    done = run(*command, cwd=ROOT).json
    assert [item["standing"] for item in done["patches"]] == ["fixed", "fixed"]
    results = {result["case"]: result for result in done["results"]}
    tanh = results["gelu[form=tanh]"]
    assert tanh["stock_error"] == pytest.approx(4.7e-4, rel=0.02)
    assert tanh["patched_error"] < 2e-6
    assert results["gelu[form=erf]"]["stock"] == "unsupported"
    assert run(*command, cwd=ROOT).json["files"]["compiled"] == 0


def test_a_weight_that_the_backend_repacks_is_not_taken_for_spoilt(pinned):
    case = """
@case(type=["bf16", "q4_0", "q6_k"])
def repacked(g, type):
    g.run(g.mul_mat(g.random((256, 8), type=type, weight=True), g.random((256, 2))), times=2)
    g.check(True, "")
"""
    done = pinned("whisper.cpp", repacked=case)(
        "verify", "--backend", "openvino", "--case", "repacked", *QUIET
    )
    assert [result["verdict"] for result in done.json["results"]] == ["kept"] * 3


def test_a_device_that_silently_becomes_the_cpu_is_not_run():
    command = "-r", "patches/whisper.cpp", "verify", "--backend", "openvino", "--case", "gelu", *QUIET
    results = run(*command, cwd=ROOT, env={"GGML_OPENVINO_DEVICE": "ABSENT"}, status=3).json["results"]
    assert {result["verdict"] for result in results} == {"not run"}
    assert "fell back to the CPU" in results[0]["patched_detail"]
