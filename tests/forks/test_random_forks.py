import re
from collections import Counter

import pytest
from forks.forking import RandomFork, files_in
from support import git, invoke

from patchkit.core.model import Content, Edit
from patchkit.registry.load import load_registry

pytestmark = pytest.mark.thorough
_TAGGED = re.compile(rb"call\(((?:own|resolved)\d+)\w+\)")


def imported(root, clone="fork"):
    invoke("init", "--source", "git+fork@main", "--tree", "tree", cwd=root)
    result = invoke(
        "import", "--fork", clone, f"{git(root / 'fork', 'rev-parse', 'main')}..HEAD", "--json", cwd=root
    )
    invoke("apply", cwd=root)
    assert files_in(root / "tree") == files_in(root / "fork")
    return result.json, load_registry(root / "patches/tree").patches


def credits(root, patches):
    """Of the lines that the fork wrote and kept: how many are in their own patch, another, or unassigned."""
    writers = {}
    for patch in patches.values():
        for hunk in patch.hunks:
            old = hunk.anchor if isinstance(hunk, Edit) else b""
            new = hunk.replace if isinstance(hunk, Edit) else hunk.data if isinstance(hunk, Content) else b""
            for found in (it for it in _TAGGED.finditer(new) if it[0] not in old):
                writers.setdefault(found[0], set()).add(patch.subject.partition(":")[0])
    texts = (file[0] for file in files_in(root / "tree").values() if isinstance(file, tuple))
    times = Counter()
    for line, tag in {(it[0], it[1].decode()) for text in texts for it in _TAGGED.finditer(text)}:
        if names := writers.get(line):
            owner = "" if tag.startswith("resolved") else tag
            times["right" if owner in names else "unassigned" if "" in names else "wrong"] += 1
    return times


def check(root, seed, commits, merges, algorithm="sha1"):
    fork = RandomFork(root / "fork", seed, commits, merges, algorithm)
    result, patches = imported(root)
    assert len(result["commits"]) == commits
    for patch in (it for it in patches.values() if it.subject in fork.authors):
        assert patch.author == fork.authors[patch.subject]
        assert patch.body.startswith(f"Why {patch.subject.partition(':')[0]}.\n\n---\nNo diff.\n")
    return fork, result, patches


def test_sixty_commits_and_eighteen_merges(tmp_path):
    fork, result, patches = check(tmp_path, 0, 60, 18)
    assert fork.conflicts >= 5 and "unassigned" in patches
    assert fork.shared and not fork.shared & {patch.subject for patch in patches.values()}
    assert {it["outcome"] for it in result["commits"] if it["subject"] in fork.shared} == {"upstream"}
    times = credits(tmp_path, patches)
    assert times["wrong"] == 0 and times["right"] > 10 * times["unassigned"]
    invoke("assign", "unassigned", "--to", "merges", "-m", "what merges resolved", cwd=tmp_path)
    invoke("check", "--applied", cwd=tmp_path)


@pytest.mark.parametrize("seed", range(1, 7))
def test_small_forks(tmp_path, seed):
    _, _, patches = check(tmp_path, seed, 12, 4, "sha256" if seed % 3 == 0 else "sha1")
    assert credits(tmp_path, patches)["wrong"] == 0


@pytest.mark.parametrize("depth", [1, 4])
def test_a_shallow_clone(tmp_path, depth):
    RandomFork(tmp_path / "fork", 7, 10, 2)
    git(
        tmp_path, "clone", "-q", f"--depth={depth}", "--no-single-branch", (tmp_path / "fork").as_uri(), "cut"
    )
    result, patches = imported(tmp_path, "cut")
    assert [it["kind"] for it in result["warnings"]] == ["shallow"] and "unassigned" in patches
