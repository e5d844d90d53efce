"""Ways to come by a good verdict for nothing, none of which may work."""

import itertools
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import PATCHKIT, Workspace, edit, run, write_files
from verify.own_tests import add_file, configure, outcomes, standings

from patchkit.core.errors import Place
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.store import Store
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.engine import Engine
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Device, Target
from patchkit.difftest.trees import Build, Pair, Sources, Variant

FIX = edit("* 2.0f", "* 3.0f")
REMARK = edit("float shift(float x) {", "// adds\nfloat shift(float x) {")
IS_FIXED = "grep -q '3.0f' src/scale.c"
PASS, WRONG = RunOutcome.PASS, RunOutcome.WRONG


def compared(outcome_of, tmp_path):
    """One test, on a target whose runs end as the function says. Also gives the side of each run."""
    order = []

    def launcher(target, jobs, at_once, prefix):
        for number, job in enumerate(jobs):
            order.append(job.build.folder.name)
            yield number, CaseRun(outcome_of(order[-1]))

    builder = SimpleNamespace(build=lambda context, variant, request: Build(Path(variant.label)))
    pair = Pair(*(Variant(label, Sources({}), {}) for label in ("stock", "patched")))
    case = Case("c", {}, CaseOptions(backends=("any",)), Place("c.py"), 0)
    engine = Engine(BuildContext(), Runner(tmp_path))
    [result] = engine.compare(pair, Target("any", builder, Device(), launcher), [case]).results
    return result.verdict.value, order


def test_a_difference_is_repeated_on_both_sides_and_a_pass_is_not(tmp_path):
    assert compared(lambda side: PASS, tmp_path) == ("kept", ["stock", "patched"])
    verdict, order = compared({"stock": WRONG, "patched": PASS}.get, tmp_path)
    assert (verdict, order) == ("fixed", ["stock", "patched", "patched", "stock"] * 4)


@pytest.mark.parametrize("pattern", [[WRONG, PASS], [PASS, WRONG], [WRONG, PASS, PASS], [WRONG] + [PASS] * 9])
def test_a_test_that_fails_in_a_rhythm_is_flaky(tmp_path, pattern):
    turns = itertools.cycle(pattern)
    assert compared(lambda side: next(turns), tmp_path)[0] == "flaky"


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_a_test_that_fails_by_chance_is_not_fixed(tmp_path, chance):
    rng = random.Random(0)
    verdicts = {
        compared(lambda side: WRONG if rng.random() < chance else PASS, tmp_path)[0] for _ in range(300)
    }
    assert "flaky" in verdicts and "fixed" not in verdicts


@pytest.mark.thorough
def test_a_flaky_command_fails_and_replaces_the_evidence_of_a_fix(empty):
    once = empty.root / "once"
    empty.patch("fix", FIX, test=f"if test -e {once}; then rm {once}; else {IS_FIXED}; fi")
    empty("verify", "--each")
    assert "**fixed**" in empty("report").out
    empty.patch("fix", FIX, test=f"test -d {once} || ! mkdir {once}")
    done = empty("verify", "--json", status=1)
    assert (outcomes(done), standings(done)) == ([("flaky", "pass", "flaky")], {"fix": "flaky"})
    assert "**flaky**" in empty("report").out


@pytest.mark.thorough
def test_a_later_pass_on_the_same_stock_takes_back_a_fix(empty, monkeypatch):
    empty.patch("fix", FIX, test=f'{IS_FIXED} || test "$MENDED"')
    empty("verify", "--each")
    monkeypatch.setenv("MENDED", "1")
    empty("verify")
    assert "**not reached**" in empty("report").out


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("tests/probe", "sh -c '. tests/probe'"),
        ("probe_test.txt", "sh < probe_test.txt"),
        ("probe", "sh probe"),
        ("t/basic", "sh -c '. t/basic'"),
        ("selftest.txt", "sh < selftest.txt"),
    ],
)
def test_a_patch_that_only_weakens_its_test_fixes_nothing(empty, path, command):
    write_files(empty.upstream, {path: "exit 1\n"})
    empty.patch("weak", REMARK, edit("1", "0", path), test=command)
    assert outcomes(empty("verify", "--json")) == [("pass", "pass", "kept")]
    configure(empty, tests=[f"!{path}"])  # it is the code under test
    assert standings(empty("verify", "--json")) == {"weak": "fixed"}


