"""Git as other people have it: old, or hardened."""

import os
import shutil

import pytest
from support import commit_all, git, write_files


@pytest.fixture
def bare(work, monkeypatch):
    commit_all(work.upstream)
    git(work.root, "clone", "-q", "--bare", "upstream", "bare.git")
    write_files(work.root, {"gitconfig": "[safe]\nbareRepository = explicit\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(work.root / "gitconfig"))
    return work.root / "bare.git"


@pytest.mark.parametrize("is_short", [False, True])
def test_a_git_source_where_bare_repositories_must_be_explicit(work, bare, is_short):
    commit = git(work.upstream, "rev-parse", "HEAD")
    work.configure(f'[source]\ngit = "{bare.as_uri()}"\nrev = "{commit[:9] if is_short else commit}"\n')
    work("apply")
    assert "3.0f" in work.read()


@pytest.mark.parametrize("clone", [[], ["bare.git"], ["upstream/.git"]])
def test_split_where_bare_repositories_must_be_explicit(work, bare, clone):
    done = work("split", *clone, "--run", "git cat-file -e HEAD:README", "--json").json
    assert "3.0f" in git(done["repository"], "--git-dir=.", "show", "triple:src/scale.c")
    assert {it["action"] for it in work("split", *clone, "--json").json["branches"]} == {"unchanged"}
    assert "not a git repository" in work("split", bare / "refs", status=2).err


@pytest.mark.parametrize(("version", "status"), [("2.29.3", 3), ("2.9.5", 3), ("2.30.1 (Apple Git-130)", 0)])
def test_a_git_that_is_too_old_is_named(work, version, status):
    commit_all(work.upstream)
    script = f'#!/bin/sh\ncase "$*" in *version) echo "git version {version}"; exit; esac\n'
    script += f'exec {shutil.which("git")} "$@"\n'
    write_files(work.root, {"bin/git": script})
    (work.root / "bin/git").chmod(0o755)
    env = {"PATH": f"{work.root / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    for words in ("split", "split upstream", "-r new init --source git+upstream@main --tree t"):
        done = work(*words.split(), env=env, status=status)
        assert (f"git 2.30 or later, and the PATH has git version {version}" in done.err) == bool(status)
