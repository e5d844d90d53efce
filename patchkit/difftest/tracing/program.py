"""A program to trace, and the builder that puts the hook into its ggml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun
from patchkit.core.files import File
from patchkit.difftest.building.includes import include_closure, included_names, included_on_disk
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.targets.ggml import ON_GGML_ALONE, Assembly, GgmlBuilder
from patchkit.difftest.trees import Sources, Variant

_SUFFIXES = ".c", ".cc", ".cpp", ".cxx"
_LIBRARIES = "whisper", "llama"  # each has a header and a target of its name
_HOOK_FILES = "hook", "results", "guards", "transfers", "layout", "reuse"
_WRAPPED = (
    "graph_compute_async sched_alloc_graph sched_reserve sched_compute_splits sched_synchronize synchronize "
    "buffer_clear buffer_free buffer_reset buft_alloc_buffer tensor_alloc tensor_memset "
    "tensor_(?:set|get|copy)(?:_2d)?(?:_async)?"
)
# A program may also compute on the CPU with no backend.
_CPU_HOOK = b"""
typedef enum ggml_status patchkit_step(struct ggml_cgraph *, void *);
enum ggml_status patchkit_watch(const char *, struct ggml_cgraph *, patchkit_step *, void *);
enum ggml_status patchkit_guard(struct ggml_cgraph *, uint8_t **, size_t, patchkit_step *, void *);
static enum ggml_status patchkit_plain(struct ggml_cgraph * graph, void * plan) { return patchkit_ggml_graph_compute(graph, plan); }
static enum ggml_status patchkit_compute(struct ggml_cgraph * graph, void * it) { struct ggml_cplan * plan = it; return patchkit_guard(graph, &plan->work_data, plan->work_size, patchkit_plain, plan); }
enum ggml_status ggml_graph_compute(struct ggml_cgraph * graph, struct ggml_cplan * plan) { return patchkit_watch("CPU", graph, patchkit_compute, plan); }
"""  # noqa: E501
_ALLOCATOR = b"void * ggml_aligned_malloc("
_REUSE = b"int patchkit_posix_memalign(void **, size_t, size_t); void patchkit_free(void *); "  # in reuse.inc


@dataclass(frozen=True)
class Program:
    name: str  # as the user gave it
    arguments: Sequence[str]
    target: str  # of CMake
    files: Mapping[str, File] = field(default_factory=dict)  # to add to the tree
    cmake: str = ""
    originals: Sequence[Path] = ()  # of those files

    @classmethod
    def named(cls, name: str, arguments: Sequence[str], sources: Sources) -> Program:
        """A source file is built with the files that it includes by a path from its own folder."""
        if not name.endswith(_SUFFIXES):
            if not re.fullmatch(r"\w[\w.+-]*", name):
                hint = "name a target of the tree's CMake files, or a C or C++ file"
                raise BadInput(f"{name} cannot be traced, since it must be built with a hook", hint=hint)
            return cls(name, arguments, name)
        if not os.path.isfile(main := os.path.abspath(name)):
            raise BadInput(f"there is no file {name}")
        texts = {path: Path(path).read_bytes() for path in include_closure([main], included_on_disk)}
        headers = {it for text in texts.values() for it in included_names(text)}
        used = [it for it in _LIBRARIES if f"{it}.h" in headers and f"include/{it}.h" in sources.upstream]
        # The tree's own CMake files may give ggml its options, as llama.cpp's turn on llamafile.
        is_whole = sources.need_ggml() and "CMakeLists.txt" in sources.upstream
        target = "patchkit-program" if is_whole else ON_GGML_ALONE
        top = os.path.commonpath(map(os.path.dirname, texts))
        files = {f"{target}/own/{os.path.relpath(path, top)}": File(text) for path, text in texts.items()}
        # CMake gets a file of a plain name. The program keeps its asserts, as with a plain `cc`.
        unit = f"{target}/main{Path(main).suffix}"
        files[unit] = File(b'#undef NDEBUG\n#include "own/%s"\n' % os.fsencode(os.path.relpath(main, top)))
        cmake = (
            f"add_executable({target} tree/{unit})\ntarget_compile_features({target} PRIVATE cxx_std_17)\n"
        )
        cmake += f"target_link_libraries({target} PRIVATE {' '.join(used)} ggml m pthread)\n"
        # A build of ggml-base alone has this setup too, and not these files.
        cmake = f"if(EXISTS ${{CMAKE_SOURCE_DIR}}/tree/{unit})\n{cmake}endif()\n"
        return cls(name, arguments, target, files, cmake, [Path(it).resolve() for it in texts])

    def builder(self, plain: GgmlBuilder) -> GgmlBuilder:
        def prepare(variant: Variant) -> Variant:
            variant = plain.prepare(variant)
            return replace(variant, changes={**variant.changes, **_hooked_files(variant), **self.files})

        def setup(sources: Sources) -> CMakeSetup:
            own = plain.setup(sources)
            return replace(own, cmake=own.cmake + self.cmake)

        def assemble(assembly: Assembly) -> dict[str, Path]:
            """Where a slice will do, it grows with the ops that the program turns out to use."""
            return plain.assemble(replace(assembly, request=replace(assembly.request, program="")))

        return replace(plain, prepare=prepare, setup=setup, assemble=assemble)


def _hooked_files(variant: Variant) -> dict[str, File]:
    """Each function gets another name, and the hook at the file's end takes the old one. No line moves."""
    hook = b"".join(Path(__file__).with_name(f"{it}.inc").read_bytes() for it in _HOOK_FILES)
    hooks = {
        "ggml-backend.cpp": (hook, [f"ggml_backend_{it}" for it in _WRAPPED.split()]),
        "ggml-cpu/ggml-cpu.c": (_CPU_HOOK, ["ggml_graph_compute"]),
    }

    def renamed(found: re.Match[bytes]) -> bytes:
        """No header declares a static one for its callers."""
        declaration = b" ".join(found[0][:-1].split()) + b"; " if found[1] else b""
        return b"%sstatic %s patchkit_%s" % (declaration, found[2], found[3])

    files = {}
    for name, (hook, functions) in hooks.items():
        path = f"{variant.sources.need_ggml()}src/{name}"
        text = file.data if (file := variant.tree.get(path)) else b""
        for function in functions:
            definition = rb"(?m)^(static )?((?:enum |struct )?\w+) (%s\([^;{]*\{)" % function.encode()
            text, found = re.subn(definition, renamed, text)
            if not found:
                message = f"the {variant.label} tree does not define {function} in {path}"
                raise CannotRun(message, hint="trace watches a program through that function")
        has_2d = b"patchkit_ggml_backend_tensor_set_2d(" in text
        files[path] = File(text + b"\n#define PATCHKIT_HAS_2D" * has_2d + hook)
    if file := variant.tree.get(path := f"{variant.sources.need_ggml()}src/ggml.c"):
        before, allocator, after = file.data.partition(_ALLOCATOR)
        after = re.sub(rb"(?<![\w.>])(posix_memalign|free)\(", rb"patchkit_\1(", after)
        files[path] = File(before + _REUSE + allocator + after)
    return files
