"""The store, with a real compiler and CMake on a small project."""

import ctypes
import os
import subprocess
import sys

import pytest

from patchkit.core.files import File
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.instrumenting import InstrumentingCompiler
from patchkit.difftest.building.store import KEPT_DAYS, Store
from patchkit.difftest.building.workspace import CMakeSetup, configured
from patchkit.difftest.tools import BuildFailed

pytestmark = pytest.mark.slow

PROJECT = {
    "CMakeLists.txt": (
        'option(BIG "" OFF)\nfile(GLOB sources src/*.c)\nadd_library(sum ${sources})\n'
        "target_include_directories(sum PRIVATE include)\n"
        "if(BIG)\ntarget_compile_definitions(sum PRIVATE BIG)\nendif()\n"
    ),
    "include/the base.h": "#ifdef BIG\n#define BASE 1000\n#else\n#define BASE 10\n#endif\n",
    "src/sum.c": '#include "the base.h"\nint part(void);\nint sum(void) { return BASE + part(); }\n',
    "src/part.c": "int part(void) { return 1; }\n",
}


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "a cache"))


def build(changes=None):
    """What the library computes, and the files that were compiled for it."""
    files = {path: File(text.encode()) for path, text in (PROJECT | (changes or {})).items() if text}
    context = BuildContext()
    with configured(context, files, CMakeSetup(cmake="add_subdirectory(tree)"), ["sum"], "") as (
        compiler,
        [target],
    ):
        objects = [stored.path for stored in compiler.compile(target.units).values()]
        library = compiler.link(target, objects, {})
    return ctypes.CDLL(str(library)).sum(), sorted(map(os.path.basename, context.compiled))


def test_only_what_differs_is_compiled_and_nothing_stale_is_used():
    assert build() == (11, ["part.c", "sum.c"])
    assert build() == (11, [])
    assert build({"src/part.c": "int part(void) { return 2; }\n"}) == (12, ["part.c"])
    assert build({"include/the base.h": "#define BASE 20\n"}) == (21, ["sum.c"])
    assert build({"src/the base.h": "#define BASE 30\n"}) == (31, ["sum.c"])  # it hides the other
    assert build({"src/part.c": "", "src/new.c": "int part(void) { return 3; }\n"}) == (13, ["new.c"])
    assert build({"CMakeLists.txt": "# another workspace\n" + PROJECT["CMakeLists.txt"]}) == (11, [])
    assert build({"CMakeLists.txt": PROJECT["CMakeLists.txt"].replace("OFF", "ON")})[0] == 1001
    with pytest.raises(BuildFailed, match="link sum"):
        build({"src/part.c": ""})
    assert build() == (11, [])


@pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU's assembler and linker")
def test_no_file_that_the_dependencies_leave_out_is_stale():
    cmake = """
        target_link_options(sum PRIVATE -Wl,${CMAKE_CURRENT_SOURCE_DIR}/part.ld)
        target_compile_options(sum PRIVATE @${CMAKE_CURRENT_SOURCE_DIR}/flags)
        set(name shader.h)
        configure_file(${name} copied COPYONLY)
    """
    part = r"""
        asm(".pushsection .rodata; embedded: .incbin \"tree/copied\"; .popsection");
        extern const char embedded[] __attribute__((visibility("hidden")));
        int one(void) { return FLAG + *embedded; }
        int two(void) { return 1000 + one(); }
    """
    files = {"CMakeLists.txt": PROJECT["CMakeLists.txt"] + cmake, "src/part.c": part}
    files |= {"part.ld": "part = one;", "flags": "-DFLAG=100", "shader.h": "\1"}
    assert build(files)[0] == 111
    assert build(files | {"part.ld": "part = two;"})[0] == 1111
    assert build(files | {"flags": "-DFLAG=200"})[0] == 211
    assert build(files | {"shader.h": "\2"})[0] == 112


@pytest.mark.parametrize(
    "copying",
    [
        'file(GLOB found data/*.h)\nfile(READ ${found} n)\nfile(WRITE ${CMAKE_BINARY_DIR}/data/n.h "${n}")',
        "file(COPY data DESTINATION ${CMAKE_BINARY_DIR})",
        "execute_process(COMMAND sh copy.sh ${CMAKE_BINARY_DIR} WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR})",
    ],
    ids=["read", "copy", "script"],
)
def test_a_source_that_cmake_reads_by_no_name_is_not_stale(copying):
    cmake = f"{PROJECT['CMakeLists.txt']}{copying}\ninclude_directories(${{CMAKE_BINARY_DIR}})\n"
    files = {"CMakeLists.txt": cmake, "copy.sh": 'cp -R data "$1"'}
    files["src/part.c"] = '#include "data/n.h"\nint part(void) { return N; }\n'
    assert [build(files | {"data/n.h": f"#define N {n}\n"})[0] for n in (2, 30)] == [12, 40]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU's assembler and linker")
