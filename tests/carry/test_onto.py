"""`split --onto` carries hunks as `bump` does."""

import pytest
from carry.releasing import CLASHING
from support import SCALE, UPSTREAM, commit_all, edit, git, read_files, write_files


@pytest.fixture
def onto(work):
    """Split onto an upstream whose src/scale.c is this text, or is gone."""
    clone = work.root / "clone"
    commit_all(write_files(clone, UPSTREAM))

    def split(scale, *args, status=0, **files):
        (clone / "src/scale.c").unlink()
        commit_all(write_files(clone, files | ({"src/scale.c": scale} if scale else {})), "later")
        before = read_files(work.registry)
        done = work("split", "clone", "--onto", "main", *args, status=status)
        assert read_files(work.registry) == before
        return done

    split.show = lambda name: git(clone, "show", name) + "\n"
    split.branches = lambda: git(clone, "branch", "--format=%(refname:short)").split()
    return split


def test_new_indentation_and_line_endings(work, onto):
    work.patch("triple", edit("    return x * 2.0f;\n", "    x *= 3.0f;\n    return x;\n"))
    onto(SCALE.replace("    ", "\t").replace("\n", "\r\n"))
    assert "{\r\n\tx *= 3.0f;\r\n\treturn x;\r\n}" in onto.show("triple:src/scale.c")


def test_a_move_to_another_file_is_pointed_out(onto):
    done = onto(None, **{"src/ops.c": SCALE})
    assert "moved: triple: src/scale.c:4 is at src/ops.c:4" in done.out + done.err
    assert onto.show("triple:src/ops.c") == SCALE.replace("2.0f", "3.0f")


def test_merged_and_half_merged_patches(work, onto):
    work.patch("atop", edit("3.0f;", "3.0f; // thrice"), requires=["triple"])
    merged = SCALE.replace("2.0f", "3.0f").replace("1.0f", "0.5f")
    assert "hint: if this is right, give --accept half" in onto(merged, status=1).err
    assert onto.branches() == ["main"]
    assert "accepted: half: src/scale.c:8" in work("split", "clone", "--onto", "main", "--accept", "half").err
    assert onto.branches() == ["atop", "half", "main"]
    assert git(work.root / "clone", "diff", "--name-only", "main", "half") == "src/scale.h"
    assert onto.show("atop:src/scale.c") == merged.replace("3.0f;", "3.0f; // thrice")


def test_a_conflict_is_reported_once_and_makes_no_branch(work, onto):
    work.patch("atop", edit("3.0f;", "3.0f; // thrice"), requires=["triple"])
    done = onto(CLASHING, "--json", status=1)
    assert [problem["patches"] for problem in done.json["problems"]] == [["triple"]]
    assert onto.branches() == ["main"]


def test_a_conflict_in_a_patch_that_gets_no_branch_stops_nothing(work, onto):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="local", reason="ours")
    onto(CLASHING)
    assert onto.branches() == ["half", "main"]
