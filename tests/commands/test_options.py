"""Patches with `when`, and the status `rejected`."""

import json
import random
from dataclasses import replace
from difflib import unified_diff

import pytest
from random_edits import random_series
from support import SCALE, UPSTREAM, Workspace, edit, read_files, write_files

import patchkit
from patchkit.core.planning.options import needed_by, with_options


@pytest.fixture(params=['[source]\npath = "../../upstream"\n', ""], ids=["sourced", "in place"])
def lib(request, tmp_path):
    lib = Workspace(tmp_path, config=request.param)
    if not request.param:
        write_files(lib.tree, UPSTREAM)
    lib.patch("triple", edit("* 2.0f", "* 3.0f"))
    lib.patch("flash", edit("+ 1.0f", "+ 9.0f"), when="fast")
    return lib


def states(lib):
    return {it["name"]: it["state"] for it in lib("status", "--json").json["patches"]}


def test_the_tree_has_the_options_of_the_last_apply(lib):
    done = lib("apply", "--json").json
    assert (done["patches"], done["hunks"], done["left_out"]) == (["triple"], 1, ["flash"])
    assert lib.read() == SCALE.replace("2.0f", "3.0f")
    assert states(lib) == {"flash": "not applied", "triple": "applied"}
    assert lib("check", "--applied", "--strict").out == "2/2 hunks assigned to 2 patches\n"

    assert patchkit.open(lib.registry).apply(with_="fast").options == ["fast"]
    assert lib.read() == SCALE.replace("2.0f", "3.0f").replace("1.0f", "9.0f")
    assert states(lib) == {"flash": "applied", "triple": "applied"}
    assert "pending, when fast" in lib("status").out and "applied with fast." in lib("status").out
    lib("check", "--applied", "--strict")
    assert lib("apply", "--with", "fast", "--json").json["files"] == []

    lib.patch("flash", edit("+ 1.0f", "+ 8.0f"), when="fast")
    assert "run `patchkit apply --with fast`" in lib("check", "--applied", status=1).err
    assert "took out flash" in lib("apply").err
    assert lib.read() == SCALE.replace("2.0f", "3.0f")

    lib("apply", "--with", "fast")
    lib("revert")
    assert read_files(lib.tree) == read_files(lib.upstream)
    assert lib("status", "--json").json["options"] == []


def test_a_patch_that_has_become_optional_is_out_of_date(lib):
    lib("apply")
    lib.patch("triple", edit("* 2.0f", "* 3.0f"), when="loud")
    assert states(lib)["triple"] == "out of date"
    lib("check", "--applied", status=1)


def test_a_mistyped_option_is_refused(lib):
    assert "did you mean 'fast'?" in lib("apply", "--with", "fats", status=2).err


@pytest.mark.parametrize("when", ["", "a b", "a;b", "-x", ["fast"], True])
def test_an_option_is_one_word(work, when):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), when=when)
    assert "triple.toml:2" in work("check", status=2).err


def test_check_takes_every_patch_and_apply_only_its_own(lib):
    lib.patch("flash", edit("gone", "x"), when="fast")
    lib("apply")
    assert "anchor not found" in lib("check", status=1).err
    assert "anchor not found" in lib("apply", "--with", "fast", status=1).err


def test_requires_never_brings_in_a_patch_without_its_option(lib):
    lib.patch("more", edit("9.0f", "10.0f"), requires=["flash"], when="faster")
    lib("check", "--strict")
    lib("apply")
    assert "add --with fast," in lib("apply", "--with", "faster", status=1).err
    lib("apply", "--with", "faster", "--with", "fast")
    assert "10.0f" in lib.read()

    lib.patch("more", edit("9.0f", "10.0f"), requires=["flash"])
    for command in ("check", "apply"):
        assert [it["kind"] for it in lib(command, "--json", status=1).json["problems"]] == ["requires-option"]

    lib.patch("flash", status="merged", when="fast")
    lib.patch("more", edit("1.0f", "10.0f"), requires=["flash"])
    assert lib("apply", "--json").json["patches"] == ["triple", "more"]


@pytest.mark.parametrize("options", [[], ["--with", "fast"]])
def test_capture_takes_the_edit_and_keeps_the_options(lib, options):
    lib("apply", *options)
    lib.replace("float scale(", "double scale(")
    edited = lib.read()
    assert lib("capture", "double", "-m", "d").out == "double: 1 hunk added\n"
    lib("capture", "quote", "-m", "q", "--run", "printf '// end\\n' >> src/scale.c")
    assert lib.read() == edited + "// end\n"
    lib("check", "--applied")


def test_capture_makes_no_plain_patch_need_an_option(lib):
    lib("apply", "--with", "fast")
    lib.replace("9.0f", "10.0f")
    before = read_files(lib.registry)
    assert "more would require flash" in lib("capture", "more", "-m", "m", status=1).err
    lib("capture", "triple", "--when", "fast", status=2)
    assert read_files(lib.registry) == before
    lib("capture", "more", "-m", "m", "--when", "faster")
    assert lib("status", "--json").json["options"] == ["fast", "faster"]
    lib("apply")
    assert "1.0f" in lib.read()


