"""An F32 graph is computed in F32. In its PERFORMANCE mode, OpenVINO uses bf16 on a CPU that has it."""

import re

from _references import padded

from patchkit.verify import case

# A graph's first op, and the nodes that send it down the LLM path. Control: a small one that starts with ADD.
GRAPHS = {"first": ["mul_mat", "add"], "padding": [0, 20]}


def _product(g, first, padding):
    weight, x = g.random((64, 16), weight=True), g.random((64, 8))
    tensor, values = (g.add(x, x), 2 * x.values) if first == "add" else (x, x.values)
    return padded(g, g.mul_mat(weight, tensor), padding), values @ weight.values.T


@case(**GRAPHS, backends="openvino")
def f32_product(g, first, padding):
    """Stock fails only on a CPU with bf16 units."""
    g.expect(*_product(g, first, padding), atol=1e-5)


@case(**GRAPHS, backends="openvino", preload="print_execution_mode.cpp", env={"GGML_OPENVINO_DEVICE": "CPU"})
def execution_mode(g, first, padding):
    """Shows the cause on any CPU."""
    g.run(_product(g, first, padding)[0])
    modes = re.findall(r"execution mode: (\w+)", g.log)
    if not modes:
        g.skip("no call of ov::Core::compile_model was seen")
    g.check(set(modes) == {"ACCURACY"}, f"it was compiled for {', '.join(modes)}")
