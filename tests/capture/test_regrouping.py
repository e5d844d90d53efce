"""mv, drop and squash."""

import subprocess

import pytest
from killing import stopped_at_each_write
from support import SCALE, UPSTREAM, Workspace, edit, read_files, write_files

from patchkit.difftest.runs import RunOutcome
from patchkit.registry.load import load_registry
from patchkit.tree.folder import Folder
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import EvidenceHasher, listed_by
from patchkit.verify.evidence.record import EvidenceRow, Record
from patchkit.verify.results import BuildResult

ANN, BOB = "Ann <ann@example.com>", "Bob <bob@example.com>"


def patches(work):
    return load_registry(work.registry).patches


def inserts(name):
    return edit("float shift(float x) {\n", f"int {name};\nfloat shift(float x) {{\n")


def record_evidence(work):
    registry = load_registry(work.registry)
    for name, patch in registry.patches.items():
        basis = EvidenceHasher(registry, lambda: Folder(work.upstream)).of(patch)
        row = EvidenceRow("cpu", name, stock=RunOutcome.WRONG, patched=RunOutcome.PASS, basis=basis)
        record = Record(listed_by(patch), ("cpu",), (BuildResult("cpu", basis),), (row,))
        files.add(work.registry, {name: record})


def stale(work):
    return {it["patch"]: it["stale"] for it in work("report", "--json").json["patches"]}


def assert_tree_needs_nothing(work, *options):
    """Not even a new state."""
    before = read_files(work.tree, skip=())
    assert work("apply", *options).err == ""
    assert read_files(work.tree, skip=()) == before


@pytest.fixture
def stack(work):
    """`louder` builds on `triple`, which has a stored file. All have evidence, and are applied."""
    write_files(work.registry, {"files/table.bin": b"\0\1"})
    table = {"file": "table.bin", "content": "files/table.bin"}
    work.patch("triple", edit("* 2.0f", "* 3.0f"), table, cases=["a"], author=ANN, body="Too quiet.\n")
    work.patch("louder", edit("3.0f", "4.0f"), requires=["triple"], cases=["b", "a"], ops=["ADD"], author=BOB)
    work.patch("half", edit("+ 1.0f", "+ 0.5f"), after=["triple"], cases=["c"])
    record_evidence(work)
    work("apply")
    return work


def test_mv_takes_everything_along(stack):
    text = b"\xef\xbb\xbf# mine\r\n" + (stack.registry / "triple.toml").read_bytes().replace(b"\n", b"\r\n")
    write_files(stack.registry, {"triple.toml": text})
    stack.patch(
        "late", edit("x", "y"), requires=["triple"], parked={"reason": "waits for triple", "base": "x"}
    )
    done = stack("mv", "triple", "thrice")
    assert done.out == "triple: renamed to thrice\n"
    assert (patches(stack)["louder"].requires, patches(stack)["half"].after) == (("thrice",), ("thrice",))
    assert (stack.registry / "thrice.toml").read_bytes() == text
    assert not [path for path in read_files(stack.registry) if "triple" in path]
    assert patches(stack)["late"].requires == ("thrice",)
    stack("drop", "late")
    assert stale(stack) == {"half": None, "louder": None, "thrice": None}
    assert_tree_needs_nothing(stack)


def test_mv_leaves_stale_evidence_and_an_old_tree_as_they_are(stack):
    stack.patch("louder", edit("3.0f", "5.0f"), requires=["triple"], cases=["b", "a"], ops=["ADD"])
    stack("mv", "triple", "thrice")
    stack("mv", "louder", "loudest")
    assert stale(stack) == {"half": None, "loudest": "the patch changed", "thrice": None}
    assert stack("status", "loudest", "--json").json["patches"][0]["state"] == "out of date"


def test_mv_keeps_the_order_that_names_gave(empty):
    for name in "abc":
        empty.patch(name, inserts(name))
    empty("apply")
    assert empty("mv", "a", "z").out == "a: renamed to z\nb: now after z\nc: now after b\n"
    assert_tree_needs_nothing(empty)


def test_mv_during_a_resolution(work):
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "TWO")})
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "triple")
    work("mv", "triple", "thrice")
    assert work("status", "--json").json["resolving"] == "thrice"


def test_drop_ends_a_resolution(work):
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "TWO")})
    work("bump", "--to", "new", "--park", status=1)
    work("resolve", "triple")
    assert "what `resolve` wrote for triple stays in the tree" in work("drop", "triple").err
    work.patch("other", edit("x", "y"), parked={"base": "old"})
    work("mv", "other", "triple")
    assert work("status", "--json").json["resolving"] is None
    assert "scale.c: error: edited by hand" in work("bump", "--to", "upstream", status=1).err
    work("apply", "--force")
    assert work.read() == SCALE.replace("2.0f", "TWO").replace("1.0f", "0.5f")


