import base64
import gzip
import random
import zlib

import pytest
from formats.diffs import DIFF, GIT_DIFF, HUNK, MAIL, NAMES, RESULT, SOURCE, TREE, patched

from patchkit.core.errors import BadInput, Finding, PatchkitError
from patchkit.core.files import File, Mode
from patchkit.formats.diff_writer import write_diff
from patchkit.formats.git_encoding import blob_id
from patchkit.formats.hunk_fit import OffsetLimit

FORMS = {
    "unified": DIFF,
    "git": GIT_DIFF,
    "mail": MAIL,
    "quilt": b"Index: p/src/mix.c\n" + b"=" * 67 + b"\n--- p.orig/src/mix.c\n+++ p/src/mix.c\n" + HUNK,
    "backup": b"--- src/mix.c.orig\t2030-01-01 00:00:00 +0000\n+++ src/mix.c 2030-01-01 00:00:01\n" + HUNK,
    "no prefix": b"diff --git src/mix.c src/mix.c\n--- src/mix.c\n+++ src/mix.c\n" + HUNK,
    "review page": b"Add two, 1 commit\ndiff --git a/src/mix.c b/src/mix.c\n" + HUNK,
    "package page": b"mixer 1.0\n\nsrc/mix.c\n\n" + HUNK,
    "markdown": b"Try this:\n```diff\n" + DIFF + b"```\n",
}
SAVED = {
    "as made": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "powershell": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "trimmed": lambda data: data.replace(b" \n", b"\n"),
    "no last newline": lambda data: data.rstrip(b"\n"),
    "blank lines around": lambda data: b"\n\n" + data + b"\n\n",
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_however_it_was_saved(form, saved):
    assert patched(SAVED[saved](FORMS[form])) == {"src/mix.c": RESULT}


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        (DIFF + b"+int more;\n", "say 7 old and 7 new lines, but the hunk has 7 and 8"),
        (DIFF + b"\n int x;\n-int y;\n", "but the hunk has 10 and 9"),
        (DIFF + b"int lost_its_space;\n+int more;\n", "this added line is in no hunk"),
        (DIFF.replace(b"+1,7", b"+1,8") + DIFF, "but the hunk has 7 and 7"),
        (DIFF[: DIFF.index(b"+\treturn")], "but the hunk has 4 and 3"),
        (DIFF.replace(b"-1,7 +1,7", b"-1,9 +1,9"), "2 lines short of the counts"),
        (DIFF.replace(b"a + 2; ", b"a +\n2; "), "wrapped"),
        (DIFF.replace(b"\n ", "\n\N{NO-BREAK SPACE}".encode()), "no-break spaces"),
        (DIFF.replace(b"\n", b"  \n"), "blanks were added"),
        (DIFF.replace(b"\t", b"    "), "only blanks differ"),
        (DIFF.decode().encode("cp1252"), "another encoding"),
        (DIFF.replace(b"\n", b"\r"), "lone CR"),
        (GIT_DIFF.replace(b"\n", b"\r"), "lone CR"),
        (DIFF.replace(b"\n", b"\n> "), "indented or quoted"),
        (DIFF.replace(b"\n", b"\x1b[m\n\x1b[36m"), "colours"),
        (DIFF.decode().encode("utf-16-le"), "UTF-16"),
        (gzip.compress(DIFF), "compressed"),
        (DIFF.replace(b"-1,7 +1,7", b"..."), "line numbers"),
        (HUNK, "which file"),
        (NAMES, "no hunk follows"),
        (b"", "empty"),
        (b"Dear all,\n", "no diff"),
        (DIFF + b"Binary files a/x.png and b/x.png differ\n", "binary file"),
        (DIFF + b"diff --git a/x b/x\nnew file mode 100644\nindex 0000000..1234567\n", "does not hold"),
        (DIFF + b"diff --git a/x b/x\nLoad diff\n", "does not hold"),
        (DIFF + b"*** a/x\n--- b/x\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diff"),
        (DIFF + b"diff a/x b/x\n1c1\n< a\n---\n> b\n", "no context"),
        (GIT_DIFF.replace(b"100644", b"160000"), "submodule"),
        (DIFF.replace(b"b/src/", b"b/" * 30_000), "limit of 4096"),
        (MAIL.replace(b"Thor", b"\t" * 60_000), "limit of 32 KiB"),
        (b"diff --cc src/mix.c\n" + DIFF, "merge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_diff_is_refused_with_the_cause(diff, cause):
    with pytest.raises(PatchkitError, match=cause):
        patched(diff)


def test_text_outside_the_diff_is_reported():
    notes = []
    assert patched(b"Only in b: new.c\n" + DIFF + b"Show comments\n", notes=notes) == {"src/mix.c": RESULT}
    assert sorted(note.message for note in notes) == [
        "left out 1 line of text outside the diff",
        "left out a file that the diff only names: Only in b: new.c",
    ]


def test_lines_that_look_like_headers_are_content():
    diff = b"--- a/f\n+++ b/f\n@@ -1,3 +1,2 @@\n top\n--- a/x\n-- \n+++ b/x\n"
    assert patched(diff, {"f": b"top\n-- a/x\n- \n"}) == {"f": b"top\n++ b/x\n"}


@pytest.mark.parametrize("saved", ["as made", "crlf"])
def test_a_crlf_file_stays_crlf(saved):
    crlf = SAVED["crlf"]
    assert patched(SAVED[saved](DIFF), {"src/mix.c": crlf(SOURCE)}) == {"src/mix.c": crlf(RESULT)}


def test_a_change_of_line_endings_is_not_lost_when_the_diff_is_resaved():
    diff = b"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\r\n+a\n"
    assert patched(diff, {"f": b"a\r\n"}) == {"f": b"a\n"}
    with pytest.raises(Finding, match="only line endings"):
        patched(diff.replace(b"\r", b""), {"f": b"a\r\n"})


def test_the_end_of_a_file_as_pages_and_difflib_show_it():
    assert patched(DIFF, {"src/mix.c": SOURCE[:-1]}) == {"src/mix.c": RESULT[:-1]}
    assert patched(DIFF.replace(b",7", b",8") + b" \n") == {"src/mix.c": RESULT}


@pytest.mark.parametrize(
    "path",
    [
        "a/../x",
        "../x",
        "/etc/x",
        "a/.git/config",
        ".git/hooks/x",
        "a/.GIT./x",
        "a/.patchkit/x",
        "a/C:/x",
        r'"a/\056\056/x"',
        r"a/..\x",
        r'"a/x\n"',
        r'"a/\351"',
        "a/link/x",
        "a/src/mix.c/x",
    ],
)
def test_no_path_leads_outside_the_tree_or_into_git(path):
    tree = {**TREE, "link": File(b"/tmp", Mode.SYMLINK)}
    with pytest.raises(PatchkitError, match=r"the path|no folder"):
        patched(f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+x\n".encode(), tree)


@pytest.mark.parametrize(("old", "new"), [("src/mix.c", "../x"), ("../secret", "x"), ("src/mix.c", ".git/x")])
@pytest.mark.parametrize("verb", ["rename", "copy"])
def test_nor_does_a_rename_or_a_copy(verb, old, new):
    with pytest.raises(BadInput, match="the path"):
        patched(f"diff --git a/{old} b/{new}\n{verb} from {old}\n{verb} to {new}\n".encode())


def test_a_wrong_level_names_the_right_one():
    with pytest.raises(Finding) as error:
        patched(b"pkg/lib/src/mix.c\n" + HUNK)
    assert error.value.problems[0].hint == "it has one with -p 2"
    assert patched(b"pkg/lib/src/mix.c\n" + HUNK, level=2) == {"src/mix.c": RESULT}


@pytest.mark.parametrize(
    ("old", "new", "path"), [("c/x", "i/x", "x"), ("a/x", "a/x", "a/x"), ("a/a/x", "b/a/x", "a/x")]
)
def test_gits_other_prefixes_on_a_new_file(old, new, path):
    diff = f"diff --git {old} {new}\nnew file mode 100644\n--- /dev/null\n+++ {new}\n@@ -0,0 +1 @@\n+x\n"
    assert patched(diff.encode(), {}) == {path: b"x\n"}


EPOCHS = [b"1970-01-01 00:00:00.000000000 +0000", b"1969-12-31 16:00:00 -0800", b"Thu Jan  1 01:00:00 1970"]


@pytest.mark.parametrize("epoch", EPOCHS)
@pytest.mark.parametrize(
    ("hunks", "before", "after"),
    [
        (b"@@ -1 +1 @@\n-a\n+b\n", {"f": b"a\n"}, {"f": b"b\n"}),
        (b"@@ -1 +1,2 @@\n a\n+b\n", {"f": b"a\n"}, {"f": b"a\nb\n"}),
        (b"@@ -2 +1,0 @@\n-b\n", {"f": b"a\nb\n"}, {"f": b"a\n"}),
        (b"@@ -0,0 +1 @@\n+z\n@@ -2 +3 @@\n-b\n+c\n", {"f": b"a\nb\n"}, {"f": b"z\na\nc\n"}),
        (b"@@ -0,0 +1 @@\n+a\n", {"f": b""}, {"f": b"a\n"}),
        (b"@@ -0,0 +1 @@\n+a\n", {}, {"f": b"a\n"}),
        (b"@@ -1 +0,0 @@\n-a\n", {"f": b"a\n"}, {}),
    ],
)
def test_1970_means_no_file_only_on_a_side_with_no_lines(epoch, hunks, before, after):
    assert patched(b"--- a/f\t%s\n+++ b/f\t%s\n%s" % (epoch, epoch, hunks), before) == after


@pytest.mark.parametrize("name", ["x\ty.c", "x\t2030.c", "d\te/x\t\ty z", "log 2030-01-01 10:00:00.txt"])
@pytest.mark.parametrize(
    "label",
    ["2030-01-01 10:00:00.5 +0100", "Tue Jan  1 10:00:00 2030", "(revision 3)", "1 Jan 2030 10:00:00\t1.2"],
)
def test_a_plain_diff_has_the_tabs_of_a_name_as_they_are(name, label):
    diff = f"--- a/{name}\t{label}\n+++ b/{name}\t{label}\n@@ -0,0 +1 @@\n+hi\n"
    assert patched(diff.encode(), {}) == {name: b"hi\n"}


def test_an_unknown_word_after_a_tab_is_a_label_only_for_a_file_that_is_there():
    assert patched(b"--- a/f\told\n+++ b/f\tnew\n@@ -1 +1 @@\n-a\n+b\n", {"f": b"a\n"}) == {"f": b"b\n"}
    with pytest.raises(BadInput, match="whether the tab after b/x ends the name"):
        patched(b"--- /dev/null\n+++ b/x\ty.c\n@@ -0,0 +1 @@\n+hi\n", {})


def test_diff_dash_n_marks_a_deleted_file_by_its_date():
    diff = b"--- a/f\t2030-01-01 00:00:00 +0100\n+++ b/f\t%s\n@@ -1 +0,0 @@\n-x\n"
    assert patched(diff % b"1970-01-01 01:00:00.000000000 +0100", {"f": b"x\n"}) == {}
    assert patched(diff % b"2030-01-01 01:00:00.000000000 +0100", {"f": b"x\n"}) == {"f": b""}


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        (b"src/mix.c\n@@ -0,0 +1 @@\n+x\n", "already has it"),
        (b"--- a/src/mix.c\n+++ /dev/null\n@@ -7 +0,0 @@\n-int end;\n", "lines that the diff does not show"),
        (DIFF + HUNK, "same lines"),
        (NAMES + b"@@ -99,0 +100 @@\n+x\n", "does not fit"),
        (
            NAMES + b"@@ -3 +3 @@\n-int mix(int a) {\n+x\n\\ No newline at end of file\n",
            "where the file ends",
        ),
        (DIFF.replace(b"int end", b"int END"), "does not fit"),
        (NAMES + b"@@ -5,2 +5,3 @@\n }\n \n+int end;\n", "already has this hunk's change"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_diff_that_does_not_fit_is_a_finding(diff, cause):
    with pytest.raises(Finding, match=cause):
        patched(diff)


def test_an_offset_is_taken_only_where_it_is_no_guess():
    assert patched(DIFF, {"src/mix.c": b"//\n" * 9 + SOURCE}) == {"src/mix.c": b"//\n" * 9 + RESULT}
    twice, notes = {"src/mix.c": b"//\n" + SOURCE * 2}, []
    with pytest.raises(Finding, match="fits at lines 2, 9"):
        patched(DIFF, twice)
    assert patched(DIFF, twice, reach=OffsetLimit.NEAREST, notes=notes) == {
        "src/mix.c": b"//\n" + RESULT + SOURCE
    }
    assert "took 2, as quilt does" in notes[0].message


def binary(kind, data, size=None, old=b"\0old"):
    packed = zlib.compress(data)
    pieces = [packed[at : at + 20] for at in range(0, len(packed), 20)]
    lines = b"".join(b"%c%s\n" % (64 + len(piece), base64.b85encode(piece, pad=True)) for piece in pieces)
    header = f"diff --git a/f b/f\nindex {blob_id(old)}..1\nGIT binary patch\n{kind} {size or len(data)}\n"
    return header.encode() + lines + b"\n"


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        (binary("literal", b"x", size=1 << 40), "limit of 256 MiB"),
        (binary("literal", bytes(1 << 20), size=5), "damaged"),
        (binary("literal", b"x", old=b"other"), "another version"),
        (binary("delta", b"\x04" + b"\xff" * 8 + b"\x01"), "another version"),
    ],
    ids=["declared", "bomb", "other file", "huge delta"],
)
def test_a_bad_binary_patch_is_refused(diff, cause):
    with pytest.raises(PatchkitError, match=cause):
        patched(diff, {"f": b"\0old"})


def mutated(rng, data):
    lines = data.splitlines(keepends=True)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(lines)), rng.choice(lines)
        cut = rng.randrange(len(lines[at]) + 1)
        junk = rng.choice(
            [b"", b"\n", b"\r", b'"', b"\\", b" ", b"\t", b"\xff", b"\0", b"9" * 30, b"=?x?q?", b"/"]
        )
        lines[at] = rng.choice([b"", other, lines[at] + other, lines[at][:cut] + junk + lines[at][cut + 1 :]])
    return b"".join(lines)


def test_fuzzed_diffs_give_a_tree_or_an_error_with_a_place():
    moves = {"src/mix.c": None, "é x.c": File(RESULT, Mode.EXECUTABLE), "bin": File(b"\0\1"), "e": File(b"")}
    rich = write_diff({"src/mix.c": File(SOURCE)}, moves, {"é x.c": "src/mix.c"})
    mime = b'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="b"\n\n--b\nContent-Type: text/plain;'
    mime = b"From: =?utf-8?q?=C3=A9?= <a@example.com>\nSubject: s\n" + mime + b" charset=latin-1\n"
    mime += b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(DIFF) + b"--b--\n"
    rng, outcomes = random.Random(1), set()
    for _ in range(3000):
        try:
            outcomes.add(
                type(patched(mutated(rng, rng.choice([*FORMS.values(), rich, rich, mime, MAIL * 2]))))
            )
        except PatchkitError as error:
            assert all(problem.place for problem in error.problems)
            outcomes.add(type(error))
    assert outcomes >= {dict, BadInput, Finding}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (b"Binary files a and b differ\n", "content is left out"),
        (b"Submodule x abc..def\n", "cannot move a submodule"),
        (b"1c1\n< a\n---\n> b\n", "has no context"),
    ],
)
def test_only_a_mails_message_may_hold_an_unreadable_diff(lines, cause):
    assert patched(MAIL.replace(b"One was", lines + b"One was")) == {"src/mix.c": RESULT}
    without_rule = MAIL.replace(b"\n---\n", b"\n")
    for text in (MAIL, without_rule, GIT_DIFF):
        for diff in (lines + GIT_DIFF, GIT_DIFF + lines + b"---\n"):
            with pytest.raises(BadInput, match=cause):
                patched(text.replace(GIT_DIFF, diff))
