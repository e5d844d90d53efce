"""The tree holds every file and every patch that the registry names, and no link leads out of it."""

import os
import shutil

import pytest
from flat import CORE, FILES, LAYOUT, PREFIX, Flat
from support import commit_all, edit, git, read_files, write_files


@pytest.mark.parametrize("command", ["apply", "check"])
@pytest.mark.parametrize(
    ("key", "patterns"),
    [
        ("exclude", ["core/src/gpu/"]),
        ("exclude", ["gpu/", "src/*.c"]),
        ("exclude", ["gpu/", "!gpu/sum.c"]),
        ("include", ["*.c", "/simd-*.c"]),
        ("include", ["*.c", "*.{h,hpp}"]),
        ("files", ["*.c", "/core/src/lib.c"]),
    ],
)
def test_a_pattern_that_names_something_must_match(flat, command, key, patterns):
    if key == "files":
        flat.rules(rewrite=[{**PREFIX[0], key: patterns}])
    else:
        flat.rules([{**LAYOUT[0], key: patterns}, *LAYOUT[1:]])
    assert f"{patterns[-1]!r} of `{key}` matches nothing" in flat.refuses(command)


@pytest.mark.parametrize(
    ("key", "patterns"),
    [
        ("exclude", ["gpu/", "!gpu/add.c"]),
        ("include", ["*.c", "!gpu/"]),
        ("include", ["lib.c", "cpu/", "!cpu/*.c"]),
    ],
)
def test_a_negation_must_take_something_back(flat, key, patterns):
    flat.rules([{**LAYOUT[0], key: patterns}, *LAYOUT[1:]])
    assert f"{patterns[-1]!r} of `{key}` takes nothing back" in flat.refuses("apply")


def test_a_wildcard_in_ours_takes_no_source_away_unnoticed(flat):
    flat.rules(ours=["ma*"])
    (flat.tree / "main.c").unlink()
    assert "keeps upstream's app/main.c out" in flat.refuses("check")
    flat.rules(ours=["ma*", "!/main.c"])
    flat("apply", "--force")
    flat("check")


@pytest.mark.parametrize("data", [b"int lib_x; // \0\n", "int lib_x;\n".encode("utf-16")])
def test_a_source_that_a_rewrite_takes_for_binary(flat, data):
    (flat.upstream / "app/x.c").write_bytes(data)
    assert "x.c has 'lib_', and a NUL byte" in flat.refuses("check")


def test_a_type_of_file_need_not_be_there(flat):
    entry = {**LAYOUT[0], "include": ["*.c", "/*.cpp"], "exclude": ["gpu/", "**/*_test.c"]}
    flat.rules([entry, *LAYOUT[1:]], [{**PREFIX[0], "files": ["*.c", "*.h", "*.m"]}])
    assert flat("check", "--applied", "--strict").err == ""


def test_ours_names_a_file_that_is_there(flat):
    flat.rules(ours=["/config.h"])
    flat("apply", "--into", "copy")
    assert "'/config.h' of `ours` matches nothing" in flat.refuses("check")
    write_files(flat.tree, {"config.h": ""})
    flat("check")
    shutil.rmtree(flat.tree)
    flat("check")


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"layout": LAYOUT[1:]}, "it has no place for core/src/lib.c"),
        ({"ours": ["lib.c"]}, "it has no place for core/src/lib.c"),
        ({"rewrite": [{"old": "+ 2", "new": "+ 1"}]}, "the rewrites undo its change"),
    ],
)
def test_a_patch_with_no_byte_in_the_tree_is_not_applied(flat, rules, cause):
    flat.rules(**rules)
    done = flat("apply", "--json")
    assert [done.json[key] for key in ("patches", "hunks", "not_in_tree")] == [[], 0, ["three"]]
    assert f"warning: no byte of three is in the tree: {cause}" in done.err
    assert flat("status", "--json").json["patches"][0]["state"] == "not in tree"
    assert cause in flat.refuses("check", "--allow-parked")


