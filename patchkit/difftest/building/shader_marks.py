"""Which lines of a shader run. A software driver's memory is the host's, so a line can write to a file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Set
from pathlib import Path

from patchkit.core.scopes.blocks import BlockKind
from patchkit.difftest.building.conditions import Condition, conditions, masked
from patchkit.difftest.building.statements import LABEL, Statements, statements
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.runs import Hit, SourceLine

_FIRST = 0x7A600000  # the first mark's number, which a shader is unlikely to hold otherwise
_FILE = "shaders.marks"  # which load_shader.cpp maps, at the address that is named here
_DECLARATIONS = """
#ifndef PATCHKIT_MARKS
#define PATCHKIT_MARKS
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer PatchkitMark { uint ran; };
bool patchkit_mark(uint number) {
    uvec2 address = uvec2(4 * (number - PATCHKIT_BASE), 0x10);  // glslc crashes on a constant one
    PatchkitMark mark = PatchkitMark(address);
    mark.ran = number;
    return true;
}
bool patchkit_mark_if(uint number, bool wanted, bool holds) {
    if (holds == wanted) patchkit_mark(number);
    return holds;
}
#endif
"""
_BODIES = BlockKind.IF, BlockKind.ELSE, BlockKind.LOOP
Insertion = tuple[int, int, str]  # an offset, the order among those at one offset, and the text


def markable(path: str, data: bytes) -> set[Hit]:
    source = statements(data)
    lines = {Hit(SourceLine(path, line)) for line in range(len(source.code)) if _prefix(source, line)}
    return lines.union(hit for hit, _ in _outcomes(path, data))


class ShaderMarks:
    """Each variant that includes a marked file has a word of memory for each mark."""

    def __init__(self, marked: Set[Hit], files_by_variant: Mapping[str, Collection[str]]) -> None:
        self.hits = _of_shaders(marked)
        self.paths = {it.line.file for it in self.hits}
        self.variants = sorted(name for name, it in files_by_variant.items() if not self.paths.isdisjoint(it))

    def flags(self) -> dict[str, tuple[str, str]]:
        """The first tells load_shader.cpp that this variant must really run."""
        return {
            name: ("-DPATCHKIT_MARKED", f"-DPATCHKIT_BASE={_FIRST - index * len(self.hits)}")
            for index, name in enumerate(self.variants)
        }

    def held_by(self, name: str, data: bytes) -> set[Hit]:
        """The marks whose numbers are in a variant's memory, or its SPIR-V, which lacks all dead code."""
        words = set(memoryview(data).cast("I"))
        return {it._replace(function=name) for number, it in enumerate(self.hits, _FIRST) if number in words}

    def clear(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(bytes(4 * len(self.hits) * len(self.variants)))

    def take(self, folder: Path) -> set[Hit]:
        """What ran since the last call, in the process whose counters are there."""
        size = 4 * len(self.hits)
        with (folder / _FILE).open("r+b") as file:
            ran = {hit for name in self.variants for hit in self.held_by(name, file.read(size))}
            file.seek(0)
            file.write(bytes(size * len(self.variants)))
        return ran


def insertions(path: str, data: bytes, marked: Set[Hit]) -> Iterator[Insertion]:
    outcomes, code = dict(_outcomes(path, data)), masked(data)
    starts = [0, 0, *(found.end() for found in re.finditer("\n", code))]
    version = re.search(rb"^#version.*\n", data, re.MULTILINE)
    yield version.end() if version else 0, -1, _DECLARATIONS
    for number, hit in enumerate(_of_shaders(marked), _FIRST):
        if it := outcomes.get(hit):
            yield it.start, 1, f"patchkit_mark_if({number}, {hit.branch.split()[-1]}, "
            yield it.end, 0, ")"
        elif hit.line.file == path:
            prefix = _prefix(statements(data), hit.line.line).replace("MARK", "patchkit_mark(NUMBER)")
            start = starts[hit.line.line]
            label = LABEL.search(code[start:].partition("\n")[0])
            yield start + (label.end() if label else 0), 0, prefix.replace("NUMBER", str(number))


def marked_lines(data: bytes) -> list[int]:
    """Of a file that has its marks."""
    return [n for n, it in enumerate(data.split(b"\n"), 1) if re.search(rb"patchkit_mark(_if)?\(\d", it)]


def _of_shaders(marked: Set[Hit]) -> list[Hit]:
    return sorted(it for it in marked if not it.line.file.endswith(SOURCE_SUFFIXES))


def _outcomes(path: str, data: bytes) -> Iterator[tuple[Hit, Condition]]:
    """Not of a condition that is in capitals or gives an array's size, since that is a constant."""
    source = statements(data)
    sizes = set(re.findall(r"\w+", " ".join(re.findall(r"\w +\w+((?:\[.*?\])+)", "\n".join(source.code)))))
    for it in conditions(data):
        line = it.lines[-1]
        constant = re.match(r"\s*const \w+ +(\w+)", source.code[source.statement(line).start])
        is_constant = it.text.isupper() or (constant and constant[1] in sizes)
        for way in ("false", "true") if source.definition(line).is_function and not is_constant else ():
            yield Hit(SourceLine(path, line), branch=f"{it.start} {way}"), it


def _prefix(source: Statements, line: int) -> str:
    """What can stand before the statement that starts on this line, or a definition under an #if."""
    code, around = source.code[line], source.definition(line)
    if line == around.lines.start > 0 and not around.is_function:
        is_optional = {it.kind for it in source.scope(line)} == {BlockKind.DIRECTIVE_IF}
        return "bool patchkit_NUMBER = MARK;\n" * is_optional
    if around.is_function and LABEL.match(code.lstrip()):
        return "MARK; "
    if not around.is_function or not re.match(r"\s*(?!else\b)[\w\[+-]", code):
        return ""
    kinds = [it.kind for it in source.scope(line)]
    if kinds.count(BlockKind.NAMED) != 1 or {BlockKind.PARENTHESES, BlockKind.STATEMENT} & {*kinds}:
        return ""
    before = "".join(source.code[around.lines.start : line]).rstrip()
    return "if (!MARK) {} else " if kinds[-1] in _BODIES and not before.endswith((*";{}",)) else "MARK; "
