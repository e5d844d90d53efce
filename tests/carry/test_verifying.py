"""bump --verify."""

import pytest
from support import SCALE, UPSTREAM, edit, read_files, write_files
from verify.own_tests import add_file, configure

pytestmark = pytest.mark.thorough

TRIPLE = edit("* 2.0f", "* 3.0f")
TRIPLES = "grep -qE '3.0f|THREE' src/scale.c && ! grep -q broken README"
REWORDED = SCALE.replace("2.0f", "THREE")


@pytest.fixture
def lib(empty):
    empty.patch("triple", TRIPLE, test=TRIPLES)
    empty.patch("half", edit("+ 1.0f", "+ 0.5f"), test="grep -q 0.5f src/scale.c")
    empty("apply")
    return empty


def bump(lib, changes, *options, status=0):
    write_files(lib.root / "new", UPSTREAM | changes)
    before = read_files(lib.root, skip=())
    done = lib("bump", "--to", "new", "--verify", "--json", *options, status=status)
    assert (read_files(lib.root, skip=()) != before) == done.json.get("written", False)
    return done.json


def verdicts(result):
    return {it["name"]: it["verdict"] for it in result["verify"]["patches"]}


def test_the_pin_moves_when_all_is_well(lib):
    lib.patch("words", edit("Scales", "Weighs", "README"))
    lib.patch("guard", edit("float scale(", "extern float scale(", "src/scale.h"), test="true")
    result = bump(lib, {"src/scale.c": "// new\n" + SCALE})
    assert result["written"] and lib.read().startswith("// new")
    assert verdicts(result) == {
        "guard": "kept",
        "half": "still needed",
        "triple": "still needed",
        "words": "unverified",
    }
    assert not (lib.registry / "evidence").exists()


@pytest.mark.parametrize("options", [[], ["--park"], ["--force"]])
def test_a_patch_that_fits_and_no_longer_works_stops_it(lib, options):
    result = bump(lib, {"README": "broken\n"}, *options, status=1)
    assert not result["written"] and not result["ok"] and verdicts(result)["triple"] == "regressed"
    assert [it["patches"] for it in result["problems"]] == [["triple"]]
    assert "Nothing was written, because" in lib("bump", "--to", "new", "--verify", status=1).out


def test_a_patch_that_now_does_harm_stops_it(lib):
    lib.patch("triple", TRIPLE, test="! { grep -q 3.0f src/scale.c && grep -q even README; }")
    assert [it["kind"] for it in bump(lib, {"README": "even\n"}, status=1)["problems"]] == ["regressed"]


def test_a_merged_patch_is_a_regression_test(lib):
    lib.patch("landed", status="merged", test="grep -q Scales README")
    assert verdicts(bump(lib, {"README": "gone\n"}, status=1))["landed"] == "regressed"


def test_a_failure_on_both_upstreams_is_only_a_warning(lib):
    lib.patch("triple", TRIPLE, test="false")
    result = bump(lib, {"README": "new\n"})
    assert result["written"] and result["warnings"][0]["message"].startswith("on both upstreams")


@pytest.mark.parametrize(
    ("changes", "options", "status", "is_written"),
    [
        ({"src/scale.c": "// THREE\n" + SCALE}, [], 0, True),
        ({"src/scale.c": "// THREE\n" + SCALE}, ["--dry-run"], 0, False),
        ({"src/scale.c": REWORDED}, [], 1, False),
        ({"src/scale.c": REWORDED}, ["--park"], 1, True),
    ],
)
def test_a_fix_in_other_words_is_seen_with_or_without_a_conflict(lib, changes, options, status, is_written):
    result = bump(lib, changes, *options, status=status)
    assert (result["verify"]["fixed_upstream"], result["written"]) == (["triple"], is_written)


def test_a_parked_patch_may_fail_and_is_tried_again_at_the_next_bump(lib):
    result = bump(lib, {"src/scale.c": SCALE.replace("2.0f", "TWO")}, "--park", status=1)
    assert result["written"] and verdicts(result)["triple"] == "still needed"
    write_files(lib.root / "newer", UPSTREAM | {"src/scale.c": REWORDED})
    assert "triple   perhaps fixed upstream" in lib("bump", "--to", "newer", "--verify").out


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"src/scale.c": REWORDED}, "perhaps fixed upstream"),
        ({"src/scale.c": SCALE.replace("2.0f", "TWO")}, "still needed"),
        ({"src/scale.c": SCALE.replace("2.0f", "TWO"), "tests/triple.sh": "true\n"}, "not run"),
    ],
)
def test_a_patch_in_conflict_is_judged_with_the_test_that_it_adds(lib, changes, verdict):
    configure(lib, tests=["tests/**"])
    every_test = 'for test in tests/*.sh; do [ ! -f "$test" ] || . "./$test" || exit 1; done'
    lib.patch("triple", TRIPLE, add_file(lib, "tests/triple.sh", TRIPLES), test=every_test)
    assert verdicts(bump(lib, changes, status=1))["triple"] == verdict


def test_a_broken_build_stops_it_and_stock_still_runs(lib):
    configure(lib, build="! { grep -q 0.5f src/scale.c && grep -q whole README; }")
    result = bump(lib, {"README": "whole\n", "src/scale.c": REWORDED}, "--park", status=1)
    assert not result["written"]
    assert verdicts(result) == {"half": "does not build", "triple": "perhaps fixed upstream"}


@pytest.mark.parametrize(("keys", "status"), [({}, 1), ({"test": "no-such-program"}, 3)])
def test_what_did_not_run_did_not_pass(empty, keys, status):
    empty.patch("triple", TRIPLE, **keys)
    assert not bump(empty, {"README": "new\n"}, status=status)["ok"]


def test_a_hand_edit_stops_it_before_any_case_runs(lib):
    lib.patch("triple", TRIPLE, test=f"touch '{lib.root}/ran'")
    lib.replace("Scales", "Mine", "README")
    assert bump(lib, {"README": "new\n"}, status=1)["problems"][0]["kind"] == "hand-edit"
