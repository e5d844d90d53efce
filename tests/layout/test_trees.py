"""The way there: every command that writes or reads the tree."""

import os
import random
import shutil
import subprocess
import sys

import pytest
from flat import CORE, FILES, LAYOUT, PATCHED, PREFIX, Flat, flat_tree
from killing import stopped_at_each_write
from support import commit_all, edit, git, read_files, run, write_files

from patchkit.core.ignore import matched_by


def test_apply_revert_and_vendor(flat):
    assert flat.texts() == flat_tree(PATCHED)
    flat("check", "--applied", "--strict")
    assert flat("status", "--json").json["patches"][0]["state"] == "applied"
    assert flat("revert").out == "change  lib.c\ntree: no patches applied, 1 file changed\n"
    assert flat.texts() == flat_tree()
    assert flat("status", "--json").json["patches"][0]["state"] == "not applied"
    assert "tree/lib.c" in flat("check", "--applied", status=1).err
    shutil.rmtree(flat.tree)
    flat("vendor")
    assert flat.texts() == flat_tree()
    flat("apply", "--into", "copy")
    assert flat.texts(flat.root / "copy") == flat_tree(PATCHED)


def test_a_second_apply_writes_nothing(flat):
    def stamps():
        return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in flat.tree.rglob("*")}

    before = stamps()
    assert flat("apply").out.endswith("up to date\n")
    assert stamps() == before


def test_remembered_digests_follow_upstream_and_the_rules(tmp_path):
    work = Flat(tmp_path, {f"{n}.c": f"lib_{n}\n" for n in range(40)})
    for new, first in (("a_", "lib_0\n"), ("a_", "lib_zero\n"), ("b_", "lib_zero\n")):
        work.rules([], [{"old": "lib_", "new": new}])
        write_files(work.upstream, {"0.c": first})
        work("apply")
        assert work("apply").out.endswith("up to date\n")
        assert (work.read("0.c"), work.read("1.c")) == (first.replace("lib_", new), f"{new}1\n")


@pytest.mark.thorough
def test_the_pyz(flat):
    flat("cmake", "cmake")
    shutil.rmtree(flat.tree)
    for command in (["apply"], ["check", "--applied"]):
        run(*command, program=[sys.executable, "-I", "-S", "cmake/patchkit.pyz"], cwd=flat.root)
    assert flat.texts() == flat_tree(PATCHED)


def test_diffs_and_branches_are_in_upstreams_terms(flat):
    assert "+++ b/core/src/lib.c\n" in flat("diff").out and "my_" not in flat("diff").out
    commit_all(write_files(flat.root / "clone", FILES))
    flat("split", "clone")
    assert git(flat.root / "clone", "show", "three:core/src/lib.c") == PATCHED.strip()
    copy = write_files(flat.root / "copy", flat_tree())
    commit_all(copy)
    git(copy, "apply", stdin=flat("diff", "--tree").out.encode())
    assert flat.texts(copy) == flat.texts()


def test_whole_file_hunks_are_laid_out(flat):
    write_files(flat.registry, {"files/new.c": "int lib_new;\n"})
    flat.patch(
        "files",
        {"file": "core/src/new.c", "content": "files/new.c"},
        {"file": "core/src/gpu/add.c", "rename": "core/src/gpu_add.c"},
        {"file": "app/main.c", "rename": "tests/main.c"},
        {"file": "LICENSE", "executable": True},
    )
    assert "the tree has no place for 1 patched file, such as tests/main.c" in flat("apply").err
    expected = flat_tree(PATCHED) | {
        "new.c": "int my_lib_new;\n",
        "gpu_add.c": "int my_lib_gpu_add(int a);\n",
    }
    del expected["main.c"]
    assert flat.texts() == expected and read_files(flat.tree)["LICENSE"][1]


@pytest.mark.parametrize(
    ("source", "to", "paths"),
    [
        ("LICENSE", "docs/COPYING", ["docs/COPYING"]),
        ("app/main.c", "src/", ["src/main.c"]),
        ("./core/include/", "./inc/", ["inc/lib.h"]),
        (".", "all", [f"all/{path}" for path in FILES]),
    ],
)
def test_from_and_to(tmp_path, source, to, paths):
    work = Flat(tmp_path)
    work.rules([{"from": source, "to": to}], [])
    work("apply")
    assert sorted(work.texts()) == sorted(paths)


