"""Forks that take another repository in, whose commits name their files from its own top."""

import pytest
from forks.forking import files_in
from support import commit_all, git, write_files

from patchkit.core.fork.subtree import subtree_folder

pytestmark = pytest.mark.thorough
LIBRARY = {
    "README": "A library.\n",
    "src/add.c": "int add(int a) {\n    return a + 1;\n}\n",
    "old.c": "old\n",
}


@pytest.fixture
def library(fork):
    folder = write_files(fork.work.root / "library", LIBRARY)
    commit_all(folder, "Begin")
    return folder


def take_in(fork, squash=False):
    fork.git("checkout", "-q", "fork")
    fork.git("fetch", "-q", "../library", "main")
    commit = fork.git("commit-tree", "-m", "Squashed", "FETCH_HEAD^{tree}") if squash else "FETCH_HEAD"
    fork.git("merge", "-q", "-sours", "--no-commit", "--allow-unrelated-histories", commit)
    fork.git("read-tree", "--prefix=deps/lib/", "-u", commit)
    fork.git("commit", "-qm", "Take the library in")


def pin(fork, library):
    """Upstream has the library as a submodule, and its folder is a checkout with the submodule's files."""
    fork.git("update-index", "--add", "--cacheinfo", f"160000,{git(library, 'rev-parse', 'HEAD')},deps/lib")
    fork.git("commit", "-qm", "Use the library")
    fork.git("checkout", "-qB", "fork")
    write_files(fork.work.upstream / "deps/lib", LIBRARY)


def unpin(fork):
    fork.git("update-index", "--force-remove", "deps/lib")
    fork.git("commit", "-qm", "Drop the submodule")


def files_by_patch(fork, result):
    fork.work("apply")
    assert files_in(fork.work.tree) == files_in(fork.folder)
    return {it["name"]: it["files"] for it in result.json["patches"]}


@pytest.mark.parametrize("squash", [False, True])
def test_a_subtrees_commits_change_its_folder(fork, library, squash):
    take_in(fork, squash)
    fork.commit("Two", "a + 1", "a + 2", "deps/lib/src/add.c")
    assert files_by_patch(fork, fork.run("--json")) == {
        "squashed" if squash else "begin": sorted(f"deps/lib/{path}" for path in LIBRARY),
        "two": ["deps/lib/src/add.c"],
    }


def test_so_do_those_that_are_pulled_later(fork, library):
    take_in(fork)
    commit_all(write_files(library, {"README": "A small library.\n"}), "Small")
    fork.git("pull", "-q", "--no-rebase", "--no-edit", "-Xsubtree=deps/lib", "../library", "main")
    assert files_by_patch(fork, fork.run("--json"))["small"] == ["deps/lib/README"]


def test_a_submodule_whose_files_upstream_has_gives_only_what_changed(fork, library):
    pin(fork, library)
    (library / "old.c").unlink()
    commit_all(write_files(library, {"README": "A small library.\n"}), "Small")
    unpin(fork)
    take_in(fork)
    result = fork.work("import", "--fork", "clone", "main..fork", "--json")
    assert files_by_patch(fork, result) == {
        "drop-the-submodule": ["deps/lib/old.c"],
        "small": ["deps/lib/README"],
    }


def test_a_dropped_submodule_takes_its_files_along(fork, library):
    pin(fork, library)
    unpin(fork)
    result = fork.work("import", "--fork", "clone", "main..fork", "--json")
    assert len(files_by_patch(fork, result)["drop-the-submodule"]) == len(LIBRARY)


def test_a_moved_submodule_is_refused_if_the_tree_would_keep_its_old_files(fork, library):
    pin(fork, library)
    commit_all(write_files(library, {"README": "A small library.\n"}), "Small")
    pin(fork, library)
    assert (
        "moves the submodule deps/lib" in fork.work("import", "--fork", "clone", "main..fork", status=2).err
    )


def test_files_that_were_only_renamed_are_no_subtree():
    parent = {"README": 1, "a.c": 2, "b.c": 3}
    assert subtree_folder(parent, {"README": 1, "src/a.c": 2, "src/b.c": 3}) == ""
    assert subtree_folder(parent, {"README": 9, "lib/README": 1, "lib/a.c": 2, "lib/b.c": 4}) == "lib/"
