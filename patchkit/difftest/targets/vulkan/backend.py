"""ggml's Vulkan backend: its host code whole, and of its shaders only those that are needed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.cmake_targets import CMakeTarget
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit, last_lines
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import CaseRun, Hit, RunOutcome, SourceLine
from patchkit.difftest.target import BuildRequest, Device, Sanitizer, Target
from patchkit.difftest.targets.ggml import Assembly, GgmlBuilder, whole
from patchkit.difftest.targets.vulkan import device, lazy, sdk, validation
from patchkit.difftest.targets.vulkan.generator import GENERATOR, Generated, generate, generated_sources
from patchkit.difftest.targets.vulkan.shaders import Shaders
from patchkit.difftest.tools import cores, first_problem
from patchkit.difftest.trees import Sources, Variant

_MODULE = Path(__file__).with_name("ExternalProject.cmake")
# ggml aborts on these as it does on a fault of its own, but they say nothing of the code under test.
_MACHINE_FAULT = re.compile(
    r"what\(\): .*Error(OutOf(Host|Device)Memory|InitializationFailed|IncompatibleDriver)"
)


def vulkan(is_emulated: bool = False) -> Target:
    find = cache(device.find_software_device if is_emulated else device.find_gpu)
    failed: set[str] = set()  # shader variants that did not compile
    chosen = Device(
        f"{__package__}.session:{'Emulated' * is_emulated}VulkanSession",
        "Vulkan0",
        find=find,
        # Unasked, ggml ignores a software device.
        environment=lambda case: {device.VISIBLE: str(find().number)},
        jobs=cores if is_emulated else lambda: min(cores(), 4),
        is_gpu=not is_emulated,
        emulator="a software driver" if is_emulated else "",
    )
    return Target(
        "vulkan",
        GgmlBuilder("vulkan", cache(_setup), partial(_assemble, failed), lazy.with_loader_call),
        chosen,
        in_processes,
        [partial(_check, find, is_emulated, failed)],
        Sanitizer(
            cache(validation.prefixes),
            lambda job, run, ended: validation.interpret(run, ended.folder / "work"),
            validation.race_variables,
        ),
        {"": partial(vulkan, is_emulated=True)},
        falls_back_to_emulator=True,
    )


def _setup(sources: Sources) -> CMakeSetup:
    options = {
        "GGML_VULKAN": "ON",
        "Vulkan_GLSLC_EXECUTABLE": sdk.find_glslc(),
        "Vulkan_INCLUDE_DIR": str(sdk.find_headers()),
        "Vulkan_LIBRARY": str(sdk.find_loader()),
    }
    cmake = "list(PREPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/modules)\n"
    script = sources.upstream[f"{sources.ggml}src/ggml-vulkan/CMakeLists.txt"]
    # Older ggml does without.
    if b"SPIRV-Headers" in script.data or not first_problem(sdk.find_spirv_headers):
        include = sdk.find_spirv_headers()
        options["CMAKE_PREFIX_PATH"] = str(include.parent)
        call = f"target_include_directories ggml-vulkan SYSTEM PRIVATE [=[{include}]=]"
        cmake += f"cmake_language(DEFER CALL {call})\n"
    files = {f"modules/{_MODULE.name}": _MODULE.read_text(encoding="utf-8")}
    return CMakeSetup(options, files=files, cmake=cmake, generator=GENERATOR)


def _assemble(failed: set[str], assembly: Assembly) -> dict[str, Path]:
    """Later builds try the shaders that have `failed` at once, so that stock shows who is at fault."""
    compiler, variant, request, own = assembly.compiler, assembly.variant, assembly.request, assembly.own
    generator = next((target for target in assembly.targets if target.runs), None)
    if not generator:
        raise CannotRun(f"this version of ggml does not make its shaders with {GENERATOR}")
    generator = replace(generator, units=tuple(unit.with_flags("-O0") for unit in generator.units))
    targets = [target for target in assembly.targets if target.name != generator.name]
    compiler.start(generator.units)
    compiler.start([unit for target in targets[: targets.index(own)] for unit in target.units])
    generated = generate(compiler, generator, compiler.paths(generator.units))
    shaders = Shaders(compiler, variant, generated.units(sdk.find_glslc()), failed, request.marked)
    shaders.compile(failed)
    if not (request.after or request.marked):
        shaders.compile_changes(request, _regenerated(compiler, generator, generated, variant, request))
    assembly.kernels.update(shaders.files())
    assembly.marks.update(shaders.marks())
    library = _with_generated(own, compiler, generator, generated, request)
    linked = whole(replace(assembly, targets=[library if target is own else target for target in targets]))
    return {**linked, lazy.INDEX: shaders.index()}


def _check(
    find: Callable[[], device.VulkanDevice],
    is_emulated: bool,
    failed: set[str],
    job: Job,
    run: CaseRun,
    ended: ProcessExit,
) -> CaseRun:
    case, said = job.case, last_lines(ended.log)
    if found := lazy.FAILED.search(ended.log):
        # The next build compiles it, and so tells a fault of the shader from one of the machine.
        failed.add(found[1])
        detail = f"{case.id} needs the shader {found[1]}, which could not be compiled\n{said}"
        return CaseRun(RunOutcome.NOT_RUN, detail, needs=found[1])
    if ended.timed_out and (is_emulated or lazy.COMPILING.search(ended.log)):
        why = "on a software driver" if is_emulated else "after it had to compile shaders"
        hint = "a shader may loop for ever; if the case is only large, raise @case(timeout=...)"
        raise CannotRun(f"{case.id} ran out of time {why}", case.place, hint)
    if fault := _MACHINE_FAULT.search(ended.log):
        raise CannotRun(f"{case.id} could not use {find().name}: {fault[1]}", case.place, detail=said)
    loaded = ended.folder / "work" / lazy.LOADED
    names = loaded.read_text().split() if loaded.exists() else ()
    used = frozenset().union(*(job.build.kernels.get(name, ()) for name in names))
    if job.counters:  # a shader's line 0 runs when it is loaded
        hits = (Hit(SourceLine(it, 0), name) for name in names for it in job.build.kernels.get(name, ()))
        run = replace(run, hits=frozenset(hits))
    return replace(run, device=find().name, detail=lazy.COMPILING.sub("", run.detail).strip(), used=used)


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