def test_rewrites_are_literal_and_in_order_and_keep_other_bytes(tmp_path):
    files = {"a.c": b"\xef\xbb\xbfa.b axb caf\xe9\r\nend\r\nx", "b.bin": b"\0a.b", "c.c": "end\nx\n"}
    work = Flat(tmp_path, files)
    (work.upstream / "link").symlink_to("a.b")
    pairs = [("a.b", r"\1&"), ("&", "&&"), ("end\nx", "end\n\ny")]
    work.rules([], [{"old": old, "new": new} for old, new in pairs])
    work("apply")
    assert {path: data for path, (data, _) in read_files(work.tree).items()} == {
        "a.c": b"\xef\xbb\xbf\\1&& axb caf\xe9\r\nend\r\n\r\ny",
        "b.bin": b"\0a.b",
        "c.c": b"end\n\ny\n",
    }
    assert os.readlink(work.tree / "link") == "a.b"


def test_patterns_match_as_in_git(tmp_path):
    paths = ["a.c", "a.h", "gpu/a.c", "gpu/x/a.h", "cpu/gpu/b.c", "cpu/a.c", "cpu/gpu.c", "x/gpu"]
    pool = ["*.c", "/*.c", "gpu/", "/gpu", "gpu", "*pu/", "cpu/*.c", "**/x", "cpu/**", "/*", "a.[ch]", "/*/"]
    git(write_files(tmp_path, dict.fromkeys(paths, "")), "init", "-q")
    rng = random.Random(1)
    for _ in range(60):
        patterns = tuple(rng.choice(["", "", "!"]) + it for it in rng.sample(pool, 3))
        (tmp_path / ".git/info/exclude").write_text("\n".join(patterns))
        done = subprocess.run(["git", "check-ignore", *paths], cwd=tmp_path, capture_output=True, text=True)
        assert [path for path in paths if path in matched_by(patterns)] == done.stdout.split(), patterns


@pytest.mark.parametrize("command", ["apply", "vendor", "check"])
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"rewrite": [*PREFIX, {"old": "LIB_", "new": "x"}]}, "the rewrite of 'LIB_' matches nothing"),
        ({"rewrite": [{"old": "lib_gpu", "new": "x"}]}, "the rewrite of 'lib_gpu' matches nothing"),
        ({"rewrite": [{**PREFIX[0], "files": ["core/**"]}]}, "the rewrite of 'lib_' matches nothing"),
        ({"layout": [*LAYOUT, {"from": "ap", "to": "."}]}, "places nothing: upstream has no ap"),
        ({"layout": [*LAYOUT, {**LAYOUT[2], "include": ["*.h"]}]}, "take none of the 1 file in app"),
        (
            {"layout": [*LAYOUT, {"from": "core/src/gpu", "to": "cpu"}]},
            "core/src/cpu/add.c and core/src/gpu/add.c both need the path cpu/add.c",
        ),
        (
            {"layout": [*LAYOUT, {"from": "LICENSE", "to": "cpu"}]},
            "LICENSE and core/src/cpu/add.c both need the path cpu",
        ),
    ],
)
def test_rules_that_do_not_fit(flat, command, rules, message):
    flat.rules(**rules)
    error = flat.refuses(command)
    assert message in error and "upstream.toml:" in error
    assert message in flat("status", "--json").json["problems"][0]["message"]


def test_a_rule_may_be_for_what_a_patch_adds(flat):
    flat.rules(rewrite=[*PREFIX, {"old": "+ 2", "new": "+ TWO"}])
    flat("apply")
    assert "my_lib_one() + TWO" in flat.read("lib.c")
    flat("revert")
    flat("vendor")
    assert flat.texts() == flat_tree()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[layout]]\nfrom = "app"', "`to` is missing"),
        ('[layout]\nfrom = "app"\nto = "."', "starts with [[layout]]"),
        ('[[layout]]\nfrom = "app"\nto = "../out"', "has '..' in it"),
        ('[[layout]]\nfrom = "app"\nto = "/"', "is absolute"),
        ('[[layout]]\nfrom = "app"\nto = ".patchkit"', "leads into .git"),
        ("[[layout]]\nfrom = 'core\\src'\nto = '.'", "has a backslash"),
        ('[[layout]]\nfrom = "app"\nto = "."\ninclude = "*.c"', "must be a list of patterns"),
        ('[[layout]]\nfrom = "app"\nto = "."\ninclude = []', "`include` is empty"),
        ('[[layout]]\nfrom = "app"\nto = "."\nexclude = ["./x"]', "a leading / stands for the top"),
        ('[[layout]]\nfrom = "app"\nto = "."\nexclude = ["#x"]', "is no pattern"),
        ('[[layout]]\nfrom = "app"\nto = "."\nours = ["x"]', "move it above"),
        ('[[rewrite]]\nold = ""\nnew = "x"', "`old` is empty"),
        ('[[rewrite]]\nold = "x"', "`new` is missing"),
        ('[[rewrite]]\nold = "x"\nnew = "y"\nfile = ["*.c"]', "did you mean 'files'"),
    ],
)
def test_bad_tables(flat, text, message):
    flat.configure(f'[source]\npath = "../../upstream"\n{text}\n')
    assert message in flat.refuses("apply", status=2)


