"""Builds by the project's own command: incremental, and still what a clean build would give."""

import os
import random
import shutil
import subprocess

import pytest
from support import PATCHKIT, Workspace, edit, write_files
from verify.own_tests import add_file, configure, outcomes, standings

from patchkit.core.files import File
from patchkit.difftest.targets.command import checkpoints

TREE = {
    "main.c": '#include "c.h"\nint a(void), b(void);\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n'
    "int main(void) { return a() + b() + C + EXTRA; }\n",
    "a.c": "int a(void) { return 1; }\n",
    "b.c": "int b(void) { return 2; }\n",
    "c.h": "#define C 0\n",
    "Makefile": "app: main.o a.o b.o\n\tcc -o $@ $^\n%.o: %.c\n\techo $< >> $$LOG; cc $(FLAGS) -c $<\n",
    "CMakeLists.txt": 'cmake_minimum_required(VERSION 3.20)\nproject(app C)\noption(MORE "" OFF)\n'
    "add_executable(app main.c a.c b.c)\nif(MORE)\nadd_definitions(-DEXTRA=4)\nendif()\n",
}
FIX_A = edit("return 1", "return 5", "a.c")
FIXED = [("wrong", "pass", "fixed")]


def gives(number, program="./app"):
    return f"{program}; test $? = {number}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "a cache"))
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    work = Workspace(tmp_path, TREE)
    configure(work, build="make")
    return work


def compiled(work):
    log = work.root / "log"
    names = sorted(log.read_text().split())
    log.write_text("")
    return names


@pytest.mark.slow
def test_only_what_differs_is_compiled(project):
    project.patch("a", FIX_A, test=gives(7))
    assert outcomes(project("verify", "--json")) == FIXED
    assert compiled(project) == ["a.c", "a.c", "b.c", "main.c"]
    assert outcomes(project("verify", "--json", "--each", "--hunks")) == FIXED
    assert compiled(project) == []
    project.patch("b", edit("return 2", "return 9", "b.c"), test=gives(10))  # with a.c as in stock again
    assert standings(project("verify", "--json", "--each")) == {"a": "fixed", "b": "fixed"}
    assert compiled(project) == ["b.c"]
    project("verify", "--each", "--full", "b")
    assert len(compiled(project)) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "hunk", "program"),
    [
        ("make", edit("C 0", "C 4", "c.h"), "./app"),
        ("make", edit("app:", "FLAGS = -DEXTRA=4\napp:", "Makefile"), "./app"),
        ("mkdir out && cc *.c -o out/app", FIX_A, "out/app"),
        ("cmake -B out -GNinja && ninja -C out", edit("OFF", "ON", "CMakeLists.txt"), "out/app"),
    ],
    ids=["a header that make does not know", "flags", "a command that runs only once", "a cached option"],
)
def test_what_an_incremental_build_would_miss(project, build, hunk, program):
    configure(project, build=build, tests=["!Makefile", "!CMakeLists.txt"])
    project.patch("fix", hunk, test=gives(7, program))
    for _ in range(2):
        assert outcomes(project("verify", "--json")) == FIXED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "program"), [("make", "./app"), ("cmake -B out && make -C out", "out/app")]
)
def test_a_working_copy_that_was_built_with_the_patch(project, build, program):
    write_files(project.tree, {**TREE, ".gitignore": "out/\n*.o\napp\n"})
    project.configure(f'[verify]\nbuild = "{build}"\n')
    project.patch("a", FIX_A, test=gives(7, program))
    project("apply")
    subprocess.run(build, shell=True, cwd=project.tree, check=True)
    before = state(project.tree)
    assert outcomes(project("verify", "--json")) == FIXED
    assert state(project.tree) == before


