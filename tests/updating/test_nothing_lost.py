"""An update drops no fix without a word, and takes in nothing private."""

import pytest
from support import Workspace, commit_all, git, invoke, read_files, write_files
from updating.upstreams import FILES, LINES, Repository, line, states

pytestmark = pytest.mark.thorough


def pinned_to(tmp_path, commit, rules=""):
    return Workspace(tmp_path, {}, f'[source]\ngit = "../../clone"\nrev = "{commit}"\n{rules}')


@pytest.mark.parametrize("url", ["clone", "file://{}"])
@pytest.mark.parametrize("to", ["main", "old"])
def test_furthest_goes_to_no_clean_commit_that_lacks_the_pin(tmp_path, url, to):
    clone = Repository(tmp_path / "clone")
    git(clone.folder, "branch", "old")
    git(clone.folder, "switch", "-qc", "side")
    work = pinned_to(tmp_path, clone.change("fix", "= 20;", "= FIXED;"))
    git(clone.folder, "switch", "-q", "main")
    clone.write("words", {"README": "Words.\n"})
    work("apply")
    bump = "bump", "--furthest", "--to"
    assert "a branch that has the pin" in work(*bump, f"git+{url.format(clone.folder)}@{to}", status=2).err
    work(*bump, f"git+{url.format(clone.folder)}@side")
    assert "FIXED" in work.read("src/lines.c")


def test_furthest_keeps_what_a_pin_on_a_side_branch_has(tmp_path):
    clone = Repository(tmp_path / "clone")
    git(clone.folder, "switch", "-qc", "side")
    work = pinned_to(tmp_path, clone.change("fix", "= 20;", "= FIXED;"))
    git(clone.folder, "switch", "-q", "main")
    clone.write("words", {"README": "Words.\n"})
    clone.change("clash", "= 5;", "= FIVE;")
    work.patch("ours", line(5, "OURS"))
    work("apply")
    work("bump", "--furthest", "--to", "git+clone@main", status=2)
    git(clone.folder, "merge", "-q", "--no-edit", "side")
    work("bump", "--furthest", "--to", "git+clone@main", status=1)
    assert "FIXED" in work.read("src/lines.c")


def test_a_pin_that_names_a_branch_stays_where_it_was_fetched(tmp_path):
    clone = Repository(tmp_path / "clone")
    work = pinned_to(tmp_path, git(clone.folder, "branch", "--show-current").strip())
    work("apply")
    work("backport", "--history", "clone", clone.change("fix", "= 5;", "= FIVE;"))
    work("apply")
    clone.change("revert", "= FIVE;", "= 5;")
    done = work("bump", "--to", "git+clone@main", "--json", "--report", "report.md")
    assert done.json["reverted"] == ["fix"] and "FIVE" not in work.read("src/lines.c")
    assert "Reverted upstream" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("strategy", ["ours", "ort"])
def test_a_backport_outlives_a_merge_that_takes_none_of_it(tmp_path, strategy):
    clone = Repository(tmp_path / "clone")
    git(clone.folder, "switch", "-qc", "side")
    fix = clone.change("fix", "= 5;", "= FIVE;")
    git(clone.folder, "switch", "-q", "main")
    clone.write("words", {"README": "Words.\n"})
    git(clone.folder, "merge", "-q", "-s", strategy, "-m", "Merge pull request #1\n\nFix five", "side")
    work = pinned_to(tmp_path, clone.first)
    commits = work("incoming", "--history", "clone", "--json").json["commits"]
    assert any(it["fix"] for it in commits) == (strategy == "ort")
    work("backport", "--history", "clone", fix)
    work("apply")
    work("bump", "--to", "git+clone@main")
    assert "FIVE" in work.read("src/lines.c")


@pytest.mark.parametrize("is_pin_past_the_revert", [False, True])
def test_a_backport_of_a_commit_that_upstream_reverted(tmp_path, is_pin_past_the_revert):
    clone = Repository(tmp_path / "clone")
    fix, revert = clone.change("fix", "= 5;", "= FIVE;"), clone.change("revert", "= FIVE;", "= 5;")
    clone.write("words", {"README": "Words.\n"})
    work = pinned_to(tmp_path, revert if is_pin_past_the_revert else clone.first)
    work("backport", "--history", "clone", fix)
    work("apply")
    work("bump", "--to", "git+clone@main")
    assert ("FIVE" in work.read("src/lines.c")) == is_pin_past_the_revert