def test_a_tree_that_is_its_own_upstream_takes_no_layout(flat):
    flat.rules(source=None)
    for command in (["apply"], ["check"], ["apply", "--into", "copy"]):
        assert "cannot be its own upstream" in flat.refuses(*command, status=2)
    flat("apply", "--from", "upstream", "--into", "copy")
    assert flat.texts(flat.root / "copy") == flat_tree(PATCHED)


def test_any_layout_can_follow_any_other(flat):
    plain = FILES | {"core/src/lib.c": PATCHED}
    steps = [
        ({"layout": [], "rewrite": []}, plain),
        ({"layout": [{"from": "LICENSE", "to": "core"}], "rewrite": []}, {"core": "lib_license\n"}),
        (
            {"layout": []},
            {it: text.replace("lib_", "my_lib_") if it[-2] == "." else text for it, text in plain.items()},
        ),
        ({}, flat_tree(PATCHED)),
    ]
    write_files(flat.tree, {"own-app.c": "mine\n"})
    for rules, expected in steps + steps[::-1]:
        flat.rules(**rules, unneeded=["lib.c"])
        flat("apply")
        flat("check", "--applied")
        assert flat.texts() == expected | {"own-app.c": "mine\n"}
        assert all(any(it.iterdir()) for it in flat.tree.rglob("*") if it.is_dir())


@pytest.mark.parametrize("path", ["lib.c", "main.c"])
@pytest.mark.parametrize("rules", [{"layout": []}, {"rewrite": []}, {"layout": LAYOUT[1:2]}], ids=str)
def test_a_change_of_layout_loses_no_edit(flat, rules, path):
    flat.replace("int ", "// my_lib_one\nint ", path)
    flat.rules(**rules)
    assert f"tree/{path}: " in flat.refuses("apply")
    assert "[[rewrite]]" in flat.refuses("capture", "note", "-m", "Note")
    flat.rules()
    flat("capture", "note", "-m", "Note")
    assert "// lib_one\n" in (flat.registry / "note.toml").read_text()
    flat.rules(**rules)
    flat("apply")


@pytest.mark.thorough
@pytest.mark.parametrize("full_disk", [False, True])
def test_a_change_of_layout_can_be_stopped_at_any_write(flat, full_disk):
    flat.rules([], [])
    for _ in stopped_at_each_write(flat.root, "apply", full_disk=full_disk):
        flat.rules()
        flat("apply")
        flat("check", "--applied")
        assert flat.texts() == flat_tree(PATCHED)
        assert not (flat.tree / ".patchkit/new").exists()


def test_a_rule_may_be_for_an_optional_patch(flat):
    flat.patch("flash", edit("return 1;", "return FLASH;", "core/src/lib.c"), when="flash")
    flat.rules(rewrite=[*PREFIX, {"old": "FLASH", "new": "MY_FLASH"}])
    flat("apply")
    assert flat.texts() == flat_tree(PATCHED)
    flat("apply", "--with", "flash")
    flat.replace("MY_FLASH", "MY_FLASH + 1", "lib.c")
    flat("capture", "flash")
    assert "+    return FLASH + 1;" in flat("diff", "flash").out


def test_ours_is_never_written_and_never_a_finding(flat):
    own = {"CMakeLists.txt": "lib_mine\n", "cpu/own-x.c": "lib_x\n"}
    write_files(flat.tree, own)
    flat.rules(layout=[{**LAYOUT[0], "include": ["*"]}, *LAYOUT[1:]])  # which has a CMakeLists.txt
    for command in (
        ["revert"],
        ["vendor", "--force"],
        ["apply", "--force"],
        ["check", "--strict", "--applied"],
    ):
        assert flat(*command).err == ""
        assert flat.texts().items() >= own.items()
    assert flat("status", "--json").json["hand_edits"] == []
    assert "no edits" in flat.refuses("capture", "x", "-m", "X", "--ignored")
    flat.rules(layout=[{**LAYOUT[0], "include": ["*"]}, *LAYOUT[1:]], ours=[])
    assert "tree/CMakeLists.txt" in flat.refuses("apply")


