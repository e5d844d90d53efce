"""A verdict must be the patch's own, whatever the other patches, the runner and the machine do."""

import shutil
import sys
from hashlib import sha256
from itertools import product

import pytest
from support import Workspace, edit, write_files
from verify.own_tests import add_file, configure, standings

pytestmark = pytest.mark.thorough

PYTEST = f"{sys.executable} -Bm pytest -qp no:cacheprovider -p no:xdist"
DOUBLE = {"m.py": "def f(x):\n    return x * 2\n"}
TRIPLE = edit("* 2", "* 3", "m.py")
SMOKE = "import m, pytest\ndef test_zero(): assert m.f(0) == 0\n"
TWO = "def test_two(): assert m.f(2) == 6\n"


@pytest.fixture
def words(tmp_path):
    return Workspace(tmp_path, {"a.txt": "bad\n", "b.txt": "bad\n"})


def good(name):
    return edit("bad", "good", f"{name}.txt")


@pytest.mark.parametrize("own_test", [{}, {"test": "grep -q good b.txt"}])
def test_what_an_optional_patch_breaks_is_in_its_evidence_until_it_passes(words, monkeypatch, own_test):
    words.patch("fix", good("a"), test='grep -q good a.txt && { grep -q bad b.txt || test "$MENDED"; }')
    words.patch("extra", good("b"), when="extra", **own_test)
    assert standings(words("verify", "--json", status=1)) == {"fix": "fixed", "extra": "failing"}
    words("verify", "--each")
    assert "**failing**" in words("report").out
    monkeypatch.setenv("MENDED", "1")
    words("verify")
    assert "failing" not in words("report").out


@pytest.mark.parametrize("keys", [{}, {"requires": ["base"]}, {"when": "extra"}])
def test_a_patch_that_another_needs_is_not_needless(words, keys):
    words.patch("base", good("a"), test="grep -q d a.txt")
    assert standings(words("verify", "--json")) == {"base": "perhaps no longer needed"}
    words.patch("top", good("b"), test="grep -q good a.txt && grep -q good b.txt", **keys)
    assert standings(words("verify", "base", "--json")) == {"base": "kept"}


def test_a_fix_that_rests_on_another_patch_goes_stale_with_it(words):
    words.patch("a", good("a"), test="grep -q good a.txt && grep -q good b.txt")
    words.patch("b", good("b"), test="grep -q good b.txt")
    assert [it["reach"] for it in words("verify", "--json").json["patches"]] == [
        "with other patches",
        "outcome",
    ]
    words.patch("c", add_file(words, "c.txt", "new"))
    assert words("report").out.count("**stale**, because another patch changed") == 1


def test_a_patch_with_no_change_of_its_own_fixes_nothing(words):
    test = "grep -q good a.txt"
    words.patch("fix", good("a"), test=test)
    words.patch("old", status="merged", test=test)
    words.patch("more", add_file(words, "tests/t.sh", test), test="sh tests/t.sh")
    assert standings(words("verify", "--json")) == {
        "fix": "fixed",
        "more": "not reached",
        "old": "not reached",
    }


def test_another_patchs_flags_hide_no_regression(tmp_path):
    work = Workspace(tmp_path, {"a.txt": "bad\n", "Makefile": "check:\n\tgrep -q bad a.txt\n"})
    work.patch("breaks", good("a"), test="make check")
    work.patch("flags", edit("check:", ".IGNORE:\ncheck:", "Makefile"))
    assert standings(work("verify", "--json", status=1))["breaks"] == "regressed"


@pytest.mark.parametrize("mark", ["@pytest.mark.skip\n", "@pytest.mark.xfail\n", ""])
def test_a_test_that_is_skipped_or_taken_away_makes_no_patch_needless(tmp_path, mark):
    work = Workspace(tmp_path, {**DOUBLE, "tests/test_m.py": SMOKE + mark + TWO})
    work.patch("fix", TRIPLE, *[edit(TWO, "", "tests/test_m.py")] * (not mark), test=PYTEST)
    [patch] = work("verify", "--json").json["patches"]
    assert (patch["standing"], patch["reach"]) == ("kept", "some tests")


@pytest.mark.parametrize("instead", ["", "@pytest.mark.skip\n{}", "def test_old(): pass\n"])
def test_a_patch_does_not_get_by_the_test_that_it_breaks(tmp_path, instead):
    old = "def test_old(): assert m.f(2) == 4\n"
    work = Workspace(tmp_path, {**DOUBLE, "tests/test_m.py": SMOKE + old})
    work.patch("fix", TRIPLE, edit(old, instead.format(old), "tests/test_m.py"), test=PYTEST)
    done = work("verify", status=1)
    assert "it fails with stock's tests/test_m.py" in done.out + done.err
    assert "**regressed**" in work("report").out


