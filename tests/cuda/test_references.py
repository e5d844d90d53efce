"""The cases of the CUDA series, held against ggml's CPU kernels."""

import pytest


@pytest.mark.slow
def test_every_case_passes_on_the_cpu(whisper):
    cases = [f"--case={path.stem}" for path in whisper.registry.glob("kernels/*.py")]
    results = whisper("verify", "--backend", "cpu", "--json", *cases).json["results"]
    others = {(result["name"], result["verdict"]) for result in results if result["verdict"] != "kept"}
    assert others == {("ssm_conv_refusals", "not run")}  # it asks only CUDA's supports_op
    assert {"softmax_backward", "ssm_conv_mamba", "ssm_scan_mamba2", "sum"} <= {
        item["name"] for item in results
    }
