"""A tree that is its own upstream."""

import shutil

import pytest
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
