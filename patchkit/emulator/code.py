"""A kernel after translation: one list of instructions, with every call inlined and every name resolved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from patchkit.emulator.forms import Form
from patchkit.emulator.ptx import Symbol
from patchkit.emulator.report import Location

ALL_BYTES = 0xFFFFFFFF  # as a load's `dropped`


@dataclass(eq=False)
class Register:
    size: int  # of a lane: 4 or 8 bytes


class Constant(NamedTuple):
    size: int
    value: int
    variable: Symbol | None = None  # in global memory; its address is added once it has one


@dataclass(eq=False)
class Label:
    position: int = -1


class Operand(NamedTuple):
    value: Register | Constant
    offset: int = 0  # of an address


class Guard(NamedTuple):
    predicate: Register
    is_inverted: bool


@dataclass
class Instruction:
    form: Form
    operands: list[Operand]
    location: Location
    guard: Guard | None = None
    target: Label | None = None
    lacks: str = ""
    outcomes: tuple[str, ...] = ()  # of a comparison
    is_counted: bool = False  # it is PTX's own, and none that the translator added
    is_merged: bool = False  # the compiler may have made it of the ends of two branches
    dropped: int = 0  # of a load or an atomic: a bit for each byte whose value nobody uses
    is_tested: bool = False  # of those too: it reads a flag
    is_awaited: bool = False  # and does so in a loop that only waits

    def registers(self, results: bool) -> list[Register]:
        pairs = zip(self.form.parameters, self.operands, strict=True)
        values = [operand.value for parameter, operand in pairs if parameter.is_result == results]
        values += [self.guard.predicate] if self.guard and not results else []
        return [value for value in values if isinstance(value, Register)]

    @property
    def falls_through(self) -> bool:
        return bool(self.guard) or not (self.target or self.form.row.syntax in ("exit", "trap", "lacking"))
