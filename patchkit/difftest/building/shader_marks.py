"""Which lines of a shader run. A software driver's memory is the host's, so a line can write to a file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import Path

from patchkit.core.files import File
from patchkit.core.scopes.blocks import BlockKind
from patchkit.difftest.building.conditions import Condition, conditions
from patchkit.difftest.building.statements import Statements, statements
from patchkit.difftest.runs import Hit, SourceLine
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
bool patchkit_mark_if(uint slot, bool wanted, bool holds) {
    if (holds == wanted) patchkit_mark(slot);
    return holds;
}
#endif
"""
_BODIES = BlockKind.IF, BlockKind.ELSE, BlockKind.LOOP


def markable(path: str, data: bytes) -> set[Hit]:
    source = statements(data)
    lines = {Hit(SourceLine(path, line)) for line in range(len(source.code)) if _prefix(source, line)}
    return lines.union(hit for hit, _ in _outcomes(path, data))


def with_marks(variant: Variant, marked: Set[Hit]) -> Variant:
    changes = dict(variant.changes)
    for path in {it.line.file for it in marked}:
        data, insertions = variant.tree[path].data, list[tuple[int, int, str]]()
        text, outcomes = data.decode("latin-1"), dict(_outcomes(path, data))
        starts = [0, 0, *(found.end() for found in re.finditer("\n", text))]
        for slot, hit in enumerate(sorted(marked)):
            if it := outcomes.get(hit):
                call = f"patchkit_mark_if({slot}, {hit.branch.split()[-1]}, "
                insertions += [(it.start, 1, call), (it.end, 0, ")")]
            elif hit.line.file == path:
                prefix = _prefix(statements(data), hit.line.line).replace("MARK", "patchkit_mark(SLOT)")
                insertions.append((starts[hit.line.line], 0, prefix.replace("SLOT", str(slot))))
        version = re.search(r"^#version.*\n", text, re.MULTILINE)
        for offset, _, new in sorted([*insertions, (version.end() if version else 0, -1, _DECLARATIONS)])[
            ::-1
        ]:
            text = text[:offset] + new + text[offset:]
        changes[path] = File(text.encode("latin-1"))
    return replace(variant, changes=changes)


class Marks:
    """In the folder of one process's counters."""

    def __init__(self, marked: Set[Hit], folder: Path) -> None:
        self._lines, self._file = sorted(marked), folder / _FILE
        self._file.write_bytes(bytes(4 * len(marked)))

    def take(self) -> set[Hit]:
        """What ran since the last call."""
        with self._file.open("r+b") as file:
            words = memoryview(file.read()).cast("I")
            file.seek(0)
            file.write(bytes(words.nbytes))
        return {line for line, ran in zip(self._lines, words, strict=True) if ran}


def _outcomes(path: str, data: bytes) -> Iterator[tuple[Hit, Condition]]:
    """Not of a condition that is in capitals or gives an array's size, since that is a constant."""
    source = statements(data)
    sizes = set(re.findall(r"\w+", " ".join(re.findall(r"\w +\w+((?:\[.*?\])+)", "\n".join(source.code)))))
    for it in conditions(data):
        line = it.lines[-1]
        constant = re.match(r"\s*const \w+ +(\w+)", source.code[source.statement(line).start])
        if source.definition(line).is_function and not (
            it.text.isupper() or (constant and constant[1] in sizes)
        ):
            yield from (
                (Hit(SourceLine(path, line), branch=f"{it.start} {way}"), it) for way in ("false", "true")
            )


def _prefix(source: Statements, line: int) -> str:
    """What can stand before this line, if a statement starts there, or a definition that is under an #if."""
    code, around = source.code[line], source.definition(line)
    if line == around.lines.start > 0 and not around.is_function:
        is_optional = {it.kind for it in source.scope(line)} == {BlockKind.DIRECTIVE_IF}
        return "bool patchkit_SLOT = MARK;\n" * is_optional
    if not around.is_function or not re.match(r"\s*(?!(else|case|default)\b)[\w\[+-]", code):
        return ""
    kinds = [it.kind for it in source.scope(line)]
    if kinds.count(BlockKind.NAMED) != 1 or {BlockKind.PARENTHESES, BlockKind.STATEMENT} & {*kinds}:
        return ""
    before = "".join(source.code[around.lines.start : line]).rstrip()
    return "if (!MARK) {} else " if kinds[-1] in _BODIES and not before.endswith((*";{}",)) else "MARK; "
