"""The way back: `capture` and `import --from-tree`."""

import random
import shutil
import tracemalloc

import pytest
from flat import FILES, LAYOUT, PATCHED, Flat, flat_tree
from support import commit_all, git, write_files

from patchkit.core.errors import Finding, Place
from patchkit.core.files import File, Overlay, split_lines
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.rules import Layout, LayoutEntry, Rewrite
from patchkit.core.layout.way_back import WayBack


class Editor:
    """Hands the tree's edits to patchkit, by either command."""

    def __init__(self, work, way):
        self.work, self.way = work, way
        work("apply")
        if way == "import":
            commit_all(work.tree)

    def _command(self):
        if self.way == "capture":
            return "capture", "fix", "-m", "Fix"
        git(self.work.tree, "add", "-A")
        (self.work.root / "fix.diff").write_text(git(self.work.tree, "diff", "--cached") + "\n")
        return "import", "--from-tree", "fix.diff"

    def refused(self):
        return self.work.refuses(*self._command())

    def taken(self):
        """Upstream with the patches. A new tree is the edited one."""
        work, edited = self.work, self.work.texts()
        work(*self._command())
        if self.way == "capture":
            work("check", "--applied")
        shutil.rmtree(work.tree)
        work("apply")
        assert work.texts() == edited
        work.rules([], [])
        work("apply")
        return work.texts()


@pytest.fixture(params=["capture", "import"])
def way(request):
    return request.param


def test_edits_go_back(flat, way):
    editor = Editor(flat, way)
    flat.replace("my_lib_one() + 2", "my_lib_one() + my_lib_new()", "lib.c")
    flat.replace("license", "licence", "LICENSE")
    write_files(flat.tree, {"new.h": "int my_lib_new(void);\n"})
    (flat.tree / "main.c").unlink()
    (flat.tree / "cpu/add.c").rename(flat.tree / "cpu/sum.c")
    expected = {path.replace("cpu/add", "cpu/sum"): it for path, it in FILES.items() if path != "app/main.c"}
    assert editor.taken() == expected | {
        "core/src/lib.c": PATCHED.replace("+ 2", "+ lib_new()"),
        "core/include/new.h": "int lib_new(void);\n",
        "LICENSE": "lib_licence\n",
    }
    text = (flat.registry / "fix.toml").read_text()
    assert 'requires = ["three"]' in text and 'rename = "core/src/cpu/sum.c"' in text


def test_a_name_without_its_prefix_is_refused(flat, way):
    editor = Editor(flat, way)
    flat.replace("return 1;", "return lib_zero();", "lib.c")
    error = editor.refused()
    assert "the tree cannot hold 'lib_' here, since it is rewritten to 'my_lib_'" in error
    assert {"capture": "tree/lib.c:4: ", "import": "fix.diff:10: "}[way] in error


def test_a_new_file_needs_a_place_upstream(flat, way):
    editor = Editor(flat, way)
    write_files(flat.tree, {"notes.txt": "new\n"})
    assert "no [[layout]] places" in editor.refused()
    flat.rules(layout=[*LAYOUT, {"from": "app/notes.txt", "to": "."}])
    assert editor.taken()["app/notes.txt"] == "new\n"


@pytest.mark.parametrize("folder", ["app", "core/src"])
def test_a_new_file_goes_where_most_of_its_kind_are(flat, way, folder):
    write_files(flat.upstream, {f"{folder}/more.c": "more\n"})
    editor = Editor(flat, way)
    write_files(flat.tree, {"new.c": "new\n"})
    assert editor.taken()[f"{folder}/new.c"] == "new\n"


def test_a_file_that_is_placed_twice(flat, way):
    flat.rules(layout=[*LAYOUT, {"from": "core/include", "to": "inc"}])
    editor = Editor(flat, way)
    flat.replace("one", "uno", "lib.h")
    assert "core/include/lib.h is placed at lib.h and inc/lib.h" in editor.refused()
    flat.replace("one", "uno", "inc/lib.h")
    assert "lib_uno" in editor.taken()["core/include/lib.h"]