def test_a_fix_may_change_what_a_test_expects(tmp_path):
    work = Workspace(tmp_path, {**DOUBLE, "tests/test_m.py": SMOKE + TWO.replace("6", "4")})
    work.patch("fix", TRIPLE, edit("== 4", "== 6", "tests/test_m.py"), test=PYTEST)
    assert standings(work("verify", "--json")) == {"fix": "fixed"}


ONE = "def test_one(): assert m.f(1) == 2\n"
ODD = "def test_odd(): assert m.f(3) % 2 == 0\n"
CALLS = "for name in dir():\n    name.startswith('test_') and globals()[name]()\n"
UNNAMED = f"PYTHONPATH=. {sys.executable} -BS tests/test_m.py 2>/dev/null"


def suite(*tests):
    return {**DOUBLE, "tests/test_m.py": "\n".join(["import m, sys\n", *tests, CALLS])}


def in_suite(old, new):
    return edit(old, new, "tests/test_m.py")


HIDES = {
    "deletes": in_suite(ODD, ""),
    "loosens": in_suite("2 == 0", "2 >= 0"),
    "switches off": in_suite(ODD, f"{ODD}del test_odd\n"),
}
SHOWS = {
    "adds a test": (suite(ODD), [in_suite("import m,", f"{TWO}import m,")]),
    "rewrites one": (suite(ONE, ODD), [in_suite("(1) == 2", "(1) == 3")]),
    "passes one of stock's": (suite(TWO, ODD), []),
}


@pytest.mark.parametrize(
    ("test", "hides", "shows"),
    [*product([UNNAMED], HIDES, SHOWS), (PYTEST, "deletes", "passes one of stock's")],
    ids=lambda it: {PYTEST: "named", UNNAMED: "unnamed"}.get(it),
)
def test_a_fix_does_not_get_by_another_test_that_it_breaks(tmp_path, test, hides, shows):
    files, edits = SHOWS[shows]
    work = Workspace(tmp_path, files)
    work.patch("fix", TRIPLE, HIDES[hides], *edits, test=test)
    done = work("verify", status=1)
    assert "it fails with stock's tests/test_m.py" in done.out + done.err


@pytest.mark.parametrize("test", [PYTEST, UNNAMED], ids=["named", "unnamed"])
def test_a_fix_may_rename_rewrite_and_add_tests_at_once(tmp_path, test):
    work = Workspace(tmp_path, suite(ONE, "# More.\n"))
    rewritten = in_suite(ONE, "def test_three(): assert m.f(1) == 3\n")
    added = in_suite("# More.\n", "# More.\ndef test_close(): assert math.isclose(m.f(2), 6)\n")
    work.patch("fix", TRIPLE, rewritten, added, in_suite("import m,", "import math, m,"), test=test)
    assert standings(work("verify", "--json")) == {"fix": "fixed"}


def test_a_new_test_may_need_an_edit_to_the_helpers_of_stocks(tmp_path):
    work = Workspace(tmp_path, {"a.txt": "bad\n", "tests/common.sh": "is_bad() { grep -q bad $1; }\n"})
    helper = edit("is_bad() { grep -q bad", "is_good() { grep -q good", "tests/common.sh")
    new = add_file(work, "tests/a.sh", ". tests/common.sh\nis_good a.txt\n")
    work.patch("fix", good("a"), helper, new, test="sh tests/a.sh")
    assert standings(work("verify", "--json")) == {"fix": "fixed"}


SHELL = {
    "src/lib.sh": "double() {\n  echo $(($1 * 2))\n}\nneg() {\n  echo $((0 - $1))\n}\n",
    "tests/neg.sh": ". src/lib.sh\n[ $(neg 2) = -2 ]\n",
    "tests/double.sh": ". src/lib.sh\n[ $(double 2) = 6 ]\n",
    "Makefile": "TESTS = double neg\ncheck:\n\tfor t in $(TESTS); do sh tests/$$t.sh || exit; done\n",
}
MENDS, BREAKS = edit("* 2", "* 3", "src/lib.sh"), edit("0 -", "0 +", "src/lib.sh")
NO_NEG = edit("[ $(neg 2) = -2 ]\n", "", "tests/neg.sh")