def test_a_file_that_becomes_ours_stays(flat):
    flat.rules(ours=["lib.c"])
    flat.replace("return 1", "return 7", "lib.c")
    assert "no place for 1 patched file" in flat("apply").err
    flat("revert", "--force")
    assert "return 7" in flat.read("lib.c")


def test_ours_in_the_way_is_not_forced_out(flat):
    write_files(flat.tree, {"inc/own-a.c": "mine\n"})
    flat.rules(layout=[*LAYOUT, {"from": "LICENSE", "to": "inc"}])
    assert "`ours` names this file, and it is in the way" in flat.refuses("apply", "--force")


@pytest.mark.parametrize("is_checkout", [False, True])
def test_ours_in_a_tree_that_is_its_own_upstream(tmp_path, is_checkout):
    work = Flat(tmp_path)
    write_files(work.tree, FILES | {"own-a.c": "one\n"})
    if is_checkout:
        commit_all(work.tree)
    work.rules([], [], [], source=None)
    work.three()
    work("apply")
    work.rules([], [], source=None)
    own = {"own-a.c": "two\n", "own-b.c": "new\n"}
    write_files(work.tree, own)
    shutil.rmtree(os.environ["PATCHKIT_CACHE"])
    work("check", "--applied", "--strict")
    work("apply", "--into", "copy")
    assert work.texts(work.root / "copy") == work.texts()
    work("revert", "--force")
    assert work.texts() == FILES | own


def test_bump(flat):
    newer = CORE.replace("int lib_one", "int lib_zero;\n\nint lib_one")
    write_files(flat.root / "new", FILES | {"core/src/lib.c": newer, "app/more.c": "lib_more\n"})
    flat("bump", "--to", "new")
    assert flat.texts() == flat_tree(newer.replace("() + 1", "() + 2")) | {"more.c": "my_lib_more\n"}
    assert flat("apply").out.endswith("up to date\n")


def test_bump_to_an_upstream_that_the_layout_does_not_fit(flat):
    write_files(flat.root / "twice", FILES | {"app/lib.c": ""})
    assert "both need the path lib.c" in flat.refuses("bump", "--to", "twice")
    write_files(flat.root / "moved", {path.replace("app/", "cli/"): text for path, text in FILES.items()})
    assert "upstream has no app" in flat.refuses("bump", "--to", "moved")
    flat.rules(layout=[{**it, "from": it["from"].replace("app", "cli")} for it in LAYOUT])
    flat("bump", "--to", "moved")
    assert flat.texts() == flat_tree(PATCHED)


def test_resolve_keeps_hunks_in_files_that_the_tree_lacks(flat):
    write_files(flat.registry, {"files/new.c": "int lib_new;\n", "files/more.c": "int lib_more;\n"})
    flat.patch(
        "three",
        edit("lib_one() + 1", "lib_one() + 2", "core/src/lib.c"),
        edit("== 1", "== lib_two() - 2", "tests/test.c"),
        edit("lib_gpu_add", "lib_gpu_sum", "core/src/gpu/add.c"),
        {"file": "app/new.c", "content": "files/new.c"},
        {"file": "tests/more.c", "content": "files/more.c"},
    )
    newer = {
        "core/src/lib.c": CORE.replace("() + 1", "() + 9"),
        "tests/test.c": FILES["tests/test.c"].replace("== 1", "> 0"),
    }
    write_files(flat.root / "new", FILES | newer)
    flat("bump", "--to", "new", "--park", status=1)
    markers = flat("resolve", "three", "--json").json["markers"]
    assert markers == ["tree/.patchkit-resolve/tests/test.c:2", "tree/lib.c:8"]
    assert "my_lib_one() + 2" in flat.read("lib.c") and "my_" not in flat.read(
        ".patchkit-resolve/tests/test.c"
    )
    assert "is being resolved" in flat.refuses("apply")
    write_files(flat.tree, {"lib.c": flat_tree(PATCHED)["lib.c"]})
    assert "tree/.patchkit-resolve/tests/test.c:2: " in flat.refuses("capture", "three")
    write_files(flat.tree, {".patchkit-resolve/tests/test.c": "lib_resolved\n"})
    flat("capture", "three")
    assert flat.texts() == flat_tree(PATCHED) | {"new.c": "int my_lib_new;\n"}
    flat.rules([], [], source="new")
    flat("apply")
    assert flat.texts() == FILES | {
        "core/src/lib.c": PATCHED,
        "core/src/gpu/add.c": "int lib_gpu_sum(int a);\n",
        "app/new.c": "int lib_new;\n",
        "tests/more.c": "int lib_more;\n",
        "tests/test.c": "lib_resolved\n",
    }


