"""The `g` of a generator. It needs no ggml, since it only lists the calls."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from patchkit.graphs.choices import Choice, Chooser
from patchkit.graphs.definitions import Generator
from patchkit.graphs.graph import Call, Constant, Graph, Shape, Variable, trimmed
from patchkit.graphs.nodes import packed_strides

FLOATS = ("f32", "f16", "bf16")
QUANTIZED = "quantized"  # stands for all such types of the tree
ALL_TYPES = (*FLOATS, QUANTIZED, "i32", "i16", "i8")

# How an operand may lie in memory. ggml's constructors accept no more than this for some ops.
PACKED = ("offset",)
EVEN_ROWS = (*PACKED, "padded")
WHOLE_ROWS = (*EVEN_ROWS, "permuted", "strided", "spread")
ANY_LAYOUT = (*WHOLE_ROWS, "transposed")

_MOST_ELEMENTS = 5 << 20  # of one operand
_NOT_PERMUTED = (0, 1, 2, 3)
_SPECIAL_VALUES = "coarse values", "zeros", "outliers", "denormals", "huge values"  # as InputMaker has them


class Discard(Exception):
    """These choices make no valid graph, or one too large."""


@dataclass(frozen=True)
class Headers:
    """What one version of ggml declares, on one device."""

    functions: Mapping[str, Sequence[str]]  # each one's parameters, by its name less `ggml_`
    types: Mapping[str, tuple[int, int]]  # the values and the bytes in a block
    is_cpu: bool = False  # only that has threads and a scheduler
    is_sparse: bool = False  # its memory is free until it is touched


def generate(generator: Generator, headers: Headers, chooser: Chooser) -> Graph | None:
    builder = GraphBuilder(headers, chooser, generator)
    try:
        output = generator.function(builder)
    except Discard:
        return None
    if not isinstance(output, Variable):
        raise TypeError(f"the generator of {generator.op} must return the graph's output")
    builder.expect(output, generator.batched)
    return Graph(tuple(builder.calls), builder.choices)


class GraphBuilder:
    """`g.add(a, b)` adds that call. The methods here make choices and operands."""

    def __init__(self, headers: Headers, chooser: Chooser, generator: Generator) -> None:
        self.calls: list[Call] = []
        self.choices: dict[str, Choice] = {}
        self._headers, self._chooser, self._room = headers, chooser, generator.volume
        self._sizes, self.is_cpu = generator.sizes, headers.is_cpu
        self._names: Counter[str] = Counter()
        self._views: list[Variable] = []  # of the operands

    # Choices

    def choice(self, name: str, *options: Any) -> Any:
        """One of these. The first is the simplest, and shrinking moves towards it."""
        if name not in self.choices:
            self.choices[name] = Choice(self._chooser.choose(name, options, None), options)
        return self.choices[name].value

    def flag(self, name: str) -> bool:
        return bool(self.choice(name, False, True))

    def size(self, name: str, *options: int, multiple: int = 1) -> int:
        """One of these or of the usual sizes, times `multiple`."""
        options = options or self._sizes
        number: int = self._chooser.choose(name, options, self._room // multiple)
        self.choices[name] = Choice(number, options, True, multiple)
        self._room //= number * multiple
        self.assume(self._room)
        return number * multiple

    def shape(self, type: str = "f32", dimensions: int = 4) -> Shape:
        """Whose rows are whole blocks of this type."""
        first = self.size("ne0", multiple=self.block(type))
        return first, *(self.size(f"ne{index}") if index < dimensions else 1 for index in (1, 2, 3))

    def type(self, *options: str, name: str = "type") -> str:
        chosen: str = self.choice(name, *dict.fromkeys(options or FLOATS))
        if chosen == QUANTIZED:
            quantized = [type for type, (block, _) in self._headers.types.items() if block > 1]
            chosen = self.choice(f"{name}.format", *sorted(quantized, key=lambda type: type != "q8_0"))
        self.assume(chosen in self._headers.types)
        return chosen

    def broadcast(self, name: str, ne: Shape, dimensions: Collection[int] = _NOT_PERMUTED) -> Shape:
        """A shape that repeats to `ne`, along some of these dimensions."""
        along = self.choice(f"{name}.broadcast", False, "rows", "ne0", "ne1", "ne2", "ne3", "all", "halves")
        shrunk = {False: (), "rows": (1, 2, 3), "all": _NOT_PERMUTED, "halves": _NOT_PERMUTED}
        indices = set(shrunk[along] if along in shrunk else [int(along[2])]).intersection(dimensions)
        return tuple(
            size if index not in indices else size // 2 if along == "halves" and size % 2 == 0 else 1
            for index, size in enumerate(ne)
        )

    def assume(self, holds: object) -> None:
        if not holds:
            raise Discard

    # The tree's ggml

    def block(self, type: str) -> int:
        return self._headers.types[type][0]

    def strides(self, type: str, ne: Shape) -> Shape:
        """Of a packed tensor."""
        return packed_strides(ne, *self._headers.types[type])

    def has(self, function: str, parameter: str = "") -> bool:
        functions = self._headers.functions
        return function in functions and (not parameter or parameter in functions[function])

    # Calls

    def __getattr__(self, name: str) -> Callable[..., Variable]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name[0].isupper():  # a constant, which is only ever an argument
            return cast(Callable[..., Variable], Constant(name))
        return self._caller(name)

    def _caller(self, function: str) -> Callable[..., Variable]:
        def call(*arguments: Any) -> Variable:
            self.assume(self.has(function))
            self._names["y"] += 1
            name = f"y{self._names['y'] if self._names['y'] > 1 else ''}"
            self.calls.append(Call(name, function, arguments, is_node=True))
            return Variable(name)

        return call

    def call(self, function: str, *arguments: Any) -> Variable:
        """The function, or its in-place form if there is one."""
        in_place = f"{function}_inplace"
        chosen = in_place if self.has(in_place) and self.flag("in_place") else function
        return self._caller(chosen)(*arguments)

    def modify(self, function: str, *arguments: Any) -> None:
        """Call a function that returns nothing."""
        self.assume(self.has(function))
        self.calls.append(Call("", function, arguments))

    def assign(self, name: str, function: str, *arguments: Any, **named: Any) -> Variable:
        self.calls.append(Call(name, function, arguments, named))
        return Variable(name)

    def second_device(self) -> Variable | None:
        """For `offload`, in some graphs of the CPU."""
        if not (self.is_cpu and self.flag("second_device")):
            return None
        options = {it: True for it in ("integrated", "pipelined", "async_copies") if self.flag(it)}
        return self.assign("device", "second_device", **options)

    def offload(self, node: Variable, device: Variable) -> None:
        self._set_option("offload", node, device)

    def _set_option(self, function: str, tensor: Variable, *arguments: Any) -> None:
        """The call follows the tensor's own, where shrinking expects it."""
        index = max(index for index, it in enumerate(self.calls) if it.result == tensor.name)
        self.calls.insert(index + 1, Call("", function, (tensor, *arguments)))

    def expect(self, output: Variable, batched: bool) -> None:
        """End the graph, and choose how it is run."""
        outputs = [output]
        # A backend must not fuse away a result that another node reads.
        inner = [call.result for call in self.calls if call.is_node][:-1]
        if inner and (name := self.choice("read_twice", False, *inner[:3])):
            outputs.append(self.dup(Variable(name)))
        # A view between two nodes keeps a backend from fusing them.
        for view in self._views if inner and self._views and not self.flag("views_between") else ():
            self._set_option("expand", view)
        options = {
            "batched": batched,
            "threads": self.is_cpu and self.choice("threads", False, 1, 2, 3, 7, 16),
            "allocator": self.choice("allocator", False, "gallocr", *["sched"] * self.is_cpu),
        }
        self.calls.append(Call("", "expect", tuple(outputs), {key: it for key, it in options.items() if it}))

    # Operands

    def tensor(
        self,
        name: str,
        ne: Sequence[int],
        type: str = "f32",
        layout: Collection[str] = ANY_LAYOUT,
        values: str = "random",
        **options: Any,
    ) -> Variable:
        """An input of this shape, or a view of one. `values` names the method of InputMaker that fills it."""
        ne, block = (*ne, 1, 1, 1)[:4], self.block(type)
        self.assume(min(ne) > 0 and ne[0] % block == 0 and math.prod(ne) <= _MOST_ELEMENTS)

        def choose(kind: str, *unusual: Any) -> Any:
            is_allowed = kind in layout and (block == 1 or kind != "transposed")
            return is_allowed and self.choice(f"{name}.{kind}", False, *unusual)

        axes = choose("permuted", (0, 2, 1, 3), (0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2))
        axes = choose("transposed", (1, 0, 2, 3), (2, 0, 1, 3), (1, 2, 0, 3)) or axes or _NOT_PERMUTED
        viewed = tuple(ne[axis] for axis in axes)
        padding, stride = block * choose("padded", 1, 2, 16), choose("strided", "planes", "batches")
        whole = [viewed[0] + padding, *viewed[1:]]
        if stride:
            whole[1 if stride == "planes" else 2] += 1
        nb, offset = self.strides(type, tuple(whole)), 0
        if choose("offset", True):
            outermost = max(1, len(trimmed(viewed)) - 1)
            offset = nb[0] * padding // block or nb[outermost]
            whole[outermost] += not padding
        options |= {"type": type} if type != ("i32" if values == "indices" else "f32") else {}
        # A range that is not centred on zero is what the op needs.
        if values == "random" and type in FLOATS and options.get("low", -1) in (0, -options.get("high", 1)):
            kinds = _SPECIAL_VALUES[: -1 if type == "f16" else None] if options.get("low", -1) else ("zeros",)
            options |= {"special": kind} if (kind := self.choice(f"{name}.values", False, *kinds)) else {}
        variable = self.assign(name, values, trimmed(whole), **options)
        may_spread = self._headers.is_sparse and (tuple(whole), axes) == (ne, _NOT_PERMUTED)
        if may_spread and 1 < trimmed(ne)[-1] <= 4 and max(ne[1:]) > 1 and choose("spread", True):
            self.assign(name, "spread", variable)
        if tuple(whole) != viewed:
            self.assign(name, "view_4d", variable, *viewed, *nb[1:], offset)
        if axes != _NOT_PERMUTED:
            self.assign(name, "permute", variable, *axes)
        self._views += [variable] * (tuple(whole) != viewed or axes != _NOT_PERMUTED)
        return Variable(name, ne, type)

    def filling(self, name: str) -> str:
        """For `values`. Zeros make the scale of a quantized block zero, and a kernel may divide by it."""
        return "sparse" if self.flag(f"{name}.sparse") else "random"

    def operand(self, *types: str, layout: Collection[str] = ANY_LAYOUT, **options: Any) -> Variable:
        """The input `a`, of any shape and one of these types."""
        type = self.type(*types)
        return self.tensor("a", self.shape(type), type, layout, **options)