def test_a_backport_outlives_a_merge_that_resolves_against_it(tmp_path):
    clone = Repository(tmp_path / "clone")
    git(clone.folder, "switch", "-qc", "side")
    fix = clone.change("fix", "= 5;", "= FIVE;")
    git(clone.folder, "switch", "-q", "main")
    clone.change("rename", "line5 ", "fifth ")
    git(clone.folder, "merge", "-q", "-X", "ours", "--no-edit", "side")
    work = pinned_to(tmp_path, clone.first)
    work("backport", "--history", "clone", fix)
    work("bump", "--to", "git+clone@main", status=1)


FIX = "= 5;\n", "= 5;\nint check;\n"
UNDO, BESIDE, EDIT = FIX[::-1], ("line5 ", "fifth "), ("int check;", "static int check;")


@pytest.mark.parametrize(
    ("later", "is_reverted"),
    [([UNDO, BESIDE], True), ([UNDO], True), ([BESIDE, EDIT], False), ([UNDO, FIX, EDIT], False)],
)
@pytest.mark.parametrize("status", ["backport", "pending"])
def test_the_revert_of_a_part_is_seen_under_later_changes(tmp_path, later, is_reverted, status):
    clone = Repository(tmp_path / "clone")
    both = LINES.replace(*FIX).replace("= 20;", "= TWENTY;")
    fix = clone.write("fix", {"src/lines.c": both})
    for step in later:
        clone.change("later", *step)
    work = pinned_to(tmp_path, clone.first)
    work("backport", "--history", "clone", fix)
    path = work.registry / "fix.toml"
    path.write_text(path.read_text().replace('"backport"', f'"{status}"'))
    done = work("bump", "--to", "git+clone@main", "--json", status=None)
    assert done.json["reverted"] == ["fix"] * (is_reverted and status == "backport")
    assert done.status == (is_reverted and status == "pending")


def test_a_subdir_is_found_though_the_top_has_files_of_the_same_names(tmp_path):
    both = {
        f"{folder}{name}": f"# {folder}\n"
        for folder in ("", "ggml/")
        for name in ("CMakeLists.txt", "README")
    }
    clone = Repository(tmp_path / "clone", both | {"ggml/include/ggml.h": "int g;\n", "ggml/src/a.c": LINES})
    work = pinned_to(tmp_path, clone.first, 'subdir = "ggml"\n')
    clone.write("words", {"README": "Words.\n"})
    fix = clone.change("fix", "= 5;", "= FIVE;", "ggml/src/a.c")
    assert states(work) == {fix: ("applies", [], [])}


def test_a_fix_does_not_land_in_a_function_that_resembles_its_own(tmp_path):
    body = "  int i = 0;\n  int sum = 0;\n  for (; i < n; i++) {\n    sum += get(i);\n  }\n  done();\n"
    one, two = (
        f"int {it}(int n) {{\n    begin_{it}();\n{body}    end_{it}();\n    return sum;\n}}\n\n"
        for it in "fg"
    )
    clone = Repository(tmp_path / "clone", {"a.c": one + two})
    swap, fix = (clone.write("fix", {"a.c": it + one}) for it in (two, two.replace("get", "get16")))
    assert states(pinned_to(tmp_path, clone.first))[fix] == ("needs", [swap], [])


def test_a_fix_is_listed_after_its_lines_have_left_the_layout(tmp_path):
    clone = Repository(tmp_path / "clone")
    work = pinned_to(tmp_path, clone.first, '[[layout]]\nfrom = "src"\nto = "."\ninclude = ["/lines.c"]')
    half = LINES.index("int line9")
    split = clone.write("split", {"src/part.c": LINES[:half], "src/lines.c": LINES[half:]})
    fix = clone.change("fix", "= 5;", "= FIVE;", "src/part.c")
    assert states(work)[fix] == ("needs", [split], [])


def test_a_fix_that_we_have_rewritten_is_not_carried(lib, clone):
    fix = clone.change("fix", "= 5;", "= FIVE;")
    lib("backport", "--history", "clone", fix)
    lib("apply")
    lib.replace("= FIVE;", "= 4 + 1;", "src/lines.c")
    lib("capture", "ours", "-m", "ours")
    assert states(lib) == {fix: ("conflicts", [], ["ours"])}


