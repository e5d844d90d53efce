"""Tells whether two instructions have one address, though the compiler worked it out in two ways.

It does so for inline assembly, such as `__ldcg`, which takes a generic address.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from patchkit.emulator.code import Constant, Instruction, Register

_LINEAR = re.compile(r"(mov|cvta|cvt|add|sub|shl|(mul|mad)\.(lo|wide))(\.(to|global|shared|[bsu](32|64)))+")
_MOST_STEPS = 200


def address_terms(
    code: Sequence[Instruction], makers: Mapping[object, Sequence[int]], position: int
) -> dict[object, int]:
    """The address of a load or an atomic, in any space, as a sum: each term, with its factor."""
    address = code[position].operands[len(code[position].registers(results=True))]
    terms: Counter[object] = Counter({None: address.offset})
    waiting, steps = [(address.value, 1, position)], 0
    while waiting:
        (value, factor, read_at), steps = waiting.pop(), steps + 1
        if isinstance(value, Constant):
            terms[None] += factor * value.value
            terms[value.variable] += factor if value.variable else 0
            continue
        start, *later = makers.get(value) or [position]
        strides = [_stride(code[at], value) for at in later]
        if steps > _MOST_STEPS or not all(strides) or not (parts := _summands(code[start])):
            terms[value, sum(at < read_at for at in later)] += factor
            continue
        waiting += [(part, factor * times, start) for part, times in parts]
        # Two pointers that a loop moves side by side have gone equally far.
        for at, stride in zip(later, strides, strict=True):
            end = next((it for it in range(at, len(code)) if not code[it].form.row.is_formula), at)
            terms[stride, end, at < read_at] += factor
    return {term: factor % 2**32 for term, factor in terms.items() if factor % 2**32}


def _stride(item: Instruction, pointer: Register) -> Register | Constant | None:
    parts = _summands(item)
    return parts[1][0] if len(parts) == 2 and parts[0] == (pointer, 1) and parts[1][1] == 1 else None


def _summands(item: Instruction) -> list[tuple[Register | Constant, int]]:
    name = re.split(r"[.{]", item.form.row.syntax)[0]
    if item.guard or not _LINEAR.fullmatch(".".join([name, *item.form.modifiers])):
        return []
    first, *rest = (operand.value for operand in item.operands[1:])
    if name not in ("mul", "mad", "shl"):
        return [(first, 1), *((it, -1 if name == "sub" else 1) for it in rest)]
    if not isinstance(rest[0], Constant):
        return []
    factor = 1 << rest[0].value % 64 if name == "shl" else rest[0].value
    return [(first, factor), *((it, 1) for it in rest[1:])]