RENAMED = {"a.c": "old_a();\n\nnew_b();\n\nold_c();\nnew_c();\n\nAPI int f;\n", "b.c": "old_d();\n"}


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("new_a();", "new_a(new_b, new_d);", "old_a(new_b, old_d);"),
        ("new_b();", "new_b(1);", "new_b(1);\n\nold_c();\nnew_c();\n\nAPI"),
        ("new_b();", "new_e();", "\n\nold_e();\n"),
        ("new_b();", "new_c(1);", "\n\nnew_c(1);\n"),
        ("new_c();\nnew_c();", "new_c();", "\n\nold_c();\n\nAPI"),
        ("int f;", "long f;", "\nAPI long f;\n"),
        ("int f;", "int g;\nint f(void);", "API int"),
        ("new_a();", "new_" * 20, "old_" * 20),
    ],
)
def test_rewrites_that_lose_something(tmp_path, way, old, new, outcome):
    work = Flat(tmp_path, RENAMED)
    work.rules([], [{"old": "old_", "new": "new_"}, {"old": "API ", "new": ""}])
    editor = Editor(work, way)
    work.replace(old, new, "a.c")
    assert outcome in editor.taken()["a.c"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_new_name_goes_back_by_the_last_rewrite_that_makes_its_prefix(tmp_path, way, is_shared):
    work = Flat(tmp_path, {"a.c": "one_a();\ntwo_b();\n"})
    work.rules([], [{"old": "one_", "new": "x_"}, {"old": "two_", "new": "x_" if is_shared else "y_"}])
    editor = Editor(work, way)
    work.replace("x_a();", "x_a(x_new);", "a.c")
    assert f"one_a({'two' if is_shared else 'one'}_new)" in editor.taken()["a.c"]


def test_a_script_runs_on_the_laid_out_tree(flat):
    flat("capture", "fix", "-m", "Fix", "--run", "echo 'int my_lib_x;' >> lib.h")
    assert flat.read("lib.h").endswith("int my_lib_x;\n")
    assert 'file = "core/include/lib.h"' in (flat.registry / "fix.toml").read_text()
    assert "`ours` names this file" in flat.refuses("capture", "fix", "--run", "echo > own-a.c")


def test_capture_of_one_path_after_the_registry_changed(flat):
    flat.replace("return 1;", "return my_lib_zero;", "lib.c")
    flat.replace("my_lib_two", "my_lib_one", "main.c")
    (flat.registry / "three.toml").unlink()
    flat("capture", "fix", "-m", "Fix", "tree/lib.c")
    assert flat.read("lib.c") == flat_tree()["lib.c"].replace("return 1;", "return my_lib_zero;")
    assert flat("status", "--json").json["hand_edits"] == ["main.c"]


def test_a_tree_that_patchkit_never_wrote_is_captured(tmp_path):
    work = Flat(tmp_path)
    write_files(work.tree, flat_tree(PATCHED))
    work("capture", "three", "-m", "Three")
    assert "+    return lib_one() + 2;" in work("diff").out


def test_a_series_from_the_tree(tmp_path):
    work = Flat(tmp_path)
    commit_all(write_files(work.tree, flat_tree()))
    write_files(work.tree, {"cpu/new.c": "int my_lib_new = 1;\n"})
    commit_all(work.tree, "one")
    work.replace("1", "2", "cpu/new.c")
    (work.tree / "cpu/add.c").unlink()
    commit_all(work.tree, "two")
    write_files(work.tree, {"cpu/add.c": "my_lib_back\n"})
    commit_all(work.tree, "three")
    (work.root / "all.mbox").write_text(git(work.tree, "format-patch", "--stdout", "-3") + "\n")
    assert "add --from-tree" in work.refuses("import", "all.mbox")
    patches = work("import", "--from-tree", "all.mbox", "--json").json["patches"]
    assert [it["requires"] for it in patches] == [[], ["one"], ["two"]]
    work("apply", "--into", "copy")
    assert work.texts(work.root / "copy") == work.texts()


WORDS = [b"a_", b"b_", b"x_", b"A_", b"f", b"g", b" ", b" ", b"(", b"\n", b"\n", b"}\n", b"\xe9"]
PREFIXES = [(b"a_", b"p_a_"), (b"A_", b"P_A_"), (b"b_", b"b_q_"), (b"_", b"__"), (b"}\n", b"}\n//\n")]
LOSSY = [(b"a_", b"x_"), (b"b_", b"x_"), (b"A_", b""), (b"x_x_", b"x_"), (b"\n}", b"}"), (b"f", b"g\ng")]
ENTRIES = [LayoutEntry("src", "", ("*.c",)), LayoutEntry("inc", "", ("*.h",)), LayoutEntry("doc", "d/")]
PATHS = ["src/a.c", "src/cpu/b.c", "inc/a.h", "doc/read.txt"]


def random_case(rng, pairs):
    """A layout, files, and the same files after edits."""

    def text(most):
        return b"".join(rng.choices(WORDS, k=rng.randrange(most))).replace(b"\n", ending) + ending

    ending = rng.choice([b"\n", b"\n", b"\r\n"])
    rewrites = [Rewrite(*it, rng.choice([(), ("*.c",)])) for it in rng.sample(pairs, rng.randrange(1, 4))]
    before = {path: File(text(60)) for path in PATHS[:3]}
    after = dict(before)
    for path in rng.choices(PATHS, k=2):
        lines = split_lines(after[path].data) if path in after else []
        at = rng.randrange(len(lines) + 1)
        lines[at : at + rng.randrange(3)] = [text(6) for _ in range(rng.randrange(3))]
        after[path] = File(b"".join(lines))
    return Layout(ENTRIES, rewrites), before, after


def way_back(layout, before, after):
    return dict(Overlay(before, WayBack(layout, before, Place).changes(dict(LaidOut(layout, after)))))


def test_prefixes_always_give_back_the_very_edit():
    for seed in range(500):
        layout, before, after = random_case(random.Random(seed), PREFIXES)
        assert way_back(layout, before, after) == after, seed


def test_any_rewrites_give_back_the_tree():
    for seed in [*range(800), 3903, 4978, 35610]:
        layout, before, after = random_case(random.Random(seed), PREFIXES + LOSSY)
        found = way_back(layout, before, after)
        assert dict(LaidOut(layout, found)) == dict(LaidOut(layout, after)), seed
        assert all(found[path] == file for path, file in before.items() if after[path] == file), seed


def test_a_removal_that_takes_part_of_a_prefix():
    layout = Layout(ENTRIES, [Rewrite(b"lib_", b"my_lib_"), Rewrite(b"extern my_", b"")])
    after = {"src/a.c": File(b"extern lib_one(lib_two);\n" * 1000)}
    assert way_back(layout, {"src/a.c": File(b"\n")}, after) == after


def test_a_missing_prefix_is_not_explained_by_removed_text_inside_the_name():
    layout = Layout(ENTRIES, [Rewrite(b"lib_", b"my_lib_"), Rewrite(b"static ", b"")])
    with pytest.raises(Finding, match="cannot hold 'lib_'"):
        WayBack(layout, {"src/a.c": File(b"\n")}, Place).changes({"a.c": File(b"lib_one();\n")})


def test_memory_follows_the_edited_files(tmp_path):
    text = "".join(f"int old{n}_name;\n" for n in range(10)) + "// filler\n" * 10_000
    work = Flat(tmp_path, {f"{n}.c": text for n in range(100)} | {"edited.c": "int old0_x;\n"})
    work.rules([], [{"old": f"old{n}_", "new": f"new{n}_"} for n in range(10)])
    work("apply")
    work.replace("x;", "x, " + ", ".join(f"new{n}_y" for n in range(10)) + ";", "edited.c")
    tracemalloc.start()
    try:
        work("capture", "fix", "-m", "Fix")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "old9_y" in work("diff").out and peak < 100 * len(text) / 2