@pytest.mark.parametrize("command", ["mv triple thrice", "squash triple half --to both -m both"])
def test_a_submitted_patch_that_loses_its_name_warns_of_its_branch(work, command):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="submitted")
    assert "triple is submitted, and `split` will no longer update" in work(*command.split()).err


def test_squash_across_a_merged_patch_gives_a_hint_that_works(work):
    work.patch("landed", status="merged", requires=["triple"])
    work.patch("louder", edit("3.0f", "4.0f"), requires=["landed"])
    assert "require triple in its place" in work("squash", "louder", "--to", "triple", status=1).err
    work.patch("louder", edit("3.0f", "4.0f"), requires=["triple"])
    work("squash", "louder", "--to", "triple")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("mv tripel x", 2, "did you mean 'triple'?"),
        ("mv triple half", 2, "squash triple --to half"),
        ("mv triple Half", 2, "letter case"),
        ("mv triple Triple", 2, "third name"),
        ("mv triple ../x", 2, "cannot be named"),
        ("mv triple upstream", 2, "reserved"),
        ("mv triple unassigned", 2, "not a patch"),
        ("drop half triple", 1, "louder requires triple"),
        ("drop half nothing", 2, "no patch 'nothing'"),
        ("squash half --to half", 2, "other than"),
        ("squash half --to new", 2, "-m"),
        ("squash half --to unassigned", 2, "not a patch"),
        ("squash top --to triple", 1, "top requires louder, which requires triple"),
        ("squash fast --to half", 2, "differ in `when`"),
        ("squash landed --to half", 2, "landed is merged"),
        ("squash undo --to half", 1, "nothing would be left of half"),
        *((f"{it} --dry-run", 0, "") for it in ("mv triple x", "drop fast", "squash louder --to triple")),
    ],
)
def test_what_writes_nothing(stack, words, status, message):
    stack.patch("top", edit("4.0f", "5.0f"), requires=["louder"])
    stack.patch("fast", edit("Scales", "Flies", "README"), when="fast")
    stack.patch("undo", edit("0.5f", "1.0f"), requires=["half"])
    stack.patch("landed", status="merged")
    before = read_files(stack.root, skip=())
    assert message in stack(*words.split(), status=status).err
    assert read_files(stack.root, skip=()) == before


def test_drop_leaves_nothing_behind(stack):
    assert "`patchkit apply` takes triple, louder out" in stack("drop", "triple", "louder").out
    assert sorted(read_files(stack.registry)) == ["evidence/half.json", "half.toml", "upstream.toml"]
    assert stale(stack) == {"half": None} and patches(stack)["half"].after == ()
    assert stack("status", "--json").json["removed"] == ["louder", "triple"]
    stack("apply")
    assert stack.read() == SCALE.replace("1.0f", "0.5f") and not (stack.tree / "table.bin").exists()


@pytest.mark.parametrize("command", ["assign half --to triple", "capture half"])
def test_a_patch_that_is_emptied_takes_its_evidence_along(stack, command):
    if command.startswith("capture"):
        stack.replace("0.5f", "1.0f")
    stack(*command.split(), "--dry-run")
    assert (stack.registry / "evidence/half.json").exists()
    stack(*command.split())
    assert sorted(read_files(stack.registry / "evidence")) == ["louder.json", "triple.json"]


def test_a_stored_file_goes_with_its_last_patch(empty):
    empty("apply")
    write_files(empty.tree, {"one.bin": b"\0"})
    empty("capture", "one", "-m", "one")
    empty.patch("two", {"file": "two.bin", "content": "files/one.bin"})
    empty("drop", "one")
    assert (empty.registry / "files/one.bin").exists() and (empty.registry / "files/.gitattributes").exists()
    empty("drop", "two")
    assert [*read_files(empty.registry)] == ["upstream.toml"]


@pytest.mark.parametrize("command", ["drop one", "bump --to new"])
def test_a_file_that_serves_more_than_its_hunk_stays(empty, command):
    write_files(empty.registry, {"kernels/add.cu": "add\n", "files/table": "1\n", "files/own": "2\n"})
    (empty.registry / "files/link").symlink_to("table")
    stored = {"add.cu": "kernels/add.cu", "table": "files/table", "own": "files/own"}
    empty.patch("one", *({"file": path, "content": name} for path, name in stored.items()))
    empty.patch("two", {"file": "copy", "content": "files/link"})
    write_files(empty.root / "new", UPSTREAM | {"add.cu": "add\n", "table": "1\n", "own": "2\n"})
    empty(*command.split())
    left = sorted(path for path in read_files(empty.registry) if "/" in path)
    assert left == ["files/link", "files/table", "kernels/add.cu", *["merged/one.txt"] * ("bump" in command)]


def test_drop_takes_a_broken_parked_or_merged_patch(work):
    work.patch("broken", edit("nowhere", "x"))
    work.patch("parked", edit("nowhere", "x"), parked={"base": "old"})
    work.patch("landed", status="merged")
    work("drop", "broken", "parked", "landed")
    work("check", "--strict")


