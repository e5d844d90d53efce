"""The slicing that cuda uses, on the two backends whose code can run anywhere."""

import re
from dataclasses import replace
from uuid import uuid4

import pytest
from support import edit, write_files

from patchkit.difftest.building.slices import Slice
from patchkit.difftest.targets import built_in, cpu, openvino
from patchkit.difftest.targets.sliced import check_stubs, sliced

pytestmark = pytest.mark.slow

CASES = """
from patchkit.verify import case

@case
def square(g):
    x = g.random(100)
    g.expect(g.sqr(x), x.values**2)

@case
def double(g):
    x = g.random(100)
    g.expect(g.scale(x, 2), 2 * x.values)

@case(new="{new}")
def unforeseen(g, new):
    if not g.job.trace:
        x, y = g.random(100), g.random(100)
        if g.backend == "cpu":
            g.expect(g.sub(x, y), x.values - y.values)
        else:
            g.expect(g.scale(x, 2), 2 * x.values)
"""
UNARY = "ggml/src/ggml-cpu/unary-ops.cpp"
SCALE = "ggml/src/ggml-openvino/openvino/op/scale.cpp"


def sliced_openvino(assembly):
    """With the flags of the whole build, whose objects it then shares."""
    units = [unit.with_flags("-O0") for unit in assembly.own.units]
    own = replace(assembly.own, units=tuple(openvino._with_precompiled_headers(units, assembly.compiler)))
    return sliced(replace(assembly, targets=[own if it is assembly.own else it for it in assembly.targets]))


def with_slices(target, assemble):
    builder = replace(target.builder, assemble=assemble)
    return replace(target, builder=builder, checkers=[check_stubs, *target.checkers])


@pytest.fixture
def verify(whisper, monkeypatch):
    """Gives the verdicts, the report's count of files, and the names of the sources in the last slice."""
    monkeypatch.setattr(built_in, "cpu", lambda: with_slices(cpu.cpu(), sliced))
    monkeypatch.setattr(built_in, "openvino", lambda: with_slices(openvino.openvino(), sliced_openvino))
    write_files(whisper.registry, {"kernels/small.py": CASES.format(new=uuid4().hex)})
    slices, link = [], Slice.link
    monkeypatch.setattr(Slice, "link", lambda self, linked: slices.append(self) or link(self, linked))

    def run(backend, case, status=0):
        report = whisper("verify", "--backend", backend, "--case", case, "--json", status=status).json
        sources = {path.rpartition("/")[2] for path in slices[-1]._chosen}
        return [result["verdict"] for result in report["results"]], report["files"]["compiled"], sources

    return run


@pytest.mark.parametrize(
    ("backend", "case", "hunk", "left_out"),
    [
        (
            "cpu",
            "square",
            edit("return x * x;", "return x * x * 1.01f;", UNARY),
            {"ops.cpp", "binary-ops.cpp"},
        ),
        (
            "openvino",
            "double",
            edit("std::vector<float>{scale}", "std::vector<float>{-scale}", SCALE),
            {"rope.cpp"},
        ),
    ],
)
def test_a_slice_runs_the_real_code_and_an_edit_compiles_one_file(
    whisper, verify, backend, case, hunk, left_out
):
    verdicts, _, sources = verify(backend, case)
    assert verdicts == ["kept"]
    assert hunk["file"].rpartition("/")[2] in sources  # found from the case's op alone
    assert not sources & left_out
    whisper.patch("planted", hunk | {"replace": f"{hunk['replace']} /* {uuid4()} */"}, cases=[case])
    assert verify(backend, case, status=1) == (["regressed"], 1, sources)
    assert verify(backend, case, status=1) == (["regressed"], 0, sources)


@pytest.mark.parametrize(("backend", "needed"), [("cpu", "binary-ops.cpp"), ("openvino", "scale.cpp")])
def test_a_slice_grows_by_what_a_run_reaches(verify, backend, needed):
    verdicts, _, sources = verify(backend, "unforeseen")
    assert verdicts == ["kept"]
    assert needed in sources


def test_code_that_stays_outside_fails_by_name_and_is_no_outcome(whisper, verify, monkeypatch):
    monkeypatch.setattr(Slice, "add_functions", lambda self, names: None)
    message = whisper("verify", "--backend", "cpu", "--case", "unforeseen", status=3).err
    assert re.search(r"calls ggml_\w+, which is outside the slice", message)
    assert "--full" in message
    assert "1 kept" in whisper("verify", "--backend", "cpu", "--case", "unforeseen", "--full").out


def test_a_changed_headers_users_wait_until_a_run_reaches_them(whisper, verify):
    declaration = "void ggml_compute_forward_sub("
    hunk = edit(declaration, f"/* changed */ {declaration}", "ggml/src/ggml-cpu/binary-ops.h")
    whisper.patch("header", hunk, cases=["square"])
    assert "binary-ops.cpp" not in verify("cpu", "square")[2]
    assert "only those that the cases need" in whisper("verify", "--backend", "cpu", "--case", "square").err
    assert "binary-ops.cpp" in verify("cpu", "unforeseen")[2]
