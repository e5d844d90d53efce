"""What `trace` accepts of a GELU, on each kind of device."""

import numpy as np
import pytest

from patchkit.difftest.tracing.judging import judge, tolerance_of
from patchkit.graphs.definitions import load_definitions
from patchkit.graphs.nodes import NodeCall, TensorInfo, packed_strides
from patchkit.graphs.subgraph import Subgraph

REFERENCES = load_definitions(None).references
FORMS = {
    "tanh": REFERENCES["gelu"],
    "erf": REFERENCES["gelu_erf"],
    "table": lambda x: REFERENCES["gelu"](x.astype("f2").astype(float)).astype("f2"),
}


@pytest.mark.parametrize(
    "device, is_precise, accepted",
    [("CPU", True, ["tanh", "table"]), ("OPENVINO0", True, ["tanh"]), ("CUDA0", False, [*FORMS])],
)
def test_gelu(device, is_precise, accepted):
    values = np.random.default_rng(0).normal(0, 3, (1, 1, 64, 512)).astype("f4")
    ne = values.shape[::-1]
    x, y = (TensorInfo("f32", 1, 4, ne, packed_strides(ne, 1, 4), op) for op in ("NONE", "GELU"))
    calls = [NodeCall(y, "gelu", (x,))]
    node = Subgraph.of(calls, {x: values}, **tolerance_of(calls, REFERENCES, device, is_precise))
    results = {name: form(values.astype(float)).astype("f4") for name, form in FORMS.items()}
    assert [it for it in FORMS if not judge(node, {y: results[it]}, REFERENCES).fault] == accepted
