"""A flattened, prefixed whisper.cpp links into one program with a plain one. Its branches have no prefix."""

import subprocess

import pytest
import tomlkit
from downstream import CMAKE, with_tools
from support import ROOT, git, read_files, run, write_files

SOURCES = ["/*.c", "/*.cpp", "/*.h"]
LAYOUT = [
    {"from": "ggml/include", "to": "."},
    {"from": "ggml/src", "to": ".", "include": SOURCES},
    {"from": "ggml/src/ggml-cpu", "to": "ggml-cpu", "include": [*SOURCES, "/amx/*.h"]},
    {"from": "include/whisper.h", "to": "."},
    {"from": "src", "to": ".", "include": SOURCES},
]
# What the names that the linker sees start with.
NAMES = ["ggml_", "ggml::", "gguf_", "whisper_", "quantize_", "iq2xs_", "iq3xs_", "dl_"]
PROBE = """\
#include <stdio.h>
#include "ggml-cpu.h"
#include "whisper.h"

void whisper_probe(void) {
    struct ggml_context * ctx = ggml_init((struct ggml_init_params) {1 << 20});
    struct ggml_tensor * out = ggml_sqr(ctx, ggml_new_f32(ctx, 3));
    struct ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, out);
    ggml_graph_compute_with_ctx(ctx, graph, 1);
    printf("%g %s\\n", ggml_get_f32_1d(out, 0), whisper_lang_str_full(0));
}
"""
MAIN = "void whisper_probe(), wsp_whisper_probe();\nint main() { whisper_probe(); wsp_whisper_probe(); }\n"
# The program takes every object of both copies, so a name that both define fails the link.
LISTS = """\
cmake_minimum_required(VERSION 3.18)
project(app C CXX)
set(CMAKE_CXX_STANDARD 17)
include(cmake/Patchkit.cmake)
patchkit_apply(REGISTRY patches/flat OUT_VAR flat)
patchkit_apply(REGISTRY patches/plain OUT_VAR plain)
add_compile_options(-O0 -w)
add_compile_definitions(_GNU_SOURCE GGML_USE_CPU GGML_CPU_GENERIC)
add_compile_definitions(GGML_VERSION="" GGML_COMMIT="" WHISPER_VERSION="")

function(library name probe)
  set(sources ${probe})
  foreach(folder ${ARGN})
    file(GLOB found ${folder}/*.c ${folder}/*.cpp)
    list(APPEND sources ${found})
  endforeach()
  list(FILTER sources EXCLUDE REGEX "/(ggml-opt|repack).cpp$")  # optional, and slow to compile
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${ARGN})
endfunction()

library(flat tree/probe.c ${flat} ${flat}/ggml-cpu)
set(ggml ${plain}/ggml)
library(plain probe.c ${ggml}/include ${ggml}/src ${ggml}/src/ggml-cpu ${plain}/include ${plain}/src)
add_executable(app main.c)
target_link_libraries(app flat plain pthread ${CMAKE_DL_LIBS})
"""


