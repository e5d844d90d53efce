import random
from dataclasses import replace

import pytest
import tomli
from doc_examples import run_examples
from killing import stopped_at_each_write
from random_edits import difference, edited, random_file, random_tree, write_tree
from support import SCALE, UPSTREAM, Workspace, commit_all, edit, git, read_files, write_files

from patchkit.core.editing.amend import amend
from patchkit.core.files import File
from patchkit.core.planning.plan import Plan
from patchkit.core.renames import find_renames
from patchkit.formats.diff_import import import_diffs
from patchkit.formats.diff_writer import write_diff
from patchkit.formats.patch_reader import read_patches
from patchkit.registry.load import load_registry
from patchkit.tree.folder import Folder


def diff(old, new, header="", line=4):
    hunk = f"@@ -{line} +{line} @@\n-    return x {old};\n+    return x {new};\n"
    return f"{header}--- a/src/scale.c\n+++ b/src/scale.c\n{hunk}"


THREE, FOUR, HALF = diff("* 2.0f", "* 3.0f"), diff("* 3.0f", "* 4.0f"), diff("+ 1.0f", "+ 0.5f", line=8)
RESULT = SCALE.replace("2.0f", "4.0f").replace("1.0f", "0.5f")
SERIES = {
    "debian/patches/series": "# fixes\nz/three.patch\nhalf.diff -p0\n\nfour\n",
    "debian/patches/z/three.patch": f"Description: by three\n Why.\nForwarded: not-needed\n{THREE}",
    "debian/patches/half.diff": HALF.replace(" a/", " ").replace(" b/", " "),
    "debian/patches/four": FOUR,
    "debian/patches/unused.patch": THREE,
}


def requires(work):
    return {name: patch.requires for name, patch in load_registry(work.registry).patches.items()}


@pytest.mark.parametrize("given", ["debian/patches/series", "debian/patches", "debian"])
def test_a_quilt_series(empty, given):
    write_files(empty.root, SERIES)
    done = empty("import", given)
    assert done.out == (
        "three  1 hunk in src/scale.c  local\n"
        "half   1 hunk in src/scale.c\n"
        "four   1 hunk in src/scale.c  requires three\n"
        "imported 3 hunks in 3 patches\n"
    )
    assert ("unused.patch: warning: left out" in done.err) == (not given.endswith("series"))
    assert not empty.tree.exists()
    empty("apply")
    assert empty.read() == RESULT


def test_a_series_strips_one_part_as_quilt_does(empty):
    write_files(empty.root, {"series": "a\n", "a": "--- src.orig/new\n+++ src/new\n@@ -0,0 +1 @@\n+x\n"})
    assert "1 hunk in new" in empty("import", "series").out


def test_a_folder_goes_by_its_numbers(empty):
    write_files(empty.root / "in", {"10-b.patch": FOUR, "2-a.patch": THREE, "sub/c.diff": HALF, "notes": "x"})
    assert "in/notes: warning: left out" in empty("import", "in").err
    assert requires(empty) == {"2-a": (), "10-b": ("2-a",), "c": ()}


def test_loose_diffs_may_each_be_against_upstream(empty):
    top = '--- a/src/scale.c\n+++ b/src/scale.c\n@@ -1,2 +1,3 @@\n #include "scale.h"\n+#include <%s.h>\n \n'
    write_files(empty.root, {"a.diff": top % "a", "b.diff": top % "b"})
    empty("import", "a.diff", "b.diff")
    empty("apply")
    assert requires(empty) == {"a": (), "b": ()}
    assert '"scale.h"\n#include <a.h>\n#include <b.h>\n\n' in empty.read()


def test_standard_input_and_a_page_with_deeper_paths(empty):
    page = "lib 2.4\n\npackage/vendor/lib/src/new.c\n\n@@ -0,0 +1,2 @@\n+int a;\n+int b;"
    empty("import", "-p", "3", "--name", "page", "-", stdin=page)
    empty("apply")
    assert requires(empty) == {"page": ()} and empty.read("src/new.c") == "int a;\nint b;\n"


def test_scripts_are_read_and_never_run(empty):
    edits = 'EDITS = {"src/scale.c": [("2.0f", "%s.0f" % 4), ("1.0f", "0.5f")]}\nopen("ran", "w")\n'
    prs = 'from edits import EDITS\nPRS = [("four", "by four", "Why.", [H("src/scale.c", "2.0f")])]\n'
    write_files(empty.root, {"edits.py": edits, "prs.py": prs})
    assert "unassigned.toml has 1 hunk" in empty("import", "edits.py", "prs.py").out
    empty("check", status=1)
    empty("apply")
    assert empty.read() == RESULT and not (empty.root / "ran").exists()


