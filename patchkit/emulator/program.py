"""Translates one kernel into the text that native/program.cpp reads."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from patchkit.emulator import fatbin
from patchkit.emulator.code import Constant, Instruction, Operand, Register
from patchkit.emulator.compiling import assemble
from patchkit.emulator.errors import CompilerFailed, Unsupported
from patchkit.emulator.forms import Form, find_form
from patchkit.emulator.idioms import mark_idioms
from patchkit.emulator.layout import Layout, initial_bytes, rounded_up
from patchkit.emulator.lowering import lower
from patchkit.emulator.ptx import Module
from patchkit.emulator.registers import LANES, allocate
from patchkit.emulator.speculation import mark_dropped_values, mark_merged_ends

Compile = Callable[[Sequence[Form]], list[str]]  # gives the library that holds each form
_Item = TypeVar("_Item", bound=Hashable)


def translate(image: bytes, name: str, architecture: int, ptxas: str, compile_forms: Compile) -> str:
    """`name` is a kernel's, or that of a variable whose address the host asks for."""
    directives: dict[str, list[int]] = {}
    layout, hardware_registers, refusal = Layout(), 0, ""
    try:
        ptx = fatbin.ptx_of(image, architecture)
        module = Module(ptx)
        if variable := module.variable(name):
            initial_bytes(variable)  # raises if it cannot be had
            operands = [Operand(Register(8)), Operand(Constant(8, 0, variable))]
            code = [
                Instruction(find_form("mov.u64", 2), operands, ()),
                Instruction(find_form("exit", 0), [], ()),
            ]
        else:
            directives = module.function(name).directives
            code, layout = lower(module, name)
            mark_idioms(code := mark_dropped_values(code))
            mark_merged_ends(code)
            hardware_registers = fatbin.registers_of(image, architecture, name) or assemble(
                ptxas, ptx, architecture, name
            )
    except (Unsupported, CompilerFailed) as error:
        refusal = str(error) if isinstance(error, CompilerFailed) else ""
        code = [Instruction(find_form("lacking", 0), [], (), lacks=str(error).partition("\n")[0])]
    registers = allocate(code)
    values = (operand.value for item in code for operand in item.operands)
    constants = _numbered(value for value in values if isinstance(value, Constant))
    variables = _numbered(constant.variable for constant in constants if constant.variable)
    texts = _numbered(
        ["[]", *(text for item in code for text in _texts(item)), *(it.lacks for it in code if it.lacks)]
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
        location, outcomes, *_ = *(texts[text] for text in _texts(item)), 0
        marks = (
            item.dropped,
            int(item.is_tested),
            int(item.is_awaited),
            location,
            outcomes,
            int(item.is_counted),
            int(item.is_merged),
        )
        rows.append((symbols[item.form.symbol], first_operand, *guard, target, *marks))
        first_operand += len(item.operands)
    sizes = registers.size, registers.unwritten, 8 * LANES * len(constants), layout.parameters.size
    required = [*directives["reqntid"], 1, 1][:3] if "reqntid" in directives else [0, 0, 0]
    return "".join(
        [
            _line(name, *sizes, rounded_up(layout.local.size, 16), layout.shared.size),
            _line(
                layout.past_boundary(None),
                int(any(form.row.syntax.startswith("cp.async.bulk") for form in forms)),
                int(any(form.is_fence for form in forms)),
                int(any(map(_can_order, code))),
            ),
            _line(f"x{refusal.encode().hex()}", hardware_registers),
            _line(math.prod(directives.get("maxntid", [0])), *required),
            _list((start, symbol.size) for symbol, start in layout.parameters.starts.items()),
            # The compiler may widen a load up to a variable's alignment.
            _list(
                (layout.past_boundary(it), rounded_up(it.size, it.alignment))
                for it in layout.used_shared
                if it.count
            ),
            _list(layout.local_spans),
            _list(
                (it.name, it.size, int(it.space == "const"), f"x{initial_bytes(it).hex()}")
                for it in variables
            ),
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


def _can_order(item: Instruction) -> bool:
    return item.form.is_fence or (item.form.row.syntax.startswith("atom") and not item.dropped)


def _texts(item: Instruction) -> list[str]:
    outcomes = ({"location": item.location, "outcome": it} for it in item.outcomes)
    return [*map(json.dumps, (item.location, *outcomes))]


def _numbered(items: Iterable[_Item]) -> dict[_Item, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _line(*words: object) -> str:
    return " ".join(map(str, words)) + "\n"


def _list(rows: Iterable[Iterable[object]]) -> str:
    lines = [_line(*row) for row in rows]
    return _line(len(lines)) + "".join(lines)
