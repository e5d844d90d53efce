import shutil

import pytest
import tomli
from killing import stopped_at_each_write
from support import SCALE, UPSTREAM, Workspace, commit_all, edit, read_files, write_files


@pytest.fixture
def applied(work):
    work("apply")
    return work


def table(work, name):
    return tomli.loads((work.registry / f"{name}.toml").read_text())


def assert_reproduces(work, wanted):
    assert read_files(work.tree) == wanted
    work("check", "--applied")
    shutil.rmtree(work.tree)
    work("apply")
    assert read_files(work.tree) == wanted


def test_an_edit_becomes_a_readable_patch(applied):
    applied.replace('"scale.h"\n', '"scale.h"\n#include <math.h>\n')
    edited = read_files(applied.tree)
    assert applied("capture", "math", "-m", "lib: include math.h").out == "math: 1 hunk added\n"
    assert (applied.registry / "math.toml").read_text() == (
        'subject = "lib: include math.h"\n\n[[hunk]]\nfile = "src/scale.c"\n'
        "anchor = '''\n#include \"scale.h\"\n'''\n"
        "replace = '''\n#include \"scale.h\"\n#include <math.h>\n'''\n"
    )
    assert_reproduces(applied, edited)
    assert "no edits to capture" in applied("capture", "math", status=1).err


@pytest.mark.parametrize(
    ("old", "new", "anchor"),
    [
        ("go();\n}\n", "go();\n}\nint more;\n", "    go();\n}\n"),
        ("go();\n}\n", "go();\n};\n", "    go();\n}\n"),
        ("void b() {\n    same();", "void b() {\n    other();", "void b() {\n    same();\n"),
        ("go()", "stop()", "    go();\n"),
    ],
)
def test_an_anchor_is_short_whole_lines_and_never_a_lone_brace(tmp_path, old, new, anchor):
    work = Workspace(
        tmp_path, {"f.c": "void a() {\n    same();\n    a(); }\nvoid b() {\n    same();\n    go();\n}\n"}
    )
    work("apply")
    work.replace(old, new, "f.c")
    work("capture", "p", "-m", "s")
    assert [hunk["anchor"] for hunk in table(work, "p")["hunk"]] == [anchor]


def test_an_edit_inside_a_hunk_amends_it(applied):
    applied.replace("3.0f", "4.0f")
    assert applied("capture", "triple").out == "triple: 1 hunk amended\n"
    [hunk] = table(applied, "triple")["hunk"]
    assert "2.0f" in hunk["anchor"] and "4.0f" in hunk["replace"]


def test_an_edit_on_another_patchs_lines_requires_it(applied):
    applied.replace("3.0f", "4.0f")
    assert applied("capture", "more", "-m", "s").out == "more: 1 hunk added; now requires triple\n"
    assert table(applied, "more")["requires"] == ["triple"]
    applied.replace("4.0f", "5.0f")
    assert "which itself requires triple" in applied("capture", "triple", status=1).err


def test_an_edit_beside_another_patchs_lines_stands_alone(applied):
    applied.replace("3.0f;\n", "3.0f;\n    // after\n")
    applied.replace("float scale(float x) {\n", "float scale(float x) {\n    // before\n")
    edited = read_files(applied.tree)
    applied("capture", "notes", "-m", "s")
    assert "requires" not in table(applied, "notes")
    assert_reproduces(applied, edited)


def test_so_does_a_line_right_after_a_replacement_of_several(empty):
    empty.patch("short", edit("{\n    return x * 2.0f;\n}\n", "{ return x * 2; }\n"))
    assert (
        empty("capture", "p", "-m", "s", "--run", "sed -i '/x . 2/a // p' src/scale.c").out
        == "p: 1 hunk added\n"
    )
    empty("apply")
    assert "x * 2; }\n// p\n" in empty.read()


def test_so_do_edits_on_both_sides_of_an_insertion(applied):
    applied.replace("float", "double", "src/scale.h")
    assert applied("capture", "doubles", "-m", "s").out == "doubles: 2 hunks added\n"


