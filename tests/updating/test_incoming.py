"""`incoming` and `backport`, with `git cherry-pick` as the judge."""

import random
import subprocess

import pytest
from carry.releasing import toml
from support import Workspace, commit_all, git, read_files, write_files
from updating.upstreams import FILES, LINES, Repository, line, states

pytestmark = pytest.mark.thorough


def backport(work, *words, **options):
    return work("backport", "--history", "clone", *words, **options)


def test_each_state(lib, clone):
    lib.patch("same", line(1, "ONE"))
    lib.patch("ours", line(10, "OURS"))
    carried = clone.change("one", "= 1;", "= ONE;")
    first = clone.change("five", "= 5;", "= FIVE;")
    apart = clone.change("twenty", "= 20;", "= TWENTY;")
    second = clone.change("six", "= 6;", "= SIX;")
    third = clone.change("Fix six", "= SIX;", "= 6 + 0;")
    clash = clone.change("ten", "= 10;", "= TEN;")
    behind = clone.change("ten again", "= TEN;", "= 10 + 0;")
    before = read_files(clone.folder, skip=())
    assert [*states(lib).items()] == [
        (third, ("needs", [first, second], [])),
        (carried, ("carried", [], ["same"])),
        (first, ("applies", [], [])),
        (apart, ("applies", [], [])),
        (second, ("needs", [first], [])),
        (clash, ("conflicts", [], ["ours"])),
        (behind, ("conflicts", [clash], ["ours"])),
    ]
    assert [*states(lib, "--to", first)] == [carried, first] and [*states(lib, apart[:8])] == [apart]
    assert read_files(clone.folder, skip=()) == before

    registry = read_files(lib.registry)
    assert "conflicts with ours" in backport(lib, apart, clash, status=1).err
    hint = backport(lib, third, status=1).err.partition("`patchkit ")[2].partition("`")[0]
    backport(lib, apart, "--dry-run")
    assert read_files(lib.registry) == registry
    lib(*hint.split())
    assert toml(lib, "six")["requires"] == ["five"] and toml(lib, "fix-six")["requires"] == ["six"]
    now = states(lib)
    assert [now[it] for it in (first, second, third)] == [
        ("carried", [], [it]) for it in ("five", "six", "fix-six")
    ]
    assert backport(lib, first, "--json").json["commits"][0]["patch"] is None


def cherry_picked(folder, ids):
    """The files that git makes of the branch `ours`, or None for a conflict."""
    done = subprocess.run(["git", "-C", folder, "cherry-pick", "-n", *ids], capture_output=True)
    files = None if done.returncode else read_files(folder)
    git(folder, "cherry-pick", "--quit")
    git(folder, "reset", "-q", "--hard", "ours")
    return files


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_agree_with_git(lib, clone, seed):
    rng, lines = random.Random(seed), LINES.splitlines(keepends=True)
    for number in rng.sample(range(30), 2):
        lib.patch(f"p{number}", line(number, "OURS"))
    for number in range(14):
        at, removed = rng.randrange(len(lines)), rng.randrange(3)
        lines[at : at + removed] = [f"int new{number}_{n};\n" for n in range(rng.randint(not removed, 2))]
        clone.write(f"change {number}", {"src/lines.c": "".join(lines)})
    found = states(lib)
    lib("apply")
    git(clone.folder, "worktree", "add", "-q", "--detach", judge := lib.root / "judge", clone.first)
    commit_all(write_files(judge, {"src/lines.c": lib.read("src/lines.c")}))
    git(judge, "tag", "ours")
    assert len(found) == 14 and {"applies", "needs"} <= {it[0] for it in found.values()}
    for id, (state, needs, patches) in found.items():
        assert (cherry_picked(judge, [id]) is None) == (state in ("needs", "conflicts"))
        expected = cherry_picked(judge, [*needs, id])
        assert (expected is None) == (state == "conflicts") and (patches or state != "conflicts")
        if state in ("applies", "needs"):
            made = [it["patch"] for it in backport(lib, id, *needs, "--json").json["commits"]]
            lib("apply")
            assert read_files(lib.tree) == expected
            lib("drop", *made)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_files_come_go_and_move(lib, algorithm):
    clone = Repository(lib.root / "clone", FILES, f"--object-format={algorithm}")
    added = clone.write("add", {"data.bin": b"\0one"})
    changed = clone.write("change", {"data.bin": b"\0two"})
    edited = clone.change("edit", "= 5;", "= FIVE;")
    git(clone.folder, "mv", "src/lines.c", "lines.c")
    git(clone.folder, "rm", "-q", "README")
    (clone.folder / "src/scale.h").chmod(0o755)
    moved = commit_all(clone.folder, "move")
    again = clone.change("again", "FIVE", "V", "lines.c")
    needs = {id: it[1] for id, it in states(lib).items()}
    assert needs == {added: [], changed: [added], edited: [], moved: [], again: [edited, moved]}
    backport(lib, *reversed(needs))
    lib("apply")
    assert read_files(lib.tree) == clone.files
    assert {it[0] for it in states(lib).values()} == {"carried"}


