"""Marks in C, C++ and CUDA, for what a compiler's own counts cannot tell apart. No line moves.

Stacked `case` labels share one counter, and nvcc merges, copies and adds comparisons.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from dataclasses import replace

from patchkit.core.files import File
from patchkit.difftest.building import shader_marks
from patchkit.difftest.building.conditions import Condition, conditions, masked
from patchkit.difftest.building.source_lines import device_lines
from patchkit.difftest.building.statements import LABEL
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.runs import Hit, SourceLine
from patchkit.difftest.trees import Variant

LABELS = "labels"  # as the branch of a mark, it stands for each label of its line
_FIRST = 1_700_000_000  # of the numbers that marks compare with
# The emulator reports each comparison. One in a branch that is never taken is not compiled.
CUDA_HEADER = r"""
template <unsigned number> __host__ __device__ __forceinline__ void patchkit_mark() {
#ifdef __CUDA_ARCH__
    asm volatile("{\n.reg .pred mark;\nsetp.ne.u32 mark, 0, %0;\n}" :: "n"(number));
#endif
}
template <unsigned number> constexpr __host__ __device__ __forceinline__ bool patchkit_mark_if(bool holds) {
    if (!__builtin_is_constant_evaluated()) holds ? patchkit_mark<number + 1>() : patchkit_mark<number>();
    return holds;
}
"""


def mark_of(path: str, condition: Condition) -> Hit:
    return Hit(SourceLine(path, condition.lines[-1]), branch=str(condition.start))


def branches_of(condition: Condition) -> tuple[str, str]:
    return str(_FIRST + 2 * condition.start), str(_FIRST + 2 * condition.start + 1)


def branch_of(outcome: str) -> str:
    """If this outcome of a comparison on the emulator is that of a mark, a name for the way that it marks."""
    found = re.search(r"ne\.u32 (\d+) true", outcome)
    return found[1] if found and int(found[1]) >= _FIRST else ""


def with_marks(variant: Variant, marked: Set[Hit]) -> Variant:
    """In shaders too."""
    changes = dict(variant.changes)
    for path in {it.line.file for it in marked}:
        data = variant.tree[path].data
        insertions = _insertions if path.endswith(SOURCE_SUFFIXES) else shader_marks.insertions
        for offset, _, text in sorted(insertions(path, data, marked), reverse=True):
            data = data[:offset] + text.encode() + data[offset:]
        changes[path] = File(data)
    return replace(variant, changes=changes)


def _insertions(path: str, data: bytes, marked: Set[Hit]) -> Iterator[shader_marks.Insertion]:
    for it in conditions(data):
        if mark_of(path, it) in marked:
            yield it.start, 1, f"patchkit_mark_if<{branches_of(it)[0]}>(bool("
            yield it.end, 0, "))"
    code = masked(data)
    for found in LABEL.finditer(code):
        line = code.count("\n", 0, found.start()) + 1
        if Hit(SourceLine(path, line), branch=LABELS) in marked:
            # Only a jump to this label enters the block, and the loop gives gcov a branch of its own.
            call = f"patchkit_mark_if<{_FIRST + 2 * found.start()}>(true)" * (line in device_lines(data))
            yield found.start(), 1, "if (0) { "
            yield found.end(), 0, f" for (int patchkit = 1; patchkit; patchkit = 0) {{ {call}; }} }}"
