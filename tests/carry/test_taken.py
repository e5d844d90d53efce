"""Several patches at one spot, of which upstream takes some."""

from dataclasses import replace

import pytest
from carry.bumping import Bump, bump_edit, patch

from patchkit.core.model import Content
from patchkit.core.planning.order_warnings import order_warnings
from patchkit.core.planning.plan import Plan


def calls(names):
    """A statement for each name, and a blank line for `-`."""
    return "".join("\n" if name == "-" else f"    {name}();\n" for name in names.split())


def source(names):
    return {"a.c": f"int main(void) {{\n{calls(names)}}}\n"}


def change(name, anchor, replacement, **keys):
    return replace(patch(name, (calls(anchor), calls(replacement))), **keys)


def merged(bump):
    return [name for name, it in bump.results.items() if not it.carried.is_applied]


OLD = source("open read parse close quit")
LOCK = change("lock", "read", "read lock")
DROP = change("drop", "parse", "")
LOG = change("log", "close", "log close")


@pytest.mark.parametrize("far", ["", " exit"])
@pytest.mark.parametrize(
    ("patches", "new", "taken", "expected"),
    [
        pytest.param(
            [change("a", "read", "read lock"), change("b", "read", "read log")],
            "open read log parse close quit",
            ["b"],
            "open read lock log parse close quit",
            id="the-second-of-two-insertions",
        ),
        pytest.param(
            [change("a", "parse", "log parse"), change("b", "parse", "log")],
            "open read log close quit",
            ["b"],
            "open read log log close quit",
            id="a-line-that-two-patches-add",
        ),
        pytest.param(
            [change("a", "close", ""), change("b", "read", "read wait close")],
            "open read wait close parse quit",
            ["a", "b"],
            "open read wait close parse quit",
            id="a-line-that-one-deletes-and-one-adds",
        ),
        pytest.param(
            [change("a", "read", "read -"), change("b", "parse", "scan"), LOG],
            "open read - scan close quit",
            ["a", "b"],
            "open read - scan log close quit",
            id="a-blank-line-beside-a-replacement",
        ),
    ],
)
def test_the_tree_changes_only_by_upstreams_own_edits(patches, new, taken, expected, far):
    bump = Bump(OLD, source(new + far), *patches)
    assert (bump.text(), merged(bump), bump.notes) == (source(expected + far)["a.c"], taken, [])


class TestInsertionsThatMeet:
    NEW = source("open read close quit")
    BOTH = source("open read lock log close quit")["a.c"]

    @pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
    def test_after_keeps_their_order_whatever_their_names(self, first, second):
        bump = Bump(OLD, self.NEW, replace(LOCK, name=first), DROP, replace(LOG, name=second))
        assert (bump.text(), bump.results[second].carried.after) == (self.BOTH, (first,))
        assert not [*order_warnings(Plan(bump.new, [it.carried for it in bump.results.values()]))]

    def test_an_after_that_would_now_swap_them_is_a_conflict(self):
        bump = Bump(OLD, self.NEW, replace(LOCK, after=("log",)), DROP, LOG)
        assert sorted(bump.outcomes) == ["conflict", "conflict", "merged"]

    def test_after_holds_through_a_merged_patch(self):
        patches = [
            change("c", "read", "read one"),
            change("b", "read", "read two", after=("c",)),
            change("a", "read", "read three", after=("b",)),
        ]
        bump = Bump(OLD, source("open read two parse close quit"), *patches)
        assert bump.text() == source("open read one two three parse close quit")["a.c"]
        assert (merged(bump), bump.results["a"].carried.after) == (["b"], ("b",))


def test_a_blank_line_among_upstreams_own_lines_is_for_review():
    bump = Bump(OLD, source("open read - wait parse close quit"), change("gap", "read", "read -"))
    assert bump.outcomes == ["review"]
    assert bump.notes == ["upstream seems to have this change, among changes of its own"]


def test_a_deleted_line_that_upstream_only_moved_is_not_merged():
    bump = Bump(OLD, source("open read close quit parse"), DROP, accept=["drop"])
    assert bump.text() == source("open read close quit")["a.c"]


def test_patches_on_a_file_that_a_patch_adds():
    add = patch("add", Content("a.c", OLD["a.c"].encode()))
    stack = (
        replace(it, requires=("add",))
        for it in (change("a", "read", "read lock"), change("b", "read", "read log"))
    )
    bump = Bump({}, source("open read log parse close quit"), add, *stack)
    assert (bump.text(), merged(bump)) == (source("open read lock log parse close quit")["a.c"], ["add", "b"])


@pytest.mark.parametrize(
    ("old", "new", "anchor", "ours", "expected"),
    [
        ("one\ntwo\n", "\ufeffone\ntwo\n", "one\n", "", "\ufefftwo\n"),
        ("\ufeffzero\none\ntwo\n", "\ufeffone\ntwo\n", "one\n", "", "\ufefftwo\n"),
        ("\ufeffone\ntwo\n", "one\ntwo\n", "one\ntwo\n", "two\n", "two\n"),
        ("\ufeffone\ntwo\n", "\ufeffone\ntwo\n3\n", "\ufeffone\n", "", "two\n3\n"),
        (
            "\ufeffone\ntwo\n",
            "\ufeffone\ntwo\n3\n",
            "\ufeffone\n",
            "0\n\ufeffone\n",
            "0\n\ufeffone\ntwo\n3\n",
        ),
        ("one\ntwo\n", "\ufeffone\ntwo\n", "one\n", "\ufeff0\none\n", "\ufeff0\none\ntwo\n"),
        ("one\ntwo\n", "one\ntwo\n3\n", "one\n", "\ufeff0\none\n", "\ufeff0\none\ntwo\n3\n"),
        ("  one\ntwo\n", "\ufeff  one\ntwo\n", "  one\n", "  0\n  one\n", "\ufeff  0\n  one\ntwo\n"),
    ],
)
def test_a_byte_order_mark_is_as_the_side_that_changed_it_has_it(old, new, anchor, ours, expected):
    assert bump_edit(old, new, anchor, ours, accept=["fix"]).text() == expected
