"""A sample of upstream's test-backend-ops, on a slice of llama.cpp. `make conformance` has the rest."""

import pytest
import tomlkit
from support import ROOT, Workspace, edit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]


def test_a_broken_op_regresses_and_the_others_pass(tmp_path):
    source = tomlkit.parse((ROOT / "patches/llama.cpp/upstream.toml").read_text())["source"]
    work = Workspace(tmp_path, {}, tomlkit.dumps({"source": source.unwrap()}))
    hunk = edit("scale * x[i] + bias", "scale * x[i]", "ggml/src/ggml-cuda/scale.cu")
    work.patch("no-bias", hunk, ops=["SCALE", "SUM_ROWS", "SOLVE_TRI", "FILL"])
    results = work("verify", "--backend", "cuda", "--device", "emulated", "--json", status=1).json["results"]
    verdicts = {}
    for result in results:
        verdicts.setdefault(result["parameters"]["op"], set()).add(result["verdict"])
    assert "regressed" in verdicts.pop("SCALE")
    assert verdicts["FILL"] == {"kept", "not run"}  # some of its tests are too large
    assert [found - {"not run"} for found in verdicts.values()] == [{"kept"}] * 3
    assert all(result["emulated"] and not result["stock_faults"] for result in results)


def test_a_kernel_is_not_right_for_agreeing_with_a_patched_cpu(tmp_path):
    source = tomlkit.parse((ROOT / "patches/llama.cpp/upstream.toml").read_text())["source"]
    work = Workspace(tmp_path, {}, tomlkit.dumps({"source": source.unwrap()}))
    on_cuda = edit("scale * x[i] + bias", "scale * x[i]", "ggml/src/ggml-cuda/scale.cu")
    bias = "    memcpy(&b, (float *) dst->op_params + 1, sizeof(float));\n"
    work.patch("no-bias", on_cuda, edit(bias, "    b = 0;\n", "ggml/src/ggml-cpu/ops.cpp"), ops=["SCALE"])
    done = work("verify", "--backend", "cuda", "--device", "emulated", "--json", status=1)
    assert done.json["patches"][0]["standing"] == "regressed"