@pytest.mark.parametrize(
    ("path", "hunk"),
    [
        ("core/src/cpu/add.c", edit("a + 1", "a + 2", "core/src/cpu/add.c")),
        ("core/src/new.cuh", {"file": "core/src/new.cuh", "content": "files/new"}),
        ("far/named.h", {"file": "far/named.h", "content": "files/new"}),
        ("far/main.c", {"file": "app/main.c", "rename": "far/main.c"}),
    ],
)
def test_a_patch_of_which_the_tree_misses_a_part(flat, path, hunk):
    ours = ["/cpu/add.c"] * ("anchor" in hunk)
    write_files(flat.registry, {"files/new": "new\n"})
    flat.patch("half", edit('"lib.h"', '"lib.h"\n#include "named.h"', "core/src/lib.c"), hunk)
    flat.rules(ours=ours)
    assert f"warning: part of half is not in the tree: it has no place for {path}" in flat("apply").err
    assert flat("status", "half", "--json").json["patches"][0]["state"] == "not in tree"
    assert path in flat.refuses("check")
    flat.rules(ours=ours, unneeded=[f"/{path}"])
    flat("check")


def test_a_fix_may_come_with_a_test_that_the_tree_lacks(flat):
    flat.patch("both", edit("return 1;", "return 0;", "core/src/lib.c"), edit("== 1", "== 0", "tests/test.c"))
    flat("check", "--strict")


def test_a_patch_is_not_applied_until_its_new_place_is_written(flat):
    flat.patch("test", edit("== 1", "> 0", "tests/test.c"))
    flat("apply")
    flat.rules([*LAYOUT, {"from": "tests", "to": "."}])
    assert flat("status", "test", "--json").json["patches"][0]["state"] == "out of date"


def test_a_patch_may_be_for_its_pull_request_alone(flat):
    flat.patch("test", edit("== 1", "> 0", "tests/test.c"))
    flat("check", status=1)
    flat.rules(unneeded=["/tests/"])
    assert flat("check", "--strict").err == flat("apply").err == ""


@pytest.mark.parametrize("ignored_by", ["upstream/.gitignore", ".gitignore"])
@pytest.mark.parametrize("has_state", [True, False])
def test_a_committed_tree_that_lacks_a_file(work, tmp_path_factory, ignored_by, has_state):
    write_files(work.root, {"upstream/table.gen": "1\n", ignored_by: "*.gen\n"})
    work("apply")
    git(work.root, "init", "-q")
    git(work.root, "add", "-f", "upstream", "patches")
    work("check")
    git(work.root, "add", "tree", *[":!tree/.patchkit"] * (not has_state))
    git(work.root, "commit", "-qm", "vendor")
    assert "git ignores 1 of its files\n    table.gen" in work("check", status=1).err
    git(work.root, "clone", "-q", ".", clone := tmp_path_factory.mktemp("clone"))
    assert "table.gen" in work("-r", clone / "patches/lib", "check", status=1).err
    commit_all(work.root)
    git(clone, "pull", "-q")
    work("-r", clone / "patches/lib", "check", "--applied")


def test_each_line_keeps_its_own_ending_in_a_rewrite(tmp_path):
    work = Flat(tmp_path, {"a.c": "a\nb\r\n//\r\na\r\nb\nlast"})
    work.rules([], [{"old": "a\nb", "new": "a\nc\nb"}, {"old": "last", "new": "x\ny"}])
    work("apply")
    assert work.read("a.c") == "a\nc\nb\r\n//\r\na\r\nc\r\nb\nx\ny"
    work.replace("//", "// note", "a.c")
    work("capture", "note", "-m", "Note")
    assert [it for it in work("diff").out.splitlines()[4:] if it[0] in "+-"] == ["-//", "+// note"]


@pytest.mark.parametrize("command", ["apply", "vendor", "check"])
def test_rewrites_that_feed_each_other_are_refused(tmp_path, command):
    work = Flat(tmp_path, {"a.c": "ab\n" * 100})
    work.rules([], [{"old": "ab", "new": "abab"}] * 40)
    work.patch("one", {"file": "a.c", "executable": True})
    assert "would make a.c larger than their limit" in work.refuses(command, status=2)