def test_an_include_of_an_include_and_an_archive_outside_the_tree_are_not_stale(tmp_path):
    def archive(number):
        code = f"int outer(void) {{ return {number}; }}".encode()
        subprocess.run(["cc", "-fPIC", "-xc", "-c", "-", "-oouter.o"], input=code, cwd=tmp_path, check=True)
        subprocess.run(["ar", "rcs", "libouter.a", "outer.o"], cwd=tmp_path, check=True)

    files = {"CMakeLists.txt": PROJECT["CMakeLists.txt"] + f"target_link_libraries(sum -L{tmp_path} -louter)"}
    files["include/first.s"] = '.include "second.s"\n'
    files["src/part.c"] = r"""
        asm(".pushsection .rodata; embedded: .include \"first.s\"\n.popsection");
        extern const char embedded[] __attribute__((visibility("hidden")));
        int outer(void);
        int part(void) { return outer() + *embedded; }
    """
    for outer, inner in (100, 1), (100, 2), (300, 2):
        archive(outer)
        assert build(files | {"include/second.s": f".byte {inner}\n"})[0] == 10 + outer + inner


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is always linked again")
def test_a_library_is_linked_again_only_if_one_below_it_has_other_symbols():
    cmake = "add_library(part part.c)\nadd_library(sum sum.c)\ntarget_link_libraries(sum part)\n"

    def links_sum(part):
        texts = {"CMakeLists.txt": cmake, "part.c": part, "sum.c": "int part(); int sum() { return part(); }"}
        files, linked = {path: File(text.encode()) for path, text in texts.items()}, {}
        setup = CMakeSetup(cmake="add_subdirectory(tree)")
        with configured(BuildContext(), files, setup, ["sum"], "") as (compiler, targets):
            (compiler.folder / "bin/libpart.so").unlink(missing_ok=True)
            for target in targets:
                linked[target.output] = compiler.link(target, compiler.paths(target.units), linked)
            return (compiler.folder / "bin/libpart.so").exists()  # it is put there for the linker

    assert links_sum("int part() { return 1; }")
    assert not links_sum("int part() { volatile int one = 1; return one + one; }")
    with pytest.raises(BuildFailed, match="link sum"):
        links_sum("int other() { return 1; }")


def test_a_header_outside_the_tree_is_read_again_once_it_has_changed(tmp_path):
    for number in (20, 300):
        (tmp_path / "outer.h").write_text(f"#define BASE {number}\n")
        assert build({"include/the base.h": f'#include "{tmp_path}/outer.h"\n'})[0] == number + 1


def test_a_launcher_runs_the_compiler_and_does_not_change_the_key(monkeypatch, tmp_path):
    (tmp_path / "launcher").write_text('log=$1; shift; echo "$1" >> "$log"; exec "$@"\n')
    with monkeypatch.context() as patch:
        patch.setenv("CMAKE_C_COMPILER_LAUNCHER", f"sh;{tmp_path}/launcher;{tmp_path}/log")
        assert build() == (11, ["part.c", "sum.c"])
    assert len((tmp_path / "log").read_text().splitlines()) == 2
    assert build() == (11, [])


def test_pruning_takes_only_what_is_old():
    store = Store()
    old, new = store.add(b"old"), store.add(b"new")
    os.utime(old, (0, new.stat().st_mtime - (KEPT_DAYS + 1) * 24 * 3600))
    store.prune()
    assert (old.exists(), new.exists()) == (False, True)


def test_what_another_version_of_patchkit_found_out_is_found_out_again(monkeypatch):
    assert [Store().memo("key", lambda n=n: [n]) for n in (1, 2)] == [[1], [1]]
    monkeypatch.setattr("patchkit.difftest.building.store._engine_digest", lambda: "another")
    assert Store().memo("key", lambda: [3]) == [3]


def test_a_compiler_of_several_words_builds_with_counters(monkeypatch):
    monkeypatch.setenv("CC", "env cc")
    files = {path: File(text.encode()) for path, text in PROJECT.items()}
    setup = CMakeSetup(cmake="add_subdirectory(tree)")
    with configured(BuildContext(), files, setup, ["sum"], "") as (plain, [target]):
        compiler = InstrumentingCompiler(
            frozenset(["src/part.c"]), frozenset(), plain.context, plain.folder, files, plain.env, ""
        )
        objects = [stored.path for stored in compiler.compile(target.units).values()]
        assert compiler.link(target, objects, {}).exists()