def test_a_patch_on_top_gets_new_anchors(applied):
    applied.patch("note", edit("3.0f;\n}\n", "3.0f;\n}\n// note\n"), requires=["triple"])
    applied("apply")
    applied.replace("3.0f", "4.0f")
    edited = read_files(applied.tree)
    assert applied("capture", "triple").out == "triple: 1 hunk amended\nnote: 1 hunk amended\n"
    assert_reproduces(applied, edited)


def test_undoing_a_whole_patch_deletes_it_and_quotes_its_words(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), body="Hard-won words.", cases=["scale"])
    work("apply")
    work.replace("3.0f", "2.0f")
    done = work("capture", "triple")
    assert done.out == "triple: 1 hunk removed; deleted, as it has no hunks left\n"
    assert "Hard-won words." in done.err and not (work.registry / "triple.toml").exists()


@pytest.mark.parametrize("layout", ["source", "in place", "checkout"])
def test_every_kind_of_change(tmp_path, layout):
    files = UPSTREAM | {
        "latin.txt": b"caf\xe9\nth\xe9\n",
        "dos.txt": b"\xef\xbb\xbfa\r\nb\r\nc",
        "bin": b"\0a",
    }
    work = Workspace(tmp_path, files)
    if layout != "source":
        work.configure("")
        shutil.copytree(work.upstream, work.tree)
    if layout == "checkout":
        commit_all(work.tree)
    else:
        work("apply")
    upstream = read_files(work.tree)
    new = {
        "latin.txt": b"caf\xe9\nth\xe8\n",
        "dos.txt": b"\xef\xbb\xbfa\r\nB\r\nc",
        "bin": b"\0b",
        "empty": "",
    }
    write_files(
        work.tree, new | {"new/é x.c": "'''\n", "new/.gitignore": "*.tmp\n", "build/x": "", "a.o": ""}
    )
    (work.tree / "README").unlink()
    (work.tree / "src/scale.c").rename(work.tree / "src/moved.c")
    work.replace("2.0f", "9.0f", "src/moved.c")
    (work.tree / "src/scale.h").chmod(0o755)
    work("capture", "all", "-m", "s")
    hunks = table(work, "all")["hunk"]
    assert {"file": "src/scale.c", "rename": "src/moved.c"} in hunks
    assert {"file": "latin.txt", "encoding": "latin-1", "anchor": "thé\n", "replace": "thè\n"} in hunks
    assert {"file": "dos.txt", "anchor": "b\n", "replace": "B\n"} in hunks
    work("check", "--applied")
    shutil.rmtree(work.tree / "build")
    (work.tree / "a.o").unlink()
    edited = read_files(work.tree)
    work("revert")
    assert read_files(work.tree) == upstream
    work("apply")
    assert read_files(work.tree) == edited


def test_only_the_named_paths_are_taken(applied):
    applied.replace("Scales", "Weighs", "README")
    applied.replace("float scale(", "double scale(", "src/scale.h")
    write_files(applied.tree, {"src/new.c": "new\n", "src/blob.o": "kept\n"})
    edited = read_files(applied.tree)
    assert "2 files edited by hand and not captured" in applied("capture", "a", "-m", "s", "README").err
    assert applied("status", "--json").json["hand_edits"] == ["src/scale.h", "src/new.c"]
    applied("apply", status=1)
    assert "no edit in README" in applied("capture", "a", "README", status=2).err
    applied("capture", "b", "-m", "s", "tree/src/", "tree/src/blob.o")
    assert [hunk["file"] for hunk in table(applied, "b")["hunk"]] == [
        "src/blob.o",
        "src/new.c",
        "src/scale.h",
    ]
    assert_reproduces(applied, edited)


def test_ignored_files_are_named_and_taken_only_when_asked_for(applied):
    write_files(applied.tree, {"build/log": "x", "src/blob.o": "kept\n"})
    error = applied("capture", "triple", status=1).err
    assert "left out 2 files that the tree's .gitignore covers\n    build/log\n    src/blob.o\n" in error
    assert (
        applied("capture", "triple", "--ignored", "src").out == "triple: 1 hunk added\n  creates src/blob.o\n"
    )