@pytest.mark.parametrize(
    ("hunk", "test"),
    [
        pytest.param(edit("double neg", "double", "Makefile"), "make check", id="a list in the harness"),
        pytest.param(
            edit("-2 ]\n", "-2 ]\n[ $(double 2) = 6 ]\n", "tests/neg.sh"),
            "sh tests/neg.sh",
            id="a later check",
        ),
    ],
)
def test_other_ways_to_lose_a_check(tmp_path, hunk, test):
    work = Workspace(tmp_path, SHELL)
    work.patch("fix", MENDS, BREAKS, hunk, test=test)
    assert "it fails with stock's" in work("verify", status=1).err


@pytest.mark.parametrize(
    ("said", "standing"),
    [
        ("SKIP: numdiff is not installed", "kept"),
        ("no GPU, skipping", "kept"),
        ("3 passed, 0 skipped; SKIP: 0", "perhaps no longer needed"),
    ],
)
def test_a_test_that_says_it_skipped_a_check_makes_no_patch_needless(words, said, standing):
    words.patch("fix", good("a"), test=f"echo '{said}'; grep -q d a.txt")
    assert standings(words("verify", "--json")) == {"fix": standing}


@pytest.mark.parametrize(("calls", "standing"), [("1", "kept"), ("1, -1", "perhaps no longer needed")])
def test_a_needless_patch_has_run_in_every_branch(tmp_path, calls, standing):
    work = Workspace(tmp_path, {"src/m.py": "def f(x):\n    return x\n"})
    branches = "    if x > 0:\n        x += 0\n    else:\n        x -= 0\n    return"
    test = f"PYTHONPATH=src {sys.executable} -BSc 'import m; [*map(m.f, [{calls}])]'"
    work.patch("fix", edit("    return", branches, "src/m.py"), test=test)
    assert standings(work("verify", "--json")) == {"fix": standing}


BUILT = {
    "src/a.c": "int f(void) { return 2; }\nint g(void) { return 0; }\n",
    "src/old.c": "int unused;\n",
    "tests/t.c": "int f(void), g(void);\nint main(void) {\n    if (g()) return 1;\n    return f() != 3;\n}\n",
    "Makefile": "SOURCES = src/a.c src/old.c\nFLAGS =\nt:\n\tcc -o t tests/t.c $(SOURCES) $(FLAGS)\n",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "standing"),
    [("a lost check", "failing"), ("a new flag", "fixed"), ("a deleted source", "fixed")],
)
def test_stocks_tests_must_still_build(tmp_path, more, standing):
    work = Workspace(tmp_path, BUILT)
    configure(work, build="make")
    was = sha256(BUILT["src/old.c"].encode()).hexdigest()
    hunks = {
        "a lost check": [
            edit("int g", "int h", "src/a.c"),
            edit("    if (g()) return 1;\n", "", "tests/t.c"),
        ],
        "a new flag": [
            edit("return 0", "return ZERO", "src/a.c"),
            edit("FLAGS =", "FLAGS = -DZERO=0", "Makefile"),
        ],
        "a deleted source": [
            {"file": "src/old.c", "delete": True, "was": was},
            edit(" src/old.c", "", "Makefile"),
        ],
    }
    work.patch("fix", edit("2", "3", "src/a.c"), *hunks[more], test="./t")
    assert standings(work("verify", "--json", status=None)) == {"fix": standing}


def test_only_a_patch_to_the_tests_alone_may_delete_a_check_that_another_breaks(tmp_path):
    work = Workspace(tmp_path, SHELL)
    work.patch("fix", MENDS, test="make check")
    work.patch("tidy", BREAKS, NO_NEG)
    assert "it fails with stock's tests/neg.sh" in work("verify", status=1).err
    work.patch("tidy", BREAKS)
    work.patch("out-of-date", NO_NEG)
    assert standings(work("verify", "--json"))["fix"] == "fixed"


def test_a_fix_to_code_that_is_taken_for_a_test_is_not_needless(tmp_path):
    work = Workspace(tmp_path, {**SHELL, "limit.sh": ". src/lib.sh\n[ $(double 2) -lt 4 ]\n"})
    allows = edit("lib.sh\n", "lib.sh\n[ $(double 2) = 4 ] && exit\n", "limit.sh")
    work.patch("fix", allows, edit("$1 * 2", "2 * $1", "src/lib.sh"), test="sh limit.sh")
    assert standings(work("verify", "--json")) == {"fix": "kept"}


