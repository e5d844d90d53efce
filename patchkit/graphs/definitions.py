"""What the sweep knows of ops: a generator makes an op's graphs, and a reference says what they compute."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from patchkit.graphs.choices import SIZES

OP_MODULES = [f"{__package__}.ops.{path.stem}" for path in sorted(Path(__file__).parent.glob("ops/[!_]*.py"))]
USER_FILE = "_ops.py"  # in the folder of cases

# The relative error that a right kernel may make in each value that it reads or writes.
EXACT = 0.0
SINGLE = 2.0**-21  # a few roundings in float32
FAST_MATH = 2.0**-17  # a GPU's exp, sin or rsqrt
HALF = 2.0**-10  # tensor cores, and tables of float16


@dataclass(frozen=True)
class Generator:
    op: str
    function: Callable[..., Any]  # takes a GraphBuilder, and returns the graph's output
    volume: int  # the most that the product of its sizes may be
    batched: bool
    sizes: tuple[int, ...]
    survey_volume: int = 0  # for the first graph of each type, if not a 256th of the volume


@dataclass(frozen=True)
class Reference:
    name: str  # ggml's function, less `ggml_`
    function: Callable[..., Any]
    precision: float = FAST_MATH
    terms: Callable[..., int] | None = None  # the length of its sums, where that is not the length of a row
    floor: float = 0  # its errors are relative to results of at least this size
    # Where several results are right: takes a result and the arguments, and gives what they all share.
    canonical: Callable[..., Any] | None = None
    writes: tuple[int, ...] = ()  # the arguments that it changes besides its result
    rounds: tuple[int, ...] = ()  # the arguments of integers that it computes with in float32
    is_elementwise: bool = False  # each value's error follows from that value alone

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def generator(
    op: str, volume: int = SIZES[-1], batched: bool = False, sizes: tuple[int, ...] = SIZES
) -> Callable[..., Generator]:
    """Declare a function that makes graphs of an op.

    batched: the op has no reference, and computes each index of dimension 3 on its own.
    """
    if not isinstance(op, str):
        raise TypeError('name the op, as in @generator("ROLL")')
    return lambda function: Generator(op.upper(), function, volume, batched, sizes)


def reference(function: Callable[..., Any] | None = None, /, **options: Any) -> Callable[..., Any]:
    """Declare what the ggml function of the same name computes. `options` are fields of Reference.

    It gets that function's arguments, with each tensor as a 4-D array in NumPy's order.
    """

    def declare(function: Callable[..., Any]) -> Reference:
        return Reference(function.__name__, function, **options)

    return declare(function) if function else declare


@dataclass(frozen=True)
class Definitions:
    generators: Mapping[str, Generator]  # by op
    references: Mapping[str, Reference]  # by function


def load_definitions(kernels: Path | None) -> Definitions:
    """Ours, and then the user's, which may replace them."""
    found = list(_built_in())
    if kernels and (path := kernels / USER_FILE).exists():
        found += _declared(runpy.run_path(str(path)).values())
    return Definitions(
        {item.op: item for item in found if isinstance(item, Generator)},
        {item.name: item for item in found if isinstance(item, Reference)},
    )


@cache
def _built_in() -> list[Generator | Reference]:
    return _declared(value for name in OP_MODULES for value in vars(import_module(name)).values())


def _declared(values: Iterable[object]) -> list[Generator | Reference]:
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, Generator | Reference)]
