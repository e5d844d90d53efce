"""A command says what it did unasked, and an error leads to the right next step."""

import pytest
from support import SCALE, UPSTREAM, edit, invoke, write_files


def test_capture_names_the_patches_that_it_applies(work):
    work("apply")
    work("revert")
    work.replace("Scales", "Grows", "README")
    assert "also applied 2 patches that the tree lacked: half, triple" in work("capture", "a", "-m", "s").err
    work.replace("Grows", "Shrinks", "README")
    assert work("capture", "a").err == ""


def test_apply_names_the_patches_of_another_registry_that_it_removes(work):
    work("apply")
    write_files(work.root, {"patches/other/upstream.toml": (work.registry / "upstream.toml").read_text()})
    removed = "out 2 patches that this registry does not have: half, triple\n"
    assert work("-r", "patches/other", "apply", "--dry-run").err == f"note: would take {removed}"
    assert work("-r", "patches/other", "apply").err == f"note: took {removed}"
    assert work("-r", "patches/other", "apply").err == ""


def test_json_has_warnings_only_when_there_are_some(work):
    [warning] = work("bump", "--to", "upstream", "--dry-run", "--json", status=1).json["warnings"]
    assert warning["kind"] == "warning"
    done = work("export", "out", "--dry-run", "--json").json
    assert done["dry_run"] and "warnings" not in done


def test_status_reports_a_broken_anchor_once(work):
    work.patch("lost", edit("absent", ""))
    done = work("status", "--json")
    assert len(done.json["problems"]) == done.err.count("anchor not found") == 1
    assert "warnings" not in done.json


@pytest.mark.parametrize("folder", ["tree", "tree/out"])
def test_export_stays_out_of_the_tree(work, folder):
    work("apply")
    assert "into the tree" in work("export", folder, status=2).err
    work("check", "--applied")


def test_commands_say_which_patch_is_being_resolved(work):
    assert "no parked one" in work("resolve", "triple", status=2).err
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "2.5f")})
    work("apply")
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "triple")
    for done in (work("status"), work("check", status=1), work("apply", status=1)):
        said = done.out + done.err
        assert "triple is being resolved" in said and "capture triple" in said
        assert "capture NAME" not in said and "resolve triple" not in said
    work("apply", "--force")
    assert "resolve triple" in work("check", status=1).err


def test_a_bump_to_the_pin_does_not_say_that_it_moved(work):
    done = work("bump", "--to", "upstream", "--accept", "all")
    assert done.out.endswith("The pin already names this upstream.\n")


@pytest.mark.parametrize(
    ("folder", "options", "registry"),
    [
        ("tree/src", [], "../../patches/lib"),
        ("patches/lib", [], "."),
        ("patches", [], "lib"),
        (".", ["-r", "patches"], "patches/lib"),
    ],
)
def test_the_hint_names_a_registry_nearby(work, folder, options, registry):
    work("apply")
    said = invoke(*options, "status", cwd=work.root / folder, status=2).err
    assert f"`patchkit -r {registry} ...`" in said and "init" not in said


def test_a_misplaced_option_is_told_where_it_goes(work):
    assert "`patchkit status --json`" in work("--json", "status", status=2).err
    assert "`patchkit -r DIR status`" in work("status", "-r", "patches/lib", status=2).err
    for words in (["--absent", "status"], ["status", "--absent"]):
        assert "No such option" in work(*words, status=2).err
