"""What ggml's backends have in common."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import Problem
from patchkit.verify.backends.base import Backend, BuildRequest, first_problem
from patchkit.verify.building.bindings import make_bindings
from patchkit.verify.building.cmake_targets import CMakeTarget
from patchkit.verify.building.compiler import Compiler
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import compiler, tool
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.building.workspace import CMakeSetup, configured
from patchkit.verify.coverage.instrumenting import InstrumentingCompiler

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

OPS_PROGRAM = "test-backend-ops"
OPS_SOURCE = f"tests/{OPS_PROGRAM}.cpp"

# Built alone: the tree's own target would bring all of llama.cpp with it.
_OPS_TARGET = f"""\
add_executable({OPS_PROGRAM} tree/{OPS_SOURCE})
target_compile_features({OPS_PROGRAM} PRIVATE cxx_std_17)
target_compile_options({OPS_PROGRAM} PRIVATE -O0)
find_package(Threads REQUIRED)
target_link_libraries({OPS_PROGRAM} PRIVATE ggml Threads::Threads)
"""
_OF_A_BACKEND = re.compile(r"src/ggml-([\w-]+)/|include/ggml-(?!alloc|backend|cpp|opt)([\w-]+)\.h")


@dataclass(frozen=True)
class GgmlLibrary:
    """Where a backend is in ggml. Paths start at ggml's folder."""

    folder: str
    header: str
    target: str  # in CMake
    entry_point: str  # the function by which ggml registers it

    @classmethod
    def named(cls, name: str) -> GgmlLibrary:
        """By ggml's own convention."""
        return cls(f"src/ggml-{name}", f"include/ggml-{name}.h", f"ggml-{name}", f"ggml_backend_{name}_reg")


class GgmlBackend(Backend):
    library: GgmlLibrary
    cmake_options: Mapping[str, str] = {}  # that switch it on

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.driver.graph import GraphSession

        return GraphSession

    def setup(self) -> CMakeSetup:
        """Override it where the options depend on the machine."""
        return CMakeSetup(self.cmake_options)

    def objects(
        self, target: CMakeTarget, compiler: Compiler, variant: Variant, request: BuildRequest
    ) -> list[Path]:
        """Compile what goes into the backend's own library."""
        return compiler.paths(target.units)

    def owns(self, path: str, sources: Sources) -> bool:
        if sources.ggml is None:
            return False
        folder, header = (sources.ggml + item for item in (self.library.folder, self.library.header))
        return path == header or path.startswith(f"{folder}/")

    def touched_by(self, path: str, sources: Sources) -> bool:
        if sources.ggml is None:
            return False
        if not path.startswith(sources.ggml):
            return self.is_default
        return self.owns(path, sources) or not backend_of(path, sources)

    def is_in(self, sources: Sources) -> bool:
        return f"{sources.ggml}{self.library.folder}/CMakeLists.txt" in sources.upstream

    def cannot_build(self, sources: Sources) -> Problem | None:
        if problem := first_problem(sources.need_ggml, compiler, lambda: (tool("cmake"), tool("ninja"))):
            return problem
        if not self.is_in(sources):
            return Problem(f"this version of ggml has no {self.library.folder}")
        return None

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        ggml = variant.sources.need_ggml()
        prefixes, cmake = _project(ggml, request.program)
        setup = self.setup()
        cpu = "ON" if request.program else "OFF"  # graphs run on one backend; programs lean on the CPU's
        setup = replace(setup, options={"GGML_CPU": cpu, **setup.options}, cmake=setup.cmake + cmake)
        goals, label = [request.program or "ggml"], f"{self.name}, {variant.label}"
        make = partial(InstrumentingCompiler, request.files) if request.instrument else Compiler
        with configured(context, variant.files(*prefixes), setup, goals, label, make) as (compiler, targets):
            build = published(compiler, variant, self.assemble(compiler, targets, variant, request))
            if isinstance(compiler, InstrumentingCompiler):
                return replace(build, instrumented=compiler.instrumented())
            return build

    def assemble(
        self, compiler: Compiler, targets: Sequence[CMakeTarget], variant: Variant, request: BuildRequest
    ) -> dict[str, Path]:
        """Compile and link the targets. Gives the stored file for each one's output."""
        linked: dict[str, Path] = {}
        for target in targets:
            if target.name == self.library.target:
                objects = self.objects(target, compiler, variant, request)
            else:
                objects = compiler.paths(target.units)
            linked[target.output] = compiler.link(target, objects, linked)
        return linked


def backend_of(path: str, sources: Sources) -> str:
    """ggml's name for the one backend that a file belongs to, or ""."""
    if sources.ggml is None or not path.startswith(sources.ggml):
        return ""
    found = _OF_A_BACKEND.match(path.removeprefix(sources.ggml))
    return (found[1] or found[2]) if found else ""


def published(compiler: Compiler, variant: Variant, linked: Mapping[str, Path]) -> Build:
    store, include = (
        compiler.context.store,
        compiler.folder.parent / "tree" / variant.sources.need_ggml() / "include",
    )
    made = {Path(output).name: path for output, path in linked.items()}
    libraries = tuple(name for name in made if re.fullmatch(r"libggml.*\.(so|dylib)", name))
    return Build(store.publish(made), libraries, make_bindings(store, include), read=compiler.files_read())


def _project(ggml: str, program: str) -> tuple[tuple[str, ...], str]:
    """The parts of the tree that are needed, and the lines of CMake that bring them in."""
    only_ggml = f"add_subdirectory([=[tree/{ggml}]=] ggml)\n"
    if program == OPS_PROGRAM:
        return (ggml, OPS_SOURCE), only_ggml + _OPS_TARGET
    if program:
        # What whisper.cpp and llama.cpp switch off when they are part of another project.
        switches = (
            "WHISPER_BUILD_EXAMPLES",
            "LLAMA_BUILD_COMMON",
            "LLAMA_BUILD_TOOLS",
            "LLAMA_BUILD_EXAMPLES",
        )
        return ("",), "".join(f'option({name} "" ON)\n' for name in switches) + "add_subdirectory(tree)\n"
    return (ggml,), only_ggml