def test_force_replaces_the_hunks_and_keeps_the_words(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), body="Why.", cases=["scale"])
    work.patch("user", edit("Scales", "Weighs", "README"), requires=["triple"])
    write_files(work.root, {"triple.diff": diff("* 2.0f", "* 4.0f")})
    assert "already a patch triple" in work("import", "triple.diff", status=1).err
    work("import", "triple.diff", "--force")
    table = tomli.loads((work.registry / "triple.toml").read_text())
    assert (table["subject"], table["body"], table["cases"]) == ("lib: triple", "Why.", ["scale"])
    work("apply")
    assert work.read() == RESULT and requires(work)["user"] == ("triple",)


@pytest.mark.parametrize(
    ("last", "status", "cause"),
    [
        (diff("* 7.0f", "* 8.0f"), 1, "does not fit"),
        (diff("* 2.0f", "* 8.0f"), 1, "change the same line"),
        (THREE, 1, "make the same change"),
        (HALF + "+    more();\n", 2, "counts after @@"),
        ("--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n", 2, "outside the tree"),
        ("--- /dev/null\n+++ b/.git/config\n@@ -0,0 +1 @@\n+x\n", 2, "leads into .git"),
        (
            "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+..\n",
            2,
            "symlink",
        ),
        ("EDITS = {}\n", 2, "Python script"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_failed_import_changes_nothing(empty, last, status, cause):
    write_files(empty.root, {"good.diff": THREE, "last.diff": last})
    before = read_files(empty.root, skip=())
    error = empty("import", "good.diff", "last.diff", status=status).err
    assert cause in error and error.startswith("last.diff:")
    assert read_files(empty.root, skip=()) == before


@pytest.mark.parametrize(
    ("header", "key", "value"),
    [
        ("a\0title\n\n", "subject", "a title"),
        (
            "Description: s\nForwarded: not-needed,\n as it is ours\n",
            "reason",
            "Forwarded: not-needed, as it is ours",
        ),
        ("From: =?utf-8?q?A=0AB?= <a@example.com>\nSubject: s\n\n", "author", "A B <a@example.com>"),
        ("From: A\nSubject: =?utf-7?q?+2AA-?=\n\n", "subject", "=?utf-7?q?+2AA-?="),
    ],
)
def test_any_words_make_a_registry_that_opens(empty, header, key, value):
    empty("import", "-", stdin=header + THREE)
    [patch] = load_registry(empty.registry).patches.values()
    assert getattr(patch, key) == value


def test_a_dry_run_reports_and_writes_nothing(empty):
    [row] = empty("import", "-", "--dry-run", "--json", stdin=THREE).json["patches"]
    assert (row["files"], row["hunks"], requires(empty)) == (["src/scale.c"], 1, {})


@pytest.mark.thorough
@pytest.mark.parametrize("full_disk", [False, True])
def test_a_stopped_import_is_all_or_nothing(empty, full_disk):
    write_files(empty.root, SERIES)
    for _ in stopped_at_each_write(empty.root, "import", "debian/patches", full_disk=full_disk):
        if not requires(empty):
            empty("import", "debian/patches")
        assert sorted(read_files(empty.registry)) == ["four.toml", "half.toml", "three.toml", "upstream.toml"]
        empty("apply")
        assert empty.read() == RESULT


def test_format_patch_keeps_the_words(empty):
    clone = write_files(empty.root / "clone", UPSTREAM)
    commit_all(clone)
    write_files(clone, {"src/scale.c": RESULT})
    subject, body = (
        "scale: déjà " + "very " * 20 + "long",
        "From here on:\n\n- a list\n\nSigned-off-by: Z <z@e.org>",
    )
    git(clone, "commit", "-qa", "--author", "Zoë O'Neil, Jr <z@example.com>", "-m", subject, "-m", body)
    git(clone, "format-patch", "-1", "--cover-letter", "--base=HEAD^", "-o", "../mails")
    assert "cover-letter" in empty("import", "mails").err
    [patch] = load_registry(empty.registry).patches.values()
    assert (patch.subject, patch.body, patch.author) == (
        subject,
        f"{body}\n",
        "Zoë O'Neil, Jr <z@example.com>",
    )


def check_git_history(root, seed):
    """Random commits come in as git writes them, with no `requires` to spare."""
    rng, clone = random.Random(seed), root / "clone"
    work = Workspace(root, {})
    tree = random_tree(rng)
    write_tree(work.upstream, tree)
    write_tree(clone, tree)
    base = commit_all(clone)
    for number in range(5):
        before, tree = tree, edited(rng, tree)
        if tree != before:
            write_tree(clone, tree)
            commit_all(clone, f"{rng.choice('amz')} {number}")
    options = [["-M"], ["-B", "-M"], ["-C", "-C"], ["-U1"], ["-U0"], ["--no-renames", "--attach"]][seed % 6]
    git(clone, "format-patch", *options, base, *(["-o", "../in"] if seed % 4 else ["--output=../in"]))
    work("import", "in")
    plan = Plan(Folder(work.upstream), load_registry(work.registry).patches.values())
    assert dict(plan.check().view()) == tree
    for patch in plan.applied:
        for name in patch.requires:
            rest = {*patch.requires, *plan.patches[name].requires} - {name}
            less = plan.with_patches(replace(patch, requires=tuple(rest)))
            assert less.problems or dict(less.view()) != tree, f"{patch.name} does not need {name}"


@pytest.mark.parametrize("seed", range(6))
def test_random_git_history(tmp_path, seed):
    check_git_history(tmp_path, seed)


@pytest.mark.parametrize("seed", range(6))
def test_importing_into_parts_gives_what_the_whole_plan_would(seed):
    rng = random.Random(seed)
    tree = random_tree(rng) | {f"lib/{number}.c": random_file(rng) for number in range(4)}
    start = whole = Plan(tree, [])
    series = []
    for number in range(40):
        before, tree = tree, edited(rng, tree)
        if changes := difference(before, tree):
            renames = find_renames(before, changes)
            text = write_diff(before, changes, renames)
            [item] = read_patches(text, f"{rng.choice('amz')}{number}.diff", [], in_series=True)
            series.append(item)
            whole = amend(whole, item.patch, changes, renames=renames)
    assert import_diffs(start, series, []).patches == whole.patches


@pytest.mark.thorough
def test_the_examples_run(empty):
    commit_all(empty.upstream)
    run_examples("docs/reference/import-export.md", empty.root)


@pytest.mark.parametrize(
    ("path", "options", "is_doubted"),
    [("vendor/lib/src/x.c", [], True), ("vendor/lib/src/x.c", ["-p1"], False), ("docs/new/x.c", [], False)],
)
def test_new_files_that_seem_to_need_another_level(empty, path, options, is_doubted):
    done = empty("import", "-", *options, stdin=f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n")
    assert ("-p 3 makes it src/x.c" in done.err) == is_doubted


@pytest.mark.parametrize("first", ["@@ -2 +2 @@\n-b\n+B\n", "@@ -1,2 +1,3 @@\n a\n+new\n b\n"])
def test_a_last_line_with_no_ending_conflicts_with_another_patch_below_it(empty, first):
    header, whole = "--- a/f\n+++ b/f\n", "@@ -1,3 +1 @@\n-a\n-b\n-c\n+x\n\\ No newline at end of file\n"
    write_files(empty.root, {"up/f": "a\nb\nc\n", "1.diff": header + first, "2.diff": header + whole})
    assert "conflict in f" in empty("import", "--from", "up", "1.diff", "2.diff", status=1).err


def test_a_series_in_one_file_of_repeated_lines_comes_out_as_written():
    for seed in range(150):
        rng = random.Random(seed)
        lines = rng.choices([b"x\n", b"y\n"], [9, 1], k=20)
        upstream = tree = {"f": File(b"".join(lines))}
        incoming = []
        for number in range(6):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(2)] = rng.choices([b"x\n", b"%d\n" % number], k=rng.randrange(2))
            before, tree = tree, {"f": File(b"".join(lines))}
            if before != tree:
                text = write_diff(before, tree, {})
                incoming += read_patches(text, f"{rng.choice('amz')}{number}.diff", [], in_series=True)
        assert dict(import_diffs(Plan(upstream, []), incoming, []).check().view()) == tree, seed


@pytest.mark.parametrize(("above", "old", "needs_fuzz"), [("double", "2.0f", True), ("float", "9.0f", False)])
def test_a_diff_that_needs_fuzz_is_told_so(empty, above, old, needs_fuzz):
    hunk = f"@@ -3,3 +3,3 @@\n {above} scale(float x) {{\n-    return x * {old};\n+    return x;\n }}\n"
    done = empty("import", "-", stdin=f"--- a/src/scale.c\n+++ b/src/scale.c\n{hunk}", status=1)
    assert ("--fuzz 2 applies it" in done.err) == needs_fuzz


def test_a_replaced_patch_still_requires_what_its_author_said(empty):
    empty.patch("half", edit("1.0f", "0.5f"))
    empty.patch("three", edit("2.0f", "2.5f"), requires=["half"])
    write_files(empty.root, {"three.diff": THREE})
    empty("import", "three.diff", "--force")
    assert requires(empty) == {"half": (), "three": ("half",)}
    empty("apply")
    assert empty.read() == SCALE.replace("2.0f", "3.0f").replace("1.0f", "0.5f")
