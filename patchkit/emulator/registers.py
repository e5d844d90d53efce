"""Register allocation. PTX names thousands of registers, which would not fit in a CPU's cache."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from patchkit.emulator.code import Instruction, Register

LANES = 32


@dataclass
class RegisterFile:
    starts: dict[Register, int] = field(default_factory=dict)
    size: int = 0
    unwritten: int = 0  # the bytes at its start that may be read before they are written


@dataclass
class _Block:
    start: int
    end: int
    successors: list[int]  # their starts
    written: set[Register] = field(default_factory=set)
    live: set[Register] = field(default_factory=set)  # at its start


def allocate(code: Sequence[Instruction]) -> RegisterFile:
    """A linear scan. Each lane has its own column of a register, so divergence changes nothing."""
    file = RegisterFile()
    free: dict[int, list[int]] = {4: [], 8: []}
    in_use: list[tuple[int, int, int]] = []
    for register, (first, last) in sorted(_lifetimes(code).items(), key=lambda item: item[1]):
        while in_use and in_use[0][0] < first:
            _, size, start = heapq.heappop(in_use)
            free[size].append(start)
        if not free[register.size]:
            free[register.size].append(file.size)
            file.size += LANES * register.size
        file.starts[register] = free[register.size].pop()
        heapq.heappush(in_use, (last, register.size, file.starts[register]))
        file.unwritten = file.size if first < 0 else file.unwritten
    return file


def _lifetimes(code: Sequence[Instruction]) -> dict[Register, tuple[int, int]]:
    lifetimes: dict[Register, tuple[int, int]] = {}

    def extend(register: Register, position: int) -> None:
        first, last = lifetimes.get(register, (position, position))
        lifetimes[register] = min(first, position), max(last, position)

    for position, instruction in enumerate(code):
        for register in instruction.registers(results=True) + instruction.registers(results=False):
            extend(register, position)
    blocks = {block.start: block for block in _blocks(code)}
    _spread_liveness(blocks)
    for block in blocks.values():
        for register in block.live:
            extend(register, block.start - 1)
        for register in _live_after(block, blocks):
            extend(register, block.end - 1)
    return lifetimes


def _blocks(code: Sequence[Instruction]) -> Iterator[_Block]:
    edges = {0, len(code)} | {item.target.position for item in code if item.target}
    edges |= {position + 1 for position, item in enumerate(code) if item.target or not item.falls_through}
    for start, end in pairwise(sorted(edges)):
        last = code[end - 1]
        block = _Block(start, end, [last.target.position] if last.target else [])
        block.successors += [end] if last.falls_through else []
        for instruction in code[start:end]:
            block.live.update(
                item for item in instruction.registers(results=False) if item not in block.written
            )
            if not instruction.guard:
                block.written.update(instruction.registers(results=True))
        yield block


def _spread_liveness(blocks: dict[int, _Block]) -> None:
    has_grown = True
    while has_grown:
        has_grown = False
        for block in reversed(blocks.values()):
            if new := _live_after(block, blocks) - block.written - block.live:
                block.live |= new
                has_grown = True


def _live_after(block: _Block, blocks: dict[int, _Block]) -> set[Register]:
    return set().union(*(blocks[start].live for start in block.successors))
