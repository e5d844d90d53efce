"""Translates one kernel into the text that native/program.cpp reads."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from patchkit.emulator import fatbin
from patchkit.emulator.code import Constant, Instruction, Operand, Register
from patchkit.emulator.errors import Unsupported
from patchkit.emulator.forms import Form, find_form
from patchkit.emulator.layout import Layout, initial_bytes, rounded_up
from patchkit.emulator.lowering import lower
from patchkit.emulator.ptx import Module
from patchkit.emulator.registers import LANES, allocate
from patchkit.emulator.speculation import mark_dropped_values

Compile = Callable[[Sequence[Form]], list[str]]  # gives the library that holds each form
_Item = TypeVar("_Item", bound=Hashable)


def translate(image: bytes, kernel: str, architecture: int, compile_forms: Compile) -> str:
    try:
        module = Module(fatbin.ptx_of(image, architecture))
        directives = module.function(kernel).directives
        code, layout = lower(module, kernel)
        code = mark_dropped_values(code)
    except Unsupported as lacking:
        directives, layout = {}, Layout()
        code = [Instruction(find_form("lacking", 0), [], (), lacks=str(lacking))]
    registers = allocate(code)
    values = (operand.value for item in code for operand in item.operands)
    constants = _numbered(value for value in values if isinstance(value, Constant))
    variables = _numbered(constant.variable for constant in constants if constant.variable)
    texts = _numbered(
        ["[]", *(json.dumps(item.location) for item in code), *(item.lacks for item in code if item.lacks)]
    )
    forms = [*{item.form.symbol: item.form for item in code}.values()]
    symbols = _numbered(form.symbol for form in forms)

    def place(operand: Operand) -> tuple[int, int, int]:
        value, offset = operand.value, (operand.offset + (1 << 63)) % (1 << 64) - (1 << 63)
        return (
            (0, registers.starts[value], offset)
            if isinstance(value, Register)
            else (1, 8 * LANES * constants[value], offset)
        )

    rows, first_operand = [], 0
    for item in code:
        guard = (
            (registers.starts[item.guard.predicate], 0xFFFFFFFF * item.guard.is_inverted)
            if item.guard
            else (-1, 0)
        )
        target = item.target.position if item.target else texts.get(item.lacks, 0)
        location = texts[json.dumps(item.location)]
        rows.append(
            (
                symbols[item.form.symbol],
                first_operand,
                *guard,
                target,
                item.dropped,
                location,
                int(item.is_counted),
            )
        )
        first_operand += len(item.operands)
    sizes = registers.size, registers.unwritten, 8 * LANES * len(constants), layout.parameters.size
    required = [*directives["reqntid"], 1, 1][:3] if "reqntid" in directives else [0, 0, 0]
    return "".join(
        [
            _line(*sizes, rounded_up(layout.local.size, 16), layout.shared.size),
            _line(
                _shared_grain(code),
                int(_blocks_may_talk(code)),
                fatbin.registers_of(image, architecture, kernel),
            ),
            _line(math.prod(directives.get("maxntid", [0])), *required),
            _list((start, symbol.size) for symbol, start in layout.parameters.starts.items()),
            # The compiler may widen a load up to a variable's alignment.
            _list([rounded_up(symbol.size, symbol.alignment)] for symbol in layout.shared.starts),
            _list((symbol.name, symbol.size, f"x{initial_bytes(symbol).hex()}") for symbol in variables),
            _list(
                (8 * LANES * index, it.size, it.value, variables[it.variable] if it.variable else -1)
                for it, index in constants.items()
            ),
            _list([text] for text in texts),
            _list(zip(compile_forms(forms), symbols, strict=True)),
            _list(place(operand) for item in code for operand in item.operands),
            _list(rows),
        ]
    )


def _accesses(code: Sequence[Instruction], *spaces: str) -> list[Form]:
    """The forms that may reach one of these spaces. A generic address may be in any."""
    forms = (item.form for item in code if any(parameter.is_address for parameter in item.form.parameters))
    return [form for form in forms if form.words.get("space", "") in ("", *spaces)]


def _shared_grain(code: Sequence[Instruction]) -> int:
    sizes = [form.access_size for form in _accesses(code, "shared")]
    sizes += [item.form.access_size // len(item.registers(results=True)) for item in code if item.dropped]
    return min([4, *sizes])


def _blocks_may_talk(code: Sequence[Instruction]) -> bool:
    return any(form.is_strong for form in _accesses(code, "global"))


def _numbered(items: Iterable[_Item]) -> dict[_Item, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _line(*words: object) -> str:
    return " ".join(map(str, words)) + "\n"


def _list(rows: Iterable[Iterable[object]]) -> str:
    lines = [_line(*row) for row in rows]
    return _line(len(lines)) + "".join(lines)
