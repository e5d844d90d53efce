"""--coverage, on hunks planted in whisper.cpp's real CPU kernels."""

import html
import re

import pytest
from support import edit, write_files

import patchkit
from patchkit.difftest.building.source_lines import code_lines, conditional_lines, device_functions

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
SWIGLU = "void ggml_vec_swiglu_f32(const int n, float * y, const float * x, const float * g) {\n"
SOFTMAX = "ggml_float ggml_vec_soft_max_f32(const int n, float * y, const float * x, float max) {\n"
LOG_SOFTMAX = "ggml_float ggml_vec_log_soft_max_f32(const int n, float * y, const float * x, float max) {\n"
# The length of a row chooses the branch.
BRANCHES = """\
    if (n == 34) {
        seen = 34;
    }
    if (n == 35) {
        GGML_ABORT("thirty-five");
    }
    if (n == 36) {
        _Exit(0);
    }
    static const std::map<int, std::string> names = {
        {1, "one"},
        {2, "two"},
    };
#ifdef NO_SUCH_MACRO
    seen = 0;
#else
    seen = n;
#endif
"""
CASES = """
@case(n=[33, 34, 35, 36])
def silu(g, n):
    x = g.random(n)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))
"""


@pytest.fixture
def planted(pinned):
    work = pinned("whisper.cpp", silu=CASES)
    work.patch(
        "branches",
        edit(SILU, f"#include <map>\n#include <string>\nstatic volatile int seen;\n{SILU}{BRANCHES}", VEC),
        edit(SWIGLU, f"{SWIGLU}    seen = -1;\n", VEC),
        edit(SOFTMAX, f"#if 0\nint never() {{ return 1; }}\n#endif\n{SOFTMAX}", VEC),
        edit(LOG_SOFTMAX, f"// a comment\nint declared();\n{LOG_SOFTMAX}", VEC),
        cases=["silu[n=33]"],
    )
    work.patch(
        "above",
        edit('#include "vec.h"\n', '#include "vec.h"\n// one more line\n', VEC),
        edit("// precomputed gelu table for f16 (128 KB)\n", "", VEC),
        cases=["silu[n=34]"],
    )
    work("apply")
    return work


def line_of(work, code):
    (number,) = (n for n, line in enumerate(work.read(VEC).splitlines(), 1) if code in line)
    return number


@pytest.mark.slow
def test_each_hunk_has_its_lines_in_every_format(planted):
    verify = "verify", "--json", "--no-record", "--allow-unreached"
    plain = planted(*verify).json
    done = planted(*verify, "--lcov", "out/lcov.info", "--html", "page.html")
    assert "coverage" not in plain
    assert all(done.json[key] == plain[key] for key in ("results", "patches", "evidence"))
    assert done.json["files"]["compiled"] <= 1

    missed = [line_of(planted, code) for code in ("thirty-five", "_Exit(0)", "seen = -1")]
    keys = "patch", "lines", "run", "missed", "not_compiled", "status"
    assert [tuple(row[key] for key in keys) for row in done.json["coverage"]] == [
        ("above", 0, 0, [], [], "nothing to run"),
        ("above", 0, 0, [], [], "nothing to run"),
        ("branches", 9, 7, missed[:2], [line_of(planted, "seen = 0")], "run"),
        ("branches", 1, 0, missed[2:], [], "missed"),
        ("branches", 0, 0, [], [line_of(planted, "int never")], "not compiled"),
        ("branches", 0, 0, [], [], "nothing to run"),
    ]
    assert {row["file"] for row in done.json["coverage"]} == {VEC}

    trace = (planted.root / "out/lcov.info").read_text()
    assert trace.startswith(f"TN:\nSF:{VEC}\n") and trace.endswith("LF:10\nLH:7\nend_of_record\n")
    assert [*map(int, re.findall(r"DA:(\d+),0", trace))] == missed
    marked = re.findall(r"<mark[^>]*>(.*)", (planted.root / "page.html").read_text())
    assert [html.unescape(line).split(None, 2) for line in marked] == [
        [str(number), "missed", planted.read(VEC).splitlines()[number - 1].strip()] for number in missed
    ]


