"""The rules of a registry, as `apply` and `revert` keep them."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from killing import stopped_at_each_write
from support import PATCHKIT, SCALE, UPSTREAM, Workspace, commit_all, edit, git, read_files, run, write_files

PATCHED = SCALE.replace("2.0f", "3.0f").replace("1.0f", "0.5f")


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def timestamps(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_apply_lays_out_the_tree_and_a_second_run_writes_nothing(work):
    planned = work("apply", "--dry-run").out
    assert not work.tree.exists()
    assert (
        work("apply").out
        == planned.replace("to change", "changed")
        == (
            "create  .gitignore\n"
            "create  README\n"
            "create  src/scale.c\n"
            "create  src/scale.h\n"
            "tree: 3 hunks of 2 patches, 4 files changed\n"
        )
    )
    assert work.read() == PATCHED
    before = timestamps(work.tree)
    assert work("apply").out == "tree: 3 hunks of 2 patches, up to date\n"
    assert timestamps(work.tree) == before
    assert str(work.root) not in work.read(".patchkit/state.json")


def test_an_edited_or_deleted_patch_leaves_no_trace(work):
    work("apply")
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    assert work("apply", "--json").json["files"] == [{"path": "src/scale.c", "action": "change"}]
    (work.registry / "half.toml").unlink()
    work("apply")
    work("apply", "--into", "fresh")
    assert work.read() == SCALE.replace("2.0f", "4.0f")
    assert read_files(work.tree, skip=()) == read_files(work.root / "fresh", skip=())


def test_every_kind_of_hunk_and_revert(empty):
    write_files(empty.registry, {"files/new.bin": b"\0\xff\r\n", "files/ignore": "*.a\n"})
    empty.patch(
        "kinds",
        {"file": "data/new.bin", "content": "files/new.bin", "executable": True},
        {"file": ".gitignore", "content": "files/ignore", "was": sha256(UPSTREAM[".gitignore"])},
        {"file": "README", "delete": True, "was": sha256(UPSTREAM["README"])},
        {"file": "src/scale.h", "rename": "include/scale.h"},
        {"file": "src/scale.c", "executable": True},
        edit('#include "scale.h"\n', ""),
    )
    empty("apply")
    assert read_files(empty.tree) == {
        "data/new.bin": (b"\0\xff\r\n", True),
        ".gitignore": (b"*.a\n", False),
        "include/scale.h": (UPSTREAM["src/scale.h"].encode(), False),
        "src/scale.c": (SCALE.partition("\n")[2].encode(), True),
    }
    copy = shutil.copytree(empty.upstream, empty.root / "copy")
    commit_all(copy)
    git(copy, "apply", stdin=empty("diff").out.encode())
    assert read_files(copy) == read_files(empty.tree)
    empty("revert")
    assert read_files(empty.tree) == read_files(empty.upstream)
    assert not (empty.tree / "data").exists()


@pytest.mark.parametrize(
    ("before", "hunk", "after"),
    [
        (b"a\r\nb\r\nc\r\n", edit("a\nb\n", "a\nnew\nb\n", "f"), b"a\r\nnew\r\nb\r\nc\r\n"),
        (b"a\r\nb\nc\r\n", edit("b", "B", "f"), b"a\r\nB\nc\r\n"),
        (b"\xef\xbb\xbfa\nb", edit("a\nb", "A\nB", "f"), b"\xef\xbb\xbfA\nB"),
        (b"caf\xe9\nb\n", edit("b", "B", "f"), b"caf\xe9\nB\n"),
        (b"caf\xe9\n", edit("café", "thé", "f", encoding="latin-1"), b"th\xe9\n"),
        (b"keep\ndrop\n", edit("keep\ndrop\n", "keep\n", "f"), b"keep\n"),
    ],
)
def test_bytes_survive(tmp_path, before, hunk, after):
    work = Workspace(tmp_path, {"f": before})
    work.patch("p", hunk)
    work("apply")
    assert (work.tree / "f").read_bytes() == after


def test_all_failures_are_shown_together_and_nothing_is_written(work):
    work("apply")
    before = read_files(work.tree, skip=())
    work.patch("good", edit("Scales", "Grows", "README"))
    work.patch("half", edit("return x + 1.5f;", ""), edit("float ", "double ", "src/scale.h"))
    work.patch("lost", edit("a", "b", "src/scael.c"))
    assert work("apply", status=1).err == (
        "patches/lib/half.toml:3: error: anchor not found in src/scale.c\n"
        "    nearest text, at src/scale.c:8 (- anchor, + file):\n"
        "    - return x + 1.5f;\n"
        "    ?              ^\n"
        "    + return x + 1.0f;\n"
        "    ?              ^\n"
        "  hint: correct the anchor; to follow a new upstream, "
        "run `patchkit bump --to SPEC` from the old pin\n"
        "patches/lib/half.toml:8: error: anchor occurs 4 times in src/scale.h; it must occur once\n"
        "    src/scale.h:1: float scale(float x);\n"
        "    src/scale.h:2: float shift(float x);\n"
        "  hint: add a neighbouring line to both `anchor` and `replace`\n"
        "patches/lib/lost.toml:3: error: there is no file src/scael.c\n"
        "  hint: did you mean 'src/scale.c'?\n"
    )
    assert read_files(work.tree, skip=()) == before


def test_an_anchor_that_overlaps_itself_is_ambiguous(tmp_path):
    work = Workspace(tmp_path, {"f": "}\n}\n}\n"})
    work.patch("p", edit("}\n}\n", "}\n", "f"))
    assert "anchor occurs 2 times" in work("apply", status=1).err


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (edit("2.0f", "3.0f"), edit("2.0f", "3.0f"), "make the same change"),
        (edit("2.0f", "3.0f"), edit("x * 2", "y * 2"), "change the same line"),
        (
            edit('.h"\n', '.h"\n#include <a>\n'),
            edit("\nfloat sc", "#include <a>\n\nfloat sc"),
            "the same change",
        ),
        (
            edit("{\n    return x * 2.0f;", "{ // a\n    return x;"),
            edit("    return x *", "    f();\n    return x *"),
            "inserts inside",
        ),
    ],
)
def test_conflicts(empty, first, second, cause):
    empty.patch("a", first)
    empty.patch("b", second)
    assert cause in empty("apply", status=1).err


def test_insertions_at_one_point_go_by_chain_then_name(empty):
    empty.patch("base", edit("Scales", "Grows", "README"))
    for name, keys in (("b", {}), ("a", {}), ("z", {"requires": ["base"]})):
        empty.patch(name, edit('.h"\n', f'.h"\n// {name}\n'), **keys)
    empty("apply")
    assert empty.read().splitlines()[1:4] == ["// z", "// a", "// b"]


def test_a_patch_sees_only_what_it_requires(work):
    work.patch("more", edit("* 3.0f", "* 3.5f"))
    assert 'triple writes this text: add requires = ["triple"]' in work("apply", status=1).err


@pytest.mark.parametrize("command", ["apply", "revert", "vendor"])
@pytest.mark.parametrize("path", ["src/scale.c", "README"])
def test_a_hand_edit_stops_the_command_until_forced(work, command, path):
    work("apply")
    write_files(work.tree, {path: "mine\n"})
    error = work(command, status=1).err
    assert f"tree/{path}: error: edited by hand" in error and "patchkit capture" in error
    assert work.read(path) == "mine\n"
    work(command, "--force")
    assert work.read(path) != "mine\n"


def test_a_file_added_by_hand_is_never_deleted(work):
    work("apply")
    write_files(work.tree, {"notes": "mine\n"})
    assert "added by hand" in work("apply", "--force").err
    write_files(work.registry, {"files/notes": "theirs\n"})
    work.patch("notes", {"file": "notes", "content": "files/notes"})
    work("apply", status=1)
    assert work.read("notes") == "mine\n"


def test_no_symlink_leads_a_write_outside(work):
    outside = write_files(work.root / "outside", {"scale.c": SCALE})
    (work.upstream / "link").symlink_to(outside)
    work.patch("escape", edit("2.0f", "9.0f", "link/scale.c"))
    work("apply", status=1)
    write_files(work.registry, {"files/new": "new\n"})
    work.patch("escape", {"file": "link/new", "content": "files/new"})
    assert "the symlink link is in the way" in work("apply", status=1).err
    (work.registry / "escape.toml").unlink()
    assert "leads out of the tree" in work("vendor", status=1).err
    (work.upstream / "link").unlink()
    work("vendor")
    shutil.rmtree(work.tree / "src")
    (work.tree / "src").symlink_to(outside)
    work("apply", status=1)
    work("apply", "--force")
    assert read_files(outside) == {"scale.c": (SCALE.encode(), False)}
    assert work.read() == PATCHED


def test_from_and_into_leave_upstream_and_the_tree_alone(work):
    other = write_files(
        work.root / "other", UPSTREAM | {"extra": "x", "build/CMakeCache.txt": "", "build/a": ""}
    )
    for path in other.rglob("*"):
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = timestamps(other)
    work("apply", "--from", "other", "--into", "copy")
    assert set(read_files(work.root / "copy")) == {*UPSTREAM, "extra"}
    assert (work.root / "copy/README").stat().st_mode & 0o200
    assert timestamps(other) == before and not work.tree.exists()


@pytest.mark.parametrize("into", ["upstream", "upstream/copy", ".", "patches", "patches/lib/upstream.toml"])
def test_into_a_folder_that_it_would_ruin(work, into):
    before = read_files(work.root)
    work("apply", "--force", "--into", into, status=2)
    assert read_files(work.root) == before


@pytest.mark.thorough
@pytest.mark.parametrize("full_disk", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_stopped_at_each_write(work, in_place, full_disk):
    if in_place:
        work.configure("")
        shutil.copytree(work.upstream, work.tree)
    work("apply")
    work.patch("triple", edit("* 2.0f", "* 4.0f"), {"file": "README", "rename": "docs/README"})
    (work.registry / "half.toml").unlink()
    for _ in stopped_at_each_write(work.root, "apply", full_disk=full_disk):
        work.patch("triple", edit("* 2.0f", "* 5.0f"))  # the registry may change before the next run
        work("apply")
        assert read_files(work.tree) == read_files(work.upstream) | {
            "src/scale.c": (SCALE.replace("2.0f", "5.0f").encode(), False)
        }
        work("check", "--applied")


@pytest.mark.thorough
def test_six_at_once(work):
    with ThreadPoolExecutor(6) as pool:
        outs = list(pool.map(lambda _: run("apply", cwd=work.root).out, range(6)))
    assert sum("up to date" in out for out in outs) == 5
    assert work.read() == PATCHED


def test_an_empty_upstream_empties_nothing(work):
    work("apply")
    (work.root / "empty").mkdir()
    assert "has no files" in work("revert", "--from", "empty", status=2).err
    assert work.read() == PATCHED


def test_two_patches_cannot_repeat_the_line_that_a_third_added(empty):
    empty.patch("base", edit("Scales things.\n", "Scales things.\nNEW\n", "README"))
    for name in "bc":
        empty.patch(name, edit("NEW\n", "NEW\nNEW\n", "README"), requires=["base"])
    assert "make the same change" in empty("apply", status=1).err


def test_an_edit_to_a_shipped_file_counts_though_git_ignores_it(work):
    write_files(work.upstream, {"build/gen.sh": "shipped\n"})
    work("apply")
    write_files(work.tree, {"build/gen.sh": "mine\n", "build/CMakeCache.txt": "", "build/CMakeFiles/a": ""})
    assert "gen.sh: error: edited by hand" in work("apply", status=1).err
    work("apply", "--force")
    assert work.read("build/gen.sh") == "shipped\n"
    work("check", "--applied")


def test_a_folder_with_a_repository_in_it_is_never_removed(work):
    work("apply")
    write_files(work.tree, {"out/.git/config": "mine\n"})
    write_files(work.registry, {"files/out": "new\n"})
    work.patch("out", {"file": "out", "content": "files/out"})
    assert "in the way" in work("apply", status=1).err
    assert work.read("out/.git/config") == "mine\n"


def test_a_symlink_loop(work):
    (work.root / "loop").symlink_to("loop")
    assert "loop" in work("apply", "--into", "loop/copy", status=None).err


def test_from_a_working_folder_that_revert_removes(work):
    work.patch("move", {"file": "README", "rename": "docs/README"})
    work("apply")
    script = '"$0" -r "$1" revert && "$0" -r "$1" apply && "$0" -r "$1" apply'
    done = run(PATCHKIT, work.registry, program=["sh", "-c", script], cwd=work.tree / "docs")
    assert f"{work.tree}: no patches applied" in done.out
    assert work.read("docs/README") == UPSTREAM["README"]


def test_the_files_of_a_large_new_tree_are_counted(work):
    write_files(work.upstream, {f"more/{number}.c": "" for number in range(20)})
    assert work("apply").out == "create  24 files\ntree: 3 hunks of 2 patches, 24 files changed\n"
