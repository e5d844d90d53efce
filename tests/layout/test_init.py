"""`init` works out the rules of a tree that exists."""

import random

import pytest
import tomlkit
from support import invoke, read_files, write_files

from patchkit.core.infer.patterns import covering, filter_for
from patchkit.core.layout.rules import Layout, LayoutEntry


def unit(name):
    return "".join(
        f"int lib_{name}_{verb}(int {name}) {{\n    return LIB_{n};\n}}\n" for n, verb in enumerate("abcd")
    )


SOURCES = {f"src/{it}.c": unit(it.replace("/", "_")) for it in ("add", "mul", "norm", "gpu/add", "gpu/rope")}
UPSTREAM = SOURCES | {
    "include/lib.h": "#define LIB_0 0\nint lib_add_a(int);\nint lib_mul_a(int);\n",
    "src/shader.metal": "#ifdef EMBED\n__embed_lib.h__\n#endif\nkernel void lib_run(device float *x) {}\n",
    "src/CMakeLists.txt": "add_library(lib add.c)\n",
    "README": "A library.\n",
}


def prefixed(text):
    return text.replace("lib_", "my_lib_").replace("LIB_", "MY_LIB_")


def copy(upstream=UPSTREAM):
    """What a team's script makes."""
    files = {
        it.split("/")[1]: text for it, text in upstream.items() if it.count("/") == 1 and "CMake" not in it
    }
    files["shader.metal"] = files["lib.h"] + files["shader.metal"].split("#endif\n")[1]
    return {path: prefixed(text) for path, text in files.items()}


def move_in(root, tree, upstream=UPSTREAM):
    """Also checks that `apply` leaves the tree alone, and makes all of it but `ours` anew."""
    write_files(root / "upstream", upstream)
    before = read_files(write_files(root / "tree", tree))
    result = invoke("init", "--source", "upstream", "--tree", "tree", "--json", cwd=root)
    assert invoke("apply", "--json", cwd=root).json["files"] == []
    assert read_files(root / "tree") == before
    invoke("apply", "--into", "anew", cwd=root)
    assert read_files(root / "anew") == {it: before[it] for it in before.keys() - result.json["ours"]}
    return result, tomlkit.parse((root / "patches/tree/upstream.toml").read_text()).unwrap()


def test_a_flattened_prefixed_and_inlined_copy_follows_upstream(tmp_path):
    def patched(files):
        return files | {
            "lib.h": files["lib.h"].replace("0 0", "0 1"),
            "shader.metal": files["shader.metal"].replace("0 0", "0 1"),
        }

    result, config = move_in(tmp_path, patched(copy()) | {"app/glue.c": "void glue(void);\n"})
    assert (result.json["patches"], config["ours"]) == (["lib-h"], ["/app/"])
    assert config["layout"] == [
        {"from": "include", "to": "."},
        {"from": "src", "to": ".", "include": ["/*.c", "/shader.metal"]},
    ]
    assert [(it["old"], it.get("new") or it["new_from"]) for it in config["rewrite"]] == [
        ("#ifdef EMBED\n__embed_lib.h__\n#endif\n", "include/lib.h"),
        ("lib_", "my_lib_"),
        ("LIB_", "MY_LIB_"),
    ]
    invoke("check", "--applied", "--strict", cwd=tmp_path)
    newer = UPSTREAM | {
        "src/sum.c": unit("sum"),
        "include/lib.h": UPSTREAM["include/lib.h"] + "int lib_sum_a(int);\n",
    }
    write_files(tmp_path / "v2", newer)
    invoke("bump", "--to", "v2", cwd=tmp_path)
    found = {path: data.decode() for path, (data, _) in read_files(tmp_path / "tree").items()}
    assert found == patched(copy(newer)) | {"app/glue.c": "void glue(void);\n"}


def test_a_plain_copy_gets_patches_and_no_rules(tmp_path):
    tree = UPSTREAM | {"src/add.c": unit("add").replace("LIB_1", "1"), "src/new.c": "new\n"}
    result, config = move_in(tmp_path, tree)
    assert result.json["patches"] == ["add-c", "new-c"]
    assert config.keys() == {"format", "name", "tree", "source"}


def test_a_file_that_the_script_passes_over_is_left_out_of_the_rewrites(tmp_path):
    result, config = move_in(tmp_path, copy() | {"norm.c": unit("norm")})
    assert result.json["patches"] == []
    assert config["rewrite"][1]["files"] == ["*.c", "*.h", "*.metal", "!/norm.c"]


