import os
import random
import shutil
import subprocess
from dataclasses import replace

import pytest
from random_edits import random_series, write_tree
from support import Workspace, commit_all, edit, git, read_files, write_files

from patchkit.registry.load import load_registry
from patchkit.registry.save import save

needs_quilt = pytest.mark.skipif(not shutil.which("quilt"), reason="it needs quilt: install Debian's quilt")

AWKWARD = "From the start:\n---\n--- a/x\n+++ b/x\n@@ -1 +1 @@\ndiff -u\nIndex: x\n>From x\n\nSubject: é\n"


def by_git_am(work):
    commit_all(clone := shutil.copytree(work.upstream, work.root / "am"))
    git(clone, "am", *sorted((work.root / "out").glob("*.patch")))
    return read_files(clone)


def by_quilt(work):
    folder = shutil.copytree(work.upstream, work.root / "quilt")
    env = os.environ | {"QUILT_PATCHES": str(work.root / "out")}
    done = subprocess.run(["quilt", "--quiltrc=-", "push", "-a"], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return read_files(folder, skip=[".pc"])


def by_import(work):
    other = Workspace(work.root / "other", {}, f'[source]\npath = "{work.upstream}"\n')
    other("import", work.root / "out")
    other("apply")
    return read_files(other.tree)


READERS = [by_git_am, pytest.param(by_quilt, marks=needs_quilt), by_import]


@pytest.fixture
def varied(work):
    words = {
        "body": AWKWARD,
        "author": "Zoë, Jr. <z@example.com>",
        "subject": "lib: déjà " + "vu " * 40 + "!",
    }
    work.patch("triple", edit("* 2.0f", "* 3.0f"), **words, status="submitted", pr="https://example.com/1")
    work.patch(
        "four", edit("3.0f", "4.0f"), requires=["triple"], author="No Address", cases=["a"], ops=["ADD"]
    )
    work.patch("ours", edit("Scales", "Weighs", "README"), status="local", reason="a brand", speed=True)
    script = r"mv src/scale.h 'src/é x.h'; chmod +x README; rm .gitignore; printf 'a\0b' > bin; : > empty"
    work("capture", "files", "-m", "files", "--run", script + r"; printf 'a\r\nb' > dos")
    return work


@pytest.mark.parametrize("reader", READERS)
def test_each_tool_makes_the_tree_that_apply_makes(varied, reader):
    varied("export", "out")
    varied("apply")
    assert reader(varied) == read_files(varied.tree)


def test_import_gets_back_all_that_a_patch_says(varied):
    varied("export", "out")
    by_import(varied)
    ours, theirs = (
        {name: replace(patch, hunks=()) for name, patch in load_registry(folder).patches.items()}
        for folder in (varied.registry, varied.root / "other/patches/lib")
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "line",
    ["Binary files a and b differ", "Files a and b differ", "Submodule x abc..def", "Only in a: b"],
)
def test_a_body_may_quote_what_diff_prints(empty, line):
    empty.patch("triple", edit("* 2.0f", "* 3.0f"), body=f"{line}\n")
    empty("export", "out")
    (empty.registry / "triple.toml").unlink()
    assert empty("import", "out").err == ""
    assert load_registry(empty.registry).patches["triple"].body == f"{line}\n"


@pytest.mark.parametrize("author", ["Jürgen <jürgen@example.org>", "Zoe <zoe@bücher.example>"])
def test_an_address_with_accents_reaches_every_reader(empty, author):
    empty.patch("triple", edit("* 2.0f", "* 3.0f"), author=author)
    empty("export", "out")
    by_git_am(empty)
    by_import(empty)
    empty("split", "am", "--onto", "HEAD~")
    for commit in ("main", "triple"):
        assert git(empty.root / "am", "log", "-1", "--format=%an <%ae>", commit) == author
    assert load_registry(empty.root / "other/patches/lib").patches["triple"].author == author


def check_random_registry(root, seed, readers):
    plan, _ = random_series(random.Random(seed))
    work = Workspace(root, {})
    write_tree(work.upstream, plan.upstream)
    save(load_registry(work.registry), plan.applied)
    work("export", "out")
    work("apply")
    for reader in readers:
        assert reader(work) == read_files(work.tree), reader.__name__


@pytest.mark.thorough
@needs_quilt
@pytest.mark.parametrize("seed", range(8))
def test_random_registries(tmp_path, seed):
    check_random_registry(tmp_path, seed, [by_git_am, by_quilt, by_import])


def test_exporting_again_replaces_only_what_export_wrote(work):
    assert work("export", "out").out == "0001-half.patch\n0002-triple.patch\nexported 2 patches to out\n"
    (work.registry / "half.toml").unlink()
    work("export", "out")
    assert sorted(read_files(work.root / "out")) == ["0001-triple.patch", "series"]
    write_files(work.root / "out", {"0001-triple.patch": "edited"})
    assert "has been edited" in work("export", "out", status=1).err
    work("export", "out", "--force")


def test_nothing_to_export_is_a_finding(empty):
    empty.patch("old", edit("gone", "x"), parked={"reason": "r", "base": "../../upstream"})
    assert "left out old, which is parked" in empty("export", "out", status=1).err


def test_upstream_is_not_written_to(work):
    assert "inside upstream's folder" in work("export", "upstream/out", status=2).err


@pytest.mark.parametrize(
    "numbers", [("0010", "0020", "0030"), ("1", "2", "10"), ("v2-0001", "v2-0002", "v2-0003")]
)
def test_an_imported_series_keeps_its_order_and_is_numbered_once(empty, numbers):
    steps = [("z", "README", "Scales", "Grows"), ("y", "README", "Grows", "Weighs"), ("x", "new", "", "New")]
    for number, (name, path, old, new) in zip(numbers, steps, strict=True):
        hunk = f"@@ -1 +1 @@\n-{old} things.\n" if old else "@@ -0,0 +1 @@\n"
        diff = f"--- a/{path}\n+++ b/{path}\n{hunk}+{new} things.\n"
        write_files(empty.root, {f"in/{number}-{name}.patch": diff})
    empty("import", "in")
    empty("export", "out")
    assert (empty.root / "out/series").read_text() == "0001-z.patch\n0002-y.patch\n0003-x.patch\n"
    empty("apply")
    assert by_import(empty) == read_files(empty.tree)


def test_a_number_that_is_part_of_a_name_stays(work):
    work.patch("64-bit", edit("Scales", "Weighs", "README"))
    assert work("export", "out").out.startswith("0001-64-bit.patch\n0002-half.patch\n")
