"""Tells the source's doings from the compiler's, so that only those are taken for faults.

The compiler widens three loads to a vector of four. It also turns `if (p) x = *at` into a load by every
thread and a `selp`. In both cases it drops the extra values, so anyone may write them meanwhile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from patchkit.emulator.code import ALL_BYTES, Constant, Guard, Instruction, Operand, Register

_Uses = dict[Register, list[int]]  # the positions that read each


def mark_dropped_values(code: list[Instruction]) -> list[Instruction]:
    """A load by every thread goes unchecked, and the threads that keep its value repeat it, checked."""
    uses: _Uses = defaultdict(list)
    for position, instruction in enumerate(code):
        for register in instruction.registers(results=False):
            uses[register].append(position)
    labels = {item.target for item in code if item.target}
    entries = {label.position for label in labels}
    repeats = defaultdict(list)
    for position, load in enumerate(code):
        if load.form.row.syntax.startswith("atom") and not uses[load.registers(results=True)[0]]:
            load.dropped = ALL_BYTES
        if not _is_plain_load(load):
            continue
        results = load.registers(results=True)
        size = load.form.access_size // len(results)
        load.dropped = sum((2**size - 1) << size * index for index, it in enumerate(results) if not uses[it])
        if (
            load.guard
            or load.form.words["space"] == "local"
            or not (choice := _choice_of(position, code, uses))
        ):
            continue
        chosen_at, keepers = choice
        address = load.operands[-1]
        if entries.isdisjoint(range(position + 1, chosen_at + 1)):
            sinks = [Operand(Register(result.size)) for result in results]
            repeats[chosen_at].append(
                replace(load, operands=[*sinks, address], guard=keepers, is_counted=False)
            )
            load.dropped = ALL_BYTES
        elif isinstance(address.value, Constant):  # other paths join, so who made the load is not known there
            load.dropped = ALL_BYTES
    for label in labels:
        label.position += sum(len(items) for position, items in repeats.items() if position < label.position)
    return [item for position, instruction in enumerate(code) for item in (*repeats[position], instruction)]


def mark_merged_ends(code: Sequence[Instruction]) -> None:
    """The compiler makes one store of that before an early `return` and that at the kernel's end.

    The early threads then seem to go round any barrier between. What tells is a value that each branch sets.
    """
    writes = defaultdict[Register, list[int]](list)
    for position, item in enumerate(code):
        for register in item.registers(results=True):
            writes[register].append(position)
    barriers = [position for position, item in enumerate(code) if item.form.row.syntax.startswith("barrier")]
    forks = (
        position
        for position, item in enumerate(code)
        if item.target and any(position < it < item.target.position for it in barriers)
        if any(it.form.row.syntax != "exit" for it in code[item.target.position : item.target.position + 1])
    )
    fork = next(forks, len(code))  # the branches part no earlier
    starts = sorted({item.target.position for item in code if item.target})
    for start, end in pairwise([*starts, len(code)]):
        reads = (writes[register] for item in code[start:end] for register in item.registers(results=False))
        is_merged = any(len(positions) > 1 and positions[-1] > fork for positions in reads)
        for item in code[start:end]:
            item.is_merged = is_merged


def _is_plain_load(instruction: Instruction) -> bool:
    form = instruction.form
    return form.row.syntax.startswith("ld{") and form.words["space"] != "param" and not form.is_strong


def _choice_of(start: int, code: Sequence[Instruction], uses: _Uses) -> tuple[int, Guard] | None:
    """Where all that comes of a load ends in `selp`s on one predicate: the first, and who keeps it."""
    carriers, choices = set(code[start].registers(results=True)), []
    last = max((use for register in carriers for use in uses[register]), default=start)
    position = start
    while (position := position + 1) <= last:
        item = code[position]
        is_straight = item.form.row.is_formula or item.form.row.syntax.startswith("ld{")
        if not is_straight or code[start].operands[-1].value in item.registers(results=True):
            return None
        reads = [operand.value in carriers for operand in item.operands]
        if carriers.isdisjoint(item.registers(results=False)):
            continue
        predicate = item.operands[-1].value
        if (
            item.form.row.syntax == "selp.T"
            and sum(reads[1:3]) == 1
            and not reads[3]
            and isinstance(predicate, Register)
        ):
            choices.append((position, Guard(predicate, is_inverted=reads[2])))
        elif item.form.row.is_formula:
            carriers.update(item.registers(results=True))
            last = max([last, *(use for register in item.registers(results=True) for use in uses[register])])
        else:
            return None
    earlier = max((use for register in carriers for use in uses[register] if use <= start), default=-1)
    is_loop_carried = earlier >= 0 and any(it.target and it.target.position <= earlier for it in code[start:])
    return choices[0] if len({guard for _, guard in choices}) == 1 and not is_loop_carried else None
