"""A few nodes of a program's graph with their operands, as a graph of its own, and ways to shrink it."""

from __future__ import annotations

import base64
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from patchkit.graphs.evaluation import Array, is_integer
from patchkit.graphs.graph import Call, Graph, Shape, Variable, trimmed
from patchkit.graphs.nodes import NodeCall, TensorInfo, outputs_of, packed_strides, span

# For an op and an argument that holds indices: the argument and the dimension that they are of.
_INDICES = {
    ("GET_ROWS", 1): (0, 1),
    ("SET_ROWS", 2): (0, 1),
    ("MUL_MAT_ID", 2): (0, 2),
    ("ADD_ID", 2): (1, 1),
    ("SSM_SCAN", 6): (0, 3),
}
# The other arguments that cannot take just any values: a method of InputMaker, and its options.
_FILLINGS: dict[tuple[str, int], tuple[str, dict[str, Any]]] = {
    **{key: ("mask", {}) for key in (("SOFT_MAX", 1), ("FLASH_ATTN_EXT", 3))},
    **{(op, 1): ("indices", {"below": 64}) for op in ("ROPE", "ROPE_BACK")},
    **{key: ("random", {"low": 0.5, "high": 2}) for key in (("SQRT", 0), ("LOG", 0), ("DIV", 1))},
    ("SSM_SCAN", 3): ("random", {"high": 0}),
    ("GATED_DELTA_NET", 3): ("random", {"high": 0}),
    ("SOLVE_TRI", 0): ("triangular", {}),
}
_MOST_TRIES, _MOST_ZEROINGS = 400, 48
_MOST_WEIGHTS, _MOST_SCORES = 1 << 22, 1 << 22  # in a piece of a product, and of an attention
_FEWEST_ROWS = 16  # that differ, in each matrix of a large operand
_NEVER_IN_PLACE = "CONT", "CPY", "FLASH_ATTN_EXT", "MUL_MAT", "SET_ROWS"  # and too large to try in vain
PRODUCTS = "MUL_MAT", "MUL_MAT_ID"


def blocks_in(raw: Array, tensor: TensorInfo) -> Array:
    """A view of a tensor's bytes, in NumPy's order, with an item for each block."""
    size = tensor.block_bytes
    shape = *tensor.ne[:0:-1], tensor.ne[0] // tensor.block
    return np.ndarray(shape, f"u{size}" if size in (1, 2, 4, 8) else f"V{size}", raw, strides=tensor.nb[::-1])


def along(axis: int, kept: slice) -> tuple[Any, ...]:
    """The index for one of ggml's axes."""
    return ..., kept, *[slice(None)] * axis


def without_values(source: str) -> str:
    """For a report, since they may be a model's weights."""
    return re.sub(r'(g\.literal\(\([^)]*\), )"[^"]*"', r"\1...", source)