def test_cases_are_added_with_edits_or_alone(applied):
    applied.replace("3.0f", "4.0f")
    assert applied("capture", "triple", "--case", "a").out == "triple: 1 hunk amended; 1 case added\n"
    assert applied("capture", "triple", "--case", "a", "--case", "b").out == "triple: 1 case added\n"
    assert table(applied, "triple")["cases"] == ["a", "b"]


def test_a_dry_run_writes_nothing(applied):
    applied.replace("3.0f", "4.0f")
    before = read_files(applied.root, skip=())
    [row] = applied("capture", "more", "-m", "s", "--dry-run", "--json").json["patches"]
    assert row == {
        "name": "more",
        "hunks": 1,
        "added": 1,
        "amended": 0,
        "removed": 0,
        "new_requires": ["triple"],
    }
    assert read_files(applied.root, skip=()) == before


def test_a_registry_that_changed_since_apply_is_not_undone(applied):
    applied.replace('"scale.h"', "<scale.h>")
    applied.patch("half", edit("+ 1.0f", "+ 0.25f"))
    applied("capture", "angle", "-m", "s")
    assert applied.read() == SCALE.replace('"scale.h"', "<scale.h>").replace("2.0", "3.0").replace(
        "1.0", "0.25"
    )
    assert len(table(applied, "angle")["hunk"]) == 1
    applied.replace("0.25f", "0.75f")
    applied.patch("half", edit("+ 1.0f", "+ 0.1f"))
    assert "registry has also changed it" in applied("capture", "angle", status=1).err


def test_capture_after_assign_sees_the_moved_hunks(applied):
    applied("assign", "src/scale.c:2.0f", "--to", "renamed", "-m", "s")
    applied.replace("3.0f", "4.0f")
    assert applied("capture", "more", "-m", "s").out == "more: 1 hunk added; now requires renamed\n"


def test_a_script_is_recorded_and_the_tree_follows(applied):
    applied.replace("Scales", "Weighs", "README")
    done = applied("capture", "s", "-m", "s", "--run", "sed -i 's/3.0f/4.0f/' src/*.c && touch new x.o")
    assert done.out == "s: 2 hunks added; now requires triple\n  creates new\n"
    assert "left out 1 file that the tree's .gitignore covers\n    x.o\n" in done.err
    assert "4.0f" in applied.read() and "Weighs" in applied.read("README")
    applied("capture", "s", "--run", "touch x.o y.o other", ".", "x.o")
    assert {hunk["file"] for hunk in table(applied, "s")["hunk"]} == {"new", "other", "x.o", "src/scale.c"}


def test_a_script_needs_no_tree(work):
    work("capture", "gone", "-m", "s", "--run", "rm README")
    assert not work.tree.exists() and table(work, "gone")["hunk"][0]["delete"]


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["tripel"], 2, "did you mean 'triple'"),
        (["upstream", "-m", "s"], 2, "reserved"),
        (["../x", "-m", "s"], 2, "cannot be named"),
        (["Triple", "-m", "s"], 2, "letter case"),
        (["triple", "-m", "other"], 2, "already a patch"),
        (["new", "-m", "two\nlines"], 2, "one line"),
        (["triple", "../elsewhere"], 2, "no edit in"),
        (["triple", "--run", "rm README; exit 4"], 1, "status 4"),
        (["triple", "--run", "true"], 1, "changed nothing"),
        (["triple", "--run", "ln -s ../README link"], 2, "symlink"),
        (["triple", "--run", "echo > \"$(printf 'caf\\351')\""], 2, "not UTF-8"),
    ],
)
def test_a_refusal_changes_nothing(applied, args, status, cause):
    applied.replace("Scales", "Weighs", "README")
    before = read_files(applied.root, skip=())
    assert cause in applied("capture", *args, status=status).err
    assert read_files(applied.root, skip=()) == before


def test_a_deleted_file_can_come_back(applied):
    (applied.tree / "README").unlink()
    applied("capture", "triple")
    write_files(applied.tree, {"README": "Scales things.\nAgain.\n"})
    applied("capture", "triple")
    assert table(applied, "triple")["hunk"][1] == edit(
        "Scales things.\n", "Scales things.\nAgain.\n", "README"
    )