def test_drop_keeps_the_order_of_the_others(empty):
    for name, after in {"m": [], "z": [], "b": ["z"], "a": ["b"]}.items():
        empty.patch(name, inserts(name), after=after)
    empty("drop", "z", "b")
    empty("apply")
    assert "int m;\nint a;\n" in empty.read()


def test_squash_keeps_what_was_said(stack):
    stack.patch("top", edit("4.0f", "5.0f"), requires=["louder"])
    louder = stack.registry / "louder.toml"
    louder.write_text('# why louder\nbody = "Still quiet.\\n\\nTested-by: x"\n' + louder.read_text())
    record_evidence(stack)
    stack("apply")
    stack("squash", "louder", "triple", "--to", "triple")
    triple = patches(stack)["triple"]
    assert (triple.subject, triple.author, triple.cases, triple.ops) == (
        "lib: triple",
        ANN,
        ("a", "b"),
        ("ADD",),
    )
    assert (
        triple.body == f"Too quiet.\n\nlib: louder\n\nStill quiet.\n\nTested-by: x\nCo-authored-by: {BOB}\n"
    )
    assert "# why louder" in (stack.registry / "triple.toml").read_text()
    assert patches(stack)["top"].requires == ("triple",)
    # `top` sees the same text as before. Nothing has run on `triple` as it is now.
    assert stale(stack) == {"half": None, "top": None, "triple": "the patch changed"}
    assert [row.case for row in files.read(stack.registry, "triple").rows] == ["triple", "louder"]
    assert not [path for path in read_files(stack.registry) if "louder" in path]
    assert_tree_needs_nothing(stack)


def test_squash_into_a_new_patch_with_stored_files(empty):
    empty("apply")
    for name, data in {"one": b"\0\1", "two": b"\0\2"}.items():
        write_files(empty.tree, {"table.bin": data})
        empty("capture", name, "-m", name)
    empty("squash", "one", "two", "--to", "table", "-m", "add a table")
    [table] = patches(empty).values()
    assert (table.name, table.subject, table.body) == ("table", "add a table", "one\n\ntwo\n")
    assert [path.read_bytes() for path in empty.registry.glob("files/*.bin")] == [b"\0\2"]
    assert_tree_needs_nothing(empty)


@pytest.mark.parametrize(
    ("words", "order"),
    [
        ("a b --to z -m z", {"c": ((), ("z",)), "z": ((), ())}),
        ("c --to a", {"a": (("b",), ()), "b": ((), ())}),
    ],
)
def test_squash_keeps_the_order_that_names_gave(empty, words, order):
    for name in "abc":
        empty.patch(name, inserts(name))
    empty("apply")
    empty("squash", *words.split())
    assert {name: (it.requires, it.after) for name, it in patches(empty).items()} == order
    assert_tree_needs_nothing(empty)


def test_squash_makes_no_plain_patch_need_an_option(empty):
    for name in "abc":
        empty.patch(name, inserts(name), **({"when": "fast"} if name == "b" else {}))
    before = read_files(empty.registry)
    empty("squash", "c", "--to", "a", status=1)
    assert read_files(empty.registry) == before


def test_squash_warns_of_what_it_cannot_keep(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="local", reason="our taste")
    said = work("squash", "triple", "--to", "half").err
    assert "triple was local, but half is pending and goes upstream" in said and "our taste" in said


@pytest.mark.parametrize(("first", "second"), [("true", "true"), ("false", "true"), ("cd /", "false")])
def test_a_squashed_test_passes_only_if_each_does(work, first, second):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), test=f"{first} # a comment")
    work.patch("half", edit("+ 1.0f", "+ 0.5f"), test=f"true; {second}")
    work("squash", "half", "--to", "triple")
    assert (subprocess.call(patches(work)["triple"].test, shell=True) == 0) == (first == second)


def test_a_tree_that_is_its_own_upstream_with_options(tmp_path):
    work = Workspace(tmp_path, config="")
    write_files(work.tree, UPSTREAM)
    for name in "abc":
        work.patch(name, inserts(name), when="fast")
    work("apply", "--with", "fast")
    work("mv", "a", "z")
    work("squash", "c", "--to", "b")
    assert_tree_needs_nothing(work, "--with", "fast")
    work("revert")
    assert read_files(work.tree) == read_files(work.upstream)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("words", "full_disk"), [("mv triple x", False), ("squash louder --to triple", True)]
)
def test_a_run_that_is_stopped_changes_all_or_nothing(stack, words, full_disk):
    outcomes = [read_files(stack.registry)]
    for _ in stopped_at_each_write(stack.root, *words.split(), full_disk=full_disk):
        stack("apply")
        stack("check", "--applied")
        outcomes.append(read_files(stack.registry))
    whole = read_files(stack.registry)
    assert whole != outcomes[0] and all(it in (outcomes[0], whole) for it in outcomes)