@dataclass(frozen=True)
class Operand:
    tensor: TensorInfo
    blocks: Array | None = None  # None stands for random values

    def cut(self, axis: int, kept: slice) -> Operand:
        """`kept` counts values."""
        tensor, unit = self.tensor, self.tensor.block if axis == 0 else 1
        start, stop = (-(-end // unit) for end in (kept.start, kept.stop))
        start = min(start, stop - 1)
        ne = tuple((stop - start) * unit if index == axis else size for index, size in enumerate(tensor.ne))
        blocks = None if self.blocks is None else self.blocks[along(axis, slice(start, stop))].copy()
        smaller = Operand(replace(tensor, ne=ne), blocks)
        return smaller.packed() if tensor.is_packed else smaller

    def packed(self) -> Operand:
        it = self.tensor
        return replace(self, tensor=replace(it, nb=packed_strides(it.ne, it.block, it.block_bytes)))

    def calls(self, name: str, filling: str, options: Mapping[str, Any]) -> list[Call]:
        tensor, blocks = self.tensor, self.blocks
        if blocks is None and filling == "with_rows":
            rows = max(_FEWEST_ROWS, _MOST_WEIGHTS * tensor.ne[1] // math.prod(tensor.ne))
            few = Operand(replace(tensor, is_weight=False)).cut(1, slice(0, min(rows, tensor.ne[1])))
            weight = {"weight": True} if tensor.is_weight else {}
            more = Call(name, filling, (Variable(name), tensor.ne[1]), weight)
            return [*few.calls(name, "random", {}), more]
        keeps_layout = (tensor.offset or not tensor.is_packed) and tensor.block_bytes in tensor.nb
        if keeps_layout and (blocks is not None or filling == "random"):
            length = span(tensor.ne, tensor.nb, tensor.block, tensor.block_bytes) // tensor.block_bytes
            ne: Shape = (max(length * tensor.block, math.prod(tensor.ne)) + tensor.offset * tensor.block,)
            views = _view_calls(name, name, tensor, tensor.offset * tensor.block_bytes)
        else:
            tensor, views = replace(self.packed().tensor, offset=0), []
            ne = trimmed(tensor.ne)
        named: dict[str, Any] = {"type": tensor.type} if tensor.type != "f32" else {}
        named |= {"weight": True} if tensor.is_weight and (blocks is not None or filling == "random") else {}
        if blocks is None:
            return [Call(name, filling, (ne,), {**options, **named}), *views]
        raw = np.zeros(math.prod(ne) // tensor.block * tensor.block_bytes, np.uint8)
        blocks_in(raw[tensor.offset * tensor.block_bytes :], tensor)[...] = blocks
        data = base64.b64encode(zlib.compress(raw.data, 1)).decode()
        return [Call(name, "literal", (ne, data), named), *views]


def _view_calls(name: str, source: str, view: TensorInfo, offset: int) -> list[Call]:
    """ggml's views have whole rows, so any other is permuted from one."""
    first = view.nb.index(view.block_bytes) if view.block_bytes in view.nb else 0
    axes = first, *(axis for axis in range(4) if axis != first)
    ne, nb = ([sizes[axis] for axis in axes] for sizes in (view.ne, view.nb))
    permuted = [Call(name, "permute", (Variable(name), *axes))] if first else []
    return [Call(name, "view_4d", (Variable(source), *ne, *nb[1:], offset)), *permuted]


@dataclass(frozen=True)
class Subgraph:
    calls: Sequence[NodeCall]
    operands: Mapping[TensorInfo, Operand]  # those that no node of it computes
    options: Mapping[str, Any] = field(default_factory=dict)  # of `expect`
    kept: Sequence[TensorInfo] = ()  # operands whose place the allocator must not give to a result

    @classmethod
    def of(
        cls, calls: Sequence[NodeCall], values: Mapping[TensorInfo, Array] = {}, **options: Any
    ) -> Subgraph:
        nodes = {call.node for call in calls}
        inputs = (it for call in calls for it in call.operands if it.viewed not in nodes)
        return cls(calls, {it: Operand(it, values.get(it)) for it in inputs}, options)

    @property
    def variables(self) -> dict[TensorInfo, Variable]:
        return {
            key: Variable(_name(number), it.tensor.ne, it.tensor.type)
            for number, (key, it) in enumerate(self.operands.items())
        }

    def graph(self) -> Graph:
        names, calls, fillings = self.variables, list[Call](), self._fillings()
        for key, operand in self.operands.items():
            calls += operand.calls(names[key].name, *fillings.get(key, ("random", {})))
        calls += [Call("", "set_output", (names[it],)) for it in self.kept]
        for number, call in enumerate(self.calls, 1):
            for view in (it for it in call.operands if it not in names):
                names[view] = Variable(f"view{len(names)}")
                offset = view.data - view.viewed.data
                calls += _view_calls(names[view].name, names[view.viewed].name, view, offset)
            result = names[call.node] = Variable(f"y{number if number > 1 else ''}")
            arguments = tuple(names[it] if isinstance(it, TensorInfo) else it for it in call.arguments)
            calls.append(Call(result.name, call.function, arguments, is_node=True))
            if call.sinks:
                calls.append(Call("", f"{call.node.op.lower()}_add_sinks", (result, names[call.sinks])))
            if call.precision:
                calls.append(Call("", f"{call.function}_set_prec", (result, call.precision)))
        outputs = tuple(names[it] for it in outputs_of(self.calls))
        return Graph((*calls, Call("", "expect", outputs, self.options)), {})

    def _fillings(self) -> dict[TensorInfo, tuple[str, dict[str, Any]]]:
        found = {}
        for call in self.calls:
            for place, argument in enumerate(call.arguments):
                if (key := (call.node.op, place)) in _INDICES:
                    indexed, axis = call.arguments[_INDICES[key][0]], _INDICES[key][1]
                    below = self._shape(indexed)[axis]
                    found[argument] = "indices", {"below": below, "unique": True, "type": argument.type}
                elif key in _FILLINGS:
                    found[argument] = _FILLINGS[key]
        found |= {it: ("with_rows", {}) for it in self.tables}
        return found

    @property
    def tables(self) -> list[TensorInfo]:
        """Large operands whose rows are used one by one. Their random values are fewer rows, repeated."""
        uses = [it for call in self.calls for it in call.operands]
        firsts = (it.arguments[0] for it in self.calls if it.node.op in ("GET_ROWS", *PRODUCTS))
        tensors = {
            it: self.operands[it].tensor for it in firsts if it in self.operands and uses.count(it) == 1
        }
        return [
            key
            for key, it in tensors.items()
            if it.is_packed and not it.offset and math.prod(it.ne) > 2 * _MOST_WEIGHTS
        ]

    @property
    def is_valid(self) -> bool:
        """No constructor checks the indices or the number of keys, and bad ones are no fault of a kernel."""
        for call in (it for it in self.calls if it.node.op == "FLASH_ATTN_EXT"):
            q, k, v, mask = (it and self._shape(it) for it in call.arguments[:4])
            if k[1:] != v[1:] or (mask and (mask[0] < k[1] or mask[1] < q[1])):
                return False
        for key, (_, options) in self._fillings().items():
            if (operand := self.operands.get(key)) and options.get("unique"):
                if operand.blocks is not None and operand.blocks.max() >= options["below"]:
                    return False
                if operand.tensor.ne[0] > options["below"] and self.calls[-1].node.op != "GET_ROWS":
                    return False
        return True

    def pieces(self) -> Iterator[tuple[Subgraph, int, slice]]:
        """Smaller ones that together give all its results, each with the part of an axis that it gives."""
        call, count = self.calls[0], 1
        op = call.node.op if len(self.calls) == 1 and call.operands[:1] != call.operands[1:2] else ""
        padded: list[Any] = [*call.arguments, *[None] * 4]
        a, b, _, mask = padded[:4]
        if op in PRODUCTS:
            count, cut, axis = math.prod(a.ne) // _MOST_WEIGHTS + 1, [a], 0
        elif op == "FLASH_ATTN_EXT":  # its reference holds the score of each query and key
            count = math.prod(a.ne[1:]) * b.ne[1] // _MOST_SCORES + 1
            cut, axis = [a, *filter(None, [mask])], 2
        if count == 1 or (count := min(count, a.ne[1] // 32)) < 2:
            yield self._with_rows_in_use(a, b) if op == "GET_ROWS" else self, 0, slice(0, None)
            return
        for kept in (slice(a.ne[1] * it // count, a.ne[1] * (it + 1) // count) for it in range(count)):
            yield self.with_operands({it: self.operands[it].cut(1, kept) for it in cut}), axis, kept

    def _with_rows_in_use(self, table: TensorInfo, ids: TensorInfo) -> Subgraph:
        blocks, numbers = self.operands[table].blocks, self.operands[ids].blocks
        if blocks is None or numbers is None:
            return self
        rows, places = np.unique(numbers, return_inverse=True)
        fewer = replace(table, ne=(table.ne[0], len(rows), *table.ne[2:]))
        renumbered = Operand(ids, places.reshape(numbers.shape).astype(numbers.dtype))
        return self.with_operands({table: Operand(fewer, blocks[:, :, rows]).packed(), ids: renumbered})

    def with_operands(self, operands: Mapping[TensorInfo, Operand]) -> Subgraph:
        return replace(self, operands={**self.operands, **operands})

    def on(self, device: str, threads: int = 4) -> Subgraph:
        """With threads if ggml's device has any, as a node has in a program. Four is ggml's default."""
        return replace(self, options={**self.options, "threads": threads}) if device == "CPU" else self

    def placements(self) -> Iterator[Subgraph]:
        """Itself, and then with a result in the place of each operand that ggml's allocator may choose."""
        yield self
        forms = {(it.node.type, it.node.ne) for it in self.calls if it.node.op not in _NEVER_IN_PLACE}
        alike = [it for it in self.operands if (it.type, it.ne) in forms]
        for number in range(len(alike) or len(self.calls) > 1):
            yield replace(self, options={**self.options, "allocator": "gallocr"}, kept=alike[:number])

    def _shape(self, tensor: TensorInfo) -> Shape:
        return (self.operands[tensor].tensor if tensor in self.operands else tensor).ne

    def with_random_values(self) -> Subgraph:
        return replace(self, operands={key: Operand(it.tensor) for key, it in self.operands.items()})

    def shrink(self, fails: Callable[[Subgraph], bool]) -> Subgraph:
        """Take each simpler one that still fails, until there is none."""
        best, tries, before = self, 0, None
        while best is not before and tries < _MOST_TRIES:
            before = best
            for change in before._changes():
                while (simpler := change(best)) and simpler.is_valid:
                    tries += 1
                    if not fails(simpler):
                        break
                    best = simpler
        for key in best.operands:
            best = best._with_zeros(key, fails)
        return best

    def _with_zeros(self, key: TensorInfo, fails: Callable[[Subgraph], bool]) -> Subgraph:
        """In the place of the real values that do not matter: half of them, then a quarter, and so on."""
        best, blocks = self, self.operands[key].blocks
        if blocks is None or is_integer(key.type):
            return self
        parts = [range(blocks.size)]
        for part in islice(parts, _MOST_ZEROINGS):
            fewer = blocks.copy()
            fewer.reshape(-1)[part.start : part.stop] = np.zeros((), blocks.dtype)
            if fails(simpler := best.with_operands({key: replace(best.operands[key], blocks=fewer)})):
                best, blocks = simpler, fewer
            elif len(part) > 1:
                parts += part[: len(part) // 2], part[len(part) // 2 :]
        return best

    def _changes(self) -> Iterator[Callable[[Subgraph], Subgraph | None]]:
        """Dimensions of one size may have to stay equal, so they are cut together, and then alone."""
        for key in self.operands:
            yield from (_on_operand(key, it) for it in (_randomized, _packed, _aligned))
        sizes = {(key, axis): it.tensor.ne[axis] for key, it in self.operands.items() for axis in range(4)}
        groups = (
            tuple(other for other in sizes if sizes[other] == sizes[place] and goes_with(other, place))
            for place in sorted(sizes, key=lambda it: -sizes[it])
            for goes_with in (lambda *_: True, lambda one, other: one[1] == other[1], tuple.__eq__)
            if sizes[place] > 1
        )
        for places in dict.fromkeys(groups):
            yield from (_cutting(places, it) for it in _CUTS)


def _name(number: int) -> str:
    return "abcdef"[number] if number < 6 else f"x{number}"  # `g` is taken


def _randomized(it: Operand) -> Operand | None:
    return None if it.blocks is None else Operand(it.tensor)


def _packed(it: Operand) -> Operand | None:
    return None if it.tensor.is_packed else it.packed()


def _aligned(it: Operand) -> Operand | None:
    return replace(it, tensor=replace(it.tensor, offset=0)) if it.tensor.offset else None


def _on_operand(
    key: TensorInfo, change: Callable[[Operand], Operand | None]
) -> Callable[[Subgraph], Subgraph | None]:
    def changed(graph: Subgraph) -> Subgraph | None:
        operand = change(graph.operands[key])
        return graph.with_operands({key: operand}) if operand else None

    return changed


# From a size to what is kept of it: one, either half, and all but the last or the first.
_CUTS: Sequence[Callable[[int], slice]] = (
    lambda size: slice(0, 1),
    lambda size: slice(0, (size + 1) // 2),
    lambda size: slice(size // 2, size),
    lambda size: slice(0, size - max(1, size // 8)),
    lambda size: slice(max(1, size // 8), size),
)


def _cutting(
    places: Sequence[tuple[TensorInfo, int]], kept: Callable[[int], slice]
) -> Callable[[Subgraph], Subgraph | None]:
    def cut(graph: Subgraph) -> Subgraph | None:
        operands = dict(graph.operands)
        for key, axis in places:
            if (size := operands[key].tensor.ne[axis]) == 1:
                return None
            operands[key] = operands[key].cut(axis, kept(size))
            if operands[key].tensor.ne[axis] == size:  # it is one block
                return None
        return replace(graph, operands=operands)

    return cut
