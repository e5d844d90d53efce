"""Files of nodes without values, in the form of llama.cpp's test-export-graph-ops.

That has numbers for ops and types, which change from one ggml to the next, so we write names, and read both.
A view's type may be followed by its offset, as in f32+3.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from patchkit.core.errors import BadInput, Place
from patchkit.difftest.driver.quantizing import import_gguf
from patchkit.graphs.nodes import TensorInfo, packed_strides

_ABSENT = "-"
_SOURCES, _PARAMS = 10, 16  # that a node has


def nodes_text(nodes: Iterable[TensorInfo]) -> str:
    def words(node: TensorInfo) -> Iterator[object]:
        sources = node.src[: max((place for place, it in enumerate(node.src, 1) if it), default=0)]
        yield from (node.op, node.type, *node.ne, len(node.params), *node.params, len(sources))
        for it in sources:
            yield from (f"{it.type}+{it.offset}".removesuffix("+0"), *it.ne, *it.nb) if it else [_ABSENT]
        yield node.name or _ABSENT

    return "".join(" ".join(map(str, words(it))) + "\n" for it in nodes)


def check_replaceable(path: Path) -> None:
    try:
        if path.is_file() and path.stat().st_size:
            read_nodes(path, "")
    except BadInput:
        raise BadInput(f"--save would replace {path}, which it did not write") from None


def read_nodes(path: Path, header: str) -> list[TensorInfo]:
    """`header` is ggml.h."""
    enums = dict(re.findall(r"enum ggml_(\w*op)\s*\{([^}]*)\}", header))
    ops = {name: re.findall(rf"(?m)^\s*GGML_{name.upper()}_(\w+)", body) for name, body in enums.items()}
    nodes = []
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), 1):
        try:
            nodes += [_node(iter(line.split()), ops)] if line.strip() else []
        except (LookupError, StopIteration, ValueError):
            hint = "give a file that `trace --save` or test-export-graph-ops wrote"
            raise BadInput("this line is no node", Place(str(path), number), hint) from None
    if not nodes:
        raise BadInput(f"{path} has no node")
    return nodes


def _node(words: Iterator[str], ops: dict[str, list[str]]) -> TensorInfo:
    op, node = next(words), _tensor(next(words), words, has_strides=False)
    params = [*map(int, islice(words, int(next(words))))]
    sources = []
    for _ in range(int(next(words))):
        sources.append(None if (type := next(words)) == _ABSENT else _tensor(type, words))
    if op.isdigit():
        op = ops["op"][int(op)]
        op = ops[f"{op.lower()}_op"][params[0]] if op in ("UNARY", "GLU") else op
    if not re.fullmatch(r"\w+", op) or any(not -(2**31) <= it < 2**31 for it in params):
        raise ValueError
    node.op, node.name = op, "".join(filter(str.isprintable, " ".join(words))).removeprefix(_ABSENT)
    node.params, node.src = (
        params + [0] * (_PARAMS - len(params)),
        sources + [None] * (_SOURCES - len(sources)),
    )
    if op in ("MUL_MAT", "MUL_MAT_ID") and sources[0]:
        sources[0].is_weight = sources[0].is_packed  # so a backend may repack it
    return node


def _tensor(type: str, words: Iterator[str], has_strides: bool = True) -> TensorInfo:
    gguf, (type, _, offset) = import_gguf(), type.partition("+")
    kind = gguf.GGMLQuantizationType(int(type)) if type.isdigit() else gguf.GGMLQuantizationType[type.upper()]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    numbers = tuple(map(int, islice(words, 8 if has_strides else 4)))
    if (
        len(numbers) != (8 if has_strides else 4)
        or min(numbers) < 0
        or numbers[0] % block
        or not 0 <= int(offset or 0) < 256
    ):
        raise ValueError
    return TensorInfo(
        kind.name.lower(),
        block,
        size,
        numbers[:4],
        numbers[4:] or packed_strides(numbers, block, size),
        offset=int(offset or 0),
    )
