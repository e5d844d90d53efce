import re

import pytest
from killing import stopped_at_each_write
from support import SCALE, UPSTREAM, commit_all, edit, git, read_files, run, write_files


@pytest.fixture
def clone(tmp_path):
    commit_all(write_files(tmp_path / "clone", UPSTREAM))
    return tmp_path / "clone"


def branches(repository):
    rows = git(repository, "for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads")
    return dict(row.split() for row in rows.splitlines())


def text_on(repository, branch, path="src/scale.c"):
    return git(repository, "show", f"{branch}:{path}") + "\n"


def review(clone, branch):
    git(clone, "switch", "-q", branch)
    write_files(clone, {"README": "Reviewed.\n"})
    commit = commit_all(clone, "review")
    git(clone, "switch", "-q", "main")
    return commit


def test_each_patch_is_one_commit_on_head(work, clone):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), body="Why.\n\n# not a comment\n", author="A B <a@b.org>")
    out = work("split", "clone").out
    assert re.sub(r"\b[0-9a-f]{9}\b", "ID_______", out) == (
        "branch    commit              hunks    on top of\n"
        "half      ID_______  created  2\n"
        "triple    ID_______  created  1\n"
        "in clone, from ID_______\n"
        "3/3 hunks assigned to 2 branches\n"
    )
    assert text_on(clone, "triple") == SCALE.replace("2.0f", "3.0f")
    assert git(clone, "log", "--format=%an <%ae>|%cn|%B", "main..triple") == (
        "A B <a@b.org>|Test|lib: triple\n\nWhy.\n\n# not a comment"
    )
    assert git(clone, "rev-parse", "half^") == git(clone, "rev-parse", "main")
    git(clone, "fsck", "--strict")


def test_a_dirty_checkout_its_index_and_head_are_left_alone(work, clone):
    write_files(clone, {"src/scale.c": "staged\n", "new": "untracked\n"})
    git(clone, "add", "src")
    write_files(clone, {"README": "unstaged\n"})
    before = read_files(clone), (clone / ".git/index").read_bytes(), (clone / ".git/HEAD").read_bytes()
    work("split", "clone")
    assert (
        read_files(clone),
        *((clone / ".git" / name).read_bytes() for name in ("index", "HEAD")),
    ) == before
    assert git(clone, "diff", "--name-only", "main", "triple") == "src/scale.c"
    assert text_on(clone, "triple") == SCALE.replace("2.0f", "3.0f")


def test_only_changed_branches_get_new_commits(work, clone):
    work.patch("both", edit("Scales", "Scales up", "README"), requires=["half", "triple"])
    work(
        "split",
        "clone",
        env={"GIT_COMMITTER_DATE": "2030-01-01T00:00", "GIT_AUTHOR_DATE": "2030-01-01T00:00"},
    )
    first = branches(clone)
    assert {row["action"] for row in work("split", "clone", "--json").json["branches"]} == {"unchanged"}
    assert branches(clone) == first
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    work("split", "clone")
    assert {name for name, id in branches(clone).items() if id != first[name]} == {"triple", "both"}


def test_stacks_and_merges(work, clone):
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple"])
    work.patch("top", edit("Scales", "Scales up", "README"), requires=["half", "more", "triple"])
    work("split", "clone")
    tips = branches(clone)
    assert git(clone, "rev-parse", "more^") == tips["triple"]
    assert git(clone, "rev-parse", "top^^@").split() == [tips["half"], tips["more"]]
    assert git(clone, "diff", "--name-only", "top^", "top") == "README"
    work("apply")
    git(clone, "switch", "-q", "top")
    assert read_files(clone) == read_files(work.tree)


def test_every_kind_of_hunk_reaches_the_branch(empty, clone):
    write_files(empty.registry, {"files/blob": b"\0\xff\r\n"})
    empty.patch(
        "kinds",
        {"file": 'dir é/a "b".bin', "content": "files/blob"},
        {"file": "src/scale.h", "rename": "include/scale.h"},
        {"file": "README", "executable": True},
    )
    empty("apply")
    empty("split", "clone")
    git(clone, "switch", "-q", "kinds")
    assert read_files(clone) == read_files(empty.tree)


