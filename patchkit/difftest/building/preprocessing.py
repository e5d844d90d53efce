"""Which lines are in a false #if. A mark is put behind each directive, and the preprocessor keeps some."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import pairwise

from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.building.compiler import Compiler
from patchkit.difftest.building.source_lines import conditional_lines
from patchkit.difftest.tools import digest, run

_MARK = "patchkit_kept_"


def skipped_lines(
    compiler: Compiler, units: Mapping[Unit, str], paths: Collection[str]
) -> dict[str, frozenset[int]]:
    """Those that none of the units compiles. Each comes with a digest of all that it reads."""
    tree, context = compiler.folder.parent / "tree", compiler.context
    texts = {path: (tree / path).read_bytes() for path in paths}
    starts = {path: [0, *conditional_lines(data)] for path, data in texts.items()}

    def kept_marks(unit: Unit) -> list[str]:
        key = digest(_MARK, compiler.step(unit), units[unit], sorted(paths))
        return context.store.memo(key, lambda: re.findall(rf"{_MARK}\w+", _preprocessed(compiler, unit)))

    try:
        for path, data in texts.items():
            lines = [b"", *data.removeprefix(b"\xef\xbb\xbf").split(b"\n")]
            for number in starts[path]:
                lines[number] += f"\n{_mark(path, number)}".encode()
            (tree / path).write_bytes(b"\n".join(lines))
        kept = set().union(*context.pool.map(kept_marks, units))
    finally:
        for path, data in texts.items():
            (tree / path).write_bytes(data)
    return {
        path: frozenset(
            line
            for start, end in pairwise([*starts[path], data.count(b"\n") + 2])
            if _mark(path, start) not in kept
            for line in range(start + 1, end)
        )
        for path, data in texts.items()
    }


def _preprocessed(compiler: Compiler, unit: Unit) -> str:
    if unit.source.endswith((".s", ".asm")):  # plain assembly is not preprocessed
        return (compiler.folder / unit.source).read_text(encoding="latin-1")
    # nvcc reads a source twice, and -E shows only what the device gets.
    passes = [[], ["-Xcompiler=-U__CUDA_ARCH__"]] if unit.source.endswith(".cu") else [[]]
    step = f"preprocess {unit.path}"
    return "".join(
        run([*unit.command, *it, "-E", unit.source], step, compiler.folder, compiler.env) for it in passes
    )


def _mark(path: str, line: int) -> str:
    return f"{_MARK}{digest(path)}_{line}"
