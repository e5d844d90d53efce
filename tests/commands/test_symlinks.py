"""Hunks that make links."""

import os

import pytest
from carry.releasing import release, toml
from support import UPSTREAM, Workspace, commit_all, git, write_files


@pytest.fixture
def linked(empty):
    empty("apply")
    empty("capture", "link", "-m", "lib: link", "--run", "ln -s ../README src/README && ln -sf src README.d")
    return empty


def test_a_link_is_captured_changed_and_reverted(linked):
    assert toml(linked, "link")["hunk"][1] == {"file": "src/README", "symlink": "../README"}
    linked("capture", "link", "--run", "ln -sf scale.c src/README && ln -sf src/scale.h README")
    linked("capture", "plain", "-m", "lib: plain", "--run", "rm README.d && echo text > README.d")
    assert toml(linked, "plain")["requires"] == ["link"]
    linked("revert")
    assert linked.read("README") == UPSTREAM["README"] and not (linked.tree / "src/README").is_symlink()
    linked("apply")
    assert [os.readlink(linked.tree / it) for it in ("README", "src/README")] == ["src/scale.h", "scale.c"]
    assert linked.read("README.d") == "text\n"


def test_a_link_reaches_branches_and_exports(linked, tmp_path_factory):
    commit_all(clone := write_files(linked.root / "clone", UPSTREAM))
    linked("split", "clone")
    assert git(clone, "ls-tree", "link", "src/README").startswith("120000")
    linked("export", "out")
    other = Workspace(tmp_path_factory.mktemp("other"))
    other("import", linked.root / "out")
    assert toml(other, "link") == toml(linked, "link")


def test_a_link_follows_upstream(linked):
    new = release(linked)
    (new / "README.d").symlink_to("src")
    (new / "src/README").symlink_to("scale.h")
    assert linked("bump", "--to", new, "--park", "--json", status=1).json["totals"]["merged"] == 1
    linked("resolve", "link", status=None)
    linked("capture", "link", status=1)
    (linked.tree / "src/README.conflict").unlink()
    linked("capture", "link")
    linked("check", "--applied")
    assert os.readlink(linked.tree / "src/README") == "../README"


@pytest.mark.parametrize("target", ["../..", "/etc", "../.git/config", "a/../b", "", "C:/x", "..\\.."])
def test_a_target_stays_in_the_tree(empty, target):
    empty.patch("link", {"file": "src/link", "symlink": target})
    assert "the target" in empty("apply", status=2).err
    assert not empty.tree.exists()


def test_nothing_is_written_through_a_new_link(empty):
    empty.patch("link", {"file": "link", "symlink": "src"}, {"file": "link/inner", "symlink": ".."})
    empty("apply", status=1)
    empty.patch("link", {"file": "README", "symlink": "src"})
    assert "is in the way" in empty("apply", status=1).err