@pytest.mark.parametrize("changed", ["its file", "its test", "a script outside"])
def test_a_commands_evidence_goes_stale_with_what_it_runs(tmp_path, changed):
    work = Workspace(tmp_path, SHELL)
    outside = write_files(tmp_path, {"more.sh": "true\n"}) / "more.sh"
    work.patch("fix", MENDS, test=f"sh tests/double.sh && sh {outside}")
    work("verify")
    work.patch("apart", NO_NEG)
    assert "stale" not in work("report").out
    if changed == "a script outside":
        outside.write_text("false\n")
    else:
        work.patch("later", BREAKS if changed == "its file" else edit("6", "7", "tests/double.sh"))
    assert "**stale**" in work("report").out


def test_a_patch_is_needless_only_while_the_series_stays(words):
    words.patch("base", good("a"), test="grep -q d a.txt")
    words("verify")
    words.patch("top", good("b"), requires=["base"])
    assert "**stale**" in words("report").out


def bumped(work, files, status):
    shutil.copytree(work.upstream, work.root / "new")
    write_files(work.root / "new", files)
    return work("bump", "--to", "new", "--verify", "--json", status=status).json["verify"]["patches"][0][
        "verdict"
    ]


def test_upstream_fixes_nothing_by_deleting_the_test(tmp_path):
    work = Workspace(tmp_path, {**DOUBLE, "tests/test_m.py": SMOKE + TWO})
    work.patch("fix", TRIPLE, test=PYTEST)
    assert bumped(work, {"tests/test_m.py": SMOKE}, status=0) == "kept"


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ({"tests/double.sh": "# known fault\n"}, "kept"),
        (
            {"src/lib.sh": SHELL["src/lib.sh"] + "double() { echo $(($1 + $1 + $1)); }\n"},
            "perhaps fixed upstream",
        ),
    ],
)
def test_nor_by_taking_out_a_check_that_has_no_name(tmp_path, changed, verdict):
    work = Workspace(tmp_path, SHELL)
    work.patch("fix", MENDS, test="sh tests/double.sh")
    assert bumped(work, changed, status=0) == verdict


@pytest.mark.parametrize(("expected", "standing"), [(4, "compiled, not run"), (6, "fixed")])
def test_a_new_test_of_any_name_must_fail_on_stock_for_more_than_its_absence(tmp_path, expected, standing):
    work = Workspace(tmp_path, SHELL)
    new = add_file(work, "qa/double", f". src/lib.sh\n[ $(double 2) = {expected} ]\n")
    code = MENDS if expected == 6 else edit("$1 * 2", "2 * $1", "src/lib.sh")
    work.patch("fix", code, new, test="for it in qa/*; do sh $it 2>/dev/null || exit 1; done")
    assert standings(work("verify", "--json", status=None)) == {"fix": standing}


def test_an_old_failure_hides_no_new_one_from_bump(tmp_path):
    old = f"{SMOKE}def test_never(): assert False\n"
    work = Workspace(tmp_path, {**DOUBLE, "tests/test_m.py": old})
    work.patch("fix", TRIPLE, test=PYTEST)
    assert (
        bumped(work, {"tests/test_m.py": f"{old}def test_one(): assert m.f(1) == 2\n"}, status=1)
        == "regressed"
    )


@pytest.mark.parametrize(
    "output",
    [
        "Ran 1 test in 0.1s",
        "running 2 tests\\ntest result: ok. 1 passed; 1 ignored",
        "t/a.t .. skipped: no\\nFiles=2, Tests=1,",
        "--- SKIP: TestTwo",
    ],
)
def test_a_runner_that_only_counts_must_run_as_many(words, output):
    test = f"if grep -q good a.txt; then printf -- '{output}\\n'; else echo 'Ran 2 tests in 0.1s'; false; fi"
    words.patch("fix", good("a"), test=test)
    done = words("verify", "--json", status=None)
    assert standings(done)["fix"] in ("failing", "compiled, not run") and done.status


@pytest.mark.parametrize(
    ("hunk", "standing"),
    [
        (edit("< 1", "< 9", "near.py"), "compiled, not run"),
        (edit("    return", "    __import__('sys').exit(0)\n    return", "m.py"), "compiled, not run"),
        (TRIPLE, "fixed"),
    ],
)
def test_to_weaken_a_helper_or_to_leave_early_is_no_fix(tmp_path, hunk, standing):
    files = {
        "near.py": "def near(a, b): assert abs(a - b) < 1\n",
        "tests/t.py": "import m, near\nnear.near(m.f(2), 6)\n",
    }
    work = Workspace(tmp_path, DOUBLE | files)
    work.patch("fix", hunk, test=f"PYTHONPATH=. {sys.executable} -B tests/t.py")
    assert standings(work("verify", "--json", status=None)) == {"fix": standing}


