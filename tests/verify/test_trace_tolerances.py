"""What `trace` accepts of a GELU on each kind of device, and of the differences between two runs."""

import numpy as np
import pytest

from patchkit.difftest.tracing.judging import difference, judge, tolerance_of
from patchkit.difftest.tracing.outputs import other_line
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


@pytest.mark.parametrize(
    "expected, actual, alike, is_same",
    [
        ("a,took 5 us", "a,took   1e-05 us", ["a,took 6 us", "a,took 10 us"], True),
        ("a,took 5 us", "a,took 6 us", [], False),
        ("7 in 5 us", "8 in 6 us", ["8 in 6 us", "8 in 7 us"], False),
        ("1,24", "2,48", ["2,48", "3,48"], False),
        ("a,took 5", "a,b,took 6", ["a,b,took 6", "a,b,took 7"], False),
        ("59s text: bad", "1m 2s text: good", ["59s text: good", "1m 2s text: good"], False),
        ("1m 3s text: bad", "1m 2s text: good", ["59s text: good", "1m 2s text: good"], False),
        ("1 2 a b 3", "1 2 a c 3", ["1 a c 2 3", "4 5 a c 6"], False),
        ("bad_1", "good_2", ["good_2", "good_3"], False),
        ("坏1", "好2", ["好2", "好3"], False),
        ("at 10:14:59.5 a", "at 10:15:02.1 a", ["at 10:15:01.1 a", "at 10:15:02.1 a"], True),
        ("a,b,y,x", "b,a,x,y", ["a,b,x,y", "b,a,x,y"], False),
        ("a,b,x,y", "b,a,x,y", ["a,b,x,y", "b,a,x,y"], True),
        ("1,2", "1", ["1,2", "1,3"], False),
        ("1,2,3", "1,3,2", ["1,3,2", "1,3,2"], False),
        ("1,2,3", "1,3,2", ["1,3,2", "3,2,1"], True),
        ("1,2,4", "1,3,2", ["1,3,2", "3,1,2"], False),
        ("a 1 in 5,b 2 in 6", "b 2 in 7,a 1 in 8", ["b 2 in 7,a 1 in 8", "a 1 in 9,b 2 in 3"], True),
        ("a 4 in 5,b 2 in 6", "b 2 in 7,a 1 in 8", ["b 2 in 7,a 1 in 8", "a 1 in 9,b 2 in 3"], False),
    ],
)
def test_only_what_varies_between_like_runs_is_excused(expected, actual, alike, is_same):
    expected, actual, *alike = ([f"{line}\n" for line in it.split(",")] for it in (expected, actual, *alike))
    assert (not other_line(expected, actual, [alike])) == is_same
