"""`resolve --continue`, `diff --since`, and prefixes of names."""

import re
import shutil

import pytest
from support import commit_all, edit, git, read_files, write_files
from updating.upstreams import FILES, LINES, line

pytestmark = pytest.mark.thorough


def park(lib, files):
    write_files(lib.root / "new", FILES | files)
    lib("apply")
    lib("bump", "--to", "new", "--park", status=1)


def keep_ours(lib):
    text = re.sub(r"(?s)<<<<<<<.*?=======\n|>>>>>>> \S+\n", "", lib.read("src/lines.c"))
    write_files(lib.tree, {"src/lines.c": text})


def step(lib, status):
    done = lib("resolve", "--continue", "--json", status=status).json
    return [it["name"] for it in done["finished"]], done["patch"]


def test_continue_stops_only_at_conflicts(lib):
    lib.patch("a", line(2, "A"))
    lib.patch("b", line(8, "B"), requires=["a"])
    lib.patch("c", line(14, "C"), requires=["a"])
    lib.patch("d", line(20, "D"), requires=["c"], when="extra")
    lib.patch("e", line(26, "E"), requires=["b"])
    park(lib, {"src/lines.c": LINES.replace("= 2;", "= TWO;").replace("= 8;", "= EIGHT;")})
    assert step(lib, 1) == ([], "a")
    before = read_files(lib.root)
    assert "a conflict marker is left" in lib("resolve", "--continue", status=1).err
    assert read_files(lib.root) == before
    keep_ours(lib)
    assert step(lib, 1) == (["a", "c", "d"], "b")
    keep_ours(lib)
    assert step(lib, 0) == (["b", "e"], None) and step(lib, 0) == ([], None)
    assert re.findall(r"= ([A-Z]+);", lib.read("src/lines.c")) == [*"ABCDE"]
    lib("check", "--applied")


def test_continue_accepts_no_proposal(lib):
    lib.patch("a", line(2, "A"))
    park(lib, {"src/lines.c": LINES.replace("int line2 = 2;\n", "#if X\nint line2 = 2;\n#endif\n")})
    assert step(lib, 1) == ([], "a") and "<<<<<<<" in lib.read("src/lines.c")


def test_continue_does_not_drop_a_conflict_that_has_no_markers(lib):
    lib.patch("a", line(2, "A"))
    write_files(lib.upstream, {"data.bin": b"\0old"})
    lib("apply")
    write_files(lib.tree, {"data.bin": b"\0ours"})
    lib("capture", "a")
    park(lib, {"data.bin": b"\0new"})
    assert step(lib, 1) == ([], "a")
    assert "data.bin.conflict" in lib("resolve", "--continue", status=1).err
    write_files(lib.tree, {"data.bin": b"\0both"})
    assert step(lib, 0) == (["a"], None)


def test_continue_takes_no_stray_edit(lib):
    lib.patch("a", line(2, "A"))
    park(lib, {"src/lines.c": LINES.replace("= 2;", "= TWO;")})
    lib.replace("Scales", "Grows", "README")
    assert "edited by hand" in lib("resolve", "--continue", status=1).err and "Grows" in lib.read("README")
    for words in ([], ["a", "--continue"], ["--continue", "--force"]):
        lib("resolve", *words, status=2)


def changes(lib, *names):
    patches = lib("diff", "--since", "HEAD", "--json", *names).json["patches"]
    rows = {it["name"]: (it["change"], it["diff"].splitlines()) for it in patches}
    return {name: [change, *(it for it in diff if it[0] in "+-")] for name, (change, diff) in rows.items()}


