"""Whole files, stacks of patches, and patches that meet."""

from dataclasses import replace

import pytest
from carry.bumping import Bump, patch

from patchkit.core.files import File, Mode
from patchkit.core.model import Chmod, Content, Delete, Rename, Status

OLD = "".join(
    f"int {word} = {n};\n" for n, word in enumerate(["one", "two", "three", "four", "five", "six", "seven"])
)
WAS = File(OLD.encode()).sha256
OURS = OLD.replace("two = 1", "two = 22")
EDITED = OLD.replace("six = 5", "six = 66")
RUNNABLE = File(OLD.encode(), Mode.EXECUTABLE)


@pytest.mark.parametrize(
    ("hunk", "new", "outcome", "tree"),
    [
        (Content("n.c", b"x\n"), {"a.c": OLD}, "kept", {"a.c": OLD, "n.c": "x\n"}),
        (Content("n.c", b"// my: x\n"), {"n.c": "// x\r\n"}, "merged", {"n.c": "// x\r\n"}),
        (Content("n.c", b"x\n"), {"n.c": "y\n"}, "conflict", None),
        (Content("a.c", OURS.encode(), WAS), {"a.c": OLD}, "kept", {"a.c": OURS}),
        (Content("a.c", OURS.encode(), WAS), {"b.c": OLD}, "moved", {"b.c": OURS}),
        (Content("a.c", OURS.encode(), WAS), {"a.c": OURS}, "merged", {"a.c": OURS}),
        (
            Content("a.c", OURS.encode(), WAS),
            {"a.c": OURS + "int z;\n"},
            "merged",
            {"a.c": OURS + "int z;\n"},
        ),
        (
            Content("a.c", OURS.encode(), WAS),
            {"a.c": EDITED},
            "re-anchored",
            {"a.c": OURS.replace("= 5", "= 66")},
        ),
        (Content("a.c", OURS.encode(), WAS), {"a.c": OLD.replace("= 1", "= 9")}, "conflict", None),
        (Content("a.c", b"\0", WAS), {"a.c": EDITED}, "conflict", None),
        (Content("a.c", OURS.encode(), WAS), {}, "conflict", None),
        (Delete("a.c", WAS), {"a.c": OLD}, "kept", {}),
        (Delete("a.c", WAS), {"b.c": OLD}, "moved", {}),
        (Delete("a.c", WAS), {}, "merged", {}),
        (Delete("a.c", WAS), {"a.c": EDITED}, "conflict", None),
        (Rename("a.c", "b.c"), {"a.c": EDITED}, "kept", {"b.c": EDITED}),
        (Rename("a.c", "b.c"), {"b.c": EDITED}, "merged", {"b.c": EDITED}),
        (Rename("a.c", "b.c"), {"b.c": "unrelated\n"}, "review", None),
        (Rename("a.c", "b.c"), {"c.c": OLD}, "conflict", None),
        (Rename("a.c", "b.c"), {"a.c": OLD, "b.c": "other\n"}, "conflict", None),
        (Rename("a.c", "b.c"), {}, "conflict", None),
        (Chmod("a.c", True), {"a.c": OLD}, "kept", {"a.c": RUNNABLE}),
        (Chmod("a.c", True), {"b.c": OLD}, "moved", {"b.c": RUNNABLE}),
        (Chmod("a.c", True), {"a.c": RUNNABLE}, "merged", {"a.c": RUNNABLE}),
        (Chmod("a.c", True), {}, "conflict", None),
        (Content("d/n.c", b"x\n"), {"d": "a file\n"}, "conflict", None),
    ],
)
def test_whole_files(hunk, new, outcome, tree):
    bump = Bump({"a.c": OLD}, new, patch("fix", hunk), marker="my: ")
    assert bump.outcomes == [outcome]
    if tree is not None:
        assert dict(bump.tree) == Bump({}, tree).new


def test_a_patch_that_upstream_has_is_merged_and_keeps_its_cases():
    fix = replace(patch("fix", ("two = 1", "two = 22")), cases=("add",))
    carried = Bump({"a.c": OLD}, {"a.c": OURS}, fix).results["fix"].carried
    assert (carried.status, carried.hunks, carried.cases) == (Status.MERGED, (), ("add",))


def test_a_half_merged_patch_keeps_its_other_half_once_it_is_accepted():
    fix = patch("fix", ("two = 1", "two = 22"), ("six = 5", "six = 66"))
    assert Bump({"a.c": OLD}, {"a.c": OURS}, fix).outcomes == ["review", "kept"]
    bump = Bump({"a.c": OLD}, {"a.c": OURS}, fix, accept=["fix"])
    assert (bump.outcomes, bump.results["fix"].carried.status) == (["merged", "kept"], Status.PENDING)
    assert bump.text() == OURS.replace("= 5", "= 66")


def test_an_edit_follows_its_patchs_merged_rename():
    bump = Bump({"a.c": OLD}, {"b.c": EDITED}, patch("fix", Rename("a.c", "b.c"), ("two = 1", "two = 22")))
    assert (bump.outcomes, bump.text("b.c")) == (["merged", "moved"], OURS.replace("= 5", "= 66"))


