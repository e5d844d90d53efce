"""Which lines of a shader run. A software driver's memory is the host's, so a line can write to a file."""

from __future__ import annotations

import re
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from patchkit.core.files import File
from patchkit.core.scopes.blocks import BlockKind
from patchkit.difftest.building.statements import Statements, statements
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.trees import Variant

FLAG = "-DPATCHKIT_MARKED"  # tells load_shader.cpp that this shader must really run
_FILE = "shaders.marks"  # which load_shader.cpp maps, at the address that is named here
_DECLARATIONS = """
#ifndef PATCHKIT_MARKS
#define PATCHKIT_MARKS
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer PatchkitMark { uint ran; };
bool patchkit_mark(uint slot) {
    uvec2 address = uvec2(4 * slot, 0x10);  // glslc crashes on a constant one
    PatchkitMark mark = PatchkitMark(address);
    mark.ran = 1;
    return true;
}
#endif
"""
_CONDITION = re.compile(r"\bif *(\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\))")
_BODIES = BlockKind.IF, BlockKind.ELSE, BlockKind.LOOP


def markable_lines(data: bytes) -> set[int]:
    source = statements(data)
    return {line for line in range(len(source.code)) if _prefix(source, line)}


def with_marks(variant: Variant, marked: Set[SourceLine]) -> Variant:
    changes = dict(variant.changes)
    for path in {it.file for it in marked}:
        data = variant.tree[path].data
        source, lines = statements(data), ["", *data.decode("latin-1").split("\n")]
        for slot, (file, line) in enumerate(sorted(marked)):
            mark = f"patchkit_mark({slot})"
            if file == path and line < 0:
                lines[-line] = _CONDITION.sub(rf"if (\1 && {mark})", lines[-line], count=1)
            elif file == path:
                lines[line] = _prefix(source, line).replace("MARK", mark) + lines[line]
        lines[next((n for n, it in enumerate(lines) if it.startswith("#version")), 0)] += _DECLARATIONS
        changes[path] = File("\n".join(lines).encode("latin-1"))
    return replace(variant, changes=changes)


class Marks:
    """In the folder of one process's counters."""

    def __init__(self, marked: Set[SourceLine], folder: Path) -> None:
        self._lines, self._file = sorted(marked), folder / _FILE
        self._file.write_bytes(bytes(4 * len(marked)))

    def take(self) -> set[SourceLine]:
        """What ran since the last call."""
        with self._file.open("r+b") as file:
            words = memoryview(file.read()).cast("I")
            file.seek(0)
            file.write(bytes(words.nbytes))
        return {line for line, ran in zip(self._lines, words, strict=True) if ran}


def _prefix(source: Statements, line: int) -> str:
    """What can stand before this line, if a statement starts there."""
    code, around = source.code[line], source.definition(line)
    if not around.is_function or not re.match(r"\s*(?!(else|case|default)\b)[\w\[+-]", code):
        return ""
    kinds = [it.kind for it in source.scope(line)]
    if kinds.count(BlockKind.NAMED) != 1 or {BlockKind.PARENTHESES, BlockKind.STATEMENT} & {*kinds}:
        return ""
    before = "".join(source.code[around.lines.start : line]).rstrip()
    return "if (!MARK) {} else " if kinds[-1] in _BODIES and not before.endswith((*";{}",)) else "MARK; "
