"""A node as ggml holds it, and the call that makes it."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from patchkit.core.scopes.comments import without_comments
from patchkit.graphs.graph import Constant, Shape

ONLY_VIEWS = ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
Signatures = Mapping[str, Sequence[tuple[str, str]]]  # each function's types and names, less the context
_MROPE = 8  # ggml's flag
_FUNCTIONS = {
    "CONV_2D": "conv_2d_direct",
    "CONV_2D_DW": "conv_2d_dw_direct",
    "CONV_3D": "conv_3d_direct",
    "CONV_TRANSPOSE_2D": "conv_transpose_2d_p0",
    "REPEAT": "repeat_4d",
    "SOFT_MAX": "soft_max_ext",
    "SOFT_MAX_BACK": "soft_max_ext_back",
    "UPSCALE": "interpolate",
}
_LACK_AN_ARGUMENT = "GET_ROWS_BACK", "IM2COL_BACK", "POOL_2D_BACK", "REPEAT_BACK"
_SINKS = {"SOFT_MAX": 2, "FLASH_ATTN_EXT": 4}  # the source that a second call adds
_PRECISION = {"MUL_MAT": 0, "FLASH_ATTN_EXT": 3}  # the parameter that a second call sets


@dataclass(eq=False)
class TensorInfo:
    """A `struct ggml_tensor`, without its values."""

    type: str
    block: int  # values in one
    block_bytes: int
    ne: Shape
    nb: Shape
    op: str = "NONE"  # as ggml_op_desc has it
    params: Sequence[int] = ()
    src: list[TensorInfo | None] = field(default_factory=list)
    name: str = ""
    is_weight: bool = False
    offset: int = 0  # of a view, in blocks, and only as much of it as decides its alignment
    # The rest are known only while a program runs.
    view_src: TensorInfo | None = None
    view_offs: int = 0
    is_scratch: bool = False  # in a buffer whose memory ggml's allocator gives to one tensor after another
    is_output: bool = False  # the program wants it, or a later part of its graph does
    flags: int = 0
    address: int = 0
    buffer: int = 0
    data: int = 0

    @cached_property
    def nbytes(self) -> int:
        return span(self.ne, self.nb, self.block, self.block_bytes)

    @property
    def is_packed(self) -> bool:
        strides = packed_strides(self.ne, self.block, self.block_bytes)
        return all(size == 1 or own == it for size, own, it in zip(self.ne, self.nb, strides, strict=True))

    @property
    def form(self) -> object:
        """Equal for nodes that differ only in their values."""
        sources = [(it.type, it.ne, it.nb, it.offset) for it in self.src if it]
        return self.op, self.type, self.ne, *self.params, *sources

    @property
    def title(self) -> str:
        return f"{'the tensor' if self.op == 'NONE' else self.op} {self.name.strip()}".strip()

    @property
    def owner(self) -> TensorInfo:
        """Of its memory."""
        return self.view_src or self

    @property
    def viewed(self) -> TensorInfo:
        """The node or the input that it is a view of, or else itself."""
        source = self.src[0] if self.op in ONLY_VIEWS and self.src else None
        return source.viewed if source else self

    def overlaps(self, other: TensorInfo) -> bool:
        is_near = self.buffer == other.buffer and self.data < other.data + other.nbytes
        return is_near and other.data < self.data + self.nbytes

    def real(self, index: int) -> float:
        """A parameter, with the fewest digits that give the same float32."""
        bits = struct.pack("i", self.params[index])
        (value,) = struct.unpack("f", bits)
        near = (float(f"{value:.{digits}g}") for digits in range(1, 10) if abs(value) < 1e38)
        return next((it for it in near if struct.pack("f", it) == bits), value)


def packed_strides(ne: Shape, block: int, block_bytes: int) -> Shape:
    return block_bytes, *(block_bytes * math.prod(ne[:index]) // block for index in (1, 2, 3))


def span(ne: Shape, nb: Shape, block: int, block_bytes: int) -> int:
    """From its first byte to its last, as ggml_nbytes counts."""
    sizes = ne[0] // block, *ne[1:]
    return block_bytes + sum((size - 1) * stride for size, stride in zip(sizes, nb, strict=True))


@dataclass(frozen=True, eq=False)
class NodeCall:
    node: TensorInfo
    function: str
    arguments: tuple[Any, ...]  # with a TensorInfo for each tensor

    @property
    def sinks(self) -> TensorInfo | None:
        return self.node.src[_SINKS[self.node.op]] if self.node.op in _SINKS else None

    @property
    def precision(self) -> Constant | None:
        is_set = self.node.op in _PRECISION and self.node.params[_PRECISION[self.node.op]]
        return Constant("PREC_F32") if is_set else None

    @property
    def operands(self) -> list[TensorInfo]:
        return [it for it in (*self.arguments, self.sinks) if isinstance(it, TensorInfo)]

    @property
    def destination(self) -> TensorInfo | None:
        """An operand whose values do not matter."""
        return self.arguments[1] if self.function == "cpy" else None


def outputs_of(calls: Sequence[NodeCall]) -> list[TensorInfo]:
    """The nodes that none of the others reads."""
    read = {it.viewed for call in calls for it in call.operands}
    return [call.node for call in calls if call.node not in read]


def read_signatures(header: str) -> Signatures:
    """Of the functions in ggml.h that make a node."""
    code = without_comments("ggml.h", header.encode()).decode()
    found = re.findall(r"ggml_tensor\s*\*\s*ggml_(\w+)\s*\(\s*struct\s+ggml_context[^,)]*([^)]*)\)", code)
    return {name: re.findall(r",\s*([^,]*?)\s*(\w+)\s*(?=,|\[|$)", rest) for name, rest in found}


def call_of(node: TensorInfo, signatures: Signatures) -> NodeCall | None:
    """Most functions keep their tensors in `src` and their numbers in `op_params`, both in order."""
    if special := _SPECIAL.get(node.op):
        function, *arguments = special(node)
        return NodeCall(node, function, tuple(arguments))
    function = _FUNCTIONS.get(node.op, node.op.lower())
    if function not in signatures or node.op in _LACK_AN_ARGUMENT:
        return None
    sources, places = iter(node.src), iter(range(len(node.params)))

    def argument(type: str, name: str) -> Any:
        if "ggml_tensor" in type:
            return next(sources)
        if "ggml_type" in type or re.fullmatch(r"ne\d", name):
            return node.type if "ggml_type" in type else node.ne[int(name[2])]
        return node.real(next(places)) if type == "float" else node.params[next(places)]

    return NodeCall(node, function, tuple(argument(*it) for it in signatures[function]))


def _gated(node: TensorInfo) -> tuple[Any, ...]:
    name, (a, b, *_) = node.op.lower(), node.src
    return (f"{name}_split", a, b) if b else (f"{name}_swapped" if node.params[1] else name, a)


def _rope(node: TensorInfo) -> tuple[Any, ...]:
    _, dimensions, mode, _, context = node.params[:5]
    sections = [[*node.params[11:15]]] if mode & _MROPE else []
    function = f"rope_{'multi' if sections else 'ext'}{node.op.removeprefix('ROPE').lower()}"
    return function, *node.src[:3], dimensions, *sections, mode, context, *map(node.real, range(5, 11))


def _xielu(node: TensorInfo) -> tuple[Any, ...]:
    """The node has the softplus of the first two."""
    below, above, beta, eps = map(node.real, range(1, 5))
    return "xielu", node.src[0], *(it + math.log(-math.expm1(-it)) for it in (below - beta, above)), beta, eps


def _cont(node: TensorInfo) -> tuple[Any, ...]:
    a = node.src[0]
    return ("cont", a) if a and a.ne == node.ne else ("cont_4d", a, *node.ne)


_SPECIAL: dict[str, Callable[[TensorInfo], tuple[Any, ...]]] = {
    **dict.fromkeys(("REGLU", "GEGLU", "SWIGLU", "GEGLU_ERF", "GEGLU_QUICK"), _gated),
    **dict.fromkeys(("ROPE", "ROPE_BACK"), _rope),
    "CONT": _cont,
    "CPY": lambda it: ("cast", it.src[0], it.type) if it.src[1] in (it, None) else ("cpy", *it.src[:2]),
    "GET_REL_POS": lambda it: ("get_rel_pos", it.src[0], it.ne[2], it.ne[1]),
    "IM2COL_3D": lambda it: ("im2col_3d", *it.src[:2], it.params[9], *it.params[:9], it.type),
    "PAD": lambda it: ("pad_ext_circular" if it.params[8] else "pad_ext", it.src[0], *it.params[:8]),
    "POOL_2D": lambda it: ("pool_2d", it.src[0], *it.params[:7]),
    "SCALE": lambda it: (
        ("scale_bias", it.src[0], it.real(0), it.real(1))
        if it.params[1]
        else ("scale", it.src[0], it.real(0))
    ),
    "SET_ROWS": lambda it: ("set_rows", it.src[2], *it.src[:2]),
    "SOLVE_TRI": lambda it: ("solve_tri", *it.src[:2], True, True, False),
    "SWIGLU_CLAMP": lambda it: ("swiglu_clamp", *it.src[:2], it.real(3)),
    "SWIGLU_OAI": lambda it: ("swiglu_oai", *it.src[:2], it.real(2), it.real(3)),
    "TOP_K": lambda it: ("top_k", it.src[0], it.ne[0]),
    "WIN_PART": lambda it: ("win_part", it.src[0], it.params[2]),
    "WIN_UNPART": lambda it: ("win_unpart", it.src[0], *it.ne[1:3], it.params[0]),
    "XIELU": _xielu,
}
