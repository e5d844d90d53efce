"""A git source that has submodules, and a tree that is one."""

import time

import pytest
from support import SCALE, UPSTREAM, commit_all, git, read_files, run, write_files

from patchkit.tree.git_source import submodule_url

pytestmark = pytest.mark.thorough

FILE_ALLOWED = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
}


def submodule(folder, *args):
    return git(folder, "-c", "protocol.file.allow=always", "submodule", "-q", *args)


@pytest.fixture
def nested(empty):
    """upstream has deps/math, which has inner. Both have moved on since they were pinned."""
    for name in ("inner", "math"):
        commit_all(write_files(empty.root / name, {f"{name}.c": f"{name} 1\n"}))
    commit_all(empty.upstream)
    for parent, name, path in (("math", "inner", "inner"), ("upstream", "math", "deps/math")):
        submodule(empty.root / parent, "add", f"../{name}", path)
        commit_all(empty.root / parent)
        commit_all(write_files(empty.root / name, {f"{name}.c": "later\n"}))
    (empty.registry / "upstream.toml").unlink()
    return empty


def start(work, *args, **options):
    return work(
        "-r", "patches/lib", "init", "--source", "git+upstream@main", "--tree", "tree", *args, **options
    )


@pytest.mark.parametrize("subdir", ["", "deps", "deps/math/inner"])
def test_a_git_source_is_what_a_recursive_clone_has(nested, subdir):
    start(nested, "--subdir", subdir, env=FILE_ALLOWED)
    nested("apply")
    git(nested.root, "-c", "protocol.file.allow=always", "clone", "-q", "--recursive", "upstream", "clone")
    assert read_files(nested.tree) == read_files(nested.root / "clone" / subdir)
    assert (b"inner 1\n", False) in read_files(nested.tree).values()


def test_a_submodule_cannot_read_a_folder_unless_git_allows_it(nested):
    said = start(nested, status=3).err
    assert "cannot fetch the submodule deps/math" in said and "transport 'file' not allowed" in said
    assert not (nested.registry / "upstream.toml").exists()
    start(nested, "--subdir", "src")


def test_a_submodule_with_update_none_is_left_out(nested):
    git(nested.upstream, "config", "-f", ".gitmodules", "submodule.deps/math.update", "none")
    commit_all(nested.upstream)
    start(nested)
    nested("apply")
    assert read_files(nested.tree).keys() == {*UPSTREAM, ".gitmodules"}


@pytest.mark.parametrize("url", ["./c", "../c.git", "../../x/c", ".././c"])
@pytest.mark.parametrize("parent", ["https://example.com/a/b.git", "git@example.com:a/b/", "/srv/a/b"])
def test_a_relative_url_is_read_as_git_reads_it(tmp_path, parent, url):
    write_files(tmp_path, {".gitmodules": f'[submodule "m"]\npath = m\nurl = {url}\n'})
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{commit_all(tmp_path)},m")
    git(tmp_path, "remote", "add", "origin", parent)
    submodule(tmp_path, "init")  # it only writes the URL down
    assert submodule_url(parent, url) == git(tmp_path, "config", "submodule.m.url")


@pytest.fixture
def app(work):
    """The tree is a submodule and its own upstream. Upstream has one more commit."""
    commit_all(work.upstream)
    work.configure("")
    git(work.root, "init", "-q")
    submodule(work.root, "add", work.upstream, "tree")
    git(work.root, "commit", "-qm", "app")
    work.newer = commit_all(write_files(work.upstream, {"src/scale.c": "// newer\n" + SCALE}))
    git(work.tree, "fetch", "-q")
    work("apply")
    return work


def test_the_state_does_not_show_as_untracked(app):
    assert git(app.tree, "status", "--porcelain").split() == ["M", "src/scale.c", "M", "src/scale.h"]
    app("revert")
    assert git(app.tree, "status", "--porcelain") == ""


def test_a_pin_that_a_teammate_moved(app):
    for _ in range(2):  # an idle `apply` is remembered
        time.sleep(0.1)
        run("apply", cwd=app.root)
    git(app.root, "update-index", "--cacheinfo", f"160000,{app.newer},tree")
    git(app.root, "commit", "-qm", "what a pull brings")
    for command in (["apply"], ["check"], ["apply", "--into", "copy"]):
        assert f"but its pin is {app.newer[:12]}" in run(*command, cwd=app.root, status=1).err
    app("revert")
    submodule(app.root, "update")
    app("apply")
    assert app.read().startswith("// newer") and "3.0f" in app.read()
    app("check", "--applied", "--strict")


def test_a_commit_that_is_being_tried_is_only_a_warning(app):
    app("revert")
    git(app.tree, "checkout", "-q", app.newer)
    assert "warning: the submodule tree is at" in app("apply").err
    app("check")
    app("check", "--strict", status=1)
    git(app.root, "add", "tree")
    app("check", "--strict")