@pytest.mark.parametrize("command", ["apply", "vendor", "check"])
@pytest.mark.parametrize(
    ("links", "fault"),
    [
        ({"app/COPYING.c": "../LICENSE"}, "leads out of the tree"),
        ({"app/root.c": "/"}, "leads out of the tree"),
        ({"app/up.c": "cpu/top.c/..", "core/src/cpu/top.c": ".."}, "leads out of the tree"),
        ({"core/src/cpu/api.c": "../main.c", "core/src/main.c": None}, "no longer leads to"),
        ({"core/src/cpu/gpu.c": "../gpu/add.c"}, "leads nowhere"),
        ({"core/src/more.c": "gpu"}, "leads nowhere"),
    ],
)
def test_a_link_that_the_layout_leads_astray(flat, command, links, fault):
    flat.rules(
        [{**LAYOUT[0], "exclude": ["gpu/", "/main.*"] if None in links.values() else ["gpu/"]}, *LAYOUT[1:]]
    )
    for path, text in links.items():
        (flat.upstream / path).symlink_to(text) if text else (flat.upstream / path).write_text("other\n")
    assert fault in flat(command, status=1).err
    assert not any(it.is_symlink() for it in flat.tree.rglob("*"))


def test_a_link_that_moves_with_its_file_is_placed(flat):
    (flat.upstream / "core/src/cpu/lib.c").symlink_to("../lib.c")
    flat("apply")
    assert flat.read("cpu/lib.c") == flat.read("lib.c")


def test_a_patch_or_a_bump_brings_no_link_that_leads_out(flat):
    (write_files(flat.root / "new", FILES) / "app/link.c").symlink_to("../LICENSE")
    assert "leads out of the tree" in flat.refuses("bump", "--to", "new")
    flat.patch("link", {"file": "app/link.c", "symlink": "../LICENSE"})
    assert "leads out of the tree" in flat.refuses("apply")


@pytest.fixture
def own(tmp_path):
    """A tree that is its own upstream, with a link of the user's that leads out of it."""
    work = Flat(tmp_path)
    (write_files(work.tree, FILES) / "out").symlink_to(work.upstream)
    work.rules([], [], [], source=None)
    work.three()
    work("apply")
    return work


def test_a_script_cannot_write_through_a_link(own):
    before = read_files(own.upstream)
    own("capture", "three", "--run", "echo x > out/LICENSE; echo x > LICENSE")
    assert read_files(own.upstream) == before and own.read("LICENSE") == "x\n"


def test_a_copy_goes_without_such_a_link_of_ours(own):
    assert "the link out -> " in own("apply", "--into", "copy", status=1).err
    own.rules([], [], ["/out"], source=None)
    own("apply", "--into", "copy")
    assert not os.path.lexists(own.root / "copy/out")


@pytest.mark.parametrize("name", ["originals", "new"])
def test_the_state_is_not_written_through_a_link(own, name):
    shutil.rmtree(own.tree / ".patchkit" / name, ignore_errors=True)
    (own.tree / ".patchkit" / name).symlink_to(own.upstream)
    assert "is a symlink" in own.refuses("revert", status=2)


def test_resolve_does_not_write_through_a_link(tmp_path):
    work = Flat(tmp_path)
    work.rules([], [], ours=["/extra", "!/extra/"])
    write_files(work.registry, {"files/new.c": "int new;\n"})
    work.patch(
        "new",
        {"file": "extra/new.c", "content": "files/new.c"},
        edit("return 1;", "return 2;", "core/src/lib.c"),
    )
    write_files(work.root / "new", FILES | {"core/src/lib.c": CORE.replace("return 1;", "return 3;")})
    work("bump", "--to", "new", "--park", status=1)
    work("apply")
    (work.tree / "extra").symlink_to(work.upstream)
    assert "this link is in the way" in work.refuses("resolve", "new")