def test_a_merge_is_one_commit_and_a_branch_can_be_picked_from(lib, clone):
    git(clone.folder, "switch", "-qc", "side")
    side = clone.change("side", "= 5;", "= FIVE;")
    git(clone.folder, "switch", "-q", "main")
    main = clone.change("main", "= 20;", "= TWENTY;")
    git(clone.folder, "merge", "-q", "--no-edit", "side")
    merge = git(clone.folder, "rev-parse", "HEAD")
    assert [*states(lib)] == [main, merge]
    backport(lib, side, main)
    assert states(lib)[merge] == ("carried", [], ["side"])


def test_only_the_files_of_the_tree_count(lib, clone):
    lib.configure('[source]\npath = "../../upstream"\n[[layout]]\nfrom = "src"\nto = "code"\n')
    outside = clone.write("words", {"README": "One.\n"})
    both = clone.write("both", {"README": "Two.\n", "src/lines.c": LINES + "int more;\n"})
    assert states(lib) == {both: ("applies", [], [])}
    assert "changes no file of the tree" in backport(lib, outside, status=2).err
    done = backport(lib, both, "--json").json
    assert done["commits"][0]["left_out"] == ["README"] and done["warnings"][0]["kind"] == "left-out"


def test_a_file_that_is_only_inlined_counts(lib, clone):
    rewrite = '[[rewrite]]\nold = "int line0 = 0;\\n"\nnew_from = "README"\n'
    lib.configure(f'[source]\npath = "../../upstream"\n[[layout]]\nfrom = "src"\nto = "src"\n{rewrite}')
    id = clone.write("words", {"README": "Inlined.\n"})
    assert states(lib) == {id: ("applies", [], [])}
    backport(lib, id)
    lib("apply")
    assert lib.read("src/lines.c").startswith("Inlined.\n")


GGML = {"CMakeLists.txt": "project(ggml)\n", "include/ggml.h": "int op;\n", "src/ggml.c": LINES}


def project(name):
    own = {"CMakeLists.txt": f"project({name})\n", f"src/{name}.c": LINES, f"{name}.md": "", f"{name}.h": ""}
    inside = {f"ggml/{path}": text for path, text in GGML.items()}
    return GGML | {"ggml.md": "", "tests/a.c": ""} if name == "ggml" else own | inside


@pytest.mark.parametrize("theirs", ["ggml", "whisper", "llama"])
@pytest.mark.parametrize("ours", ["ggml", "whisper"])
def test_paths_are_mapped_between_the_repositories(tmp_path, ours, theirs):
    work, clone = Workspace(tmp_path, project(ours)), Repository(tmp_path / "clone", project(theirs))
    here, there = ("" if it == "ggml" else "ggml/" for it in (ours, theirs))
    own = clone.write("own", {f"{theirs}.md": "words\n", **({"CMakeLists.txt": "own\n"} if there else {})})
    shared = clone.change("ggml : fix it (llama/123)", "= 5;", "= FIVE;", f"{there}src/ggml.c")
    assert [*states(work)] == [shared, *[own] * (ours == theirs)]
    backport(work, shared, "--name", "fix")
    assert toml(work, "fix")["pr"] == "https://github.com/ggml-org/llama.cpp/pull/123"
    work("apply")
    assert work.read(f"{here}src/ggml.c") == LINES.replace("= 5;", "= FIVE;")


