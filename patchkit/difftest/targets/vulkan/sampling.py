"""Which variants of a changed shader are compiled even if no case reaches them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import diff_lines
from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.building.mirror import mirror
from patchkit.difftest.building.source_lines import code_lines, conditional_lines, directives
from patchkit.difftest.targets.vulkan.lazy import path_of
from patchkit.difftest.tools import c_compiler, run

SAMPLE_SIZE = 24
_MACRO = re.compile(rb"#\s*define\s+(\w+)")
_UNDERSTOOD = b"if", b"el", b"endif", b"define", b"undef", b"include"  # by C's preprocessor too


def sample(units: Mapping[str, Unit]) -> list[str]:
    """All of a few. Of many, those that differ most in their sources and definitions."""
    left = {name: {unit.source, *unit.command} for name, unit in units.items()}
    chosen: list[str] = []
    while left and len(chosen) < SAMPLE_SIZE:
        chosen.append(max(left, key=lambda name: len(left[name])))
        seen = left.pop(chosen[-1])
        left = {name: words - seen for name, words in left.items()}
    return chosen


def blocks_of(data: bytes, numbers: Iterable[int]) -> set[int]:
    """A block is the lines between two conditional directives. It goes by the first one's line, or 0."""
    starts = [0, *conditional_lines(data)]
    return {starts[bisect_left(starts, number) - 1] for number in numbers}


def changed_blocks(old: bytes, new: bytes) -> set[int]:
    code, numbers, moved = code_lines(new), set(), 0
    for splice in diff_lines(split_lines(old), split_lines(new)):
        first = splice.start + moved + 1
        numbers |= code.intersection(range(first, first + len(splice.lines))) if splice.lines else {first}
        moved += len(splice.lines) - (splice.end - splice.start)
    return blocks_of(new, numbers)


def readers_of_blocks(
    units: Mapping[str, Unit], files: Mapping[str, File], blocks: Mapping[str, set[int]], scratch: Path
) -> dict[tuple[str, int], list[str]]:
    """The variants in which no #if leaves a block out.

    glslc takes a tenth of a second to start, so C's preprocessor reads the directives, for all at once.
    """
    places = [(path, line) for path, lines in blocks.items() for line in sorted(lines)]
    outlines = {path: File(b"\n".join(_outline(path, file.data, places))) for path, file in files.items()}
    mirror(outlines, scratch)
    macros = {name.decode() for file in outlines.values() for name in _MACRO.findall(file.data)}
    (scratch / "forget.h").write_text("".join(f"#undef {name}\n" for name in macros), encoding="utf-8")
    lines = []
    for name, unit in units.items():
        defined = dict(word[2:].partition("=")[::2] for word in unit.command if word.startswith("-D"))
        lines += [f'variant "{name}"', *(f"#define {key} {value}" for key, value in defined.items())]
        lines += [f'#include "{path_of(unit)}"', '#include "forget.h"', *(f"#undef {key}" for key in defined)]
    folders = sorted({f"-I{Path(path).parent}" for path in files})
    command = [*c_compiler(), "-xc", "-E", "-P", "-w", "-undef", *folders, "-"]
    output, readers = (
        run(command, "preprocess the shaders", scratch, stdin="\n".join(lines)),
        defaultdict(list),
    )
    for part in output.split('variant "')[1:]:
        name, _, marks = part.partition('"')
        for number in marks.split():
            readers[places[int(number)]].append(name)
    return {place: readers[place] for place in places}


def _outline(path: str, data: bytes, places: list[tuple[str, int]]) -> Iterator[bytes]:
    """Only the directives, and for each block among the places its number."""
    for line, name, text in [(0, b"", b""), *directives(data)]:
        if name.startswith(_UNDERSTOOD):
            yield text
        if (path, line) in places:
            yield b"%d" % places.index((path, line))
