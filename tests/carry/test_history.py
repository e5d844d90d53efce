"""`bump` names the upstream commit behind each conflict and each merged hunk."""

import random
import shutil

import pytest
from support import SCALE, UPSTREAM, Workspace, commit_all, edit, git, read_files, write_files

from patchkit.branches import upstream_history

pytestmark = pytest.mark.thorough


class Upstream:
    """A clone whose first commit is the workspace's upstream."""

    def __init__(self, work, files=UPSTREAM, *options):
        self.work, self.folder = work, write_files(work.root / "clone", files)
        self.first = commit_all(self.folder, "first", *options)

    def change(self, subject, old, new, path="src/scale.c"):
        text = (self.folder / path).read_text()
        assert old in text
        return commit_all(write_files(self.folder, {path: text.replace(old, new)}), subject)

    def move(self, old, new):
        git(self.folder, "mv", old, new)
        return commit_all(self.folder, f"move to {new}")

    def release(self, inside=""):
        shutil.copytree(self.folder, self.work.root / "new" / inside, ignore=lambda *_: [".git"])
        return "new"

    def named(self, *options, to="git+clone@main", status=1):
        result = self.work("bump", "--to", to, *options, "--dry-run", "--json", status=status).json
        assert "warnings" not in result
        return {(it["patch"], it["outcome"], it["subject"]) for it in result["hunks"] if it["commit"]}


@pytest.fixture
def upstream(work):
    upstream = Upstream(work)
    upstream.change("include more", "#include", "#include <math.h>\n#include")
    upstream.merging = upstream.change("shift by a half", "1.0f", "0.5f")
    upstream.breaking = upstream.change("name the factor", "2.0f", "TWO")
    upstream.change("rename the factor", "TWO", "FACTOR")
    return upstream


NAMED = {("triple", "conflict", "name the factor"), ("half", "review", "shift by a half")}


def test_the_summary_and_the_details_name_the_commits(work, upstream):
    before = read_files(upstream.folder, skip=())
    out = work("bump", "--to", "git+clone@main", "--accept", "half", status=1).out
    breaking = f"{upstream.breaking[:9]} name the factor"
    assert out.startswith(f"2 patches: 1 in conflict, 1 carried\n  triple  scale.c:4  {breaking}\n\n")
    assert f"\nmerged: half: {upstream.merging[:9]} shift by a half\n" in out
    assert f"these lines\n  upstream's commit: {breaking}\n  old upstream:" in out
    hunks = work("bump", "--to", "git+clone@main", "--park", "--json", status=1).json["hunks"]
    assert [it["commit"] for it in hunks] == [upstream.merging, None, upstream.breaking]
    assert read_files(upstream.folder, skip=()) == before


def test_releases_are_found_by_their_files(work, upstream):
    new = upstream.release("vendor/lib")
    upstream.change("after the release", "FACTOR", "2.0f * ONE")
    assert upstream.named("--subdir", "vendor/lib", to=new) == set()
    assert upstream.named("--subdir", "vendor/lib", "--history", "clone", to=new) == NAMED


def test_a_file_that_the_package_altered_does_not_hide_the_others(work, upstream):
    (work.root / upstream.release() / "src/scale.h").write_text("// repackaged\n")
    result = work("bump", "--to", "new", "--history", "clone", "--json", status=1).json
    assert [it["commit"] for it in result["hunks"]] == [upstream.merging, None, upstream.breaking]
    assert "no history of src/scale.h from" in result["warnings"][0]["message"]


def test_a_url_is_fetched_only_as_deep_as_needed_and_once(work, upstream, monkeypatch):
    monkeypatch.setattr(upstream_history, "_DEPTHS", (2, 5, 100))
    spec = f"git+{upstream.folder.as_uri()}@main"
    err = work("bump", "--to", spec, status=1).err
    assert "up to 5 commits" in err and "up to 100" not in err
    assert "up to" not in work("bump", "--to", spec, status=1).err
    assert upstream.named(to=spec) == NAMED


def test_history_that_is_missing_stops_nothing(work, upstream):
    git(work.root, "clone", "-q", "--depth=2", upstream.folder.as_uri(), "cut")
    assert "not a git repository" in work("bump", "--to", "upstream", "--history", "upstream", status=2).err
    result = work("bump", "--to", upstream.release(), "--history", "cut", "--park", "--json", status=1).json
    assert result["written"] and [it["kind"] for it in result["warnings"]] == ["history"]
    assert {it["commit"] for it in result["hunks"]} == {None}


def test_a_commit_is_found_in_a_merged_branch_and_between_renames(work):
    upstream = Upstream(work, UPSTREAM, "--object-format=sha256")
    upstream.move("src/scale.c", "src/between.c")
    git(upstream.folder, "checkout", "-q", "-b", "topic")
    upstream.change("shift by a half", "1.0f", "0.5f", "src/between.c")
    upstream.change("name the factor", "2.0f", "TWO", "src/between.c")
    git(upstream.folder, "checkout", "-q", "main")
    upstream.change("words", "things", "floats", "README")
    git(upstream.folder, "merge", "-q", "--no-edit", "topic")
    upstream.move("src/between.c", "src/last.c")
    assert upstream.named() == NAMED


def test_hunks_on_whole_files_and_on_other_patches(work):
    write_files(work.registry, {"files/new.c": "int ours;\n"})
    work.patch("files", {"file": "new.c", "content": "files/new.c"}, {"file": "README", "executable": True})
    work.patch("louder", edit("3.0f", "4.0f"), requires=["triple"])
    upstream = Upstream(work)
    commit_all(write_files(upstream.folder, {"new.c": "int theirs;\n"}), "add a file")
    (upstream.folder / "README").chmod(0o755)
    commit_all(upstream.folder, "set the mode")
    upstream.change("three", "2.0f", "3.0f")
    upstream.change("four", "3.0f", "4.0f")
    (upstream.folder / "src/scale.h").unlink()
    commit_all(upstream.folder, "drop the header")
    assert upstream.named() == {
        *(("files", "conflict", "add a file"), ("files", "merged", "set the mode")),
        *(("triple", "merged", "three"), ("louder", "merged", "four")),
        ("half", "conflict", "drop the header"),
    }


@pytest.mark.parametrize("seed", range(2))
def test_each_of_many_patches_gets_its_own_commit_and_one_line(tmp_path, seed):
    rng = random.Random(seed)
    files = {"a.c": SCALE + "".join(f"int f{n}(void) {{\n    return old{n}();\n}}\n\n" for n in range(24))}
    work = Workspace(tmp_path, files)
    upstream, expected = Upstream(work, files), set()
    for number in rng.sample(range(24), 24):
        if number % 2:
            work.patch(f"p{number}", edit(f"old{number}(", f"ours{number}(", "a.c"))
        word = rng.choice(["ours", "theirs"])
        upstream.change(f"change {number}", f"old{number}(", f"{word}{number}(", "a.c")
        outcome = "merged" if word == "ours" else "conflict"
        expected |= {(f"p{number}", outcome, f"change {number}")} if number % 2 else set()
    assert upstream.named() == expected
    _, *rows = work("bump", "--to", upstream.release(), status=1).out.partition("\n\n")[0].splitlines()
    assert sorted(row.split()[0] for row in rows) == sorted(it[0] for it in expected if it[1] == "conflict")
