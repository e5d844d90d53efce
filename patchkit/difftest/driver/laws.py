"""What stands in for the reference of an op that has none: the backend's own answer, on plainer inputs.

A view must give what its packed copy gives, in place what out of place does, and a batch what its items do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.tensor import Tensor
from patchkit.graphs.definitions import Reference
from patchkit.graphs.evaluation import Array


def own_answer(session: GraphSession, function: str, tensors: Sequence[Any], batched: bool) -> Reference:
    """`tensors` are the arguments of the call that is judged."""

    def compute(*arguments: Any) -> Array:
        inputs = [
            session.input(values, tensor.type) if isinstance(tensor, Tensor) else values
            for tensor, values in zip(tensors, arguments, strict=True)
        ]
        output: Tensor = getattr(session, function)(*inputs)
        if session.refuses(output):
            session.skip(f"{function} has no reference, and the backend refuses its packed form")
        session.run(output)
        values = output.read().astype(np.float64)
        session.check(not np.isnan(values).any(), f"{function} gave NaN on packed inputs")
        return values.reshape(output.ne[::-1])

    def with_items_alone(*arguments: Any) -> Array:
        values = compute(*arguments)
        for index in sorted({0, len(values) // 2, len(values) - 1}):
            values[index] = compute(*(_item(argument, index) for argument in arguments))[0]
        return values

    return Reference(function, with_items_alone if batched else compute)


def _item(argument: Any, index: int) -> Any:
    return argument[index % len(argument)][None] if isinstance(argument, np.ndarray) else argument
