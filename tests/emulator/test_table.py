"""The table of instructions, and the translator, with nothing compiled."""

import random

import pytest
from ptx_definitions import DEFINITIONS, instructions

from patchkit.emulator import instructions as table
from patchkit.emulator.errors import Unsupported
from patchkit.emulator.forms import find_form
from patchkit.emulator.lowering import lower
from patchkit.emulator.ptx import Module
from patchkit.emulator.registers import allocate


def lowered(body):
    return lower(Module(f".entry k()\n{{\n.reg .b32 r<9>; .reg .pred p;\n{body}\n}}"), "k")[0]


def test_every_row_of_arithmetic_has_a_definition_to_be_tested_against():
    tested = []
    for op in (op for item in DEFINITIONS for op in instructions(*item)):
        names = [f"x{index}" for index in range(len(op.results + op.sources))]
        kinds = (
            kind if kind == "pred" else "b64" if "64" in kind else "b32" for kind in op.results + op.sources
        )
        declarations = "".join(f".reg .{kind} {name};" for kind, name in zip(kinds, names, strict=True))
        tested.append(lowered(f"{declarations} {op.opcode} {op.operands.format(*names)};")[-2].form.row)
    rows = [*table.INTEGERS, *table.LOGIC, *table.FLOATS, *table.COMPARISONS, *table.CONVERSIONS]
    assert [row.syntax for row in rows if row not in tested] == []


@pytest.mark.parametrize(
    "opcode",
    ["add.cc.u16", "min.relu.s32", "max.xorsign.abs.f32", "mul.s32", "ld.shared::cluster.v2.u32", "add"],
)
def test_a_modifier_is_never_ignored(opcode):
    with pytest.raises(Unsupported):
        find_form(opcode, 3)


def run(code, place):
    """What each instruction reads, where a result is the number of the step that made it."""
    file, reads, position = {}, [], 0
    for step in range(200):
        instruction = code[position]
        reads.append([file.get(place(register)) for register in instruction.registers(results=False)])
        is_taken = not instruction.guard or step * step % 7 < 2
        if is_taken:
            file.update((place(register), step) for register in instruction.registers(results=True))
        if is_taken and instruction.form.row.syntax == "exit":
            break
        position = instruction.target.position if is_taken and instruction.target else position + 1
    return reads


def test_registers_that_share_a_place_never_see_each_others_values():
    shared = 0
    for seed in range(300):
        rng = random.Random(seed)
        lines = [
            f"L{number}: {rng.choice(['', '', '@p'])} "
            + rng.choice(
                [f"bra L{rng.randrange(14)};", *["add.u32 r{}, r{}, r{};", "mov.u32 r{}, 1;"] * 3]
            ).format(*rng.choices(range(9), k=3))
            for number in range(14)
        ]
        code = lowered("\n".join(lines))
        starts = allocate(code).starts
        assert run(code, starts.get) == run(code, id), seed
        shared += len(set(starts.values())) < len(starts)
    assert shared > 100
