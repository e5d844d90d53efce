"""`import --include`."""

import pytest
from support import SCALE, commit_all, git, read_files, write_files


@pytest.fixture
def fork(empty):
    """Its three commits change a source and the README, the README, and a header."""
    commit_all(empty.upstream)
    git(empty.root, "clone", "-q", "upstream", "fork")
    for subject, files in {
        "both": {"src/scale.c": SCALE.replace("2.0f", "3.0f"), "README": "Ours.\n"},
        "readme": {"README": "Ours alone.\n", "docs/new.md": "New.\n"},
        "header": {"src/scale.h": "float scale(float x);\n"},
    }.items():
        commit_all(write_files(empty.root / "fork", files), subject)
    write_files(empty.root, {"all.mbox": git(empty.root / "fork", "format-patch", "--stdout", "-3") + "\n"})
    return empty


INPUTS = [["all.mbox"], ["--fork", "fork", "origin/main..main"]]


@pytest.mark.parametrize("words", INPUTS)
@pytest.mark.parametrize(
    ("patterns", "names", "taken"),
    [
        (["src/"], ["both", "header"], ["src/scale.c", "src/scale.h"]),
        (["src/*", "!*.h"], ["both"], ["src/scale.c"]),
    ],
)
def test_only_those_files_change(fork, words, patterns, names, taken):
    result = fork("import", *words, *(f"--include={it}" for it in patterns), "--json")
    assert [it["name"] for it in result.json["patches"]] == names
    assert f"left out the changes to {4 - len(taken)} files" in result.err
    fork("apply")
    theirs = read_files(fork.root / "fork")
    assert read_files(fork.tree) == read_files(fork.upstream) | {it: theirs[it] for it in taken}


@pytest.mark.parametrize("words", INPUTS)
@pytest.mark.parametrize(
    ("pattern", "message"), [("scr/", "matches none"), ("!src/", "leaves out all"), ("../x", "has . or ..")]
)
def test_a_pattern_that_takes_nothing_is_refused(fork, words, pattern, message):
    assert message in fork("import", *words, "--include", pattern, status=2).err
    assert [it.name for it in fork.registry.iterdir()] == ["upstream.toml"]


def test_a_file_that_is_left_out_need_not_fit(fork):
    (fork.upstream / "README").unlink()
    fork("import", "all.mbox", status=1)
    fork("import", "all.mbox", "--include", "*.c")


@pytest.mark.parametrize("pattern", ["/src/", "/lib/"])
def test_a_rename_across_the_patterns_is_refused(fork, pattern):
    (fork.root / "fork/lib").mkdir()
    git(fork.root / "fork", "mv", "src/scale.h", "lib/scale.h")
    commit_all(fork.root / "fork", "move")
    write_files(fork.root, {"all.mbox": git(fork.root / "fork", "format-patch", "--stdout", "-4") + "\n"})
    assert "renames or copies" in fork("import", "all.mbox", "--include", pattern, status=2).err
    fork("import", "all.mbox", "--include", "*.h")
