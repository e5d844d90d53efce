"""What `trace` accepts of a GELU on each kind of device, and of the differences between two runs."""

import numpy as np
import pytest

from patchkit.difftest.tracing.judging import _is_of_weights, difference, judge, tolerance_of
from patchkit.graphs.definitions import FAST_MATH, load_definitions
from patchkit.graphs.evaluation import rounding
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


def agree(old, new):
    size, ne = old.itemsize, (*old.shape[::-1], 1, 1)
    tensor = TensorInfo(f"f{8 * size}", 1, size, ne, packed_strides(ne, 1, size))
    return (
        difference(*((tensor, it.view("u1")) for it in (old, new)), False, rounding(tensor.type)) <= FAST_MATH
    )


@pytest.mark.parametrize("type, mask", [("f4", -1e9), ("f4", -np.inf), ("f2", -65504)])
@pytest.mark.parametrize("length, masked", [(12, 1), (500, 1), (500, 499)])
def test_a_mask_excuses_no_other_value(type, mask, length, masked):
    old = np.random.default_rng(0).uniform(1, 2, (3, length)).astype(type)
    old[:, :masked] = mask
    new = old.copy()
    new[1, -1] *= 1.01
    assert not agree(old, new)
    assert agree(old, np.where(np.isfinite(old), np.nextafter(old, 0), old))


def test_a_sum_near_zero_may_round_as_its_row_does():
    random = np.random.default_rng(0)
    old = random.normal(0, 1, (4, 50000)).astype("f4")
    assert agree(old, old + random.normal(0, 3e-7, old.shape).astype("f4"))


def test_rows_that_were_taken_from_weights_are_as_private_as_those():
    def tensor(op="NONE", *sources, type="f32"):
        return TensorInfo(type, 1, 4, (1, 1, 1, 1), (4, 4, 4, 4), op, (), [*sources])

    weights, given = tensor(), tensor()
    given.flags = 1  # an input
    rows = tensor("GET_ROWS", weights, tensor(type="i32"))
    assert all(map(_is_of_weights, (tensor("SCALE", rows), tensor("ADD", given, rows))))
    assert not any(map(_is_of_weights, (given, tensor("MUL_MAT", weights, rows))))