def test_our_own_version_of_a_pull_request_collides_with_it(lib, clone):
    lib.patch("ours", line(20, "OURS"), pr="https://github.com/ggml-org/llama.cpp/pull/7")
    theirs = clone.change("fix it (llama/7)", "= 5;", "= FIVE;")
    assert states(lib) == {theirs: ("conflicts", [], ["ours"])}
    assert "conflicts with ours" in backport(lib, theirs, status=1).err


def test_the_message_stays_text(lib, clone):
    git(clone.folder, "remote", "add", "origin", "https://me:secret@github.com/owner/lib.git")
    message = "::error::../fix \x1b[2J\x9b '''\"\n\n'''\n[[hunk]]\n\"\"\" \\ \x1b]0;x\x07\n"
    id = clone.change(message, "= 5;", "= FIVE;")
    env = {"GITHUB_ACTIONS": "true"}
    out = lib("incoming", "--history", "clone", env=env).out + backport(lib, id, "--name", "fix", env=env).out
    assert all(row.isprintable() and not row.lstrip().startswith("::") for row in out.split("\n"))
    patch = toml(lib, "fix")
    assert len(patch.pop("hunk")) == 1 and patch == {
        "subject": "::error::../fix [2J '''\"",
        "body": f"'''\n[[hunk]]\n\"\"\" \\ ]0;x\n\n(cherry picked from commit {id})\n",
        "author": "Test <test@example.com>",
        "pr": f"https://github.com/owner/lib/commit/{id}",
        "status": "backport",
    }


def test_a_history_that_lacks_the_pin_gives_no_short_list(lib, clone):
    clone.change("one", "= 1;", "= ONE;")
    middle = clone.change("two", "= 5;", "= FIVE;")
    clone.change("three", "= 9;", "= NINE;")
    git(lib.root, "clone", "-q", "--depth=2", f"file://{clone.folder}", "shallow")
    assert "--unshallow" in lib("incoming", "--history", "shallow", status=2).err
    assert "--unshallow" in lib("backport", "--history", "shallow", middle, status=2).err
    Repository(lib.root / "other", {"README": "Another project.\n"})
    assert "any file of the pin" in lib("incoming", "--history", "other", status=2).err
    write_files(lib.upstream, {"src/lines.c": (clone.folder / "src/lines.c").read_bytes()})
    assert states(lib) == {}
    assert "does not reach the pin" in lib("incoming", "--history", "clone", "--to", middle, status=2).err


def test_a_shallow_clone_gives_no_part_of_a_commit(lib, clone):
    clone.write("add", {"src/new.c": "int a;\n", "README": "More.\n"})
    clone.write("fix", {"src/new.c": "int b;\n", "src/lines.c": LINES + "int more;\n"})
    git(lib.root, "clone", "-q", "--depth=2", f"file://{clone.folder}", "shallow")
    assert "--unshallow" in lib("backport", "--history", "shallow", "HEAD", status=2).err


def test_an_archive_may_alter_and_omit_files(lib, clone):
    write_files(lib.upstream, {"src/scale.h": "altered\n", "PKG-INFO": ""})
    (lib.upstream / "README").unlink()
    id = clone.write("both", {"README": "Two.\n", "src/lines.c": LINES + "int more;\n"})
    assert states(lib) == {id: ("applies", [], [])}
    assert "src/scale.h" in lib("incoming", "--history", "clone").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("incoming --history upstream", "not a git repository"),
        ("incoming --history clone --to nowhere", "has no commit"),
        ("incoming --history clone main~2", "is not among"),
        ("incoming --history clone --budget 1", "go with --sweep"),
        ("backport --history clone main main~ --name a", "one COMMIT"),
        ("backport --history clone main --name ours", "already a patch"),
        ("backport --history clone main --name ../a", "../a"),
    ],
)
def test_bad_input(lib, clone, words, message):
    lib.patch("ours", line(20, "OURS"))
    clone.change("one", "= 1;", "= ONE;")
    clone.change("two", "= 5;", "= FIVE;")
    before = read_files(lib.registry)
    assert message in lib(*words.split(), status=2).err and read_files(lib.registry) == before
