"""Hunks that only a line number can place, in a file that is not the one which the diff was made for."""

import pytest
from formats.diffs import GIT_DIFF, MAIL, patched
from support import write_files

from patchkit.core.errors import Finding
from patchkit.formats.git_encoding import blob_id
from patchkit.formats.hunk_fit import OffsetLimit

TEXT = b"".join(b"  line %d\n" % number for number in range(1, 10))
NAMES = b"--- a/f\n+++ b/f\n"
ABOVE, BELOW = b"@@ -2 +2 @@\n-  line 2\n+two\n", b"@@ -8 +9 @@\n-  line 8\n+eight\n"
INSERTION = b"@@ -5,0 +6 @@\n+new\n"
NEW_FILE = b"--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n"
TWIN = b"  open();\n  read();\n  close();\n"
TWIN_HUNK = b"@@ -2,3 +2,3 @@%s\n   open();\n-  read();\n+  write();\n   close();\n"
any_reach = pytest.mark.parametrize("reach", [OffsetLimit.UNIQUE, OffsetLimit.NEAREST])


def made_for(text):
    return b"diff --git a/f b/f\nindex %s..1234567 100644\n" % blob_id(text, "sha1")[:7].encode() + NAMES


@any_reach
def test_an_insertion_moves_with_the_hunks_on_both_sides(reach):
    result = patched(made_for(TEXT) + ABOVE + INSERTION + BELOW, {"f": b"top\n" + TEXT}, reach=reach)
    assert b"  line 5\nnew\n  line 6\n" in result["f"]


@pytest.mark.parametrize("diff", [made_for(TEXT) + INSERTION, NAMES + ABOVE + INSERTION + BELOW])
def test_an_insertion_is_borne_out_by_the_hash_or_by_hunks_around_it(diff):
    assert b"  line 5\nnew\n" in patched(diff, {"f": TEXT})["f"]


def test_a_plain_diff_of_the_second_of_two_equal_blocks():
    block, hunk = b"a\nb\nc\nd\ne\nf\n", b"@@ -7,6 +7,7 @@\n a\n b\n c\n+new\n d\n e\n f\n"
    assert patched(NAMES + hunk, {"f": block * 2})["f"] == block + block.replace(b"d", b"new\nd")


@pytest.mark.parametrize(
    ("diff", "text"),
    [
        (NAMES + INSERTION, TEXT),
        (NAMES + ABOVE + INSERTION, TEXT),
        (NAMES + TWIN_HUNK % b"", b"a\n" + TWIN * 2),
        (made_for(TEXT) + b"@@ -1 +1 @@\n-a\n+b\n" + TWIN_HUNK % b"", b"a\n" + TWIN * 2),
    ],
)
def test_a_line_number_alone_is_enough_only_in_a_series(diff, text):
    with pytest.raises(Finding, match="only its number puts this hunk"):
        patched(diff, {"f": text})
    assert patched(diff, {"f": text}, reach=OffsetLimit.NEAREST)["f"] != text


def test_an_mbox_is_no_series(work):
    mail = MAIL[: MAIL.index(b"diff --git")] + b"--- a/src/scale.c\n+++ b/src/scale.c\n@@ -2,0 +3 @@\n+new\n"
    write_files(work.root, {"fixes/all.mbox": MAIL.replace(GIT_DIFF, NEW_FILE) + mail})
    assert "list it in a `series`" in work("import", "fixes", status=1).err
    write_files(work.root, {"fixes/series": "all.mbox\n"})
    work("import", "fixes")


@any_reach
def test_a_hunk_does_not_go_to_a_twin_above_the_hunk_before_it(reach):
    diff = NAMES + b"@@ -5 +5 @@\n-b\n+c\n" + (TWIN_HUNK % b"").replace(b"2,3", b"6,3")
    with pytest.raises(Finding, match="above the hunk before it"):
        patched(diff, {"f": b"a\n" + TWIN + b"b\n" + TWIN.replace(b"open", b"begin")}, reach=reach)


def test_a_hunk_does_not_go_to_a_twin_in_another_function():
    text = b"save()\n" + TWIN.replace(b"open", b"begin") + b"load()\n" + TWIN
    with pytest.raises(Finding, match="puts it in 'save"):
        patched(NAMES + TWIN_HUNK % b" save()", {"f": text})
    assert b"write" in patched(NAMES + TWIN_HUNK % b" @end", {"f": b"@end\nload()\n" + TWIN})["f"]


@any_reach
@pytest.mark.parametrize(
    ("diff", "text", "cause"),
    [
        (NAMES + INSERTION + BELOW, b"top\n" + TEXT, "line 6 of f, but the hunks below put it at line 7"),
        (NAMES + INSERTION + BELOW, TEXT.replace(b"  line 1\n", b""), "put it at line 5"),
        (NAMES + ABOVE + INSERTION + BELOW, TEXT.replace(b"3\n", b"3\nmore\n"), "put it at line 7"),
        (NAMES + ABOVE + INSERTION, b"top\n" + TEXT, "it has no context"),
        (made_for(TEXT) + INSERTION, b"top\n" + TEXT, "it has no context"),
        (made_for(b"x\ny\n") + b"@@ -1 +0,0 @@\n-x\n", b"x\nw\nx\ny\n", "it has no context"),
        (NAMES + TWIN_HUNK % b"" + BELOW, b"a\n" + TWIN * 2 + TEXT[36:], "below put it at line 5"),
        (NAMES + TWIN_HUNK % b" save()", b"load()\n" + TWIN + b"save()\n" + TWIN, "puts it in 'save()'"),
    ],
)
def test_a_line_number_that_the_rest_of_the_diff_puts_in_doubt_is_refused(diff, text, cause, reach):
    with pytest.raises(Finding) as refusal:
        patched(diff, {"f": text}, reach=reach)
    [problem] = refusal.value.problems
    assert cause in problem.message and problem.place.line


def test_of_twins_in_another_version_the_heading_must_single_one_out():
    diff = made_for(b"save()\n" + TWIN) + TWIN_HUNK % b" save()"
    result = patched(diff, {"f": b"save()\n" + TWIN + b"load()\n" + TWIN})
    assert result["f"] == b"save()\n" + TWIN.replace(b"read", b"write") + b"load()\n" + TWIN
    with pytest.raises(Finding, match="belong at lines 2, 5"):
        patched(diff, {"f": b"save()\n" + TWIN * 2})
