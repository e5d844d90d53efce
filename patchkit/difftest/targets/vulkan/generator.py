"""Runs the tree's own shader generator, with a stand-in for glslc that only notes its arguments.

The library then holds each variant's name where upstream's holds its SPIR-V.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.difftest.building.cmake_targets import CMakeTarget, Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.tools import digest, run

GENERATOR = "vulkan-shaders-gen"
_STAND_IN = """\
#!/bin/sh
for word; do [ "$previous" = -o ] && output=$word; previous=$word; done
printf '%s\\0' "$@" > "$output.arguments" && printf %s "${output##*/}" > "$output"
"""


@dataclass(frozen=True)
class Generated:
    header: tuple[str, str]  # its path from the build folder, and its text
    source: str  # the text of all the generated sources, as one
    shaders: dict[str, tuple[str, ...]]  # glslc's arguments for each variant, by its name

    def units(self, glslc: str) -> dict[str, Unit]:
        return {name: _unit(glslc, words) for name, words in self.shaders.items()}


def generated_sources(target: CMakeTarget) -> list[str]:
    return [*map(os.path.normpath, _values(target, "--target-cpp"))]


def generate(compiler: Compiler, target: CMakeTarget, objects: Sequence[Path]) -> Generated:
    """`objects` are the generator's. What it writes depends on no shader's content."""
    store, program = compiler.context.store, compiler.link(target, objects, {})
    key = digest("shaders", program.name, target.runs, _STAND_IN)
    (path, text), source, shaders = store.memo(key, lambda: _run_generator(compiler, target, program))
    return Generated((path, text), source, {name: tuple(words) for name, words in shaders.items()})


def _run_generator(compiler: Compiler, target: CMakeTarget, program: Path) -> list[Any]:
    folder, stand_in = compiler.folder, compiler.generate("glslc", _STAND_IN)
    (folder / stand_in).chmod(0o755)
    outputs, header = folder / next(_values(target, "--output-dir")), next(_values(target, "--target-hpp"))
    shutil.rmtree(outputs, ignore_errors=True)
    outputs.mkdir(parents=True)

    def run_one(words: tuple[str, ...]) -> str:
        return run([str(program), *words[1:], "--glslc", stand_in], f"run {GENERATOR}", folder)

    with compiler.context.progress(f"{compiler.label}: listing the shaders", len(target.runs)) as advance:
        for _ in compiler.context.pool.map(run_one, target.runs):
            advance(1)
    include = f'#include "{os.path.basename(header)}"\n'  # it has no guard, and thousands of lines
    texts = ((folder / path).read_text("utf-8").replace(include, "") for path in generated_sources(target))
    shaders = {
        path.stem: path.read_text("utf-8").split("\0")[:-1] for path in sorted(outputs.glob("*.arguments"))
    }
    return [(header, (folder / header).read_text("utf-8")), include + "".join(texts), shaders]


def _values(target: CMakeTarget, option: str) -> Iterator[str]:
    return (words[words.index(option) + 1] for words in target.runs if option in words)


def _unit(glslc: str, words: Sequence[str]) -> Unit:
    pairs = zip(("", *words), words, strict=False)
    kept = [word for before, word in pairs if word != "-MD" and {before, word}.isdisjoint(("-o", "-MF"))]
    source = next(word for word in kept if word.startswith("../tree/"))
    # The generator takes any message of glslc's for a failure.
    return Unit(source, (glslc, *(word for word in kept if word != source), "-Werror"))
