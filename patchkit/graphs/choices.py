"""Every decision of a generator is a named choice, so a graph can be made again with one of them changed."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# Both sides of a vector, a warp, a tile, a block, shared memory, and the 65,535 of a grid.
SIZES = (
    *(1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129, 255, 256, 257),
    *(384, 512, 513, 1023, 1024, 1025, 1500, 2048, 2049, 4096, 4097, 8193, 16385, 32769, 65536),
    *(262145, 524289),
)


@dataclass(frozen=True)
class Choice:
    value: Any
    options: tuple[Any, ...]  # the simplest first
    is_size: bool = False
    multiple: int = 1  # a size counts these

    @property
    def is_simplest(self) -> bool:
        return bool(self.value == self.options[0])


class Chooser:
    """Takes the given values, and else the simplest."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given

    def choose(self, name: str, options: tuple[Any, ...], room: int | None) -> Any:
        """`room` is None unless it is a size, which should not be larger."""
        if name in self.given and self.given[name] in options:
            return self.given[name]
        return self.pick(name, options, room)

    def pick(self, name: str, options: tuple[Any, ...], room: int | None) -> Any:
        return options[0]


class SizedChooser(Chooser):
    """Takes sizes as near to these as there is room for, in the order that they are asked for."""

    def __init__(self, given: Mapping[str, Any], sizes: Sequence[int]) -> None:
        super().__init__(given)
        self._sizes = [*sizes]

    def pick(self, name: str, options: tuple[Any, ...], room: int | None) -> Any:
        if room is None or not self._sizes:
            return options[0]
        most = min(self._sizes.pop(0), room // math.prod(self._sizes))
        return max((size for size in options if size <= most), default=options[0])


class RandomChooser(Chooser):
    """Favours the options that it has tried least. What it chooses depends on the seed alone."""

    def __init__(self, seed: str) -> None:
        super().__init__({})
        self._random = random.Random(seed)
        self._tried: Counter[tuple[str, Hashable]] = Counter()
        self._sizes: set[str] = set()
        self._unusual = 0.0  # the chance that a choice is not the simplest
        self._reserved = 1  # by a given size that is still to come
        self._inherited: dict[str, Any] = {}

    def start(self, parent: Mapping[str, Choice] = {}) -> None:
        """Begin a graph. Most are plain, or like the parent, but for one thing that is seldom tried."""
        kept = self._random.choice((0.3, 0.6, 0.9))  # of the parent's sizes
        self._inherited = {
            name: it.value
            for name, it in parent.items()
            if not it.is_simplest and self._random.random() < (kept if it.is_size else 0.95)
        }
        self._unusual = self._random.choice((0.05, 0.15, 0.3, 0.5))
        self.given, self._reserved = {}, 1
        if self._tried and self._random.random() < 0.75:
            sizes = self._random.random() < 0.5
            kinds = [key for key in self._tried if (key[0] in self._sizes) == sizes] or [*self._tried]
            name, value = self._least_tried(kinds)
            self._tried[name, value] += 1  # even if this graph never comes to that choice
            self.given = {name: value}
            self._reserved = value if name in self._sizes and isinstance(value, int) else 1

    def choose(self, name: str, options: tuple[Any, ...], room: int | None) -> Any:
        if (name, options[-1]) not in self._tried:
            self._tried.update(dict.fromkeys(((name, option) for option in options), 0))
            self._sizes |= set() if room is None else {name}
        if name in self.given:
            self._reserved = 1
            return super().choose(name, options, room)
        value = self.pick(name, options, room)
        self._tried[name, value] += 1
        return value

    def pick(self, name: str, options: tuple[Any, ...], room: int | None) -> Any:
        is_unusual = self._random.random() < self._unusual
        value: Any = self._inherited.get(name)
        if name in self._inherited and value in options and (room is None or value * self._reserved <= room):
            return value
        if room is None:
            others = [(name, option) for option in options[1:]]
            if not (is_unusual and others):
                return options[0]
            return self._least_tried(self._random.choices(others, k=2))[1]
        # Only the given size may take all the room, since a large graph costs as much as many small ones.
        room //= self._reserved
        fitting = [size for size in options if size * (8 if size > 2 else 1) <= room] or [options[0]]
        return self._random.choice(fitting if is_unusual else fitting[:5])

    def _least_tried(self, keys: list[tuple[str, Hashable]]) -> tuple[str, Hashable]:
        fewest = min(self._tried[key] for key in keys)
        return self._random.choice([key for key in keys if self._tried[key] == fewest])
