"""What must work on every system, with no git, shell or compiler."""

import os
import shutil
import sys
import time
from pathlib import Path

import cmake
import pytest
from support import SCALE, UPSTREAM, Workspace, edit, run, write_files

pytestmark = pytest.mark.thorough


def piped(work, *args, **options):
    """In a process of its own, which takes a second under Wine."""
    return run(*args, cwd=work.root, program=[sys.executable, "-m", "patchkit"], **options)


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "cache"))  # a test prunes it
    work = Workspace(tmp_path / "my projé 日本", UPSTREAM | {"win.txt": "one\r\ntwo\r\n"})
    work.patch("triple", edit("* 2.0f", "* 3.0f"), subject="scale: 2 → 3")
    return work


def contents(folder):
    files = (it for it in folder.rglob("*") if it.is_file() and ".patchkit" not in it.parts)
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in files}


def test_editing_and_regrouping(work):
    work("vendor")
    work("apply")
    work.replace("two", "2", "win.txt")
    work.replace("1.0f", "0.5f")
    assert work("status", "--json").json["hand_edits"] == ["src/scale.c", "win.txt"]
    work("check", status=1)
    work("capture", "half", Path("tree", "src", "scale.c"), "-m", "half")
    work("capture", "rest", "-m", "rest")
    work("capture", "rest", "--run", "echo new> new.txt")
    work("assign", "win.txt", "--to", "crlf", "-m", "crlf")
    work("mv", "crlf", "endings")
    work("squash", "endings", "--to", "rest")
    work("drop", "triple")
    work("apply", "--into", "copy")
    assert contents(work.root / "copy") == contents(work.upstream) | {
        "src/scale.c": SCALE.replace("1.0f", "0.5f").encode(),
        "win.txt": b"one\r\n2\r\n",
        "new.txt": b"new" + os.linesep.encode(),
    }
    work("revert")
    assert contents(work.tree) == contents(work.upstream)


def test_pipes_carry_any_text_and_exact_diffs(work):
    work.patch("crlf", edit("two", "2 → é", "win.txt"))
    assert "2 → 3" in piped(work, "report").out
    diff = piped(work, "diff").out
    assert " one\r\n-two\r\n+2 → é\r\n" in diff and "+    return x * 3.0f;\n" in diff
    work("apply")
    work("export", "out")
    for name, words in {"piped": ["-"], "mailed": ["out"]}.items():
        work("-r", name, "init", "--source", "upstream", "--tree", f"{name}-tree")
        piped(work, "-r", name, "import", *words, stdin=diff.encode())
        work("-r", name, "apply")
        assert contents(work.root / f"{name}-tree") == contents(work.tree)


def test_an_idle_apply_says_the_same_and_still_sees_an_edit(work):
    work("apply")
    write_files(work.tree, {"→.txt": ""})
    time.sleep(0.1)
    first, second = piped(work, "apply"), piped(work, "apply")
    assert first == second and "such as →.txt" in second.err
    work.replace("3.0f", "4.0f")
    piped(work, "apply", status=1)


def test_following_an_archive_through_a_conflict(work):
    write_files(work.root / "v2", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "TWO")})
    for name in ("upstream", "v2"):
        shutil.make_archive(work.root / name, "zip", work.root, name)
    work("bump", "--to", "upstream.zip")
    work("apply")
    work("bump", "--to", "v2.zip", status=1)
    work("bump", "--to", "v2.zip", "--park", status=None)
    work("resolve", "triple", status=None)
    assert "<<<<<<<" in work.read()
    write_files(work.tree, {"src/scale.c": SCALE.replace("2.0f", "THREE")})
    work("capture", "triple")
    work("cache", "--prune")
    work("check", "--applied")
    assert "THREE" in work.read() and not (work.tree / "win.txt").exists()


def test_moving_in_a_renamed_copy(work):
    names = [it for it in UPSTREAM if it.startswith("src/")]
    copy = {f"lib/{it[4:]}": UPSTREAM[it].replace("shift", "my_shift").replace("2.0", "3.0") for it in names}
    write_files(work.root / "copy", copy)
    assert work("-r", "found", "init", "--source", "upstream", "--tree", "copy", "--json").json["patches"]
    work("-r", "found", "apply", "--into", "anew")
    assert contents(work.root / "anew") == contents(work.root / "copy")


def test_an_edit_keeps_a_file_executable(work):
    write_files(work.registry, {"files/run.sh": "one\n"})
    work.patch("script", {"file": "run.sh", "content": "files/run.sh", "executable": True})
    work("apply")
    work.replace("one", "two", "run.sh")
    work("capture", "script")
    work("capture", "script", "--run", "echo three>> run.sh")
    assert "new file mode 100755" in work("diff", "script").out


def test_every_command_and_the_api_load(work):
    assert "verify" in work("--help").out
    script = "import patchkit; print(patchkit.open('patches/lib').check().ok)"
    assert run("-c", script, program=[sys.executable], cwd=work.root).out.strip() == "True"
    for words in (["verify"], ["sweep"], ["emulate", "--", "nvcc"]) if os.name == "nt" else ():
        assert "run it in WSL" in work(*words, status=3).err


def test_cmake_patches_and_follows_the_registry(work):
    def build(*args, status=0):
        env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return run(*args, program=[Path(cmake.CMAKE_BIN_DIR, "cmake")], cwd=work.root, env=env, status=status)

    work("cmake", "cmake")
    lists = """cmake_minimum_required(VERSION 3.18)
        project(app NONE)
        include(cmake/Patchkit.cmake)
        patchkit_apply(REGISTRY patches/lib OUT_VAR patched)
        add_custom_target(copy ALL ${CMAKE_COMMAND} -E copy "${patched}/src/scale.c" built.c)"""
    write_files(work.root, {"CMakeLists.txt": lists})
    assert "1 hunk of 1 patch" in build("-B", "build", "-G", "Ninja").out
    work.patch("half", edit("1.0f", "0.5f"))
    build("--build", "build")
    expected = SCALE.replace("2.0f", "3.0f").replace("1.0f", "0.5f")
    assert (work.root / "build/built.c").read_bytes() == expected.encode()
    work.patch("half", edit("absent", "0.5f"))
    failed = build("--build", "build", status=1)
    assert "half.toml" in failed.out + failed.err
