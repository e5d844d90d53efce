"""A `g` that follows each call in float64, so that a case needs no reference of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from patchkit.difftest.driver.compare import compare
from patchkit.difftest.driver.graph import ONLY_VIEWS, GraphSession
from patchkit.difftest.driver.inputs import InputMaker, quantization_error
from patchkit.difftest.driver.laws import own_answer
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.driver.tensor import Input, Tensor
from patchkit.graphs.definitions import Definitions, load_definitions
from patchkit.graphs.evaluation import Array, Evaluation, Node, Region, largest, rounding

# The tolerance is MARGIN times the largest change that any of SAMPLES disturbed evaluations shows.
_MARGIN, _SAMPLES = 4, 8
_TURNS_FOR_A_TERM = 10  # of loops, as lavapipe counts them in a nest with one for each dimension
_SMALLEST_NORMAL = {"f16": 2.0**-14}  # a device may flush what is smaller to zero
_ADDS_OPERAND = {"soft_max_add_sinks": "sinks", "flash_attn_ext_add_sinks": "sinks"}


def checked(g: GraphSession) -> CheckedGraph:
    """Wrap a case's `g`, so that `g.expect(tensor)` compares it with patchkit's own references."""
    return CheckedGraph(g, definitions_in(g.job.kernels))


def run_graphs(g: GraphSession) -> None:
    for graph in g.job.case.graphs:
        graph.replay(checked(g))
        g.free()


@cache
def definitions_in(kernels: Path) -> Definitions:
    return load_definitions(kernels)


class CheckedGraph:
    def __init__(self, session: GraphSession, definitions: Definitions) -> None:
        self._session, self._references = session, definitions.references
        self._makers = InputMaker(session)
        self._inputs: list[Input] = []
        self._calls: list[tuple[str, tuple[Any, ...], Tensor, dict[str, Any]]] = []
        self._tensors: list[Tensor] = []

    def __getattr__(self, name: str) -> Any:
        if name in self._references:  # even `log`, which is something else on a plain `g`
            return self._followed(name, self._session.__getattr__(name))
        found = getattr(self._makers if hasattr(self._makers, name) else self._session, name)
        return self._followed(name, found) if callable(found) else found

    def _followed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            result = function(*arguments, **named)
            self._tensors += [result] if isinstance(result, Tensor) else []
            if isinstance(result, Input):
                self._inputs.append(result)
            elif isinstance(result, Tensor) and self._op(result) not in ONLY_VIEWS:
                if named:
                    raise TypeError(f"after checked(g), give the arguments of g.{name} by position")
                self._calls.append((name.removesuffix("_inplace"), arguments, result, {}))
            elif name in _ADDS_OPERAND:
                operands = next(operands for *_, made, operands in self._calls if made is arguments[0])
                operands[_ADDS_OPERAND[name]] = arguments[1]
            return result

        return call

    def _op(self, tensor: Tensor) -> str:
        ggml = self._session.ggml
        return ggml.text(ggml.op_name(tensor.pointer.op))

    def expect(self, output: Tensor, batched: bool = False) -> None:
        """Run the graph, unless the backend refuses it, and compare all memory that the output lies in."""
        session = self._session
        if refused := session.refuses(output):
            session.unsupported(f"supports_op refuses {refused}")
        regions = {tensor: self._region(tensor) for tensor in self._tensors}
        nodes, changed = [], []
        for name, given, made, added in self._calls:
            reference = self._references.get(name) or own_answer(session, name, given, batched)
            arguments = [regions[item] if isinstance(item, Tensor) else item for item in given]
            nodes.append(
                Node(reference, arguments, regions[made], {key: regions[added[key]] for key in added})
            )
            changed += [given[index] for index in reference.writes]
        for tensor in changed:
            tensor.is_written = True
        session.run(output)
        if session.job.trace:
            return
        owners = {tensor.pointer: tensor for tensor in self._tensors if not tensor.pointer.view_src}
        if not all(region.owner in owners for region in regions.values()):
            raise ValueError("a function made a view of a tensor of its own; call its parts one by one")
        compared = [owners[regions[tensor].owner] for tensor in (output, *changed)]
        actual = [tensor.read().reshape(tensor.ne[::-1]) for tensor in compared]
        inputs = {tensor.pointer: tensor.values for tensor in self._inputs}

        @cache
        def evaluation(seed: int | None) -> Evaluation:
            return Evaluation(inputs, seed).run(nodes)

        exact = evaluation(None)
        try:
            if nodes and nodes[-1].result is regions[output] and (canonical := nodes[-1].reference.canonical):
                operands = [exact.view(it) if isinstance(it, Region) else it for it in nodes[-1].arguments]
                wanted = canonical(exact.view(regions[output]), *operands)
                session.compare(canonical(actual[0], *operands), wanted, 0, 0)
            else:
                for tensor, values in zip(compared, actual, strict=True):
                    self._compare(tensor, values, evaluation)
        except StopRun:
            if (limit := session.loop_limit) and exact.longest_sum * _TURNS_FOR_A_TERM > limit:
                session.skip(f"its wrong values may be the driver's, which ends loops after {limit:,} turns")
            raise

    def _compare(self, tensor: Tensor, actual: Array, evaluation: Callable[[int | None], Evaluation]) -> None:
        region = self._region(tensor)
        reference = evaluation(None).view(region)
        atol, rtol = _SMALLEST_NORMAL.get(tensor.type, 1e-30), rounding(tensor.type)
        if self._session.ggml.is_quantized(tensor.pointer.type):
            atol = 2 * quantization_error(self._session, tensor.type) * largest(reference)
        change = 0.0
        for seed in range(_SAMPLES):  # each can only widen the tolerance, so most graphs need few
            if not compare(actual, reference, atol + _MARGIN * change, rtol).fault:
                break
            with np.errstate(invalid="ignore"):
                change = max(change, largest(evaluation(seed).view(region) - reference))
        self._session.compare(actual, reference, atol + _MARGIN * change, rtol)

    def _region(self, tensor: Tensor) -> Region:
        ggml, pointer = self._session.ggml, tensor.pointer
        block, size = ggml.blck_size(pointer.type), ggml.type_size(pointer.type)
        strides = tensor.nb[0] // size, *(stride // size * block for stride in tensor.nb[1:])
        offset = pointer.view_offs // size * block
        return Region(pointer.view_src or pointer, tensor.ne[::-1], strides[::-1], offset, tensor.type)
