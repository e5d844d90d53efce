"""`import --fork --force` over an earlier import."""

import pytest
from forks.forking import files_in
from support import SCALE, edit, read_files

from patchkit.registry.load import load_registry

pytestmark = pytest.mark.thorough


@pytest.fixture
def imported(fork):
    fork.commit("Triple\n\nToo quiet.", "2.0f", "3.0f")
    fork.commit("Words", "things", "floats", "README")
    fork.run()
    fork.work("apply")
    return fork


def again(fork):
    fork.run("--force")
    fork.work("apply")
    assert files_in(fork.work.tree) == files_in(fork.folder)
    return load_registry(fork.work.registry).patches


@pytest.mark.parametrize("name", ["unassigned", "triple"])
@pytest.mark.parametrize(("old", "new"), [("1.0f", "0.5f"), ("3.0f", "3.5f"), ("#include", "//\n#include")])
def test_a_captured_change_stops_it_until_the_fork_has_that(imported, name, old, new):
    imported.work.replace(old, new)
    imported.work("capture", name)
    before = read_files(imported.work.registry)
    assert f"{name} has a change in src/scale.c:" in imported.run("--force", status=1).err
    assert read_files(imported.work.registry) == before
    imported.commit("Mine", old, new)
    assert again(imported).keys() == {"triple", "words", "mine"}


def test_a_captured_undoing_stops_it(imported):
    imported.work.replace("3.0f", "2.0f")
    imported.work("capture", "unassigned")
    assert "that the fork lacks" in imported.run("--force", status=1).err


def test_a_rewritten_commit_replaces_its_patch(imported):
    imported.git("reset", "-q", "--hard", "main")
    imported.commit("Triple\n\nFar too quiet.", "2.0f", "x * 3.0f")
    imported.commit("Words", "things", "numbers", "README")
    assert again(imported)["triple"].body == "Far too quiet.\n"


def test_what_a_merge_left_unassigned_follows_the_fork(imported):
    for number in ("0.5f", "0.25f"):
        imported.commit("Note", new=number, path="notes", on="main")
        imported.merge(SCALE.replace("2.0f", "3.0f").replace("1.0f", number))
        imported.run("--force")
    assert b"0.25f" in again(imported)["unassigned"].hunks[0].replace


def test_what_people_wrote_in_the_patches_stays(imported):
    file = imported.work.registry / "triple.toml"
    keys = 'status = "local"\nreason = "ours"\nrequires = ["words"]\n'
    text = file.read_text().replace('"Triple"', '"scale: triple"').replace("Too quiet", "Measured")
    file.write_text(keys + text.replace("[[hunk]]\n", "[[hunk]]\n# the paper's factor\n"))
    imported.work.patch(
        "later", edit("3.0f", "4.0f"), requires=["triple"], parked={"reason": "no", "base": "x"}
    )
    before = read_files(imported.work.registry)
    imported.commit("Half", "1.0f", "0.5f")
    imported.run("--force")
    after = read_files(imported.work.registry)
    assert {name for name in {*before, *after} if before.get(name) != after.get(name)} == {
        "half.toml",
        "fork.sums",
    }


def test_after_stays(imported):
    file = imported.work.registry / "triple.toml"
    file.write_text('after = ["words"]\n' + file.read_text())
    assert again(imported)["triple"].after == ("words",)


@pytest.mark.parametrize("name", ["triple", "words", "new"])
def test_an_assigned_hunk_stays_with_its_patch(imported, name):
    imported.commit("Note", new="note", path="notes", on="main")
    imported.merge(SCALE.replace("2.0f", "3.0f").replace("1.0f", "0.5f"))
    imported.run("--force")
    imported.work("assign", "unassigned", "--to", name, *["-m", "New"] * (name == "new"))
    file = imported.work.registry / f"{name}.toml"
    file.write_text(text := file.read_text().replace("[[hunk]]\n", "[[hunk]]\n# why\n"))
    imported.commit("Include", "#include", "//\n#include")
    for _ in range(2):
        assert again(imported).keys() == {"triple", "words", "include", name} and file.read_text() == text


@pytest.mark.parametrize(
    ("command", "names"),
    [(("assign", "words", "--to", "triple"), {"triple"}), (("mv", "words", "text"), {"triple", "text"})],
)
def test_patches_that_were_joined_or_renamed_stay_so(imported, command, names):
    imported.work(*command)
    assert again(imported).keys() == names


@pytest.mark.parametrize("new", ["3.0f;\n    // more", "3.5f;"])
def test_hunks_that_were_joined_into_one_stay_so(imported, new):
    imported.commit("More", "3.0f;", new)
    again(imported)
    imported.work("squash", "more", "--to", "triple")
    assert again(imported).keys() == {"triple", "words"}


def test_an_assigned_hunk_that_the_fork_has_rewritten_stops_it(imported):
    imported.work("assign", "words", "--to", "triple")
    imported.git("reset", "-q", "--hard", "HEAD~")
    imported.commit("Words", "things", "numbers", "README")
    assert "triple has a change in README" in imported.run("--force", status=1).err


def test_a_change_that_was_taken_out_does_not_come_back_unasked(imported):
    imported.work("drop", "words")
    assert "words had a change in README:1 that was taken out" in imported.run("--force", status=1).err
    (imported.work.registry / "fork.sums").unlink()
    assert "words" in again(imported)


def test_a_status_stays_with_its_commit_among_several_of_one_subject(fork):
    def commits():
        fork.commit("Fix", "2.0f", "3.0f")
        fork.commit("Fix", "things", "secrets", "README")

    commits()
    fork.run()
    file = fork.work.registry / "fix-2.toml"
    file.write_text('status = "local"\nreason = "ours"\n' + file.read_text())
    fork.git("reset", "-q", "--hard", "main")
    fork.commit("Fix", new="new", path="notes")
    commits()
    files = {name: it.hunks[0].file for name, it in again(fork).items()}
    assert files == {"fix": "src/scale.c", "fix-2": "README", "fix-3": "notes"}


def test_changes_that_cancelled_out_in_one_patch_do_not_come_back(imported):
    imported.commit("Debug", "1.0f", "SECRET")
    imported.commit("Tidy", new=SCALE.replace("2.0f", "3.0f").replace("#include", "//\n#include"))
    again(imported)
    imported.work("squash", "debug", "--to", "tidy")
    assert "SECRET" not in repr(patches := again(imported)) and "debug" not in patches