def test_statuses(work, clone):
    work.patch("ours", edit("Scales", "We scale", "README"), status="local", reason="branding")
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="backport")
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple", "old"])
    work.patch("old", status="merged")
    assert work("split", "clone").out.endswith("3/3 hunks assigned to 2 branches\n")
    assert set(branches(clone)) == {"main", "half", "more"}
    assert git(clone, "log", "--format=%s", "main..more").splitlines() == ["lib: more", "lib: triple"]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("unassigned", {}, "belongs to no patch"),
        ("more", {}, "anchor not found"),
    ],
)
def test_findings_move_nothing(work, clone, name, keys, message):
    work.patch("more", edit("things", "more", "README"), requires=["triple"])
    work.patch(name, edit("Scales" if name != "more" else "absent", "Grows", "README"), **keys)
    assert message in work("split", "clone", status=1).err
    assert set(branches(clone)) == {"main"}


def test_a_patch_that_requires_a_local_one_stops_only_its_own_branch_and_those_above(work, clone):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), status="local", reason="ours")
    work.patch("more", edit("* 3.0f", "* 4.0f"), requires=["triple"])
    work.patch("most", edit("* 4.0f", "* 5.0f"), requires=["more"])
    assert "more requires triple, which is local" in work("split", "clone", "--only", "more", status=1).err
    assert set(branches(clone)) == {"main"}
    done = work("split", "clone", "--json", status=1).json
    assert set(branches(clone)) == {"main", "half"} and [it["branch"] for it in done["branches"]] == ["half"]
    assert [it["patches"] for it in done["problems"]] == [["more", "triple"], ["most", "triple"]]
    assert {"patch": "most", "reason": "it requires triple"} in done["skipped"]


def test_no_branch_is_no_success(empty, clone):
    assert "no patch is on its way upstream" in empty("split", "clone", status=1).err


def test_marker_prefix_and_map(work, tmp_path):
    work.configure(
        'marker = "myapp: "\n[source]\npath = "../../upstream"\n'
        '[split]\nprefix = "pr/"\nmap = { "src/" = "lib/" }'
    )
    work.patch("triple", edit("* 2.0f;", "* 3.0f; // myapp: louder"))
    moved = {path.replace("src/", "lib/"): text for path, text in UPSTREAM.items()}
    commit_all(clone := write_files(tmp_path / "clone", moved))
    work("split", "clone")
    assert text_on(clone, "pr/triple", "lib/scale.c") == SCALE.replace("2.0f;", "3.0f; // louder")
    assert git(clone, "diff", "--name-only", "main", "pr/triple") == "lib/scale.c"


def test_review_commits_stop_every_branch_until_forced(work, clone):
    work("split", "clone")
    review(clone, "half")
    before = branches(clone)
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    assert "patchkit import --branch clone half" in work("split", "clone", status=1).err
    assert branches(clone) == before
    work("split", "clone", "--force")
    assert text_on(clone, "half", "README") == UPSTREAM["README"]
    assert before["half"] in git(clone, "reflog", "--format=%H", "half")


def test_somebody_elses_branch_of_that_name_is_kept(work, clone):
    git(clone, "branch", "half")
    assert "holds commits that split did not write" in work("split", "clone", status=1).err
    git(clone, "branch", "-m", "half", "half/old")
    assert "cannot have a branch half beside the branch half/old" in work("split", "clone", status=1).err


def test_a_checked_out_branch_is_refused_even_with_force(work, clone):
    work("split", "clone")
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    git(clone, "worktree", "add", "-q", "../other", "triple")
    assert "triple is checked out in" in work("split", "clone", "--force", status=1).err
    assert "HEAD is no base" in work("split", "other", status=1).err
    git(clone, "switch", "-q", "--detach", "half")
    assert "HEAD is no base" in work("split", "clone", status=1).err


@pytest.mark.parametrize(
    "kind", ["--depth=1", "--filter=blob:none", "--bare", "sha256", "worktree", "sparse"]
)
def test_kinds_of_clone(work, tmp_path, kind):
    origin, clone = write_files(tmp_path / "origin", {"first": "1"}), tmp_path / "clone"
    commit_all(origin, "first", *["--object-format=sha256"] * (kind == "sha256"))
    commit_all(write_files(origin, UPSTREAM | {"src/scale.c": "// newer\n" + SCALE}))
    git(origin, "config", "uploadpack.allowFilter", "true")
    if kind == "worktree":
        git(origin, "worktree", "add", "-q", "--detach", clone)
    else:
        git(tmp_path, "clone", "-q", *[kind] * kind.startswith("--"), origin.as_uri(), clone)
    if kind == "sparse":
        git(clone, "sparse-checkout", "set", "--sparse-index", "none")
    work("split", "clone", "--run", "grep -q newer src/scale.c")
    assert text_on(clone, "triple") == "// newer\n" + SCALE.replace("2.0f", "3.0f")
    assert git(clone, "rev-parse", "triple^") == git(clone, "rev-parse", "HEAD")