def test_what_no_rule_explains_is_kept_and_named(tmp_path):
    tree = copy()
    tree |= {"old/add.c": tree["add.c"] + "stale\n", "mul.c": tree["mul.c"] + "lib_bare();\n"}
    result, config = move_in(tmp_path, tree)
    assert config["ours"] == ["/old/"]
    assert "old/add.c: warning: this looks like a copy of src/add.c" in result.err
    assert "mul.c: warning: it has text that a rewrite would change" in result.err


def test_a_generated_copy_beside_its_source(tmp_path):
    kernel = UPSTREAM["src/shader.metal"] + unit("kernel")
    upstream = UPSTREAM | {"src/shader.metal": kernel}
    embedded = "// Generated.\n" + kernel.replace("__embed_lib.h__\n", UPSTREAM["include/lib.h"])
    result, config = move_in(tmp_path, upstream | {"src/shader-embed.metal": embedded}, upstream)
    assert (result.json["patches"], result.json["ours"]) == ([], [])
    assert config["rewrite"][0]["new_from"] == "include/lib.h"


def test_a_tree_that_is_another_registrys_upstream_keeps_its_originals(work):
    work.configure("")
    write_files(work.tree, {path: data for path, (data, _) in read_files(work.upstream).items()})
    work("apply")
    before = read_files(work.tree, skip=())
    write_files(work.upstream, {"src/scale.h": "// newer\n" + work.read("src/scale.h")})
    work("-r", "second", "init", "--source", "upstream", "--tree", "tree")
    assert read_files(work.tree, skip=()) == before


@pytest.mark.parametrize("target", ["../../outside", "../README", "add.c"])
def test_no_link_that_leads_astray_is_written(tmp_path, target):
    for link in (tmp_path / "upstream/src/link", tmp_path / "tree/link"):
        link.parent.mkdir(parents=True)
        link.symlink_to(target)
    result, _ = move_in(tmp_path, copy())
    assert (tmp_path / "anew/link").is_symlink() == (target == "add.c") == (not result.json["ours"])


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"other.txt": "Nothing alike.\n"}, "no file of"),
        ({it: text.replace("\n", "\r\n") for it, text in UPSTREAM.items()}, "other line endings"),
    ],
)
def test_a_tree_that_is_no_copy_is_refused(tmp_path, tree, message):
    write_files(tmp_path / "upstream", UPSTREAM)
    write_files(tmp_path / "tree", tree)
    words = ("init", "--source", "upstream", "--tree", "tree")
    assert message in invoke(*words, cwd=tmp_path, status=2).err
    assert not (tmp_path / "patches").exists()
    invoke(*words, "--empty", cwd=tmp_path)
    assert [it.name for it in (tmp_path / "patches/tree").iterdir()] == ["upstream.toml"]


@pytest.mark.parametrize("seed", range(12))
def test_any_tree_comes_back_byte_for_byte(tmp_path, seed):
    chance = random.Random(seed)
    upstream = UPSTREAM | {"src/empty.h": "", "src/[a] b.bin": "\0data", "doc/é.txt": "lib_x lib_y"}
    start = copy(upstream) if seed % 3 else upstream
    tree = {}
    for path, text in start.items():
        lines = text.splitlines(keepends=True)
        for _ in range(chance.choice([0, 0, 1, 3])):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randrange(2)] = [chance.choice(["", "lib_q\n", "my_lib_q\r\n", "x", "\0"])]
        for place in chance.choice([[path]] * 5 + [[], [f"sub/{path}"], [f"{path}.c"], [path, f"b/{path}"]]):
            tree[place] = "".join(lines)
    (write_files(tmp_path / "tree", tree) / chance.choice([*tree])).chmod(0o755)
    move_in(tmp_path, tree, upstream)


@pytest.mark.parametrize("seed", range(40))
def test_patterns_take_just_the_wanted_files(seed):
    chance = random.Random(seed)
    folders, names = (
        ["", "a/", "a/b/", "c.h/", "[d]/"],
        ["x.c", "y.c", "z.c", "w.c", "x.h", "! *", ".c", "Makefile"],
    )
    paths = [folder + name for folder in folders for name in names if chance.random() < 0.8]
    share = chance.random()
    wanted = {it for it in paths if chance.random() < share} | {paths[0]}
    others = {*paths} - wanted
    entry = LayoutEntry("", "", *map(tuple, filter_for(wanted, others)))
    assert {*filter(entry.target, paths)} == wanted
    assert {*filter(Layout(ours=covering(wanted, others)).is_ours, paths)} == wanted
