"""The shaders of one build: a few are compiled now, so that a patch's errors show, and the rest on demand."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from pathlib import Path

from patchkit.core.errors import Problem
from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.shader_marks import ShaderMarks, marked_lines
from patchkit.difftest.runs import Hit
from patchkit.difftest.target import BuildRequest
from patchkit.difftest.targets.vulkan.lazy import files_by_shader, path_of, write_index
from patchkit.difftest.targets.vulkan.sampling import blocks_of, changed_blocks, readers_of_blocks, sample
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Variant


class Shaders:
    def __init__(
        self,
        compiler: Compiler,
        variant: Variant,
        units: Mapping[str, Unit],
        failed: set[str],
        marked: Set[Hit],
    ) -> None:
        """`units` has every shader variant, by its name. One that does not compile joins `failed`."""
        self._compiler, self._variant, self._failed = compiler, variant, failed
        self._files, self._units = files_by_shader(variant.ggml_files, units), {**units}
        self._marks = ShaderMarks(marked, self.files())
        self._units |= {name: units[name].with_flags(*it) for name, it in self._marks.flags().items()}
        self._compiled: dict[str, Path] = {}

    def files(self) -> dict[str, frozenset[str]]:
        by_source = {source: frozenset(files) for source, files in self._files.items()}
        return {name: by_source[path_of(unit)] for name, unit in self._units.items()}

    def marks(self) -> set[Hit]:
        """Each mark, in each variant that holds it."""
        units = {name: self._units[name] for name in self._marks.variants}
        files = {path: file for unit in units.values() for path, file in self._files[path_of(unit)].items()}
        blocks = {it: blocks_of(files[it].data, marked_lines(files[it].data)) for it in self._marks.paths}
        with self._compiler.context.store.scratch() as scratch:
            readers = readers_of_blocks(units, files, blocks, scratch) if units else {}
        self.compile(names := {name for it in readers.values() for name in it})
        return {hit for it in names for hit in self._marks.held_by(it, self._compiled[it].read_bytes())}

    def index(self) -> Path:
        return write_index(self._compiler, self._units, self._files, self._compiled)

    def compile(self, names: Collection[str], suspect: str = "") -> None:
        """`suspect` is the changed file to blame for an error on a line that no patch is near."""
        units = {name: unit for name, unit in self._units.items() if name in names}
        with suppress(BuildFailed):  # the loop meets it again, and knows whose it is
            self._compiler.compile([*dict.fromkeys(units.values())])
        for name, unit in units.items():
            try:
                (self._compiled[name],) = self._compiler.paths([unit], counted=False)
            except BuildFailed as failure:
                self._failed.add(name)
                changed = self._files[path_of(unit)].keys() & self._variant.changes.keys()
                source = suspect or min(changed, default=failure.source)
                output = f"In the variant {name}:\n{failure.output}"
                raise BuildFailed(f"compile the shader {name}", output, source) from None

    def compile_changes(self, request: BuildRequest, regenerated: Mapping[str, list[str]]) -> None:
        """`regenerated` has the variants that a changed source of the generator adds or alters."""
        sources, tree = self._variant.sources, self._variant.tree
        before = files_by_shader(sources.under((sources.need_ggml(),)), self._units)
        readers = {}
        for path in sorted(request.files):
            files = self._files if path in tree else before  # what read a deleted file must do without it
            if names := [name for name, unit in self._units.items() if path in files[path_of(unit)]]:
                readers[path] = names
        # The generator's come last, so that it is not blamed for a shader's own error.
        groups = {**readers, **regenerated}
        for path, names in groups.items():
            chosen = names if request.full else sample({name: self._units[name] for name in names})
            self.compile(chosen, path)
        self._compile_blocks({path: names for path, names in readers.items() if path in tree})
        for path, names in groups.items():
            if (done := len(self._compiled.keys() & names)) < len(names):
                message = f"{len(names)} shader variants depend on {path}"
                message += f"; {done} of them, and those that the cases need, are compiled with its change"
                self._compiler.context.warn(Problem(message, hint="--full compiles them all", kind="slice"))

    def _compile_blocks(self, readers: Mapping[str, Collection[str]]) -> None:
        """See that glslc reads every changed line. A file with one that no variant holds is not compiled."""
        units = {name: self._units[name] for names in readers.values() for name in names}
        files = {path: file for unit in units.values() for path, file in self._files[path_of(unit)].items()}
        upstream = self._variant.sources.upstream
        blocks = {
            path: changed_blocks(upstream[path].data if path in upstream else b"", files[path].data)
            for path in readers
        }
        if not any(blocks.values()):
            return
        with self._compiler.context.store.scratch() as scratch:
            try:
                found = readers_of_blocks(units, files, blocks, scratch)
            except BuildFailed:  # a directive is wrong in some variant, and glslc will say where
                self.compile(units)
                return
        for (path, _), names in found.items():
            if not names:
                self._compiler.left_out.add(path)
            elif self._compiled.keys().isdisjoint(names):
                self.compile(names[:1], path)