def test_one_merged_pull_request_does_not_stop_the_others(work, clone):
    work.patch("more", edit("* 3.0f", "* 3.5f"), requires=["triple"])
    commit_all(write_files(clone, {"src/scale.c": SCALE.replace("2.0f", "3.0f")}), "squashed")
    assert "skipped triple: the base has it already" in work("split", "clone").out
    assert set(branches(clone)) == {"main", "half", "more"}
    assert git(clone, "rev-parse", "more^") == branches(clone)["main"]


def test_a_conflict_on_the_base_and_only(work, clone):
    commit_all(write_files(clone, {"src/scale.c": SCALE.replace("x * 2.0f", "ldexpf(x, 1)")}))
    assert "triple: conflict in src/scale.c" in work("split", "clone", status=1).err
    assert set(branches(clone)) == {"main"}
    work("split", "clone", "--only", "half")
    work("split", "clone", "--onto", "main^", "--only", "triple")
    assert set(branches(clone)) == {"main", "half", "triple"}


def test_a_new_file_never_replaces_a_submodule(empty, clone):
    git(clone, "update-index", "--add", "--cacheinfo", f"160000,{git(clone, 'rev-parse', 'HEAD')},sub")
    git(clone, "commit", "-qm", "submodule")
    write_files(empty.registry, {"files/new": "new\n"})
    empty.patch("new", {"file": "sub/new", "content": "files/new"})
    assert "sub is in the way" in empty("split", "clone", status=1).err


def test_a_file_takes_the_place_of_a_folder_only_if_the_patch_empties_it(empty, clone):
    empty("capture", "flat", "-m", "flat", "--run", "rm -r src; echo flat > src")
    empty("split", "clone")
    assert text_on(clone, "flat", "src") == "flat\n"
    commit_all(write_files(clone, {"src/z.c": "new upstream\n"}), "more")
    assert "cannot make src: src/z.c is in the way" in empty("split", "clone", status=1).err


def test_run_reports_each_branch_and_leaves_no_worktree(work, clone):
    done = run(
        "split", "clone", "--json", "--run", "echo noise; grep -q 3.0f src/*.c", cwd=work.root, status=1
    )
    assert {row["branch"]: row["run"] for row in done.json["branches"]} == {"half": 1, "triple": 0}
    assert len(git(clone, "worktree", "list").splitlines()) == 1


def test_a_dry_run_writes_nothing_and_names_the_same_commits(work, clone):
    env = {"GIT_AUTHOR_DATE": "2030-01-01T00:00"}
    before = read_files(clone, skip=())
    planned = work("split", "clone", "--dry-run", "--json", env=env).json["branches"]
    assert read_files(clone, skip=()) == before
    assert work("split", "clone", "--json", env=env).json["branches"] == planned


def test_without_a_clone_or_an_identity(work, monkeypatch):
    for variable in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{variable}", "")
    first = work("split", "--json").json
    assert text_on(first["repository"], "triple") == SCALE.replace("2.0f", "3.0f")
    assert work("split", "--json").json["base"] == first["base"]
    (work.upstream / "README").unlink()
    work("split")
    assert "README" not in git(first["repository"], "ls-tree", "triple")


def test_inside_a_hook_of_another_repository(work, clone):
    commit_all(work.upstream)
    work("split", "clone", env={"GIT_DIR": str(work.upstream / ".git"), "GIT_INDEX_FILE": "absent"})
    assert "half" in branches(clone) and "half" not in branches(work.upstream)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["clone", "--run", ""], "is empty"),
        (["absent"], "not a git repository"),
        (["clone/src"], "only a folder inside one"),
        (["clone", "--onto", "--output=stolen"], "has no commit '--output=stolen'"),
        (["clone", "--only", "tripel"], "did you mean 'triple'?"),
    ],
)
def test_bad_usage(work, clone, args, message):
    assert message in work("split", *args, status=2).err


@pytest.mark.thorough
def test_killed_at_each_step(work, clone):
    work("split", "clone")
    before = branches(clone)
    work.patch("triple", edit("* 2.0f", "* 4.0f"))
    work.patch("more", edit("Scales", "Grows", "README"))
    for _ in stopped_at_each_write(work.root, "split", "clone"):
        moved = {name for name, id in branches(clone).items() if before.get(name) != id}
        assert moved in (set(), {"triple", "more"})
        work("split", "clone")
        assert text_on(clone, "triple") == SCALE.replace("2.0f", "4.0f")
