"""A shader variant is compiled when ggml first makes a pipeline of it, by load_shader.cpp."""

from __future__ import annotations

import os
import posixpath
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.building.compiler import Compiler, identity
from patchkit.difftest.building.includes import include_closure, includes_among
from patchkit.difftest.building.mirror import resolve_link
from patchkit.difftest.tools import digest
from patchkit.difftest.trees import Variant

INDEX = "shaders.index"
LOADED = "shaders.loaded"  # in the folder that a case works in
LOADED_VARIABLE = "PATCHKIT_SHADERS_LOADED"  # names another file for that
COMPILING = re.compile(r"patchkit: compiling the shader .*\n?")
FAILED = re.compile(r"^patchkit: could not load the shader (.*)", re.MULTILINE)

_LOADER = Path(__file__).with_name("load_shader.cpp")
_FUNCTION = "ggml_vk_create_pipeline_func"
_DEFINITION = re.compile(
    rb"\bvoid\s+%s\s*\([^;{]*\bspv_size\b[^;{]*\bspv_data\b[^;{]*\{" % _FUNCTION.encode()
)
_CALL = b" void patchkit_load_shader(size_t &, const void *&); patchkit_load_shader(spv_size, spv_data);"


def with_loader_call(variant: Variant) -> Variant:
    """The call goes where ggml first reads a shader, which it may then rewrite. No line moves."""
    folder = f"{variant.sources.need_ggml()}src/ggml-vulkan"
    for path, file in variant.files(folder).items():
        if path.endswith(".cpp") and (found := _DEFINITION.search(file.data)):
            data = file.data[: found.end()] + _CALL + file.data[found.end() :]
            return variant.with_changes({path: File(data, file.mode)})
    message = f"the {variant.label} tree has no {_FUNCTION}(..., spv_size, spv_data, ...) in {folder}"
    raise CannotRun(message, hint="verify hands ggml its shaders through that function")


def loader_source(compiler: Compiler) -> str:
    return compiler.generate(_LOADER.name, _LOADER.read_text(encoding="utf-8"))


def path_of(unit: Unit) -> str:
    return posixpath.normpath(unit.path)


def files_by_shader(files: Mapping[str, File], units: Mapping[str, Unit]) -> dict[str, dict[str, File]]:
    """All that each source may include, itself too."""
    includes_of = includes_among(files)
    return {
        source: {
            path: file
            for path in sorted(include_closure([source], includes_of))
            if (file := resolve_link(files, path))
        }
        for source in set(map(path_of, units.values()))
    }


def write_index(
    compiler: Compiler,
    units: Mapping[str, Unit],
    files: Mapping[str, Mapping[str, File]],
    compiled: Mapping[str, Path],
) -> Path:
    """Where each variant is in the cache, and how to make it. Those `compiled` already are put there."""
    store = compiler.context.store
    used = {path: file for group in files.values() for path, file in group.items()}
    # A copy, since the build folder will hold another variant of the tree by then.
    tree = store.publish({path: store.add(file.data) for path, file in used.items()})
    states = {
        source: digest([(path, it.sha256) for path, it in group.items()]) for source, group in files.items()
    }
    (store.root / "shaders").mkdir(exist_ok=True)
    words = []
    for name, unit in units.items():
        cached = store.root / "shaders" / digest(unit, identity(unit.command[:1]), states[path_of(unit)])
        if name in compiled:
            code = compiled[name].read_bytes()
            store.write(cached, code + b"%08x" % zlib.crc32(code))
        command = (word.replace("../tree/", f"{tree}/") for word in (*unit.command, unit.source))
        words += [name, str(cached), *command, ""]
    return store.add(os.fsencode("".join(f"{word}\0" for word in words)))