@pytest.mark.parametrize("hunk", [edit("< limit", "< 9", "near.py"), edit("1", "9", "limit.json")])
def test_what_only_a_test_of_other_code_uses_may_be_its_helper(tmp_path, hunk):
    test = (
        "import json, near\nfrom lib import m\nassert near.near(m.f(2), 6, json.load(open('limit.json')))\n"
    )
    files = {"near.py": "def near(a, b, limit): return abs(a - b) < limit\n", "limit.json": "1\n"}
    work = Workspace(
        tmp_path, {**files, "lib/__init__.py": "", "lib/m.py": DOUBLE["m.py"], "tests/t.py": test}
    )
    command = f"PYTHONPATH=. {sys.executable} -B tests/t.py"
    work.patch("fix", hunk, test=command)
    assert "which may change the test and not the code" in work("verify", status=3).err
    configure(work, tests=[f"!{hunk['file']}"])
    assert standings(work("verify", "--json")) == {"fix": "fixed"}


def test_a_doctest_that_is_edited_to_pass_is_no_fix(tmp_path):
    work = Workspace(tmp_path, {"m.py": '"""\n>>> 1 + 1\n3\n"""\n'})
    work.patch("fix", edit("3", "2", "m.py"), test=f"{sys.executable} -Bm doctest m.py")
    assert standings(work("verify", "--json")) == {"fix": "not reached"}


@pytest.mark.slow
def test_switching_assertions_off_is_no_fix(tmp_path):
    test = '#include "../src/s.h"\n#include <assert.h>\nint main(void) { assert(N == 2); }\n'
    work = Workspace(tmp_path, {"src/s.h": "#define N 1\n", "tests/t.c": test})
    work.patch("fix", edit("1\n", "1\n#define NDEBUG\n", "src/s.h"), test="cc tests/t.c && ./a.out")
    assert "it does not fail on stock with only src/s.h" in work("verify", status=3).err


@pytest.mark.slow
def test_a_new_test_may_be_named_in_the_projects_own_build_file(words):
    project = "cmake_minimum_required(VERSION 3.21)\nproject(a NONE)\nenable_testing()\n"
    write_files(words.upstream, {"CMakeLists.txt": project})
    configure(words, build="cmake -B out")
    listed = edit("testing()\n", "testing()\nadd_test(NAME a COMMAND grep good ../a.txt)\n", "CMakeLists.txt")
    words.patch("fix", good("a"), listed, test="ctest --test-dir out")
    assert standings(words("verify", "--json")) == {"fix": "fixed"}


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["header", "variable"])
def test_a_saved_build_goes_with_what_it_read_outside_the_tree(tmp_path, monkeypatch, changed):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MORE", "0")
    write_files(tmp_path, {"sdk/k.h": '#include "inner.h"\n', "sdk/inner.h": "#define K 2\n"})
    makefile = f"t: t.o\n\tcc -o t t.o\nt.o:\n\tcc -I{tmp_path}/sdk -DMORE=$(MORE) -c t.c\n"
    work = Workspace(
        tmp_path, {"Makefile": makefile, "t.c": "#include <k.h>\nint main(void) { return K + MORE != 1; }\n"}
    )
    configure(work, build="make")
    work.patch("fix", edit("!= 1", "!= 2", "t.c"), test="./t")
    assert standings(work("verify", "--json")) == {"fix": "fixed"}
    if changed == "header":
        write_files(tmp_path, {"sdk/inner.h": "#define K 1\n"})
    else:
        monkeypatch.setenv("MORE", "-1")
    assert standings(work("verify", "--json", status=1)) == {"fix": "regressed"}


@pytest.mark.slow
def test_a_source_that_a_macro_includes_is_built_anew(tmp_path):
    main = '#define PART "part.c"\n#include PART\nint main(void) { return part; }\n'
    files = {"Makefile": "t: t.o\n\tcc -o t t.o\n", "t.c": main, "part.c": "int part = 0;\n"}
    work = Workspace(tmp_path, files)
    configure(work, build="make")
    work.patch("bad", edit("0", "1", "part.c"), test="./t")
    assert standings(work("verify", "--json", status=1)) == {"bad": "regressed"}


def test_a_speed_patch_need_not_make_the_fix_that_its_test_shows(words):
    words.patch("fix", good("a"))
    words.patch("fast", good("b"), requires=["fix"], speed=True, test="grep -q good a.txt && grep -q d b.txt")
    assert standings(words("verify", "--json"))["fast"] == "not timed"
