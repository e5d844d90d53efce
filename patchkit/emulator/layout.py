"""Where a kernel's variables go, in each space of addresses."""

from __future__ import annotations

from dataclasses import dataclass, field

from patchkit.emulator.errors import Unsupported
from patchkit.emulator.ptx import Symbol, literal

_SHARED_RANGE = 1 << 20  # as in native/accesses.cpp


@dataclass
class Frame:
    """Variables one after another."""

    size: int = 0
    starts: dict[Symbol, int] = field(default_factory=dict)

    def place(self, symbol: Symbol) -> int:
        if symbol not in self.starts:
            self.starts[symbol] = rounded_up(self.size, symbol.alignment)
            self.size = self.starts[symbol] + symbol.size
        return self.starts[symbol]


@dataclass
class Layout:
    parameters: Frame = field(default_factory=Frame)
    local: Frame = field(default_factory=Frame)  # with the arguments of calls
    shared: Frame = field(default_factory=Frame)  # as a GPU would pack the static variables

    def shared_address(self, symbol: Symbol) -> int:
        """Each variable is far from the next, so that an overrun is seen. The dynamic ones are all one."""
        if symbol.count:
            self.shared.place(symbol)
        number = [*self.shared.starts].index(symbol) + 2 if symbol.count else 1
        return number * _SHARED_RANGE + _SHARED_RANGE // 2


def initial_bytes(symbol: Symbol) -> bytes:
    values = symbol.initial.replace("{", " ").replace("}", " ").replace(",", " ").split()
    try:
        return b"".join(literal(value, symbol.element).to_bytes(symbol.element, "little") for value in values)
    except Unsupported:
        raise Unsupported(f"a way to set {symbol.name}, which starts out as an address") from None


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