@pytest.mark.slow
def test_a_new_test_for_ctest(project):
    write_files(project.upstream, {"tests/CMakeLists.txt": "# none\n"})
    top = TREE["CMakeLists.txt"] + "enable_testing()\nadd_subdirectory(tests)\n"
    write_files(project.upstream, {"CMakeLists.txt": top})
    new = edit(
        "none\n", f'none\nadd_test(NAME seven COMMAND sh -c "../{gives(7)}")\n', "tests/CMakeLists.txt"
    )
    project.patch("fix", FIX_A, new, test="ctest --test-dir out -R seven --no-tests=error")
    build = "cmake -B out && cmake --build out"
    configure(project, build=build, tests=["!tests/**"])
    assert "on stock, the command found no test to run" in project("verify", status=3).err
    configure(project, build=build)
    assert outcomes(project("verify", "--json")) == FIXED


@pytest.mark.slow
def test_a_compilers_error_is_placed_at_its_hunk(project):
    project.patch("a", FIX_A, test=gives(7))
    project.patch("b", edit("return 2", "return oops", "b.c"))
    done = project("verify", "--json", status=1)
    assert "b.toml:3: error: b's hunk in b.c does not build for command" in done.err
    assert standings(done) == {"a": "not run", "b": "does not build"}


@pytest.mark.thorough
def test_nothing_leaks_from_a_variant_or_a_test(project):
    configure(project, build="for f in *.in; do test ! -f $f || cp $f $f.out; done")
    spoil = "test ! -e left && grep -q 'C 0' c.h && touch left && echo > c.h"
    project.patch("adds", add_file(project, "x.in", "x"), test=f"{spoil} && test -f x.in.out")
    project.patch("other", FIX_A, test=f"{spoil} && test ! -f x.in.out && grep -q 5 a.c")
    for _ in range(2):
        assert outcomes(project("verify", "--each", "--json")) == FIXED * 2


@pytest.mark.thorough
def test_the_output_of_a_deleted_file_is_gone(project):
    configure(project, build="for f in *.c; do cp $f $f.out; done")
    gone = {"file": "b.c", "delete": True, "was": File(TREE["b.c"].encode()).sha256}
    project.patch("fix", gone, test="test -f b.c.out")
    assert outcomes(project("verify", "--json", status=1)) == [("pass", "wrong", "regressed")]


@pytest.mark.slow
def test_runs_at_the_same_time(project):
    project.patch("a", FIX_A, test=f"sleep 0.2; {gives(7)}")
    project.patch("b", edit("return 2", "return 9", "b.c"), test=f"sleep 0.2; {gives(10)}")
    command = [PATCHKIT, "verify", "--each"]
    runs = [subprocess.Popen([*command, name], cwd=project.root, stdout=-1, text=True) for name in "aba"]
    assert [run.communicate()[0].splitlines()[-2] for run in runs] == ["1 fixed"] * 3


def state(tree):
    return {
        path.relative_to(tree): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in tree.rglob("*")
    }


def scramble(tree, outside, rng):
    for _ in range(6):
        folders = [tree, *sorted(it for it in tree.rglob("*") if it.is_dir() and not it.is_symlink())]
        path, kind = rng.choice(folders) / rng.choice(["a", "a-b", "é"]), rng.randrange(4)
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        if kind == 0:
            path.mkdir()
        elif kind == 1:
            path.symlink_to(outside)
        elif kind == 2:
            path.write_text(rng.choice("xyz"))
            path.chmod(rng.choice([0o444, 0o755]))
            os.utime(path, (5, 5))  # so that neither its size nor its time tells


@pytest.mark.parametrize("seed", range(5))
def test_any_checkpoint_comes_back_from_any_state(tmp_path, monkeypatch, seed):
    rng, saved, expected = random.Random(seed), checkpoints.Checkpoints(tmp_path / "work"), {}
    (tmp_path / "outside").mkdir()
    for name in "01234567":
        scramble(saved.tree, tmp_path / "outside", rng)
        saved.keep(name, saved.take({}))
        expected[name] = state(saved.tree)
    monkeypatch.setattr(checkpoints, "_KEPT_BYTES", -1)
    saved.trim()
    kept = [name for name in expected if saved.get(name)]
    assert len(kept) == 4
    for name in rng.choices(kept, k=8):
        scramble(saved.tree, tmp_path / "outside", rng)
        saved.restore(saved.get(name).paths)
        assert state(saved.tree) == expected[name]
    assert not os.listdir(tmp_path / "outside")