def test_a_tree_that_has_not_moved_does_not_lose_a_merged_hunk(tmp_path):
    work = Workspace(tmp_path, {}, "")
    write_files(work.tree, FILES)
    write_files(tmp_path / "new", FILES | {"src/lines.c": LINES.replace("= 5;", "= FIVE;")})
    work.patch("fix", line(5, "FIVE"))
    work("apply")
    work("bump", "--to", "new")
    for command in ("apply", "check"):
        assert "still the old upstream's" in work(command, status=1).err
    assert "FIVE" in work.read("src/lines.c")


def test_a_fix_that_only_an_option_brings_is_not_carried(lib, clone):
    lib.patch("fast", line(5, "FIVE"), when="fast")
    fix = clone.change("fix", "= 5;", "= FIVE;")
    assert states(lib) == {fix: ("conflicts", [], ["fast"])}


def test_a_fix_is_listed_after_its_file_has_left_the_layout(tmp_path):
    clone = Repository(tmp_path / "clone")
    work = pinned_to(tmp_path, clone.first, '[[layout]]\nfrom = "src"\nto = "."\ninclude = ["/lines.c"]')
    git(clone.folder, "mv", "src/lines.c", "src/core.c")
    rename, fix = commit_all(clone.folder, "rename"), clone.change("fix", "= 5;", "= FIVE;", "src/core.c")
    assert states(work)[fix] == ("needs", [rename], [])
    work("backport", "--history", "clone", rename, fix, status=1)


def test_a_backport_does_not_leave_out_a_header_that_the_tree_needs(tmp_path):
    clone = Repository(tmp_path / "clone")
    work = pinned_to(tmp_path, clone.first, '[[layout]]\nfrom = "src"\nto = "."\ninclude = ["/lines.c"]')
    fix = clone.write("fix", {"src/lines.c": f'#include "new.h"\n{LINES}', "src/new.h": "int n;\n"})
    assert "new.h" in work("backport", "--history", "clone", fix, status=1).err


@pytest.fixture
def moves_a_submodule(tmp_path, monkeypatch):
    """Its commits: the first with the submodule, two with other changes, and the move."""
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    clone, inner = Repository(tmp_path / "clone"), Repository(tmp_path / "inner")
    git(clone.folder, "submodule", "-q", "add", "../inner", "third/inner")
    commits = [clone.write("words", {"README": f"{number}\n"}) for number in range(3)]
    inner.change("five", "= 5;", "= FIVE;")
    git(clone.folder / "third/inner", "pull", "-q")
    return [*commits, commit_all(clone.folder, "fix by moving the submodule")]


def test_furthest_sees_the_files_of_a_submodule(tmp_path, moves_a_submodule):
    first, _, last_clean, move = moves_a_submodule
    work = pinned_to(tmp_path, first)
    work.patch("ours", line(5, "OURS", file="third/inner/src/lines.c"))
    done = work("bump", "--furthest", "--to", "git+clone@main", "--json").json
    assert done["to"].endswith(last_clean) and done["stopped_by"]["commit"] == move


def test_incoming_misses_no_move_of_a_submodule_at_the_subdir(tmp_path, moves_a_submodule):
    first, *_, move = moves_a_submodule
    assert [*states(pinned_to(tmp_path, first, 'subdir = "third"\n'))] == [move]
    for subdir in ("third/inner", "third/inner/src"):
        work = pinned_to(tmp_path, first, f'subdir = "{subdir}"\n')
        assert "is in a submodule" in work("incoming", "--history", "clone", status=2).err


def test_an_inlined_file_ends_its_last_line(tmp_path):
    rules = '[source]\npath = "../../upstream"\n[[rewrite]]\nold = "#include <a.h>\\n"\nnew_from = "a.h"\n'
    work = Workspace(tmp_path, {"a.h": "#endif // A", "k.metal": "#include <a.h>\n#define FAST\n"}, rules)
    work("apply")
    assert work.read("k.metal") == "#endif // A\n#define FAST\n"


def test_a_fix_in_a_submodule_is_listed_and_not_taken_by_half(tmp_path):
    clone = Repository(tmp_path / "clone")

    def pin(digit):
        git(clone.folder, "update-index", "--add", "--cacheinfo", f"160000,{digit * 40},ggml")
        git(clone.folder, "commit", "-qm", "fix")
        return git(clone.folder, "rev-parse", "HEAD").strip()

    pin("1")
    work, fix = Workspace(tmp_path, FILES | {"ggml/a.c": "int a;\n"}), pin("2")
    clone.write("words", {"README": "Words.\n"})
    assert states(work)[fix][0] == "conflicts"
    work("backport", "--history", "clone", fix, status=1)