def test_since_shows_code_and_not_anchors(lib):
    for name, number in (("moved", 25), ("stuck", 15), ("gone", 5)):
        lib.patch(name, line(number, "OURS"))
    commit_all(lib.root)
    park(lib, {"src/lines.c": "// line25 = 25;\n" + LINES.replace("= 15;", "= XV;")})
    assert "moved.toml" in git(lib.root, "diff", "--name-only")
    assert changes(lib, "mo", "st") == {
        "moved": ["same"],
        "stuck": ["changed", "+parked: conflict with ../../new in src/lines.c"],
    }
    lib("resolve", "stu")
    keep_ours(lib)
    lib("capture", "stu")
    lib("mv", "gone", "fresh")
    found = changes(lib)
    assert found["stuck"] == ["changed", "--int line15 = 15;", "+-int line15 = XV;"]
    assert found["gone"][0] == "removed" and "-+int line5 = OURS;" in found["gone"]
    assert found["fresh"][0] == "added" and "++int line5 = OURS;" in found["fresh"]
    assert [*changes(lib, "go")] == ["gone"]


def test_since_shows_a_changed_rule_but_not_the_pin(lib):
    commit_all(lib.root)
    config = lib.registry / "upstream.toml"
    shutil.copytree(lib.upstream, lib.root / "copy")
    config.write_text(config.read_text().replace("../../upstream", "../../copy"))
    assert not lib("diff", "--since", "HEAD", "--json").json["settings"]
    config.write_text(config.read_text() + '\n[[rewrite]]\nold = "line"\nnew = "row"\n')
    shown = lib("diff", "--since", "HEAD").out
    assert "! upstream.toml" in shown and '+new = "row"' in shown


def test_since_with_an_upstream_that_was_updated_in_place(lib):
    lib.patch("a", line(5, "OURS"))
    commit_all(lib.root)
    write_files(lib.upstream, {"src/lines.c": LINES.replace("= 5;", "= V;")})
    lib.patch("a", edit("line5 = V;", "line5 = NEW;", "src/lines.c"))
    assert {"-+line5 = OURS;", "++int line5 = NEW;"} <= {*changes(lib)["a"]}


def test_since_sees_a_binary_file_and_needs_a_commit(lib):
    assert "no git repository" in lib("diff", "--since", "HEAD", status=2).err
    lib("apply")
    write_files(lib.tree, {"data.bin": b"\0one"})
    lib("capture", "a", "-m", "data")
    commit_all(lib.root)
    assert changes(lib) == {"a": ["same"]}
    write_files(lib.tree, {"data.bin": b"\0two"})
    lib("capture", "a")
    assert changes(lib)["a"][0] == "changed"


@pytest.mark.parametrize(
    "words",
    [
        "status {triple}",
        "diff {triple} {triple}",
        "mv {triple} tri --dry-run",
        "squash {triple} {half} --to {half} --dry-run",
        "assign {triple} --to {half} --dry-run",
        "assign {half}:src/scale.h:shift --to {triple} --dry-run",
        "capture {half} --case c --dry-run",
        "split --only {half} --dry-run",
        "report {half}",
        "verify {half} --no-record",
        "bump --to upstream --accept {half} --dry-run",
    ],
)
def test_a_prefix_is_as_good_as_the_name(work, words):
    work.patch("halt", edit("Scales", "Grows", "README"))
    work("apply")

    def call(status=None, **names):
        done = work(*words.format(**names).split(), status=status)
        return done.status, re.sub(r"\b[0-9a-f]{9}\b", "COMMIT", done.out)

    work("mv", "half", "halfway")
    whole = call(triple="triple", half="halfway")
    assert call(triple="t", half="half") == whole and whole[0] != 2
    err = work(*words.format(triple="hal", half="hal").split(), status=2).err
    assert "2 patches have names that start with 'hal'" in err


def test_a_whole_name_and_a_new_name_are_no_prefix(work):
    work("apply")
    work.replace("Scales", "Grows", "README")
    work("capture", "tri", "-m", "words")
    assert [it["name"] for it in work("status", "tri", "--json").json["patches"]] == ["tri"]
    work("drop", "", status=2)
    work("drop", "tri")
    assert "such as triple" in work("drop", "tri", status=2).err
