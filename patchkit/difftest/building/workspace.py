"""A folder where one variant of the tree at a time is laid out and configured."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import CMakeTarget, cmake_inputs, read_targets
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
_READS_A_FILE = re.compile(r"(?i)\b(?:file\s*\(\s*(?:READ|STRINGS)|configure_file\s*\()[^)]*")
READ_BY_CMAKE = ("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS")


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
    scripts = sorted((path, file.sha256) for path, file in files.items() if _is_script(path))
    tools = [tool("cmake"), tool("ninja"), identity(tuple(compiler())), *map(os.environ.get, READ_BY_CMAKE)]
    with context.work_folder(_WRAPPER, _OPTIONS, setup, scripts, tools) as folder:
        mirror(files, folder / "tree")
        folder.touch()
        stamp = folder / "configured"
        seen, *read = stamp.read_text("utf-8", "replace").split("\n") if stamp.exists() else [""]
        if seen != _seen_by_cmake(files, read):
            if not stamp.exists():
                shutil.rmtree(folder / "build", ignore_errors=True)  # a failed configure caches its failures
            stamp.unlink(missing_ok=True)
            with context.step(f"{label}: configuring"):
                _configure(folder, setup)
            read = [path_in_tree(str(folder / "build" / it)) for it in cmake_inputs(folder / "build")]
            stamp.write_text("\n".join([_seen_by_cmake(files, read), *read]), "utf-8")
        with make_compiler(context, folder / "build", files, setup.env, label) as working:
            yield working, read_targets(folder / "build", goals, setup.generator)


def executed_lines(working: Compiler, paths: Sequence[str]) -> dict[str, set[int]]:
    """The lines of these CMake scripts that run when its folder is configured."""
    folder, store = working.folder.parent, working.context.store

    def trace() -> list[list[int]]:
        found: dict[str, list[int]] = {path: [] for path in paths}
        with store.scratch() as scratch:
            flags = "--trace-format=json-v1", f"--trace-redirect={scratch}/trace"
            _run_cmake(folder, working.env, *flags, *(f"--trace-source=tree/{path}" for path in paths))
            for call in map(json.loads, (scratch / "trace").read_bytes().splitlines()[1:]):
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


def _seen_by_cmake(files: Mapping[str, File], read: Sequence[str]) -> str:
    """Backends glob their sources, and a script may read any data file, or a source that it names.

    `read` are the files that CMake listed as its inputs the last time.
    """
    scripts = os.fsdecode(b"\n".join(file.data for path, file in files.items() if _is_script(path)))
    reads = " ".join(_READS_A_FILE.findall(scripts))
    unread = {it for it in files if it.endswith(SOURCE_SUFFIXES) and os.path.basename(it) not in reads}
    # CMake runs glslc on a few shaders, to learn what it can do.
    named = " ".join(line for line in scripts.splitlines() for suffix in SHADER_SUFFIXES if suffix in line)
    unread |= {it for it in files if it.endswith(SHADER_SUFFIXES) and os.path.basename(it) not in named}
    unread -= {*read}
    return digest(read, [(path, "" if path in unread else it.sha256) for path, it in sorted(files.items())])


def _configure(folder: Path, setup: CMakeSetup) -> None:
    for name, text in {**setup.files, "CMakeLists.txt": _WRAPPER + setup.cmake}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    options = {**_OPTIONS, "CMAKE_MAKE_PROGRAM": tool("ninja"), **setup.options}
    _run_cmake(folder, setup.env, *(f"-D{name}={value}" for name, value in options.items()))


def _run_cmake(folder: Path, env: Mapping[str, str], *flags: str) -> None:
    # Launchers are added at compile time, and no commit of a repository around the cache is built in.
    env = {**dict.fromkeys(LAUNCHERS.values(), ""), "GIT_DIR": os.devnull, **env}
    run([tool("cmake"), "-S", str(folder), "-B", "build", "-GNinja", *flags], "configure", folder, env)