class TestStacks:
    LOWER = patch("lower", ("two = 1;\n", "two = 1;\nint extra = 7;\n"), ("six = 5", "six = 66"))
    UPPER = patch("upper", ("extra = 7", "extra = 8"), requires=["lower"])
    HALF = OLD.replace("two = 1;\n", "two = 1;\nint extra = 7;\n")
    BOTH = HALF.replace("= 5", "= 66").replace("= 7", "= 8")
    GET = "int get(void) {\n    return extra;\n}\n"

    @pytest.mark.parametrize(
        ("new", "outcomes"),
        [
            (HALF, ["merged", "kept", "kept"]),
            (HALF.replace("= 5", "= 66"), ["merged", "merged", "kept"]),
            (BOTH, ["merged", "merged", "merged"]),
        ],
    )
    def test_upstream_takes_some_or_all(self, new, outcomes):
        bump = Bump({"a.c": OLD}, {"a.c": new}, self.LOWER, self.UPPER, accept=["lower"] * (new == self.HALF))
        assert (bump.outcomes, bump.text()) == (outcomes, self.BOTH)

    def test_a_stack_moves_together(self):
        bump = Bump({"a.c": OLD}, {"b.c": OLD.replace("int", "  int")}, self.LOWER, self.UPPER)
        assert (bump.outcomes, bump.text("b.c")) == (["moved"] * 3, self.BOTH.replace("int", "  int"))

    @pytest.mark.parametrize(
        "upper",
        [
            ("extra = 7", "extra = 8"),
            ("two = 1;\nint extra = 7", "both = 8"),
            ("extra = 7;\n", "extra = 7;\nint more = 8;\n"),
            ("return extra", "return -extra"),
        ],
    )
    def test_a_stack_follows_lines_that_left_their_file(self, upper):
        added = "two = 1;\n", "two = 1;\nint extra = 7;\n" + self.GET
        stack = patch("lower", added), patch("upper", upper, requires=["lower"])
        bump = Bump(
            {"a.c": OLD + "int stays;\n"},
            {"a.c": "int stays;\n", "b.h": OLD},
            *stack,
            accept=["lower", "upper"],
        )
        assert (bump.outcomes, bump.text("b.h")) == (["moved"] * 2, OLD.replace(*added).replace(*upper))

    def test_a_patch_waits_for_a_conflict_anywhere_below_it(self):
        top = patch("top", ("one = 0", "one = 1"), requires=["upper"])
        bump = Bump({"a.c": OLD}, {"a.c": OLD.replace("= 5", "= 9")}, self.LOWER, self.UPPER, top)
        assert [it.waits_for for it in bump.results.values()] == [(), ("lower",), ("lower",)]

    @pytest.mark.parametrize(
        ("lower", "upper", "new"),
        [
            (Content("d/n.c", b"x\n"), Delete("d/n.c"), {"a.c": OLD, "d": "a file\n"}),
            (("int two", GET + "int two"), (GET, ""), {"a.c": OLD + "long get(int n) {\n    return n;\n}\n"}),
        ],
    )
    def test_removing_what_a_patch_in_conflict_adds_is_not_merged(self, lower, upper, new):
        bump = Bump({"a.c": OLD}, new, patch("lower", lower), patch("upper", upper, requires=["lower"]))
        result = bump.results["upper"]
        assert (result.carried.status, result.waits_for, result.conflicts) == (Status.PENDING, ("lower",), [])

    @pytest.mark.parametrize("ours", ["extra();\n" + OLD, OLD + "extra();\n"])
    def test_a_patch_that_another_undoes_is_not_merged(self, ours):
        stack = patch("lower", (OLD, ours)), patch("upper", ("extra();\n", ""), requires=["lower"])
        bump = Bump({"a.c": OLD}, {"a.c": OLD.replace("= 3", "= 9")}, *stack)
        assert bump.outcomes == ["re-anchored", "kept"]

    def test_upstream_adds_our_file_as_the_whole_stack_leaves_it(self):
        stack = (
            patch("add", Content("a.c", OLD.encode())),
            patch("fix", ("two = 1", "two = 22"), requires=["add"]),
        )
        assert Bump({}, {"a.c": OURS}, *stack).outcomes == ["merged", "merged"]


def test_two_patches_that_now_collide():
    old = {"a.c": OLD, "b.c": OLD}
    a, b = patch("a", ("two = 1", "two = 22")), patch("b", ("two = 1", "two = 33"), path="b.c")
    bump = Bump(old, {"c.c": OLD}, a, b)
    assert bump.outcomes == ["conflict", "conflict"]
    assert bump.notes[0] == "on the new upstream, a and b change the same line"


def test_two_insertions_of_one_patch_that_now_meet():
    fix = patch("fix", ("two = 1;\n", "two = 1;\nfirst();\n"), ("int four", "second();\nint four"))
    bump = Bump({"a.c": OLD}, {"a.c": OLD.replace("int three = 2;\n", "")}, fix)
    assert bump.outcomes == ["conflict", "conflict"]