@pytest.mark.thorough
def test_a_file_that_stock_lacks_is_no_failure_of_stocks(empty):
    write_files(empty.upstream, {"all.sh": "cat data/sample\n"})
    empty.patch("named", REMARK, add_file(empty, "data/sample", "x"), test="cat data/sample")
    assert outcomes(empty("verify", "--json")) == [("pass", "pass", "kept")]
    empty.patch("named", REMARK, add_file(empty, "data/sample", "x"), test="sh all.sh")
    assert "data/sample was not found" in empty("verify", status=3).err


@pytest.mark.thorough
def test_a_recipe_that_the_patch_changes_is_another_test(empty):
    write_files(empty.upstream, {"Makefile": "check:\n\tfalse\n"})
    empty.patch("fix", FIX, edit("false", "true", "Makefile"), test="make check")
    assert "the two sides ran different tests" in empty("verify", status=3).err


HARNESS = {
    "f.h": "#define FACTOR 2\n",
    "f.c": '#include "f.h"\nint f(int x) { return x * FACTOR; }\n',
    "support/all.h": '#include "must.h"\n',
    "support/must.h": "#include <assert.h>\n#define MUST(x) assert(x)\n",
    "tests/t.c": '#include "../f.h"\n#include "../support/all.h"\n'
    "int f(int);\nint main(void) { MUST(f(2) == 6); }\n",
    "Makefile": "FLAGS = -O1\ncheck: prog\n\t./prog\nprog:\n\tcc $(FLAGS) -o prog tests/t.c f.c\n",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "weakens",
    [
        edit("assert(x)", "(void)(x)", "support/must.h"),
        edit("-O1", "-O1 -DNDEBUG", "Makefile"),
        edit("FLAGS =", ".IGNORE:\nFLAGS =", "Makefile"),
    ],
)
def test_a_change_to_the_harness_that_is_enough_by_itself_is_no_fix(tmp_path, weakens):
    work = Workspace(tmp_path, HARNESS)
    work.patch("weak", weakens, edit("x * FACTOR", "FACTOR * x", "f.c"), test="make check")
    assert f"it does not fail on stock with only {weakens['file']} of weak" in work("verify", status=3).err
    configure(work, tests=[f"!{weakens['file']}"])
    assert standings(work("verify", "--json")) == {"weak": "fixed"}


@pytest.mark.thorough
def test_a_change_to_the_harness_that_stock_cannot_build_with_gives_no_verdict(empty):
    write_files(empty.upstream, {"Makefile": "CHECK = false\nall:\n"})
    configure(empty, build=f"! grep -q true Makefile || {IS_FIXED}")
    empty.patch("weak", FIX, edit("false", "true", "Makefile"), test="grep -q true Makefile")
    assert "it does not fail on stock with only Makefile" in empty("verify", status=3).err


@pytest.mark.slow
def test_a_fix_may_change_the_harness_too(tmp_path):
    work = Workspace(tmp_path, HARNESS)
    work.patch("fix", edit("2", "3", "f.h"), edit("-O1", "-O2", "Makefile"), test="make check")
    assert standings(work("verify", "--json")) == {"fix": "fixed"}


