"""Where a kernel's variables go, in each space of addresses."""

from __future__ import annotations

from dataclasses import dataclass, field

from patchkit.emulator.errors import Unsupported
from patchkit.emulator.ptx import Function, Symbol, literal

_SHARED_RANGE, _LOCAL_RANGE = 1 << 20, 1 << 21  # as in native/accesses.cpp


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
    shared: Frame = field(default_factory=Frame)  # the static variables, as ptxas packs them
    used_shared: list[Symbol] = field(default_factory=list)
    boundary: int = 16
    local_spans: list[tuple[int, int]] = field(default_factory=list)  # the start and size of each array

    def shared_address(self, symbol: Symbol) -> int:
        """Each variable is far from the next, so that an overrun is seen. The dynamic ones are all one."""
        if symbol not in self.used_shared:
            self.used_shared.append(symbol)
        number = [it for it in self.used_shared if it.count].index(symbol) + 2 if symbol.count else 1
        return number * _SHARED_RANGE + _SHARED_RANGE // 2 + self.past_boundary(symbol)

    def past_boundary(self, symbol: Symbol | None) -> int:
        """How far a variable, or the dynamic memory, is off the widest alignment that the kernel needs."""
        if symbol and symbol.count:
            return self.shared.starts.get(symbol, 0) % self.boundary
        alignment = max([16, *(it.alignment for it in self.used_shared if not it.count)])
        return rounded_up(self.shared.size, alignment) % self.boundary

    def pack_shared(self, kernel: Function) -> None:
        """ptxas takes them as they are declared, but the kernel's own first."""
        for symbol in sorted(self.used_shared, key=lambda it: (it.position < kernel.position, it.position)):
            if symbol.count:
                self.shared.place(symbol)

    def local_range(self, frame: Symbol, start: int, end: int) -> int:
        """What to add to the address of an array in a frame, so that it too is far from the next."""
        if (span := (self.local.place(frame) + start, end - start)) not in self.local_spans:
            self.local_spans.append(span)
        return (self.local_spans.index(span) + 1) * _LOCAL_RANGE


def initial_bytes(symbol: Symbol) -> bytes:
    values = symbol.initial.replace("{", " ").replace("}", " ").replace(",", " ").split()
    try:
        return b"".join(literal(value, symbol.element).to_bytes(symbol.element, "little") for value in values)
    except Unsupported:
        raise Unsupported(f"a way to set {symbol.name}, which starts out as an address") from None


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