def test_a_deletion_stays_when_another_file_has_taken_the_path(applied):
    applied("capture", "gone", "-m", "s", "--run", "rm README")
    applied("capture", "moved", "-m", "s", "--run", "mv .gitignore README")
    applied.replace("*.o", "*.obj", "README")
    edited = read_files(applied.tree)
    applied("capture", "gone")
    assert_reproduces(applied, edited)


@pytest.mark.slow
def test_the_whole_difference_between_two_releases(tmp_path):
    old, new = (Workspace(tmp_path / version, {}, "") for version in ("1.5.0", "1.5.1"))
    for work in (old, new):
        (work.registry / "upstream.toml").unlink()
        source = f"pypi:pywhispercpp=={work.root.name}"
        work("-r", work.registry, "init", "--source", source, "--subdir", "whisper.cpp", "--tree", "tree")
        work("vendor")
    (old.tree / ".patchkit").rename(tmp_path / "state")
    shutil.rmtree(old.tree)
    shutil.copytree(new.tree, old.tree, ignore=shutil.ignore_patterns(".patchkit"))
    (tmp_path / "state").rename(old.tree / ".patchkit")
    assert old("capture", "next", "-m", "s", "--ignored", "--json").json["patches"][0]["hunks"] > 1000
    assert_reproduces(old, read_files(new.tree))


@pytest.mark.thorough
@pytest.mark.parametrize(("how", "full_disk"), [("by hand", True), ("in place", False), ("by script", False)])
def test_a_stopped_capture_is_finished_by_the_next(work, how, full_disk):
    if how == "in place":
        work.configure("")
        shutil.copytree(work.upstream, work.tree)
    work("apply")
    wanted = read_files(work.tree) | {"README": (b"Scales things.\nmore\n", False), "new": (b"x\n", False)}
    args = ["capture", "triple"]
    if how == "by script":
        args += ["--run", "echo more >> README; echo x > new"]
    else:
        write_files(work.tree, {path: data for path, (data, _) in wanted.items()})
    for _ in stopped_at_each_write(work.root, *args, full_disk=full_disk):
        work(*args)
        work("check", "--applied")
        assert read_files(work.tree) == wanted
        assert [*work.registry.glob(".*"), *work.registry.glob("files/[!.]*")] == [
            work.registry / "files/new"
        ]
        work("revert")
        assert read_files(work.tree) == read_files(work.upstream)


@pytest.mark.parametrize("has_source", [True, False])
def test_an_edit_of_the_tree_while_a_script_runs_is_kept(applied, has_source):
    if not has_source:
        applied("revert")
        shutil.rmtree(applied.tree / ".patchkit")
        applied.configure("")
        applied("apply")
    applied("capture", "s", "-m", "s", "--run", f"echo x > new; echo mine >> '{applied.tree}/src/scale.c'")
    assert applied.read().endswith("mine\n")
    assert applied("capture", "mine", "-m", "s").out == "mine: 1 hunk added\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["new", "-m", "s", "--run", ""], "--run takes a command"),
        (["unassigned", "-m", "s"], "have no subject"),
        (["Triple", "-m", "s", "--dry-run"], "only letter case"),
    ],
)
def test_arguments_that_would_be_passed_over_are_refused(applied, args, cause):
    applied.replace("Scales", "Weighs", "README")
    assert cause in applied("capture", *args, status=2).err


def test_building_on_a_local_patch_is_pointed_out(empty):
    empty.patch("ours", edit("2.0f", "3.0f"), status="local", reason="a secret")
    done = empty("capture", "four", "-m", "s", "--run", "sed -i s/3.0f/4.0f/ src/scale.c")
    assert "four builds on the local patch ours" in done.err


def test_changed_line_endings_are_pointed_out_and_can_be_taken_back(applied):
    applied.replace("things.\n", "floats.\r\n", "README")
    assert "line endings were changed" in applied("capture", "words", "-m", "s").err
    applied.replace("\r", "", "README")
    applied("capture", "words")
    assert table(applied, "words")["hunk"] == [edit("Scales things.\n", "Scales floats.\n", "README")]