SKIPS = """\
import unittest
class Test(unittest.TestCase):
    def test_other(self): pass
    def test_scale(self):
        if "3.0f" in open("src/scale.c").read():
            self.skipTest("not today")
        self.fail()
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    "runner", ["pytest test_it.py > /dev/null", "unittest test_it 2> log; s=$?; tail -3 log; exit $s"]
)
def test_a_skip_beside_a_pass_is_no_fix(empty, runner):
    write_files(empty.upstream, {"test_it.py": SKIPS})
    empty.patch("fix", FIX, test=f"{sys.executable} -m {runner}")
    assert standings(empty("verify", "--json", status=1)) == {"fix": "failing"}


CTEST = """\
cmake_minimum_required(VERSION 3.21)
project(lib NONE)
enable_testing()
add_test(NAME other COMMAND true)
add_test(NAME scale COMMAND sh -c "grep -q 3.0f ../src/scale.c || exit 1; echo later")
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["ctest --test-dir out > /dev/null", "make -C out test"])
@pytest.mark.parametrize(
    ("upstreams", "patchs", "standing"),
    [
        ("", "", "fixed"),
        ("SKIP_REGULAR_EXPRESSION later", "", "failing"),
        ("", "DISABLED ON", "failing"),
        ("", "PASS_REGULAR_EXPRESSION .*", "compiled, not run"),
    ],
)
def test_ctest_must_pass_the_test_that_failed(empty, monkeypatch, command, upstreams, patchs, standing):
    monkeypatch.setenv("PATCHKIT_CACHE", str(empty.root / "cache"))
    sets = "set_tests_properties(scale PROPERTIES TIMEOUT 99 {})\n"
    write_files(empty.upstream, {"CMakeLists.txt": CTEST + sets.format(upstreams)})
    configure(empty, build="cmake -B out")
    empty.patch("fix", FIX, *[edit("99 ", f"99 {patchs}", "CMakeLists.txt")] * bool(patchs), test=command)
    assert standings(empty("verify", "--json", status=None)) == {"fix": standing}


@pytest.mark.thorough
def test_each_patch_is_tested_in_the_tree_that_its_users_get(empty):
    empty.patch("fast", FIX, when="fast", test=IS_FIXED)
    empty.patch("leans", REMARK, test=IS_FIXED)
    assert standings(empty("verify", "--json", status=1)) == {"fast": "fixed", "leans": "failing"}
    empty.patch("leans", REMARK, test=f"! {IS_FIXED}")
    found = standings(empty("verify", "--json", status=1))
    assert found == {"fast": "regressed", "leans": "not reached"}


@pytest.mark.thorough
def test_a_fix_is_not_that_of_the_patch_which_it_requires(empty):
    empty.patch("base", REMARK, test=IS_FIXED)
    empty.patch("fix", FIX, requires=["base"], test=IS_FIXED)
    assert standings(empty("verify", "--json")) == {"base": "not reached", "fix": "fixed"}


@pytest.mark.thorough
def test_a_patch_is_not_needless_while_it_makes_up_for_another(tmp_path):
    work = Workspace(tmp_path, {"a.txt": "1\n", "b.txt": "1\n"})
    for name in "ab":
        work.patch(name, edit("1", "2", f"{name}.txt"), test="cmp a.txt b.txt")
    found = work("verify", "--json").json["patches"]
    assert [(it["standing"], it["reach"]) for it in found] == [("kept", "needed")] * 2


LIBRARIES = {
    "f.c": (
        "int used(void) {\n    return 1;\n}\nint idle(void) { return 2; }\n",
        "cc f.c tests/t.c && ./a.out",
    ),
    "f.py": (
        "def used():\n    return 1\ndef idle():\n    return 2\n",
        f"{sys.executable} -Bc 'import f; f.used()'",
    ),
    "f.sh": ("used() {\n    return 1\n}\nidle() {\n    return 2\n}\n", "sh tests/t.sh"),
}
DRIVERS = {
    "tests/t.c": "int used(void);\nint main(void) { return !used(); }\n",
    "tests/t.sh": ". ./f.sh\n! used\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", LIBRARIES)