def test_capture_into_a_patch_that_is_left_out_brings_it_in(lib):
    lib("apply")
    lib.replace("Scales", "Flashes", "README")
    assert "also applied 1 patch that the tree lacked: flash" in lib("capture", "flash").err
    assert "9.0f" in lib.read() and "Flashes" in lib.read("README")
    lib("check", "--applied")


def test_an_edit_that_conflicts_with_a_patch_that_is_left_out_is_refused(lib):
    lib("apply")
    lib.replace("1.0f", "5.0f")
    assert "conflict" in lib("capture", "five", "-m", "f", status=1).err
    assert "5.0f" in lib.read() and not (lib.registry / "five.toml").exists()


def test_assign_keeps_a_hunk_optional_or_says_so(lib):
    assert lib("assign", "flash", "--to", "bright", "-m", "b").err.count("now applied") == 0
    assert lib("apply", "--json").json["left_out"] == ["bright"]
    assert "now applied with no option" in lib("assign", "bright", "--to", "triple").err


@pytest.mark.parametrize("options", [[], ["--with", "fast"]])
def test_bump_carries_every_patch_and_the_tree_keeps_its_options(work, options):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), when="fast")
    work("apply", *options)
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": "// new\n" + SCALE})
    assert len(work("bump", "--to", "new", "--json").json["patches"]) == 2
    assert ("3.0f" in work.read(), "// new" in work.read()) == (bool(options), True)
    work("check", "--applied")


def test_resolve_brings_in_the_option_of_its_patch(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), when="fast")
    work.patch("other", edit("Scales", "Other", "README"), when="other")
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "TWO")})
    work("bump", "--to", "new", "--park", status=1)
    assert "parked" not in work("apply").err
    work("resolve", "triple")
    write_files(work.tree, {"src/scale.c": SCALE.replace("2.0f", "THREE").replace("1.0f", "0.5f")})
    work("capture", "triple")
    assert states(work) == {"half": "applied", "other": "not applied", "triple": "applied"}


def test_damaged_options_in_the_state_are_named(lib):
    lib("apply", "--with", "fast")
    path = lib.tree / ".patchkit/state.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"options": "fast"}))
    assert "state is damaged" in lib("status", status=2).err


def test_any_options_give_the_lines_of_the_whole_tree_less_those_left_out():
    for seed in range(30):
        rng = random.Random(seed)
        plan, _ = random_series(rng)
        plan = plan.with_patches(*(replace(it, when=rng.choice(["", "", "a", "b"])) for it in plan.applied))
        for options in (set(), {"a"}, {"b"}, {"a", "b"}):
            held = with_options(plan, options).check()
            assert {it.when for it in held.applied} <= {"", *options}
            names = [name for name in plan.patches if needed_by(plan, name) <= options]
            assert held.changes() == plan.changes(names)


def test_a_rejected_patch_is_applied_and_stays_local(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="rejected", pr="https://example.com/1")
    assert "a rejected patch needs a `reason`" in work("check", status=2).err
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="rejected", pr="https://example.com/1", reason="no")
    assert "triple" in work("apply", "--json").json["patches"]
    assert "it is rejected" in work("split", "--only", "triple", status=2).err
    assert "| rejected |" in work("report").out
    work.patch("louder", edit("3.0f", "4.0f"), requires=["triple"])
    assert "louder requires triple, which is rejected" in work("check", "--strict", status=1).err


def test_when_and_rejected_survive_export_and_import(work, tmp_path):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="rejected", reason="no", when="loud")
    work("export", "series")
    other = Workspace(tmp_path / "other")
    other("import", work.root / "series")
    [patch] = patchkit.open(other.registry).status("triple").patches
    assert (patch.status, patch.reason, patch.when, patch.pr) == ("rejected", "no", "loud", "")


def test_import_warns_of_a_patch_that_needs_an_option(lib):
    diff = "--- a/src/scale.c\n+++ b/src/scale.c\n@@ -8 +8 @@\n-    return x + 9.0f;\n+    return x;\n"
    write_files(lib.root, {"top.patch": diff})
    [warning] = lib("import", "top.patch", "--json").json["warnings"]
    assert (warning["kind"], warning["patches"]) == ("requires-option", ["top", "flash"])


@pytest.mark.parametrize("options", [[], ["--with", "small"]])
def test_import_takes_a_diff_of_the_tree_as_it_was_applied(lib, options):
    lib.patch("small", edit("float shift(", "half shift("), when="small")
    lib("apply", *options)
    before = lib.read().splitlines(keepends=True)
    after = [*before[:6], "// shifts\n", *before[6:]]
    write_files(lib.root, {"note.patch": "".join(unified_diff(before, after, *["a/src/scale.c"] * 2))})
    assert lib("import", "note.patch").err == ""
    lib("apply", *options)
    assert lib.read() == "".join(after)
    lib("check", "--strict")
