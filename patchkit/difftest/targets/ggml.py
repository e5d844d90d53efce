"""What ggml's backends have in common."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from patchkit.core.errors import CannotRun, Place
from patchkit.core.files import File, parent_folders
from patchkit.core.messages import did_you_mean
from patchkit.difftest.building.bindings import make_bindings
from patchkit.difftest.building.cmake_targets import CMakeTarget, Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.includes import include_closure, includes_among
from patchkit.difftest.building.instrumenting import InstrumentingCompiler
from patchkit.difftest.building.preprocessing import skipped_lines
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, code_lines, command_lines
from patchkit.difftest.building.source_marks import with_marks
from patchkit.difftest.building.symbols import external
from patchkit.difftest.building.workspace import CMakeSetup, configured, executed_lines
from patchkit.difftest.driver.backend_ops import OPS_PROGRAM, OPS_SOURCE, STOCK_CPU
from patchkit.difftest.runs import Hit
from patchkit.difftest.target import Builder, BuildRequest
from patchkit.difftest.tools import BuildFailed, compiler, digest, file_digest, tool
from patchkit.difftest.trees import Build, Sources, Variant, backend_of

GRAPH_SESSION = "patchkit.difftest.driver.graph:GraphSession"
ON_GGML_ALONE = "patchkit-ggml-program"  # a program that a setup adds, with its sources in that folder
# Where whisper.cpp and llama.cpp keep their library.
_PROJECT = ("src/", "include/", "cmake/", "CMakeLists.txt")
# What they switch off when they are part of another project.
_SWITCHES = "WHISPER_BUILD_EXAMPLES", "LLAMA_BUILD_COMMON", "LLAMA_BUILD_TOOLS", "LLAMA_BUILD_EXAMPLES"

# Built alone: the tree's own target would bring all of llama.cpp with it.
_OPS_TARGET = f"""\
add_executable({OPS_PROGRAM} tree/{OPS_SOURCE})
target_compile_features({OPS_PROGRAM} PRIVATE cxx_std_17)
target_compile_options({OPS_PROGRAM} PRIVATE -O0)
find_package(Threads REQUIRED)
target_link_libraries({OPS_PROGRAM} PRIVATE ggml Threads::Threads)
"""


@dataclass(frozen=True)
class Assembly:
    """A configured build of ggml, which is yet to be compiled and linked."""

    compiler: Compiler
    targets: Sequence[CMakeTarget]
    library: str  # the backend's name, as in ggml-cpu
    variant: Variant
    request: BuildRequest
    kernels: dict[str, frozenset[str]] = field(default_factory=dict)  # as in Build
    marks: set[Hit] = field(default_factory=set)

    @property
    def own(self) -> CMakeTarget:
        return next(target for target in self.targets if target.name == f"ggml-{self.library}")

    def publish(self, linked: Mapping[str, Path]) -> Build:
        compiler, store = self.compiler, self.compiler.context.store
        include = compiler.folder.parent / "tree" / self.variant.sources.need_ggml() / "include"
        made = {Path(output).name: path for output, path in linked.items()}
        libraries = tuple(name for name in made if re.fullmatch(r"libggml.*\.(so|dylib)", name))
        bindings = make_bindings(store, include)
        folder, read = store.publish(made), compiler.files_read()
        return Build(folder, libraries, bindings, read=read, kernels=self.kernels, marks=self.marks)


Assembler = Callable[[Assembly], dict[str, Path]]  # gives the stored file for each target's output


def whole(
    assembly: Assembly, link_own: Callable[[Mapping[str, Path]], Path] | None = None
) -> dict[str, Path]:
    """`link_own` makes the backend's library in its own way, from those before it."""
    compiler, linked = assembly.compiler, dict[str, Path]()
    for target in assembly.targets:
        if link_own and target is assembly.own:
            linked[target.output] = link_own(linked)
        else:
            linked[target.output] = compiler.link(target, compiler.paths(target.units), linked)
    return linked