@pytest.mark.parametrize(
    ("numbers", "pipe", "reach"),
    [("1", "", "lines"), ("2", "", "none"), ("12", "", "some hunks"), ("1", " | tail", "none")],
)
def test_a_command_must_notice_a_fault_in_each_hunk_to_make_it_needless(tmp_path, path, numbers, pipe, reach):
    text, command = LIBRARIES[path]
    work = Workspace(tmp_path, {path: text, **DRIVERS})
    work.patch("p", *(edit(f"return {it}", f"return 1{it}", path) for it in numbers), test=command + pipe)
    [found] = work("verify", "--json").json["patches"]
    assert (found["reach"], found["standing"] == "perhaps no longer needed") == (reach, reach == "lines")


@pytest.mark.thorough
def test_not_reached_is_a_warning_that_strict_fails_on(empty):
    empty.patch("idle", FIX, test="true")
    done = empty("verify", "--json")
    assert done.json["patches"][0]["reach"] == "none" and done.json["summary"]["ran"] == 0
    assert "idle is not reached" in empty("verify", "--strict", status=1).err
    assert "**not reached**" in empty("report").out


@pytest.mark.thorough
def test_bump_asks_of_a_patch_only_what_is_its_own(empty):
    empty.patch("base", edit("Scales", "Weighs", "README"))
    empty.patch("fix", FIX, requires=["base"], test="grep -q Weighs README && grep -q 3 src/scale.c")
    shutil.copytree(empty.upstream, empty.root / "new")
    scale = (empty.upstream / "src/scale.c").read_text()
    for text, verdict in (
        (f"// 3\n{scale}", "perhaps fixed upstream"),
        (scale.replace("2.0f", "3.0f"), "kept"),
    ):
        write_files(empty.root / "new", {"src/scale.c": text})
        found = empty("bump", "--to", "new", "--verify", "--dry-run", "--json").json["verify"]["patches"]
        assert {it["name"]: it["verdict"] for it in found}["fix"] == verdict


@pytest.mark.thorough
def test_bump_credits_no_patch_with_its_neighbours_fix(empty):
    empty.patch("fix", FIX, test=IS_FIXED)
    empty.patch("rides", edit("Scales", "Weighs", "README"), test=IS_FIXED)
    shutil.copytree(empty.upstream, empty.root / "new")
    scale = (empty.upstream / "src/scale.c").read_text()
    for text, verdicts in (
        (f"// new\n{scale}", ["still needed", "not reached"]),
        (f"// 3.0f\n{scale}", ["perhaps fixed upstream", "kept"]),
    ):
        write_files(empty.root / "new", {"src/scale.c": text})
        found = empty("bump", "--to", "new", "--verify", "--dry-run", "--json").json["verify"]["patches"]
        assert [it["verdict"] for it in found] == verdicts


@pytest.mark.thorough
def test_a_terminal_obeys_nothing_that_a_test_prints(empty):
    empty.patch("fix", FIX, test=r"printf 'a\033[2J\033]0;x\007\rb'; false")
    assert empty("verify", "--json", status=1).json["results"][0]["stock_detail"] == "exit status 1\nab"