def test_continue_takes_no_edit_of_another_file(lib):
    lib.patch("ours", line(5, "OURS"))
    lib("apply")
    write_files(lib.root / "new", FILES | {"src/lines.c": LINES.replace("= 5;", "= FIVE;")})
    lib("bump", "--to", "new", "--park", status=1)
    lib("resolve", "--continue", status=1)
    write_files(lib.tree, {"src/lines.c": LINES.replace("= 5;", "= BOTH;"), ".env": "TOKEN=1\n"})
    assert ".env" in lib("resolve", "--continue", status=1).err
    (lib.tree / ".env").unlink()
    lib("resolve", "--continue")


def test_a_hunk_that_moved_to_equal_lines_has_changed(tmp_path):
    steps = "".join(f"step{number}();\n" for number in range(4))
    body = f"{steps}free(p);\n{steps}".replace("step", "  step").replace("free", "  free")
    work = Workspace(tmp_path, {"a.c": f"void f() {{\n  case A:\n{body}  case B:\n{body}}}\n"})
    for label in "AB":
        anchor = f"  case {label}:\n{body}"
        work.patch("ours", {"file": "a.c", "anchor": anchor, "replace": anchor.replace("free", "release")})
        if label == "A":
            commit_all(tmp_path)
    assert [it["change"] for it in work("diff", "--since", "HEAD", "--json").json["patches"]] == ["changed"]


@pytest.mark.parametrize("is_own_clone", [False, True])
@pytest.mark.parametrize("ignored", [".env\n", ".env\n/tree/\n"])
def test_init_takes_no_file_that_git_ignores(tmp_path, ignored, is_own_clone):
    write_files(tmp_path / "upstream", FILES)
    commit_all(write_files(tmp_path, {".gitignore": ignored}))
    if is_own_clone:
        Repository(tmp_path / "tree")
    write_files(tmp_path / "tree", FILES | {".env": "TOKEN=1\n", "mine.txt": "ours\n"})
    assert ".env" in invoke("init", "--source", "upstream", "--tree", "tree", cwd=tmp_path).err
    stored = b"".join(data for data, _ in read_files(tmp_path / "patches").values())
    assert b"TOKEN" not in stored and b"mine.txt" in stored


def test_init_makes_no_rewrite_of_two_edits(tmp_path):
    calls = "void a() { p = malloc(1); }\nvoid b() { p = malloc(2); }\n"
    write_files(tmp_path / "upstream", FILES | {"a.c": calls})
    write_files(tmp_path / "tree", FILES | {"a.c": calls.replace("malloc", "aligned_malloc")})
    invoke("init", "--source", "upstream", "--tree", "tree", cwd=tmp_path)
    assert "rewrite" not in (tmp_path / "patches/tree/upstream.toml").read_text()


def test_bump_stores_no_login(tmp_path):
    clone, url = Repository(tmp_path / "clone"), "https://me:SECRET@example.invalid/lib.git"
    work = pinned_to(tmp_path, clone.first)
    local = {"GIT_CONFIG_KEY_0": f"url.{clone.folder}.insteadOf", "GIT_CONFIG_VALUE_0": url}
    work("bump", "--to", f"git+{url}@main", env={"GIT_CONFIG_COUNT": "1", **local})
    assert 'git = "https://example.invalid/lib.git"' in (work.registry / "upstream.toml").read_text()
    work("apply")


def test_include_refuses_an_exception_that_has_no_effect(lib):
    diff = "--- a/src/lines.c\n+++ b/src/lines.c\n@@ -1 +1 @@\n-int line0 = 0;\n+int line0 = 1;\n"
    write_files(lib.root, {"a.patch": diff})
    done = lib("import", "a.patch", "--include", "src/", "--include", "!src/lines.c", status=2)
    assert "takes nothing back" in done.err


def test_the_top_of_the_clone_is_not_taken_for_a_subdir_that_has_moved(tmp_path):
    files = {"README": "top\n", "old/README": "own\n", "old/lines.c": LINES}
    clone = Repository(tmp_path / "clone", files)
    work = pinned_to(tmp_path, clone.first, 'subdir = "old"\n')
    early = clone.change("early", "= 5;", "= FIVE;", "old/lines.c")
    git(clone.folder, "mv", "old", "new")
    late = clone.change("late", "= 9;", "= NINE;", "new/lines.c")
    for command in (["incoming"], ["backport", late]):
        assert "moved or deleted all of old" in work(*command, "--history", "clone", status=2).err
    assert [*states(work, "--to", early)] == [early]
