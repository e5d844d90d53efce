"""What is read from a case and from a kernel's source, with no device."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File, Mode
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.targets.standalone import tensor_map, wgsl
from patchkit.difftest.targets.standalone.buffer import as_type
from patchkit.difftest.targets.standalone.includes import files_of
from patchkit.difftest.targets.standalone.kernel import Kernel, kernels_of
from patchkit.difftest.targets.standalone.session import launch_shape


def declared(**options):
    place = Place(str(Path("/cases/sub/one.py")), 3)
    return kernels_of(Case("one", {"stages": "4"}, CaseOptions(**options), place, 0))


def test_parameters_fill_entries_and_flags():
    flags = ("-DN={stages}", "-DM={1,2}", "-I../include")
    assert declared(source="./a.cu", entry=("a<{stages}>", "b"), flags=flags) == [
        Kernel("/cases/sub/a.cu", entry, ("-DN=4", "-DM={1,2}"), ("/cases/include",))
        for entry in ("a<4>", "b")
    ]
    assert declared(source="src/a.cu", entry=("a",), flags=("-Iinclude/",))[0].include == ("include",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "a.cu"}, "needs a source file and an entry point"),
        ({"source": "src/../../a.cu", "entry": ("a",)}, "outside the tree"),
        ({"source": "a.cu", "entry": ("a<{stage}>",)}, "no parameter of one"),
    ],
)
def test_a_bad_declaration_is_placed_at_its_case(options, message):
    with pytest.raises(BadInput, match=message) as error:
        declared(**options)
    assert error.value.problems[0].place.line == 3


def test_a_kernel_is_made_of_all_that_it_may_include():
    tree = {
        "src/a.cu": File(b'\xef\xbb\xbf#include "b.h"\r\n  #  include <lib/c.h>\r\n#include <cuda/ptx>\r\n'),
        "src/b.h": File(b'#include "a.cu"\n#include "../link.h"\n'),
        "include/lib/c.h": File(b'#include "d.h"'),
        "include/lib/d.h": File(b""),
        "link.h": File(b"src/real.h", Mode.SYMLINK),
        "src/real.h": File(b"real"),
        "src/unused.h": File(b""),
        "by_macro.h": File(b""),
    }
    files = files_of(Kernel("src/a.cu", "a", include=("include",), files=("by_macro.h",)), tree)
    assert set(files) == set(tree) - {"src/unused.h", "src/real.h"}
    assert files["link.h"] == b"real"


def test_bindings_go_by_group_and_binding_whatever_the_comments_say():
    code = """
        /* /* nested */ @group(0) @binding(7) var<uniform> no: u32; // */
        @binding(0) @group(1u) var<storage> c: array<u32>;  // /* @group(0) @binding(8) var<uniform> no: u32;
        @group(0) /* between */ @binding(2)
        var<storage, read_write> b: array<f32>;
        @group(0)@binding(0)var<uniform>a: vec4f;
        var<workgroup> d: f32;
        @compute @workgroup_size(1) fn main(@builtin(local_invocation_index) variant: u32) { var e = 1; }
    """
    assert [(item.group, item.binding, item.kind) for item in wgsl.bindings(code, "a.wgsl")] == [
        (0, 0, "uniform"),
        (0, 2, "storage"),
        (1, 0, "read-only-storage"),
    ]
    with pytest.raises(BadInput, match="image must be a buffer"):
        wgsl.bindings("@group(0) @binding(0) var image: texture_2d<f32>;", "a.wgsl")


@pytest.mark.parametrize(
    ("stored", "shape", "box", "swizzle", "message"),
    [
        ((8, 70), (8, 70), (8, 8), 0, "16 bytes apart"),
        ((8, 72), (8, 73), (8, 8), 0, "within its buffer"),
        ((8, 72), (0, 72), (8, 8), 0, "sizes from 1"),
        ((8, 72), (8, 70), (8,), 0, "the same 1 to 5 dimensions"),
        ((8, 72), (8, 70), (257, 8), 0, "1 to 256"),
        ((8, 72), (8, 70), (8, 6), 0, "multiple of 16 bytes, not 24"),
        ((8, 72), (8, 70), (8, 64), 128, "spans the box's rows"),
    ],
)
def test_a_tensor_map_names_the_rule_that_it_breaks(stored, shape, box, swizzle, message):
    with pytest.raises(ValueError, match=message):
        tensor_map.encode(None, 1024, np.dtype("f4"), stored, shape, box, swizzle)


def test_values_and_shapes_are_never_bent_to_fit():
    assert [as_type(values, "").dtype for values in (np.ones(1), np.arange(1), np.uint8([1]))] == [
        "f4",
        "i4",
        "u1",
    ]
    for values, name in (([1 << 31], ""), ([-1], "u32"), ([0.5], "i32")):
        with pytest.raises(ValueError, match="do not fit"):
            as_type(np.array(values), name)
    assert launch_shape("grid", np.int64(5), (9, 9, 9)) == (5, 1, 1)
    for shape in (0, (1, 10), (1, 1, 1, 1), ()):
        with pytest.raises(ValueError, match="the grid is"):
            launch_shape("grid", shape, (9, 9, 9))


@pytest.mark.thorough
def test_the_gru_reference_is_pytorchs():
    torch = pytest.importorskip("torch", reason="it needs PyTorch: run `make .venv/whisper.installed`")
    torch.manual_seed(0)
    layer, x = torch.nn.GRU(19, 33, batch_first=True).double(), torch.randn(3, 40, 19).double()
    weights = [getattr(layer, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    reference = runpy.run_path(ROOT / "kernels/gru.py")["reference"]
    ours = reference(x.numpy(), *(item.detach().numpy() for item in weights))
    np.testing.assert_allclose(ours, layer(x)[0].detach().numpy(), rtol=0, atol=1e-14)