@dataclass(frozen=True)
class GgmlBuilder(Builder):
    """Builds one of ggml's backends with the tree's own CMake files."""

    library: str  # by ggml's convention: src/ggml-NAME, include/ggml-NAME.h and the target ggml-NAME
    setup: Callable[[Sources], CMakeSetup]  # raises CannotRun if its toolkit is missing
    assemble: Assembler = whole
    prepare: Callable[[Variant], Variant] = lambda variant: variant  # for a hook in its sources
    folders: Sequence[str] = ()  # from the top of the tree, where the convention does not hold
    place: Place | None = None  # where those are declared
    goal: str = "ggml"  # the target of CMake that cases need
    label: str = ""  # for progress, if not the library's name

    @property
    def _is_cpu(self) -> bool:
        """The project around ggml is built with it, and test-backend-ops takes it for its reference."""
        return self.library == "cpu"

    def _folders(self, sources: Sources) -> Sequence[str]:
        return self.folders or [f"{sources.ggml}src/ggml-{self.library}"]

    def owns(self, path: str, sources: Sources) -> bool:
        home = f"{sources.ggml}src/ggml-{backend_of(path, sources)}"  # which knows a public header too
        return any(path.startswith(f"{folder}/") or folder == home for folder in self._folders(sources))

    def touched_by(self, path: str, sources: Sources) -> bool:
        if sources.ggml is None or self.owns(path, sources):
            return self.owns(path, sources)
        return not backend_of(path, sources) if path.startswith(sources.ggml) else self._is_cpu

    def is_in(self, sources: Sources) -> bool:
        return not self._absent(sources)

    def _absent(self, sources: Sources) -> list[str]:
        """A declared folder may be one that a patch adds."""
        paths = (*(sources.edited if self.folders else ()), *sources.upstream)
        return [it for it in self._folders(sources) if not any(path.startswith(f"{it}/") for path in paths)]

    def check(self, sources: Sources) -> None:
        if self.folders and (absent := self._absent(sources)):
            known = {folder for path in sources.upstream for folder in parent_folders(path)}
            hint = did_you_mean(absent[0], known) or "`folder` starts at the top of the tree"
            raise CannotRun(f"the tree has no folder {absent[0]}", self.place, hint)
        sources.need_ggml()
        compiler()
        tool("cmake")
        tool("ninja")
        if self._absent(sources):
            raise CannotRun(f"this version of ggml has no src/ggml-{self.library}")
        self.setup(sources)

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        sources, after, build = variant.sources, request.after, None
        upstream, files = Variant("stock", sources, {}), dict[str, bytes]()
        if request.program == OPS_PROGRAM and after and OPS_SOURCE in after.changes:
            # The tests that a patch adds run on stock too, unless they need the patch to compile.
            with suppress(BuildFailed):
                build = self._build(
                    context, variant.with_changes({OPS_SOURCE: after.changes[OPS_SOURCE]}), request
                )
        build = build or self._build(context, variant, request)
        changed = {backend_of(it, sources) for it in variant.changes if it.startswith(sources.need_ggml())}
        if request.cases and request.program == OPS_PROGRAM and (self._is_cpu or changed & {"cpu", ""}):
            stock = self._build(context, upstream, replace(request, counted=frozenset(), after=upstream))
            # Where the headers differ, stock's library could misread the patched build's graphs.
            fits = stock.bindings == build.bindings and STOCK_CPU in stock.libraries
            files = _as_reference(stock) if fits else {STOCK_CPU: b""}
        if request.cases and "" in changed:  # that is, code that the backends share
            only_base = replace(self, assemble=whole, goal="ggml-base")
            reference = only_base._build(context, upstream, BuildRequest())
            build = build if _base(reference) == _base(build) else replace(build, reference=reference)
        paths = {path for case in request.cases for path in case.options.files if path in variant.tree}
        files |= {path: variant.tree[path].data for path in paths}
        stored = {path: context.store.add(data) for path, data in files.items()}
        return replace(build, tree=context.store.publish(stored)) if stored else build

    def compiled_lines(
        self,
        context: BuildContext,
        variant: Variant,
        paths: Sequence[str],
        is_costly: bool = False,
        read: Collection[str] = (),
    ) -> dict[str, set[int]]:
        """The lines of code in these files that a build would compile, or CMake run. Nothing is compiled.

        If it `is_costly`, one source that includes them is preprocessed for all that have its flags.
        If some are named in `read`, only the sources that read those are.
        """
        files = variant.files(variant.sources.need_ggml())
        scripts = [it for it in paths if it in files and it.endswith(CMAKE_SCRIPTS)]
        code = [it for it in paths if it in files and it not in scripts]
        with self._configured(context, variant, BuildRequest()) as (working, targets):
            units = _readers([it for it in code if it in (read or code)], targets, files)
            if is_costly:
                few = {it.command: it for it in units}.values()
                units = {it: units[it] for it in units if it in few or it.source.endswith((*code,))}
            skipped, executed = skipped_lines(working, units, code), executed_lines(working, scripts)
        return {
            **{it: set[int]() for it in paths},
            **{it: code_lines(files[it].data) - skipped[it] for it in code},
            **{it: command_lines(files[it].data) & executed[it] for it in scripts},
        }

    def symbols(
        self, context: BuildContext, variant: Variant, paths: Sequence[str], flags: Sequence[str]
    ) -> set[str] | None:
        """Those of the sources that read these files, compiled with more flags. None if that fails."""
        files = variant.files(variant.sources.need_ggml())
        with suppress(BuildFailed), self._configured(context, variant, BuildRequest()) as (working, targets):
            made = working.compile(
                [it.with_flags(*flags) for it in _readers(paths, targets, files)], counted=False
            )
            return {
                f"{unit.source} {name}"
                for unit, it in made.items()
                for name in external(it.path, context.store)
            }
        return None

    def links(self, context: BuildContext, variant: Variant, flags: Sequence[str]) -> bool:
        """Whether all of it builds, with more flags."""
        with suppress(BuildFailed), self._configured(context, variant, BuildRequest()) as (working, targets):
            linked: dict[str, Path] = {}
            for target in targets:
                objects = working.paths([it.with_flags(*flags) for it in target.units], counted=False)
                linked[target.output] = working.link(target, objects, linked)
            return True
        return False

    def compile_flags(self, context: BuildContext, variant: Variant) -> dict[str, set[str]]:
        """Those of each source. It only configures."""
        with self._configured(context, variant, BuildRequest()) as (_, targets):
            return {unit.source: {*unit.command} for target in targets for unit in target.units}

    def _configured(
        self, context: BuildContext, variant: Variant, request: BuildRequest
    ) -> AbstractContextManager[tuple[Compiler, list[CMakeTarget]]]:
        prefixes, cmake = _project(variant.sources.need_ggml(), request.program)
        setup = self.setup(variant.sources)
        cpu = "ON" if request.program else "OFF"  # graphs run on one backend; programs lean on the CPU's
        setup = replace(setup, options={"GGML_CPU": cpu, **setup.options}, cmake=setup.cmake + cmake)
        goals = [*filter(None, (self.goal, request.program))]
        label = f"{self.label or self.library}, {variant.label}"
        marked = frozenset(it.line.file for it in request.marked)
        make = partial(InstrumentingCompiler, request.counted, marked) if request.counted else Compiler
        return configured(context, variant.files(*prefixes), setup, goals, label, make)

    def _build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        variant = self.prepare(with_marks(variant, request.marked))
        with self._configured(context, variant, request) as (working, targets):
            is_tested = request.cases and not (request.after or request.counted or request.only_builds)
            if is_tested and self._is_cpu and self.assemble is whole:
                _start_counted(working, targets, variant, request.files)
            assembly = Assembly(working, targets, self.library, variant, request)
            build = assembly.publish(self.assemble(assembly))
            if isinstance(working, InstrumentingCompiler):
                return replace(build, instrumented=working.instrumented(request.preprocess))
            return build