SOURCES = {
    "main.c": '#include "n.h"\nint a(void), b(void);\nint main(void) { return a() + b() + N; }\n',
    "a.c": "int a(void) { return 1; }\n",
    "b.c": '#include "inner.c"\nint b(void) { return inner; }\n',
    "inner.c": "static int inner = 1;\n",
    "n.txt": "#define N 1\n",
    # It knows of no dependency at all.
    "Makefile": "all: n.h main.o one.o b.o app\nn.h:\n\tcp n.txt $@\none.o:\n\tcc -c a.c -o $@\n"
    "main.o b.o:\n\tcc -c $*.c\napp:\n\tcc -o $@ *.o\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_edits_build_as_from_nothing_whatever_the_makefile_knows(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "cache"))
    rng, work = random.Random(seed), Workspace(tmp_path, SOURCES)
    configure(work, build="make")
    for _ in range(3):
        values = {
            path: rng.randint(2, 9) for path in rng.sample(["a.c", "inner.c", "n.txt"], rng.randint(1, 2))
        }
        hunks = (edit(" 1", f" {value}", path) for path, value in values.items())
        work.patch("fix", *hunks, test=f"./app; test $? = {3 + sum(values.values()) - len(values)}")
        assert standings(work("verify", "--json")) == {"fix": "fixed"}


@pytest.mark.thorough
def test_a_build_that_adds_to_its_output_starts_from_nothing(empty):
    configure(empty, build="echo once >> out")
    empty.patch("fix", FIX, test=f"test $(wc -l < out) = 1 && {IS_FIXED}")
    for _ in range(2):
        assert standings(empty("verify", "--json")) == {"fix": "fixed"}


@pytest.mark.thorough
def test_a_damaged_saved_build_is_made_again(empty):
    configure(empty, build="echo true > out")
    empty.patch("idle", FIX, test="sh -c '. ./out' && grep -q x src/scale.c")
    for _ in range(2):
        assert outcomes(empty("verify", "--json")) == [("pass", "pass", "kept")]
        for path in Path(os.environ["PATCHKIT_CACHE"]).glob("verify/work/*/contents/*"):
            path.write_text("false\n")
        shutil.rmtree(next(Path(os.environ["PATCHKIT_CACHE"]).glob("verify/work/*/tree")))


@pytest.mark.thorough
def test_a_run_says_when_it_waits_for_another(empty):
    go = empty.root / "go"
    empty.patch("fix", FIX, test=f"touch {go}.asked; until test -e {go}; do sleep 0.05; done; {IS_FIXED}")
    start = {"cwd": empty.root, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([PATCHKIT, "verify"], **start) as first:
        while first.poll() is None and not Path(f"{go}.asked").exists():
            time.sleep(0.05)
        with subprocess.Popen([PATCHKIT, "verify"], **start) as second:
            said = second.stderr.readline()
            go.touch()
            assert (first.wait(), second.wait()) == (0, 0)
    assert said.startswith("waiting for another run of patchkit")


def test_runs_at_the_same_time_configure_in_folders_of_their_own():
    with BuildContext().work_folder("same") as one, BuildContext().work_folder("same") as other:
        assert one != other
    with BuildContext().work_folder("same") as again:
        assert again == one


@pytest.mark.thorough
def test_the_api_leaves_its_caller_alone(empty):
    empty.patch("fix", FIX, test=IS_FIXED)
    script = "import patchkit\nprint('started', flush=True)\nprint(patchkit.open().verify().ok)\n"
    write_files(empty.root, {"script.py": script})
    assert run("script.py", cwd=empty.root, program=[sys.executable]).out == "started\nTrue\n"


VEC, QUANTS = "ggml/src/ggml-cpu/vec.cpp", "ggml/src/ggml-quants.c"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
SWIGLU = "void ggml_vec_swiglu_f32(const int n, float * y, const float * x, const float * g) {\n"
CASES = """
@case
def silu(g):
    x = g.random(33)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))

@case(type=["q4_0", "q1_0"])
def rows(g, type):
    w = g.random((128, 2), type=type)
    g.expect(g.get_rows(w, g.input([1])), w.values[1:])

@case(weight=[True, False])
def product(g, weight):
    w, x = g.random((64, 16), type="q4_0", weight=weight), g.random((64, 4))
    g.expect(g.mul_mat(w, x), x.values @ w.values.T, atol=0.2)
"""


@pytest.fixture
def whisper(pinned):
    return pinned("whisper.cpp", mine=CASES)


def harmless(start):
    return edit(start, f"{start}    if (n < 0) return;\n", VEC)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hunks", "standing", "reach"),
    [
        ([harmless(SILU)], "perhaps no longer needed", "lines"),
        ([harmless(SWIGLU)], "not reached", "none"),
        ([harmless(SILU), harmless(SWIGLU)], "kept", "some hunks"),
        ([edit(SILU, f"{SILU}    if (n < 0) {{\n        return;\n    }}\n", VEC)], "kept", "some hunks"),
        ([edit(SILU, f"{SILU}#if 0\n    return;\n#endif\n", VEC)], "not reached", "none"),
        ([edit(SILU, f"{SILU}    // fine\n", VEC)], "not reached", "none"),
        ([edit(SILU, f"#define UNUSED_HERE 1\n{SILU}", VEC)], "kept", "compiled"),
    ],
)
def test_only_a_change_that_ran_may_be_needless(whisper, hunks, standing, reach):
    whisper.patch("change", *hunks, cases=["silu"])
    [found] = whisper("verify", "--json").json["patches"]
    assert (found["standing"], found["reach"]) == (standing, reach)
    assert whisper("report", "--json").json["patches"][0]["standing"] == standing


@pytest.mark.slow
def test_a_neighbours_fix_is_not_that_of_another_patch(whisper):
    whisper("vendor")
    shutil.copytree(whisper.tree / "ggml", whisper.upstream / "ggml")
    fault = "    if (n > 32) return;\n"
    write_files(whisper.upstream, {VEC: (whisper.upstream / VEC).read_text().replace(SILU, SILU + fault)})
    shutil.rmtree(whisper.tree)
    whisper.configure('[source]\npath = "../../upstream"\n')
    whisper.patch("deletes", edit(fault, "", VEC), cases=["silu"])
    whisper.patch("elsewhere", harmless(SWIGLU), cases=["silu"])
    whisper.patch(
        "macro", edit('#include "vec.h"\n', '#include "vec.h"\n#define IDLE 1\n', VEC), cases=["silu"]
    )
    whisper.patch("runs", edit(SILU, f"{SILU}    if (n < 0) return;\n", VEC), cases=["silu"])
    others = dict.fromkeys(("elsewhere", "macro", "runs"), "not reached")
    assert standings(whisper("verify", "--json")) == {"deletes": "fixed", **others}


@pytest.mark.slow
def test_to_compare_no_values_checks_nothing(pinned):
    work = pinned("whisper.cpp", mine="@case\ndef masked(g):\n    g.compare(np.ones(0), np.ones(0))\n")
    assert "the case checks nothing" in work("verify", "--case", "masked", status=2).err


@pytest.mark.slow
def test_a_broken_dequantizer_is_not_its_own_reference(whisper):
    heads = [
        f"void dequantize_row_{type}(const block_{type} * GGML_RESTRICT x, "
        "float * GGML_RESTRICT y, int64_t k) {\n"
        for type in ("q4_0", "q1_0")
    ]
    zeros = "    if (k) { memset(y, 0, k * sizeof *y); return; }\n"
    whisper.patch("zeros", *(edit(head, head + zeros, QUANTS) for head in heads), cases=["rows"])
    assert outcomes(whisper("verify", "--json", status=1)) == [("pass", "wrong", "regressed")] * 2


@pytest.mark.slow
def test_weights_are_repacked_where_llama_cpp_would(whisper):
    if not re.search(r"\b(avx2|asimddp)\b", Path("/proc/cpuinfo").read_text()):
        pytest.skip("ggml repacks nothing for this processor")
    call = "                forward_mul_mat(params, op);\n"
    whisper.patch("nothing", edit(call, "", "ggml/src/ggml-cpu/repack.cpp"), cases=["product"])
    assert [it[2] for it in outcomes(whisper("verify", "--json", status=1))] == ["regressed", "kept"]


@pytest.mark.parametrize("damage", [b"", b"half", b"wholE"])
def test_nothing_damaged_comes_out_of_the_store(tmp_path, damage):
    store = Store()
    stored = store.keep("step", write_files(tmp_path, {"made": "whole"}) / "made").path
    (store.publish({"lib.so": stored}) / "lib.so").write_bytes(damage)
    stored.write_bytes(damage)
    assert store.find("step") is None
    assert (store.publish({"lib.so": store.add(b"whole")}) / "lib.so").read_bytes() == b"whole"
