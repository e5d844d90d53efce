"""A tree that is its own upstream."""

import re
import shutil

import pytest
from killing import stopped_at_each_write
from support import SCALE, commit_all, edit, git, read_files, write_files


@pytest.fixture(params=["folder", "checkout"])
def own(work, request):
    work.configure("")
    shutil.copytree(work.upstream, work.tree)
    if request.param == "checkout":
        commit_all(work.tree)
    return work


def test_apply_change_and_revert(own):
    own("apply")
    own.patch("triple", edit("* 2.0f", "* 4.0f"))
    own("apply")
    assert own.read() == SCALE.replace("2.0f", "4.0f").replace("1.0f", "0.5f")
    own("check", "--applied")
    own("revert")
    assert read_files(own.tree) == read_files(own.upstream)


def test_the_committed_tree_works_on_another_machine(own, tmp_path_factory, monkeypatch):
    own("apply")
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path_factory.mktemp("elsewhere")))
    own("check", "--applied")
    own("revert")
    assert own.read() == SCALE


def test_a_hand_edit_in_any_file_is_found_and_can_be_discarded(own):
    own("apply")
    write_files(own.tree, {"README": "mine\n"})
    assert "README: error: edited by hand" in own("check", status=1).err
    own("apply", "--force")
    assert own.read("README") == "Scales things.\n"


def test_into_sees_through_patches_applied_in_place(own):
    own("apply")
    (own.registry / "half.toml").unlink()
    before = read_files(own.tree, skip=())
    own("apply", "--into", "copy")
    assert (own.root / "copy/src/scale.c").read_text() == SCALE.replace("2.0f", "3.0f")
    assert read_files(own.tree, skip=()) == before


def test_a_new_upstream_in_the_folder_is_never_taken_for_the_old(own):
    own("apply")
    write_files(own.tree, {"src/scale.c": "// newer\n" + SCALE})
    assert "--adopt" in own("apply", status=1).err
    own("apply", "--adopt")
    own("revert")
    assert own.read() == "// newer\n" + SCALE


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_a_submodule_that_git_reset_or_moved(own):
    own("apply")
    git(own.tree, "checkout", ".")
    own("apply")
    assert "3.0f" in own.read()
    git(own.tree, "checkout", ".")
    write_files(own.tree, {"src/scale.c": "// newer\n" + SCALE})
    git(own.tree, "commit", "-qam", "newer")
    own("apply")
    assert own.read().startswith("// newer\n") and "3.0f" in own.read()


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_a_commit_of_the_patched_file_is_not_taken_for_upstream(own):
    own.patch("note", edit('.h"\n', '.h"\n// once\n'))
    own("apply")
    own.replace("float scale(", "double scale(")
    git(own.tree, "commit", "-qam", "mine")
    assert "edited by hand" in own("apply", status=1).err


def test_a_submodule_that_was_not_fetched(work):
    work.configure("")
    work.tree.mkdir()
    assert "git submodule update --init" in work("apply", status=2).err


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_patches_that_were_committed_never_become_upstream(own):
    write_files(own.registry, {"files/new": "new\n"})
    own.patch("note", edit('.h"\n', '.h"\n// once\n'), {"file": "new", "content": "files/new"})
    own("apply")
    patched = read_files(own.tree)
    commit_all(own.tree, "patched")
    own("revert")
    own("revert")
    assert read_files(own.tree) == read_files(own.upstream)
    own("apply")
    assert read_files(own.tree) == patched


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_another_commit_with_a_renamed_file_and_no_cache(own, monkeypatch):
    own.patch("move", {"file": "README", "rename": "README.md"})
    own("apply")
    git(own.tree, "checkout", ".")
    write_files(own.tree, {"README": "newer\n", "src/scale.c": "// newer\n" + SCALE})
    git(own.tree, "commit", "-qam", "newer")
    monkeypatch.setenv("PATCHKIT_CACHE", str(own.root / "no cache"))
    own("apply", "--into", "copy")
    own("apply")
    assert own.read("README.md") == "newer\n"
    assert read_files(own.tree) == read_files(own.root / "copy")


def test_adopt_never_applies_a_patch_twice(own):
    own("apply")
    own.replace("float scale(", "double scale(")
    for args in (["--adopt"], ["--into", "copy"]):
        assert "still has lines that a patch added" in own("apply", *args, status=1).err


def test_another_upstream_does_not_replace_the_only_copy(own):
    own("apply")
    before = read_files(own.tree)
    write_files(own.root, {"other/file": "", "patches/b/upstream.toml": "format = 1\n"})
    own("-r", "patches/lib", "revert", "--from", "other", status=1)
    own("-r", "patches/b", "apply", "--from", "other", "--into", "tree", status=1)
    assert read_files(own.tree) == before
    own.patch("words", edit("Scales", "Grows", "README"))
    own("-r", "patches/lib", "apply", "--from", "upstream")
    own("-r", "patches/lib", "revert")
    assert read_files(own.tree) == read_files(own.upstream)


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_check_says_when_it_could_not_ask_git(own):
    assert "only patched files were checked" in own("check", env={"PATH": ""}).err


@pytest.mark.thorough
def test_a_killed_force_never_makes_the_edit_upstream(own):
    own("apply")
    patched = read_files(own.tree)
    write_files(own.tree, {"README": "mine\n"})
    (own.tree / ".gitignore").unlink()
    for _ in stopped_at_each_write(own.root, "apply", "--force"):
        own("apply", "--force")
        assert read_files(own.tree) == patched


@pytest.mark.thorough
def test_a_killed_adopt_never_brings_the_old_upstream_back(own):
    own("apply")
    write_files(own.tree, {"src/scale.h": "newer\n"})
    (own.registry / "half.toml").unlink()
    for _ in stopped_at_each_write(own.root, "apply", "--adopt"):
        own("apply", "--adopt")
        assert own.read("src/scale.h") == "newer\n"


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
@pytest.mark.parametrize("how", ["assumed unchanged", "ignored", "nested"])
def test_an_edit_that_git_status_hides_is_not_taken_for_another_commit(own, how):
    write_files(own.tree, {"lib/f": "a\n"})
    if how == "assumed unchanged":
        commit_all(own.tree)
        git(own.tree, "update-index", "--assume-unchanged", "lib/f")
    elif how == "ignored":
        write_files(own.tree, {".git/info/exclude": "lib/\n"})
    else:
        commit_all(own.tree / "lib")
        commit_all(own.tree)
    own.patch("note", edit("a\n", "a\nadded\n", "lib/f"))
    own("apply")
    own.replace("added", "mine", "lib/f")
    assert "lib/f: error: edited by hand" in own("apply", status=1).err


@pytest.mark.parametrize("own", ["folder"], indirect=True)
def test_a_path_in_the_state_cannot_lead_outside(own):
    own("apply")
    row = re.search(r'"README": .*,', own.read(".patchkit/state.json"))[0]
    own.replace(row, row + row.replace("README", "../outside"), ".patchkit/state.json")
    own("apply", "--force", status=None)
    assert not (own.root / "outside").exists()


@pytest.mark.parametrize("own", ["checkout"], indirect=True)
def test_a_new_upstream_committed_over_the_patched_tree_needs_no_adopt(own):
    own("apply")
    commit_all(own.tree, "patched")
    write_files(own.tree, {"src/scale.c": f"// newer\n{SCALE}"})
    commit_all(own.tree, "newer")
    own("apply")
    assert own.read() == f"// newer\n{SCALE}".replace("2.0f", "3.0f").replace("1.0f", "0.5f")