NATIVE = GgmlBuilder("cpu", lambda _: CMakeSetup({"GGML_CPU": "ON"}))


def _readers(
    paths: Sequence[str], targets: Sequence[CMakeTarget], files: Mapping[str, File]
) -> dict[Unit, str]:
    """The units that may read some of these files, each with a digest of all that it may read."""
    includes_of, units = includes_among(files), {}
    for unit in (unit for target in targets for unit in target.units):
        read = include_closure([unit.path], includes_of) & files.keys()
        if not read.isdisjoint(paths):
            units[unit] = digest([(it, files[it].sha256) for it in sorted(read)])
    return units


def _start_counted(
    working: Compiler, targets: Sequence[CMakeTarget], variant: Variant, changed: frozenset[str]
) -> None:
    """The lines of the change will be counted next, and a small change leaves a core idle."""
    ahead = InstrumentingCompiler(
        changed, frozenset(), working.context, working.folder, variant.ggml_files, working.env, working.label
    )
    working.wait_for(ahead)
    ahead.start_counted(unit for target in targets for unit in target.units)


def _as_reference(stock: Build) -> dict[str, bytes]:
    """Its CPU backend and its ggml-base. The loader would take the patched base for any of the same name."""
    old, new = "libggml-base.so", "libggml-orig.so"
    return {
        name.replace(old, new): (stock.folder / name).read_bytes().replace(old.encode(), new.encode())
        for name in (STOCK_CPU, old)
    }


def _base(build: Build) -> str:
    return file_digest(build.folder / build.libraries[0])


def project_targets(paths: Collection[str], sources: Sources) -> set[str]:
    """The targets besides ggml that are known to compile some of these files."""
    outside = [path for path in paths if not path.startswith(sources.ggml or "")]
    targets = {OPS_PROGRAM} if OPS_SOURCE in outside else set()
    script = sources.upstream.get("src/CMakeLists.txt")
    if script and any(path.startswith(_PROJECT) for path in outside):
        targets.update(name.decode() for name in re.findall(rb"(?m)^add_library\((\w+)", script.data)[:1])
    return targets


def _project(ggml: str, program: str) -> tuple[tuple[str, ...], str]:
    """The parts of the tree that are needed, and the lines of CMake that bring them in."""
    only_ggml = f"add_subdirectory([=[tree/{ggml}]=] ggml)\n"
    if program == OPS_PROGRAM:
        return (ggml, OPS_SOURCE), only_ggml + _OPS_TARGET
    if program == ON_GGML_ALONE:
        return (ggml, f"{program}/"), only_ggml
    if program:
        return ("",), "".join(f'option({name} "" ON)\n' for name in _SWITCHES) + "add_subdirectory(tree)\n"
    return (ggml,), only_ggml
