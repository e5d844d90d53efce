"""A row of the table of instructions. instructions.py explains the notation."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    syntax: str
    operands: str
    code: str
    choices: dict[str, str]
    is_formula: bool


def formula(syntax: str, operands: str, code: str, **choices: str) -> Row:
    return Row(syntax, operands, code, choices, is_formula=True)


def action(syntax: str, operands: str, code: str, **choices: str) -> Row:
    return Row(syntax, operands, code, choices, is_formula=False)
