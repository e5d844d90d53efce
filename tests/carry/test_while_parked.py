"""The registry and upstream go on changing while a patch is parked. It must still come back right."""

import re

import pytest
from support import Workspace, commit_all, edit, write_files

A = "int a(int x) {\n    return x * 10;\n}\n"
B = "int b(int y) {\n    first(y);\n    second(y);\n    return y;\n}\n"
CLASH = edit("* 10", "* 11", "a.c")


@pytest.fixture
def work(tmp_path):
    write_files(tmp_path / "new", {"a.c": A.replace("10", "12"), "b.c": B, "c.c": "one\n"})
    return Workspace(tmp_path, {"a.c": A, "b.c": B, "c.c": "one\n"})


def below_first(line):
    return edit("    first(y);\n", f"    first(y);\n    {line}\n", "b.c")


def take_ours(work):
    write_files(work.root / "tree", {"a.c": re.sub(r"(?s)<{7}.*={7}\n|>{7}.*?\n", "", work.read("a.c"))})


@pytest.mark.parametrize("change", ["name", "requires"])
def test_insertions_at_one_point_keep_their_order(work, change):
    work.patch("double", below_first("y *= 2;"), CLASH)
    work.patch("offset", below_first("y += 3;"))
    work("bump", "--to", "new", "--park", status=1)
    if change == "name":
        work("mv", "offset", "add")
    else:
        work.patch("base", edit("one", "two", "c.c"))
        work("apply")
        write_files(work.root / "tree", {"c.c": "three\n"})
        work("capture", "offset")
    work("resolve", "double")
    take_ours(work)
    work("capture", "double")
    assert "    y *= 2;\n    y += 3;\n" in work.read("b.c")


def test_a_line_that_another_patch_has_put_back_is_not_added_again(work):
    work.patch("fix", edit("    second(y);\n", "    y *= 2;\n    other(y);\n", "b.c"), CLASH)
    work("bump", "--to", "new", "--park", status=1)
    work.patch("hotfix", below_first("y *= 2;"))
    work("resolve", "fix")
    assert "<<<<<<<" in work.read("b.c")


def test_a_hunk_that_came_after_resolve_is_not_lost(work):
    work.patch("fix", CLASH)
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "fix")
    take_ours(work)
    with (work.registry / "fix.toml").open("a") as file:
        file.write('\n[[hunk]]\nfile = "c.c"\nanchor = "one"\nreplace = "two"\n')
    assert "have changed since `resolve`" in work("capture", "fix", status=1).err
    work("resolve", "fix", "--force")
    take_ours(work)
    work("capture", "fix")
    assert work.read("c.c") == "two\n"


def test_a_conflict_in_a_binary_file_needs_an_answer(tmp_path):
    work = Workspace(tmp_path, {"a.bin": "\0old"})
    write_files(tmp_path, {"new/a.bin": "\0theirs"})
    work("apply")
    write_files(tmp_path / "tree", {"a.bin": "\0ours"})
    work("capture", "fix", "-m", "Fix")
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "fix")
    assert "a.bin.conflict" in work("capture", "fix", status=1).err
    (tmp_path / "tree/a.bin.conflict").unlink()
    work("capture", "fix")
    work("check", "--applied")
    assert work.read("a.bin") == "\0ours"


@pytest.mark.parametrize("name", ["mine.c", "own/mine.c"])
def test_a_new_file_follows_its_folder_in_every_command(tmp_path, name):
    work = Workspace(tmp_path, {"cpu/a.c": A, "cpu/b.c": B, "c.c": "one\n"})
    commit_all(write_files(tmp_path / "new", {"src/cpu/a.c": A, "src/cpu/b.c": B, "c.c": "one\n"}))
    work("apply")
    write_files(tmp_path / "tree", {f"cpu/{name}": "int mine;\n"})
    work("capture", "fix", "-m", "Fix")
    assert "moved the files beside it" in work("split", "new", status=1).err
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "fix")
    work("capture", "fix", status=1)
    work("resolve", "fix", "--accept", "--force")
    work("capture", "fix")
    assert work.read(f"src/cpu/{name}") == "int mine;\n"


@pytest.mark.parametrize("answer", ["edit", "keep"])
@pytest.mark.parametrize("rules", ['from = "."\nto = "sub"', 'from = "."\nto = "sub"\ninclude = ["*.bin"]'])
def test_a_note_stands_beside_its_file_in_a_laid_out_tree(tmp_path, rules, answer):
    work = Workspace(
        tmp_path, {"a.bin": "\0old"}, f'[source]\npath = "../../upstream"\n[[layout]]\n{rules}\n'
    )
    write_files(tmp_path, {"new/a.bin": "\0theirs"})
    work("apply")
    write_files(work.tree, {"sub/a.bin": "\0ours"})
    work("capture", "fix", "-m", "Fix")
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "fix")
    work("capture", "fix", status=1)
    if answer == "edit":
        write_files(work.tree, {"sub/a.bin": "\0both"})
    else:
        (work.tree / "sub/a.bin.conflict").unlink()
    work("capture", "fix")
    work("check", "--applied")
    assert [it.name for it in (work.tree / "sub").iterdir()] == ["a.bin"]
