"""Shaders, really run."""

import pytest
from doc_examples import run_examples
from support import ROOT, edit, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("adapter")]

RIGHT, WRONG = "from_x[2] + r * from_h[2]", "r * (from_x[2] + from_h[2])"
GRU_IN_THE_TREE = """
import gru

@case(source="shaders/gru.wgsl", entry="gru")
def ours(g):
    gru.gru_layer(g, hidden=33, length=4, stride=6)
"""


def test_a_patch_mends_a_fault_in_a_copy_of_the_gru(kernels, adapter):
    shader = (ROOT / "kernels/gru.wgsl").read_text()
    assert RIGHT in shader
    saved = "\ufeff" + shader.replace(RIGHT, WRONG).replace("\n", "\r\n")
    work = kernels(GRU_IN_THE_TREE, {"shaders/gru.wgsl": saved})
    needless = edit("var h = 0.0;", "var h = 0f;", "shaders/gru.wgsl")
    work.patch("reset-gate", edit(WRONG, RIGHT, "shaders/gru.wgsl"), needless, cases=["ours"])
    done = work.verify("--hunks")
    result = done.by_case["ours"]
    assert [result[key] for key in ("backend", "stock", "patched", "verdict", "device")] == [
        *("wgsl", "wrong", "pass", "fixed", adapter)
    ]
    assert [hunk["needed"] for hunk in done.json["hunks"]] == [True, False]


DOUBLE = """
override FAULT: u32;
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(1) @binding(0) var<uniform> n: u32;
@group(1) @binding(1) var<storage> unused: array<f32>;

@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < n + u32(FAULT == 1) && FAULT != 2 { y[id.x] = 2 * x[id.x]; }
    if FAULT == 3 && id.x == 7 { x[7] = 0; }
    if FAULT == 4 && id.x == 8 { y[8] = 0; }
}
"""
DOUBLE_CASE = """
@case(source="./double.wgsl", entry="main", flags="FAULT={fault}", fault=[0, 1, 2, 3, 4])
def double(g, fault):
    x, y = g.random((2, 5), name="x"), g.output((2, 5), name="y")
    g.launch(2, x, y, g.uniform(n=10), g.random(1))
    g.expect(y, 2 * x.values)
"""


def test_guards_and_comparison_catch_each_kind_of_fault(kernels):
    work = kernels(DOUBLE_CASE)
    write_files(work.cases, {"double.wgsl": DOUBLE})
    results = work.verify(cases=["double"], status=1).json["results"]
    assert [result["patched"] for result in results] == ["pass", *["wrong"] * 4]
    details = "", "just after y", "was it ever written?", "wrote over its input x", "the worst, at [1, 3]"
    for result, detail in zip(results, details, strict=True):
        assert detail in result["patched_detail"]


FILL = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(1) fn main() { y[0] = f32(arrayLength(&y)); }
"""
FILL_CASE = """
@case(source=SOURCE, entry="main")
def NAME(g):
    y = g.input([0.0, 0.0])
    g.launch(1, y)
    g.expect(y, [2, 0])
"""


def fill_case(name, source=""):
    return FILL_CASE.replace("NAME", name).replace("SOURCE", repr(source or f"{name}.wgsl"))


def test_a_patch_may_add_a_shader_mend_its_syntax_or_change_its_bindings(kernels):
    extra = "@group(0) @binding(1) var<uniform> extra: u32;"
    files = {"syntax.wgsl": FILL.replace("y[0]", "z[0]"), "bindings.wgsl": FILL + extra}
    work = kernels("".join(map(fill_case, ("added", "syntax", "bindings"))), files)
    write_files(work.registry, {"files/added.wgsl": FILL})
    added = {"file": "added.wgsl", "content": "files/added.wgsl"}
    hunks = added, edit("z[0]", "y[0]", "syntax.wgsl"), edit(extra, "", "bindings.wgsl")
    work.patch("all", *hunks, cases=["mine"])
    results = work.verify().by_case
    assert {name: (result["stock"], result["verdict"]) for name, result in results.items()} == {
        "added": ("unsupported", "fixed"),
        "syntax": ("crash", "fixed"),
        "bindings": ("unsupported", "fixed"),
    }


def test_a_shader_that_does_not_compile_is_a_finding(kernels):
    work = kernels(fill_case("fill") + fill_case("plain", "./plain.wgsl"), {"fill.wgsl": FILL})
    write_files(work.cases, {"plain.wgsl": FILL.replace("y[0]", "z[0]")})
    assert "plain.wgsl:3: error" in work.verify(cases=["plain"], status=1).json["problems"][0]["detail"]
    work.patch("typo", edit("y[0]", "z[0]", "fill.wgsl"), cases=["fill"])
    problem = work.verify(status=1).json["problems"][0]
    assert problem["message"] == "typo's hunk in fill.wgsl does not build for wgsl"


def test_a_case_that_launches_nothing_is_an_error(kernels):
    work = kernels(fill_case("idle", "./fill.wgsl").replace("g.launch(1, y)", "g.launch(1, g.output(2))"))
    write_files(work.cases, {"fill.wgsl": FILL})
    assert "no launch of this run is given it" in work.verify(cases=["idle"], status=2).out


def test_with_no_adapter_the_message_names_the_package(kernels):
    hidden = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "/no/such/driver.json")
    done = kernels().verify("--backend", "wgsl", cases=["gru"], env=hidden, status=3)
    assert "mesa-vulkan-drivers" in done.json["problems"][0]["message"]


def test_the_page(tmp_path):
    run_examples("docs/reference/kernels.md", tmp_path)


TOTAL = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(1) fn main() {
    var sum = 0.0;
    for (var i = 0u; i < arrayLength(&x); i += 1u) { sum += x[i]; }
    y[0] = sum;
}
"""
TOTAL_CASE = """
@case(source="total.wgsl", entry="main")
def total(g):
    y = g.output(1)
    g.launch(1, g.input(np.ones(70_000)), y)
    g.expect(y, [70_000])
"""


def test_a_shorter_loop_fixes_nothing_where_the_driver_cut_the_long_one(kernels):
    work = kernels(TOTAL_CASE, {"total.wgsl": TOTAL})
    pairs = edit("1u) { sum += x[i];", "2u) { sum += x[i] + x[i + 1u];", "total.wgsl")
    work.patch("unroll", pairs, cases=["total"])
    result = work.verify(status=None).by_case["total"]
    assert result["patched"] == "pass"
    assert result["stock"] == "pass" or (result["verdict"], "the driver's" in result["stock_detail"]) == (
        "not run",
        True,
    )
