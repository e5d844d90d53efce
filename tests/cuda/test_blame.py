"""From nvcc's and the linker's words to a hunk."""

import pytest

from patchkit.core.files import File
from patchkit.core.model import Edit, Patch
from patchkit.core.planning.plan import Plan
from patchkit.difftest.tools import BuildFailed
from patchkit.verify.blame import blame

UPSTREAM = {"op.cu": File(b"one\ntwo\nthree\n"), "own.cu": File(b"four\n"), "common.cuh": File(b"five\n")}
PATCHES = [
    Patch("first", hunks=(Edit("op.cu", b"one", b"tile<3>();"),)),
    Patch("last", hunks=(Edit("op.cu", b"three", b"forgotten(1);"), Edit("own.cu", b"four", b"big"))),
]
IN_A_TEMPLATE = """\
../tree/common.cuh(1): error: static assertion failed with "x"
          detected during instantiation of "void tile<n>() [with n=3]" at line 1 of ../tree/op.cu
"""
PTXAS = "ptxas error   : Entry function '_Z1kv' uses too much shared data (0x10000 bytes, 0xc000 max)"


@pytest.mark.parametrize(
    ("step", "output", "patches"),
    [
        ("compile op.cu", '../tree/op.cu(3): error: identifier "forgotten" is undefined', ("last",)),
        ("compile op.cu", IN_A_TEMPLATE, ("first",)),
        ("link ggml-cuda", "x.cpp:(.text+0x1): undefined reference to `forgotten(int)'", ("last",)),
        ("compile own.cu", PTXAS, ("last",)),
        ("compile op.cu", PTXAS, ("first", "last")),
    ],
)
def test_the_patch_at_fault_is_named(step, output, patches):
    view = Plan(UPSTREAM, PATCHES).view(["first", "last"])
    source = step.partition("compile ")[2]
    assert blame(BuildFailed(step, output, source), view, "cuda", ["first", "last"]).patches == patches
