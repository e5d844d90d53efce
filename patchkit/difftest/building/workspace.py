"""A folder where one variant of the tree at a time is laid out and configured."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import CMakeTarget, read_targets
from patchkit.difftest.building.compiler import LAUNCHERS, SHADER_SUFFIXES, Compiler, identity
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.mirror import mirror
from patchkit.difftest.tools import compiler, digest, run, tool

_WRAPPER = """\
cmake_minimum_required(VERSION 3.25)
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)
project(verify C CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
if(LINUX)
    # A missing function should fail the build, and not some later run.
    string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-undefined")
elseif(APPLE)
    list(APPEND CMAKE_BUILD_RPATH @loader_path)  # its word for $ORIGIN
endif()
"""
_OPTIONS = {"CMAKE_BUILD_TYPE": "Release", "BUILD_SHARED_LIBS": "ON", "GGML_CCACHE": "OFF"}
_OPTIONS |= {"GGML_METAL": "OFF", "GGML_BLAS": "OFF"}  # on macOS, ggml has them on by default
UNIT_SUFFIXES = ".c", ".cc", ".cpp", ".cxx", ".cu"
SOURCE_SUFFIXES = *UNIT_SUFFIXES, ".cuh", ".h", ".hpp", ".inc", ".inl"
ASSEMBLY_SUFFIXES = ".S", ".sx", ".s", ".asm"
_READERS = "file", "configure_file", "execute_process", "try_compile", "try_run"  # of CMake's commands
_ANY_FILE = "*"
READ_BY_CMAKE = ("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS")
_Call = Mapping[str, Any]  # a line of CMake's trace


@dataclass(frozen=True)
class CMakeSetup:
    """How to configure."""

    options: Mapping[str, str] = field(default_factory=dict)  # -D for CMake
    env: Mapping[str, str] = field(default_factory=dict)  # for CMake and the compilers
    files: Mapping[str, str] = field(default_factory=dict)  # written beside the wrapper CMakeLists.txt
    cmake: str = ""  # lines of that wrapper
    generator: str = ""  # a program of the tree's that writes sources, which the backend runs by itself


@contextmanager
def configured(
    context: BuildContext,
    files: Mapping[str, File],
    setup: CMakeSetup,
    goals: Sequence[str],
    label: str,
    make_compiler: Callable[..., Compiler] = Compiler,
) -> Iterator[tuple[Compiler, list[CMakeTarget]]]:
    """Lay `files` out under tree/, and hold the folder until the block ends."""
    # CMake's cache would keep an option's old default, so other CMake files get another folder.
    scripts = {path: files[path].sha256 for path in sorted(filter(_is_script, files))}
    tools = [tool("cmake"), tool("ninja"), identity(tuple(compiler())), *map(os.environ.get, READ_BY_CMAKE)]
    with context.work_folder(_WRAPPER, _OPTIONS, setup, [*scripts.items()], tools) as folder:
        mirror(files, folder / "tree")
        folder.touch()
        stamp = folder / "configured"
        seen, *read = stamp.read_text("utf-8", "replace").split("\n") if stamp.exists() else [""]
        if seen != _seen_by_cmake(files, read):
            # A failed configure caches its failures, and file(COPY) goes by times to the second.
            if not stamp.exists() or _ANY_FILE in read:
                shutil.rmtree(folder / "build", ignore_errors=True)
            stamp.unlink(missing_ok=True)
            with context.step(f"{label}: configuring"):
                read = _read_by(_configure(folder, setup, scripts), files)
            stamp.write_text("\n".join([_seen_by_cmake(files, read), *read]), "utf-8")
        with make_compiler(context, folder / "build", files, setup.env, label) as working:
            yield working, read_targets(folder / "build", goals, setup.generator)


def executed_lines(working: Compiler, paths: Sequence[str]) -> dict[str, set[int]]:
    """The lines of these CMake scripts that run when its folder is configured."""
    folder, store = working.folder.parent, working.context.store

    def trace() -> list[list[int]]:
        found: dict[str, list[int]] = {path: [] for path in paths}
        for call in _run_cmake(folder, working.env, paths):
            lines = range(call["line"], call.get("line_end", call["line"]) + 1)
            found.get(path_in_tree(call["file"]), []).extend(lines)
        return [*found.values()]

    key = digest("executed", folder.name, (folder / "configured").read_bytes(), paths)
    return dict(zip(paths, map(set, store.memo(key, trace)), strict=True)) if paths else {}


def path_in_tree(path: str) -> str:
    """For a path as a compiler saw it, in any build folder. Empty if it is outside the tree."""
    found = re.search(r"/(?:work|scratch)/\w{8,}/tree/(.+)", os.path.normpath(path))
    return found[1] if found else ""


def path_on_disk(path: str) -> str:
    """The same for a kernel that lies beside its case. Empty for any other file."""
    found = re.search(r"/scratch/\w{8,}/disk(/.+)", os.path.normpath(path))
    return found[1] if found else ""


def _is_script(path: str) -> bool:
    return path.endswith(("CMakeLists.txt", ".cmake", ".in"))


def _seen_by_cmake(files: Mapping[str, File], read: Collection[str]) -> str:
    """Backends glob their sources, and a script may read any data file, but a source only if it is `read`."""
    unread = {it for it in files if it.endswith((*SOURCE_SUFFIXES, *SHADER_SUFFIXES))}
    unread = set() if _ANY_FILE in read else unread - {*read}
    return digest(read, [(path, "" if path in unread else it.sha256) for path, it in sorted(files.items())])


def _read_by(calls: Iterable[_Call], files: Collection[str]) -> list[str]:
    """The files that these commands may have read."""
    names, in_tree = set[str](), {os.path.basename(it) for it in files}
    for call in (it for it in calls if it["cmd"].lower() in _READERS):
        words = [os.path.basename(it) for argument in call["args"] for it in argument.split(";")]
        scripts = (it for it in words if it in in_tree and not it.endswith(SHADER_SUFFIXES))
        if words[0] in ("COPY", "INSTALL") or (call["cmd"].lower() == "execute_process" and any(scripts)):
            return [_ANY_FILE]  # a folder, or whatever a script likes
        names.update(words)
    return sorted(it for it in files if os.path.basename(it) in names)


def _configure(folder: Path, setup: CMakeSetup, scripts: Iterable[str]) -> list[_Call]:
    for name, text in {**setup.files, "CMakeLists.txt": _WRAPPER + setup.cmake}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    options = {**_OPTIONS, "CMAKE_MAKE_PROGRAM": tool("ninja"), **setup.options}
    return _run_cmake(folder, setup.env, scripts, *(f"-D{name}={value}" for name, value in options.items()))


def _run_cmake(folder: Path, env: Mapping[str, str], scripts: Iterable[str], *flags: str) -> list[_Call]:
    """Gives the commands that ran in those of the tree's scripts, with their variables expanded."""
    # Launchers are added at compile time, and no commit of a repository around the cache is built in.
    env = {**dict.fromkeys(LAUNCHERS.values(), ""), "GIT_DIR": os.devnull, **env}
    log = folder / "commands.json"
    trace = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={log}"]
    trace += [f"--trace-source=tree/{path}" for path in scripts]
    run(
        [tool("cmake"), "-S", str(folder), "-B", "build", "-GNinja", *trace, *flags], "configure", folder, env
    )
    return [json.loads(it) for it in log.read_text("utf-8", "replace").split("\n")[1:-1]]
