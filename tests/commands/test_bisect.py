"""`bisect` on a real clone, with shell commands for tests."""

import random

import pytest
from support import SCALE, commit_all, git, read_files, write_files

import patchkit
from patchkit.core.bisection import first_changed

TEST = "grep -q 3.0f src/scale.c && ! grep -q broken README"


@pytest.mark.parametrize("seed", range(200))
def test_any_history_with_any_skips_keeps_the_culprit(seed):
    rng = random.Random(seed)
    parents, ancestors = {}, {"old": set()}
    for commit in map(str, range(rng.randint(1, 40))):
        parents[commit] = rng.choices([*ancestors][-4:], k=rng.choice((1, 1, 2)))
        ancestors[commit] = {commit}.union(*(ancestors[it] for it in parents[commit]))
    parents = {it: own for it, own in parents.items() if it in ancestors[commit]}
    culprit, tried = rng.choice([*parents]), []
    skipped = {it for it in parents if it != commit and rng.random() < 0.2 * (seed % 2)}

    def has_changed(it):
        tried.append(it)
        return None if it in skipped else culprit in ancestors[it]

    found = first_changed(parents, "old", has_changed)
    assert culprit in found and len({*found} - skipped) == 1 and len(tried) == len({*tried})
    assert skipped or (found == [culprit] and len(tried) <= 9)


@pytest.mark.parametrize("seed", range(200))
def test_with_any_outcomes_the_commit_differs_from_its_parent(seed):
    """Some branches begin before OLD."""
    rng, parents = random.Random(seed), {}
    for commit in map(str, range(rng.randint(0, 30))):
        parents[commit] = rng.choices(["base", "old", *parents][-4:], k=rng.choice((1, 1, 2)))
    parents["new"] = ["old", *[*parents][-1:]]
    changed = {it: rng.random() < 0.5 for it in ("base", *parents)} | {"old": False, "new": True}
    (found,) = first_changed(parents, "old", changed.get)
    assert changed[found] and not all(changed[it] for it in parents[found])


@pytest.fixture
def history(work):
    """Makes a clone in which each commit writes some files. Gives their ids, with upstream's first."""
    clone = write_files(
        work.root / "clone", {path: data for path, (data, _) in read_files(work.upstream).items()}
    )

    def make(*changes):
        steps = enumerate([{}, *changes])
        return [commit_all(write_files(clone, {"step": str(n), **files}), f"step {n}") for n, files in steps]

    return make


def bisect(work, commits, *words, test=TEST, status=0):
    range = f"{commits[0]}..{commits[-1]}"
    return work("bisect", "--history", "clone", range, "--test", test, "--json", *words, status=status).json


@pytest.mark.thorough
def test_it_finds_the_break_and_the_fix_with_the_patches_carried(work, history, monkeypatch):
    moved = {"src/scale.c": f"// new\n{SCALE}"}
    commits = history({}, moved, {"README": "broken"}, {}, {}, {"README": "mended"}, {})
    before = read_files(work.root / "clone", skip=())
    done = bisect(work, commits[:6])
    assert (done["commit"], done["subject"], done["patches"]) == (commits[3], "step 3", ["half", "triple"])
    assert [it["outcome"] for it in done["tried"][:2]] == ["pass", "wrong"]
    monkeypatch.chdir(work.root)
    assert patchkit.open().bisect(f"{commits[3]}..main", history="clone", test=TEST).commit == commits[6]
    assert read_files(work.root / "clone", skip=()) == before
    assert bisect(work, commits, status=1)["problems"][0]["message"] == "both ends give pass"


@pytest.mark.thorough
def test_it_skips_what_conflicts_or_does_not_build(work, history):
    work.configure('[source]\npath = "../../upstream"\n[verify]\nbuild = "! grep -q error README"\n')
    conflict = {"src/scale.c": SCALE.replace("+ 1.0f", "+ 9.0f")}
    commits = history({}, {"README": "error"}, {"README": "broken", **conflict}, {"src/scale.c": SCALE}, {})
    done = bisect(work, commits, status=3)
    assert (done["commit"], done["candidates"]) == (None, commits[2:5])
    assert bisect(work, commits, "--without", "half", status=3)["candidates"] == commits[2:4]
    assert "half cannot be carried" in bisect(work, commits[:4], status=3)["problems"][0]["message"]


@pytest.mark.thorough
def test_a_flaky_test_blames_no_commit(work, history):
    commits, runs = history({"README": "broken"}), work.root / "runs"
    test = f"echo >> '{runs}'; {TEST} && test $(wc -l < '{runs}') = 1"
    assert bisect(work, commits, test=test, status=3)["problems"][0]["kind"] == "flaky"


@pytest.mark.thorough
def test_a_branch_from_before_the_range_is_not_blamed(work, history):
    base, old = history({"README": "broken"})
    git(clone := work.root / "clone", "checkout", "-qb", "side", base)
    for text in "1234":
        commit_all(write_files(clone, {"other": text}))
    git(clone, "checkout", "-q", "main")
    git(clone, "merge", "-qm", "merge", "side")
    fix = commit_all(write_files(clone, {"README": "mended"}))
    assert bisect(work, [old, fix])["commit"] == fix


@pytest.mark.thorough
@pytest.mark.parametrize("first", ["sh run.sh", "{ test -e run.sh || exit 125; }", "./run.sh"])
def test_a_commit_at_which_the_test_cannot_run_is_skipped(work, history, first):
    clone = work.root / "clone"
    (script := write_files(clone, {"run.sh": "#!/bin/sh\n"}) / "run.sh").chmod(0o755)
    commits = history()
    for old, new in (script, clone / "moved"), (clone / "moved", script):
        old.rename(new)
        commits.append(commit_all(clone))
    commits.append(commit_all(write_files(clone, {"README": "broken"})))
    done = bisect(work, commits, test=f"{first} && {TEST}")
    assert done["commit"] == commits[3] and "skipped" in [it["outcome"] for it in done["tried"]]


@pytest.mark.thorough
def test_submodules_are_read_from_the_clone(work, history):
    history()
    clone, commits = work.root / "clone", []
    for text in ("good", "still good", "bad"):
        commit_all(write_files(clone / "lib", {"value": text}))
        commits.append(commit_all(clone))
    assert bisect(work, commits, test="grep -q good lib/value")["commit"] == commits[2]
    (clone / "lib").rename(work.root / "away")
    assert "lacks its lib" in bisect(work, commits, status=3)["problems"][0]["message"]


def test_bad_input(work, history):
    commits = history({})
    assert "not an ancestor" in bisect(work, commits[::-1], status=2)["problems"][0]["message"]
    assert "no commit" in bisect(work, ["absent", "main"], status=2)["problems"][0]["message"]
    assert "either --case" in work("bisect", "--history", "clone", "a..b", status=2).err
    assert "a range" in work("bisect", "--history", "clone", "main", "--test", "true", status=2).err
    git(work.root / "clone", "rm", "-rq", ".")
    others = [commit_all(write_files(work.root / "clone", {"other": text})) for text in "12"]
    assert "none of upstream's files" in bisect(work, others, status=2)["problems"][0]["message"]