@pytest.mark.slow
def test_strict_annotates_the_hunks_that_no_case_runs(planted):
    done = planted("verify", "--coverage", "--strict", status=1, env={"GITHUB_ACTIONS": "true"})
    text = (planted.registry / "branches.toml").read_text().splitlines()
    starts = [number for number, line in enumerate(text, 1) if line == "[[hunk]]"]
    annotations = re.findall(r"::error file=patches/lib/branches.toml,line=(\d+)::(.*)", done.out)
    assert len(annotations) == done.out.count("::error") - done.out.count("::above is not reached") == 2
    for (line, message), index, words in zip(annotations, (1, 2), ("has no line", "false #if"), strict=True):
        assert starts[index] <= int(line) < starts[index + 1] and words in message
    assert re.search(rf"branches.toml:\d+ +vec.cpp +1 +0 +{line_of(planted, 'seen = -1')}\n", done.out)
    assert "7 of 10 executable lines ran; 2 lines not compiled." in done.out


@pytest.mark.slow
def test_a_run_that_aborts_counts_and_one_that_cannot_is_named(planted):
    done = planted("verify", "--coverage", "--case", "silu[n=35]", "--case", "silu[n=36]", "--json", status=1)
    assert [result["patched"] for result in done.json["results"]] == ["crash", "crash"]
    unreached = "seen = 34", "n == 36", "_Exit(0)", '"one"', '"two"', "seen = n"
    assert done.json["coverage"][2]["missed"] == [line_of(planted, code) for code in unreached]
    assert "silu[n=36] ended with exit status 0 before it wrote its counters" in done.err
    assert "silu[n=35] ended" not in done.err


@pytest.mark.slow
def test_a_shard_of_the_cases_finds_only_what_was_not_compiled(planted):
    done = planted("verify", "--coverage", "--strict", "--shard", "1/2", "--json", status=1)
    assert line_of(planted, "seen = 34") in done.json["coverage"][2]["missed"]
    assert ["false #if" in problem["message"] for problem in done.json["problems"]] == [True]
    assert "another shard's cases may run" in done.err


@pytest.mark.slow
def test_alone_a_patch_has_only_its_own_cases_and_lines(planted):
    planted.patch("above", edit('#include "vec.h"\n', '#include "vec.h"\n// one\n// two\n', VEC))
    planted("apply")
    trace = planted.root / "lcov.info"
    result = patchkit.open(planted.registry).verify(
        each=True, shard="2/2", coverage=True, lcov=trace, allow_unreached=True
    )
    rows, in_tree = result.to_json()["coverage"], line_of(planted, "seen = 34")
    assert [row["patch"] for row in rows] == ["branches"] * 4
    assert (rows[0]["run"], rows[0]["missed"][0]) == (6, in_tree - 2)
    assert f"DA:{in_tree},0\n" in trace.read_text()


@pytest.mark.slow
def test_what_is_lacking_is_named_before_anything_is_built(planted):
    clang = write_files(planted.root, {"clang": '#!/bin/sh\nexec c++ -D__clang__ "$@"\n'}) / "clang"
    clang.chmod(0o755)
    for env, words in (({"CXX": str(clang)}, "CC=gcc CXX=g++"), ({"GCOV": "absent"}, "$GCOV names 'absent'")):
        done = planted("verify", "--coverage", status=3, env=env)
        assert words in done.err and "compiling" not in done.err


def test_coverage_needs_a_run(work):
    assert "--build-only" in work("verify", "--coverage", "--build-only", status=2).err


def test_directives_and_code_are_told_from_comments_and_strings():
    lines = [
        b"/*",
        b"#if 0 */ int a = 1'000; // don't",
        b"#if A && \\",
        b"    B",
        b'const char * b = R"(',
        b'#else )";',
        b"});",
        b"  # endif",
        b"#define C",
    ]
    text = b"\r\n".join(lines)
    assert conditional_lines(text) == [4, 8]
    assert code_lines(text) == {2, 5, 6, 9}


def test_device_functions_reach_from_qualifier_to_brace():
    lines = [
        b"__device__ int variable;",
        b"__global__ void declared(int a = {});",
        b"static __global__ void __launch_bounds__(32)",
        b"kernel() { if (a) { b('}'); }",
        b"}",
        b"__host__ void host() {}",
        b"__host__ __device__ int both() { return 1; }",
    ]
    assert [*device_functions(b"\n".join(lines))] == [(range(3, 6), False), (range(7, 8), True)]
