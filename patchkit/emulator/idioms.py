"""Finds the loads that may meet another thread's store on purpose: those of flags, and guesses for a swap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from patchkit.emulator.addresses import address_terms
from patchkit.emulator.code import Constant, Instruction, Register


class _Flow:
    def __init__(self, code: Sequence[Instruction]) -> None:
        self._code, self._makers = code, defaultdict[object, list[int]](list)
        for position, item in enumerate(code):
            for register in item.registers(results=True):
                self._makers[register].append(position)

    def loads_behind(self, values: Sequence[object], passes: Callable[[int], bool]) -> Iterator[Instruction]:
        """Those whose results become these values, by way of the positions that pass."""
        waiting, seen = [*values], set[int]()
        while waiting:
            for position in self._makers[waiting.pop()]:
                if position in seen or not passes(position):
                    continue
                seen.add(position)
                item = self._code[position]
                if _uses_memory(item):
                    yield item
                else:
                    waiting += item.registers(results=False)

    def is_only_maker(self, position: int) -> bool:
        return all(len(self._makers[it]) == 1 for it in self._code[position].registers(results=True))

    def address_of(self, item: Instruction) -> object:
        position = next(at for at in self._makers[item.operands[0].value] if self._code[at] is item)
        return address_terms(self._code, self._makers, position)


def mark_idioms(code: Sequence[Instruction]) -> None:
    flow = _Flow(code)
    _mark_flags(code, flow)
    # A compare-and-swap fails if the value that was loaded for it has changed.
    swaps = [item for item in code if "cas" in item.form.modifiers and not item.dropped]
    stores = [item.operands[-1].value for item in code if swaps and item.form.row.syntax.startswith("st{")]
    stored = [*flow.loads_behind(stores, flow.is_only_maker)]
    for swap in swaps:
        for load in flow.loads_behind([swap.operands[2].value], lambda at: _is_copy(code[at])):
            if _is_copy(load) and load not in stored and flow.address_of(load) == flow.address_of(swap):
                load.dropped |= 2**swap.form.access_size - 1


def _mark_flags(code: Sequence[Instruction], flow: _Flow) -> None:
    """A volatile load reads a flag if it can end a loop, or is tested for one value. Any other reads data."""
    comparisons = [item for item in code if item.form.row.syntax.startswith("set")]
    for load in flow.loads_behind(_sources(comparisons), lambda _: True):
        load.is_tested = "volatile" not in load.form.modifiers
    tests = [
        item
        for item in comparisons
        if item.form.words["cmp"] in ("eq", "ne")
        and any(isinstance(it.value, Constant) for it in item.operands)
    ]
    flags = [*flow.loads_behind(_sources(tests), lambda _: True)]
    awaited: list[Instruction] = []
    reads = [item for item in code if item.form.is_strong and item.registers(results=True)]
    for end, item in enumerate(code if reads else ()):
        if item.target and (loop := range(item.target.position, end + 1)):
            exits = [it for it in code[loop.start : end] if it.target and it.target.position not in loop]
            flags += (loads := [*flow.loads_behind(_sources([item, *exits]), loop.__contains__)])
            awaited += loads if _only_waits(code[loop.start : loop.stop], loads) else ()
    tested_places, awaited_places = set(map(_place, flags)), set(map(_place, awaited))
    for load in reads:
        load.is_tested |= _place(load) in tested_places
        load.is_awaited = _place(load) in awaited_places


def _place(load: Instruction) -> object:
    """The same for a loop's first turn, which the compiler may copy."""
    return load.operands[-1], load.location


def _only_waits(loop: Sequence[Instruction], flags: Sequence[Instruction]) -> bool:
    """So it cannot matter how many turns it takes: none uses other memory, or a value of the turn before."""
    unset = {register for item in loop for register in item.registers(results=True)}
    for item in loop:
        if (_uses_memory(item) and item not in flags) or not unset.isdisjoint(item.registers(results=False)):
            return False
        unset.difference_update(item.registers(results=True))
    return True


def _uses_memory(item: Instruction) -> bool:
    return any(parameter.is_address for parameter in item.form.parameters)


def _sources(items: Sequence[Instruction]) -> list[Register]:
    return [register for item in items for register in item.registers(results=False)]


def _is_copy(item: Instruction) -> bool:
    return item.form.row.syntax.startswith(("mov.T", "ld{")) and not item.form.is_strong
