"""Between numbers and the blocks of a quantized type. The code under test must not be its own reference."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.graphs.evaluation import Array


@cache
def import_gguf() -> Any:
    import gguf  # only a case with such a type waits for it

    return gguf


class Quantizer:
    def __init__(self, library: Library, type: int) -> None:
        self._name, self._type = library.text(library.type_name(type)), type
        self._block = library.blck_size(type), library.type_size(type)
        self._own, stock = library, library.upstream
        is_known = type < stock.TYPE_COUNT and stock.text(stock.type_name(type)) == self._name
        is_same = is_known and (stock.blck_size(type), stock.type_size(type)) == self._block
        self._stock = stock if is_same else None

    def encode(self, values: Array, row: int) -> Array:
        library = self._stock or self._own
        buffer, (block, size) = library.ffi.from_buffer, self._block
        raw = np.empty(values.size // block * size, np.uint8)
        source = buffer("float[]", np.ascontiguousarray(values, np.float32))
        importance = buffer("float[]", np.ones(row, np.float32))
        library.quantize_chunk(self._type, source, buffer(raw), 0, values.size // row, row, importance)
        return raw

    def decode(self, raw: Array) -> Array:
        """By the gguf package where it has the type, and else by upstream's library."""
        gguf, (block, size) = import_gguf(), self._block
        type = gguf.GGMLQuantizationType.__members__.get(self._name.upper())
        if raw.size and gguf.GGML_QUANT_SIZES.get(type) == self._block:
            with suppress(NotImplementedError), np.errstate(all="ignore"):
                return np.asarray(gguf.dequantize(raw.reshape(1, -1), type)).reshape(-1)
        if not self._stock:
            why = f"neither gguf nor upstream has this {self._name}"
            raise StopRun(RunOutcome.NOT_RUN, f"{why}, so the case must decode its `stored` bytes")
        values, buffer = np.empty(raw.size // size * block, np.float32), self._stock.ffi.from_buffer
        if not (to_float := self._stock.get_type_traits(self._type).to_float):
            raise ValueError(f"ggml cannot turn {self._name} into numbers")
        to_float(buffer(raw), buffer("float[]", values), values.size)
        return values
