"""ggml's Vulkan backend: its host code whole, and of its shaders only those that are needed."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import CannotRun, Problem
from patchkit.verify.backends.base import Backend, BuildRequest, RebuildNeeded, first_problem
from patchkit.verify.backends.ggml import GgmlBackend, GgmlLibrary
from patchkit.verify.backends.vulkan import device, lazy, sdk, validation
from patchkit.verify.backends.vulkan.generator import GENERATOR, Generated, generate, generated_sources
from patchkit.verify.backends.vulkan.shaders import Shaders
from patchkit.verify.building.cmake_targets import CMakeTarget
from patchkit.verify.building.compiler import Compiler
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.building.workspace import CMakeSetup
from patchkit.verify.cases.declaration import Case
from patchkit.verify.driver.job import Channel
from patchkit.verify.results import CaseRun
from patchkit.verify.running.processes import ProcessExit, last_lines

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

_MODULE = Path(__file__).with_name("ExternalProject.cmake")
# ggml aborts on these as it does on a fault of its own, but they say nothing of the code under test.
_MACHINE_FAULT = re.compile(
    r"what\(\): .*Error(OutOf(Host|Device)Memory|InitializationFailed|IncompatibleDriver)"
)


class Vulkan(GgmlBackend):
    name = "vulkan"
    ggml_device = "Vulkan0"
    library = GgmlLibrary.named("vulkan")
    uses_gpu = True
    has_sanitizer = True
    runs_at_once: int | None = 4
    falls_back_to_emulator = True

    def __init__(self) -> None:
        # Shader variants that did not compile. Later builds try them at once, so stock shows who is at fault.
        self._failed: set[str] = set()

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.vulkan.session import VulkanSession

        return VulkanSession

    @cached_property
    def _device(self) -> device.VulkanDevice:
        return device.find_software_device() if self.is_emulated else device.find_gpu()

    def cannot_build(self, sources: Sources) -> Problem | None:
        if problem := super().cannot_build(sources) or first_problem(lambda: self._setup):
            return problem
        script = sources.upstream[f"{sources.ggml}{self.library.folder}/CMakeLists.txt"]
        return first_problem(sdk.find_spirv_headers) if b"SPIRV-Headers" in script.data else None

    def cannot_run(self) -> Problem | None:
        return first_problem(lambda: self._device)

    def emulator(self, architecture: str = "") -> Backend:
        return EmulatedVulkan()

    def setup(self) -> CMakeSetup:
        return self._setup

    @cached_property
    def _setup(self) -> CMakeSetup:
        options = {
            "GGML_VULKAN": "ON",
            "Vulkan_GLSLC_EXECUTABLE": sdk.find_glslc(),
            "Vulkan_INCLUDE_DIR": str(sdk.find_headers()),
            "Vulkan_LIBRARY": str(sdk.find_loader()),
        }
        cmake = "list(PREPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/modules)\n"
        if not first_problem(sdk.find_spirv_headers):  # older ggml does without
            include = sdk.find_spirv_headers()
            options["CMAKE_PREFIX_PATH"] = str(include.parent)
            call = f"target_include_directories {self.library.target} SYSTEM PRIVATE [=[{include}]=]"
            cmake += f"cmake_language(DEFER CALL {call})\n"
        files = {f"modules/{_MODULE.name}": _MODULE.read_text(encoding="utf-8")}
        return CMakeSetup(options, files=files, cmake=cmake, generator=GENERATOR)

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        folder = variant.sources.need_ggml() + self.library.folder
        return super().build(context, lazy.with_loader_call(variant, folder), request)

    def assemble(
        self, compiler: Compiler, targets: Sequence[CMakeTarget], variant: Variant, request: BuildRequest
    ) -> dict[str, Path]:
        generator = next((target for target in targets if target.runs), None)
        if not generator:
            raise CannotRun(f"this version of ggml does not make its shaders with {GENERATOR}")
        generator = replace(generator, units=tuple(unit.with_flags("-O0") for unit in generator.units))
        targets = [target for target in targets if target.name != generator.name]
        own = next(target for target in targets if target.name == self.library.target)
        compiler.start(generator.units)
        compiler.start([unit for target in targets[: targets.index(own)] for unit in target.units])
        generated = generate(compiler, generator, compiler.paths(generator.units))

        glslc = self._setup.options["Vulkan_GLSLC_EXECUTABLE"]
        units = generated.units(glslc)
        shaders = Shaders(compiler, variant, units, self._failed)
        shaders.compile(self._failed)
        if not request.baseline:
            shaders.compile_changes(request, _regenerated(compiler, generator, generated, variant, request))

        library = _with_generated(own, compiler, generator, generated, request)
        targets = [library if target is own else target for target in targets]
        return {**super().assemble(compiler, targets, variant, request), lazy.INDEX: shaders.index()}

    def environment(self, case: Case) -> Mapping[str, str]:
        return {device.VISIBLE: str(self._device.number)}  # unasked, ggml ignores a software device

    def skip_reason(self, case: Case) -> str:
        # Run plainly, it would pass on stock too, and make its patch look needless.
        if case.options.sanitize and not self.cannot_run() and not self._has_layer:
            return f"{validation.MISSING}; {validation.HINT}"
        return super().skip_reason(case)

    def sanitizers(self) -> Sequence[Sequence[str]]:
        if not self._has_layer:
            raise CannotRun(validation.MISSING, hint=validation.HINT)
        return validation.prefixes()

    @cached_property
    def _has_layer(self) -> bool:
        return device.has_layer(validation.LAYER)

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        if failed := lazy.FAILED.search(ended.log):
            # The next build compiles it, and so tells a fault of the shader from one of the machine.
            error = CannotRun if failed[1] in self._failed else RebuildNeeded
            self._failed.add(failed[1])
            message = f"{case.id} needs the shader {failed[1]}, which could not be compiled"
            raise error(message, case.place, detail=last_lines(ended.log))
        if ended.timed_out and (self.is_emulated or lazy.COMPILING.search(ended.log)):
            why = "on a software driver" if self.is_emulated else "after it had to compile shaders"
            hint = "a shader may loop for ever; if the case is only large, raise @case(timeout=...)"
            raise CannotRun(f"{case.id} ran out of time {why}", case.place, hint)
        if fault := _MACHINE_FAULT.search(ended.log):
            message = f"{case.id} could not use {self._device.name}: {fault[1]}"
            raise CannotRun(message, case.place, detail=last_lines(ended.log))
        if Channel(ended.folder).job().sanitized:
            run = validation.interpret(run, ended.folder / "work")
        return replace(run, device=self._device.name, detail=lazy.COMPILING.sub("", run.detail).strip())


class EmulatedVulkan(Vulkan):
    is_emulated = True
    uses_gpu = False
    runs_at_once = None
    slowdown = 10
    emulator_name = "a software driver"

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.vulkan.session import EmulatedVulkanSession

        return EmulatedVulkanSession


def _regenerated(
    compiler: Compiler, generator: CMakeTarget, generated: Generated, variant: Variant, request: BuildRequest
) -> dict[str, list[str]]:
    """If the patches change the generator: the variants that upstream's makes otherwise, or not at all."""
    inputs = (path for stored in compiler.compile(generator.units).values() for path in stored.inputs)
    if not (changed := compiler.in_tree(inputs) & request.files):
        return {}
    files = variant.sources.under((variant.sources.need_ggml(),))
    units = [unit for unit in generator.units if lazy.path_of(unit) in files]
    before = generate(compiler, generator, compiler.for_variant(files, compiler.label).paths(units)).shaders
    return {min(changed): [name for name, words in generated.shaders.items() if before.get(name) != words]}


def _with_generated(
    library: CMakeTarget,
    compiler: Compiler,
    generator: CMakeTarget,
    generated: Generated,
    request: BuildRequest,
) -> CMakeTarget:
    """With one source in the place of all the generated ones, and the code that loads a shader."""
    path, text = generated.header
    (compiler.folder / path).write_text(text, encoding="utf-8")
    replaced = generated_sources(generator)
    units = [unit for unit in library.units if os.path.normpath(unit.source) not in replaced]
    ours = compiler.generate("shaders.cpp", generated.source), lazy.loader_source(compiler)
    units += [replace(library.units[-1], source=source) for source in ours]
    # The device computes, so only a timing needs the host's code optimised.
    units = [unit if request.bench else unit.with_flags("-O0") for unit in units]
    link = tuple((*words, "-ldl") if "-o" in words else words for words in library.link)
    return replace(library, units=tuple(units), link=link)
