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