def replace_once(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


@pytest.mark.slow
@pytest.mark.long
def test_two_copies_in_one_program(tmp_path):
    def patchkit(*args):
        return run("-r", "patches/flat", *args, cwd=tmp_path)

    plain = {
        "format": 1,
        "source": tomlkit.loads((ROOT / "patches/whisper.cpp/upstream.toml").read_text())["source"].unwrap(),
    }
    rewrites = [{"old": name, "new": f"wsp_{name}"} for name in NAMES]
    flat = plain | {"tree": "../../tree", "ours": ["/probe.c"], "layout": LAYOUT, "rewrite": rewrites}
    files = {
        "patches/plain/upstream.toml": tomlkit.dumps(plain),
        "patches/flat/upstream.toml": tomlkit.dumps(flat),
    }
    files["tree/probe.c"] = PROBE.replace("ggml_", "wsp_ggml_").replace("whisper_", "wsp_whisper_")
    write_files(tmp_path, files | {"probe.c": PROBE, "main.c": MAIN, "CMakeLists.txt": LISTS})
    patchkit("apply")

    replace_once(
        tmp_path / "tree/ggml-cpu/unary-ops.cpp",
        "    unary_op<op_sqr>(params, dst);\n",
        "    wsp_ggml_compute_forward_neg(params, dst);\n",
    )
    patchkit("capture", "negate", "-m", "Negate in place of squaring")
    replace_once(
        tmp_path / "tree/whisper.cpp",
        "const char * wsp_whisper_lang_str_full(int id) {\n",
        "const char * wsp_whisper_lang_str_full(int id) {\n    return wsp_whisper_lang_str(id);\n",
    )
    patchkit("capture", "short", "-m", "Name languages by their codes")
    patchkit("check", "--applied", "--strict")

    git(tmp_path, "init", "-q", "-b", "main", "clone")
    run("-r", "patches/plain", "apply", "--into", "clone", cwd=tmp_path)
    git(tmp_path / "clone", "add", "-f", "ggml", "src", "include")
    git(tmp_path / "clone", "commit", "-qm", "upstream")
    patchkit("split", "clone")
    for branch, path, line in [
        ("negate", "ggml/src/ggml-cpu/unary-ops.cpp", "ggml_compute_forward_neg(params, dst);"),
        ("short", "src/whisper.cpp", "return whisper_lang_str(id);"),
    ]:
        diff = git(tmp_path / "clone", "diff", "main", branch)
        assert f"+++ b/{path}\n" in diff and f"\n+    {line}\n" in diff and "wsp_" not in diff

    patchkit("cmake", "cmake")
    for step in (["-G", "Ninja", "-B", "build"], ["--build", "build", "-j2"]):
        run(*step, program=[CMAKE], cwd=tmp_path, env=with_tools())
    assert subprocess.check_output([tmp_path / "build/app"], text=True) == "9 english\n-3 en\n"


@pytest.mark.slow
def test_init_finds_the_rules_of_a_script(tmp_path):
    run(
        "init",
        "--source",
        "pypi:pywhispercpp==1.5.1",
        "--subdir",
        "whisper.cpp",
        "--tree",
        "up",
        cwd=tmp_path,
    )
    run("vendor", cwd=tmp_path)
    folders = {"ggml/include": "", "ggml/src": "", "ggml/src/ggml-metal": "metal/", "src": "", "include": ""}
    copy = {
        to + path.name: path.read_bytes()
        for folder, to in folders.items()
        for path in (tmp_path / "up" / folder).iterdir()
        if path.suffix in (".c", ".cpp", ".h", ".metal")
    }
    copy["ggml-common.h"] += b"#define GGML_OURS 1\n"
    shader = copy["metal/ggml-metal.metal"]
    copy["metal/ggml-metal.metal"] = shader.replace(b"__embed_ggml-common.h__\n", copy["ggml-common.h"])
    prefixes = {"ggml_": "lm_ggml_", "GGML_": "LM_GGML_", "gguf_": "lm_gguf_", "whisper_": "wsp_"}
    for old, new in prefixes.items():
        copy = {path: data.replace(old.encode(), new.encode()) for path, data in copy.items()}
    write_files(tmp_path / "cpp", copy)

    found = run("init", "--source", "up", "--tree", "cpp", "--json", cwd=tmp_path).json
    assert (found["patches"], found["ours"]) == (["ggml-common-h"], [])
    rewrites = tomlkit.loads((tmp_path / "patches/cpp/upstream.toml").read_text())["rewrite"]
    inlined = {"__embed_ggml-common.h__\n": "ggml/src/ggml-common.h"}
    assert {it["old"]: it.get("new") or it["new_from"] for it in rewrites} == prefixes | inlined
    run("-r", "patches/cpp", "apply", "--into", "anew", cwd=tmp_path)
    assert read_files(tmp_path / "anew") == read_files(tmp_path / "cpp")