@pytest.mark.parametrize(
    ("old", "new", "header"),
    [
        ("API ", "", "int lib_two(void);\nAPI int lib_three(void);\n"),
        ("API ", "", "API int lib_two(int a);\n"),
        ("lib_", "lm_", "int lib_two(void);\nint lm_two(void), lib_two(void);\n"),
    ],
)
def test_resolve_keeps_what_a_rewrite_hides_of_the_patch(tmp_path, old, new, header):
    files = FILES | {"app/api.c": "API int api;\n"}
    work = Flat(tmp_path, files)
    work.rules(rewrite=[{"old": old, "new": new}])
    declaration = edit("int lib_two(void);\n", header, "core/include/lib.h")
    work.patch("three", edit("lib_one() + 1", "lib_one() + 2", "core/src/lib.c"), declaration)
    work("apply")
    write_files(work.root / "new", files | {"core/src/lib.c": CORE.replace("() + 1", "() + 9")})
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "three")
    write_files(work.tree, {"lib.c": CORE.replace("() + 1", "() + 10").replace(old, new)})
    work("capture", "three")
    work("check", "--applied", "--strict")
    work.rules([], [], source="new")
    work("apply")
    assert work.read("core/include/lib.h") == f"int lib_one(void);\n{header}"
    assert work.read("core/src/lib.c") == CORE.replace("() + 1", "() + 10")


def test_a_rule_for_what_a_parked_patch_adds_stops_nothing(flat):
    write_files(flat.registry, {"files/new.c": "int new;\n"})
    new_file = {"file": "extra/new.c", "content": "files/new.c"}
    flat.patch("three", edit("lib_one() + 1", "lib_one() + TWO", "core/src/lib.c"), new_file)
    flat.rules([*LAYOUT, {"from": "extra", "to": "."}], [*PREFIX, {"old": "TWO", "new": "2"}])
    flat("apply")
    newer = CORE.replace("() + 1", "() + 9")
    write_files(flat.root / "new", FILES | {"core/src/lib.c": newer})
    assert flat("bump", "--to", "new", "--park", "--json", status=1).json["parked"] == ["three"]
    flat("apply")
    assert flat.texts() == flat_tree(newer)


def test_a_parked_patch_hides_no_rule_that_upstream_has_left(flat):
    flat.patch(
        "main", edit("main(void) {\n    return lib_two", "main(void) {\n    return 1 + lib_two", "app/main.c")
    )
    flat.rules(rewrite=[{"old": "main(void)", "new": "run(void)"}])
    flat("apply")
    write_files(flat.root / "new", {path: text for path, text in FILES.items() if path != "app/main.c"})
    said = flat.refuses("bump", "--to", "new", "--park")
    assert "upstream has no app" in said and "'main(void)' matches nothing" in said


def test_capture_names_the_files_that_an_old_copy_lacks(tmp_path):
    work = Flat(tmp_path)
    write_files(work.tree, {path: text for path, text in flat_tree(PATCHED).items() if path != "main.c"})
    [warning] = work("capture", "three", "-m", "three", "--json").json["warnings"]
    assert (warning["kind"], warning["detail"]) == ("missing", "main.c")
    (work.tree / "main.c").unlink()
    assert work("capture", "three").err == ""
    work("apply")
    assert "main.c" not in work.texts()


@pytest.mark.parametrize("command", ["capture new -m new", "import --from-tree new.patch", "drop three"])
def test_a_rule_that_will_stop_apply_is_named_at_once(flat, command):
    """With a mistyped rewrite, the copy's names would go into the patch unnoticed."""
    flat.rules(
        rewrite=[{"old": "+ 2", "new": "+ 3"} if "drop" in command else {**PREFIX[0], "files": ["*.cc"]}]
    )
    shutil.rmtree(flat.tree)
    write_files(flat.tree, {"main.c": flat_tree()["main.c"]})
    hunk = "@@ -2 +2,2 @@\n int lib_two(void);\n+int three;\n"
    write_files(flat.root, {"new.patch": f"--- a/lib.h\n+++ b/lib.h\n{hunk}"})
    assert "matches nothing" in flat(*command.split()).err
