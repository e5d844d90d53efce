"""A `g` that follows each call in float64, so that a case needs no reference of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from patchkit.difftest.driver.compare import Difference, compare
from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.inputs import InputMaker, quantization_error
from patchkit.difftest.driver.laws import own_answer
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.driver.tensor import Input, Tensor
from patchkit.difftest.runs import Cause, RunOutcome
from patchkit.difftest.tools import digest
from patchkit.graphs.definitions import Definitions, Reference, load_definitions
from patchkit.graphs.evaluation import Array, Evaluation, Node, Region, Scope, largest_per, rounding
from patchkit.graphs.nodes import ONLY_VIEWS

# The tolerance is MARGIN times the largest change that any of SAMPLES disturbed evaluations shows.
MARGIN, _SAMPLES = 4, 8
SMALLEST_NORMAL = {"f16": 2.0**-14}  # a device may flush what is smaller to zero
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


def compare_within_rounding(
    actual: Array,
    reference: Array,
    disturbed: Callable[[int], Array],
    atol: Array | float,
    rtol: float,
    per: Scope,
    change: Array | float = 0,
) -> tuple[Difference, Array | float]:
    """It also gives the atol that it came to. `disturbed` gives the reference with the errors of a seed."""
    for seed in range(_SAMPLES + 1):  # each can only widen the tolerance, so most graphs need few
        found = compare(actual, reference, atol + MARGIN * change, rtol)
        if not found.fault or seed == _SAMPLES:
            break
        with np.errstate(invalid="ignore"):
            change = np.maximum(change, largest_per(disturbed(seed) - reference, per))
    return found, atol + MARGIN * change


def _on_picked_rows(reference: Reference, place: int, picks: Array) -> Reference:
    if place or reference.name not in ("get_rows", "mul_mat", "mul_mat_id"):
        raise ValueError("g.with_rows makes only the first operand of a product or of get_rows")
    if reference.name == "get_rows":
        return replace(reference, function=lambda a, ids: reference(a, picks[ids]))
    return replace(reference, function=lambda *operands: reference(*operands)[..., picks])


class CheckedGraph:
    def __init__(self, session: GraphSession, definitions: Definitions) -> None:
        self._session, self._references = session, definitions.references
        self._start()

    def _start(self) -> None:
        self._makers = InputMaker(self._session)
        self._spread: dict[Any, Input] = {}  # what each is a copy of
        self._picks: dict[Tensor, Array] = {}  # which of its source's rows each has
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
                if name.endswith("_inplace") and self._owner(result) != self._owner(arguments[0]):
                    raise StopRun(RunOutcome.WRONG, f"the result of g.{name} is not in place")
                self._calls.append((name.removesuffix("_inplace"), arguments, result, {}))
            elif name in _ADDS_OPERAND:
                operands = next(operands for *_, made, operands in self._calls if made is arguments[0])
                operands[_ADDS_OPERAND[name]] = arguments[1]
            return result

        return call

    def spread(self, source: Input) -> Tensor:
        tensor = self._session.spread(source)
        self._spread[tensor.pointer] = source
        self._tensors.append(tensor)
        return tensor

    def with_rows(self, source: Input, rows: int, weight: bool = False) -> Tensor:
        """Each row is one of the source's, so the reference of a product or of `get_rows` stays small."""
        length, few, *batch = source.ne
        picks = np.random.default_rng(0).integers(few, size=rows)
        stored = source.stored.reshape(-1, few, source.nb[1]).take(picks, 1).reshape(-1)
        shape = np.broadcast_to(0.0, (*batch[::-1], rows, length))
        tensor = self._session.input(shape, source.type, weight=weight, stored=stored)
        self._spread[tensor.pointer], self._picks[tensor] = source, picks
        self._tensors.append(tensor)
        return tensor

    def free(self) -> None:
        self._session.free()
        self._start()

    def _owner(self, tensor: Tensor) -> Any:
        return tensor.pointer.view_src or tensor.pointer

    def _op(self, tensor: Tensor) -> str:
        ggml = self._session.ggml
        return ggml.text(ggml.op_name(tensor.pointer.op))

    def expect(
        self,
        *outputs: Tensor,
        batched: bool = False,
        threads: int = 0,
        allocator: str = "",
        max_error: float | None = None,
        per: Scope = "tensor",
        passes_with: str = "",
        form: str = "",
    ) -> None:
        """Run the graph, unless the backend refuses it, and compare all memory that the outputs lie in.

        With `max_error`, only the rounding of float32 is allowed besides. `per` narrows what the tolerance is
        relative to. An output whose digest is `passes_with` is known to be right. The first output must have
        the `form`, if that is given.
        """
        session = self._session
        if refused := session.refuses(*outputs):
            session.unsupported(f"supports_op refuses {refused}")
        # The reference takes these from ggml, so only the other side can show them wrong.
        made_form = f"{outputs[0].type} {[*outputs[0].ne]}" + ", in place" * bool(outputs[0].pointer.view_src)
        session.record(form=made_form)
        if form not in ("", made_form):
            raise StopRun(RunOutcome.WRONG, f"its result is {made_form}, and should be {form}")
        if any(tensor.pointer.view_src in self._spread for tensor in self._tensors):
            raise StopRun(RunOutcome.NOT_RUN, "a view of a spread tensor cannot be read", Cause.NO_REFERENCE)
        regions = {tensor: self._region(tensor) for tensor in self._tensors}
        nodes, changed = [], []
        for name, given, made, added in self._calls:
            reference = self._references.get(name) or own_answer(session, name, given, batched)
            for place, item in enumerate(given):
                if isinstance(item, Tensor) and item in self._picks:
                    reference = _on_picked_rows(reference, place, self._picks[item])
            arguments = [regions[item] if isinstance(item, Tensor) else item for item in given]
            nodes.append(
                Node(reference, arguments, regions[made], {key: regions[added[key]] for key in added})
            )
            changed += [given[index] for index in reference.writes]
        for tensor in changed:
            tensor.is_written = True
        owners = {tensor.pointer: tensor for tensor in self._tensors if not tensor.pointer.view_src}
        if not all(region.owner in owners for region in regions.values()):
            raise ValueError("a function made a view of a tensor of its own; call its parts one by one")
        compared = [owners[regions[tensor].owner] for tensor in (*outputs, *changed)]
        for tensor in compared if allocator or session.offloads else ():
            session.ggml.set_output(tensor.pointer)  # or its memory could be given away
        session.run(*outputs, allocator=allocator, threads=threads)
        if session.job.trace or session.job.counters:
            session.check(True, "")
            return
        session.record(
            output=digest(*(part for it in compared for part in (it.nb, it.read_bytes().tobytes())))
        )
        if session.so_far.output != passes_with:
            self._check(nodes, regions[outputs[0]], compared, max_error, per)

    def _check(
        self, nodes: list[Node], output: Region, compared: list[Tensor], max_error: float | None, per: Scope
    ) -> None:
        session = self._session
        actual = [tensor.read().reshape(tensor.ne[::-1]) for tensor in compared]
        inputs = {tensor.pointer: tensor.values for tensor in self._inputs}

        @cache
        def evaluation(seed: int | None) -> Evaluation:
            return Evaluation(inputs, seed, max_error is not None, per).run(nodes)

        exact = evaluation(None)
        session.longest_sum = exact.longest_sum
        if exact.may_overflow or any(np.isnan(exact.view(self._region(tensor))).any() for tensor in compared):
            raise StopRun(RunOutcome.NOT_RUN, "these inputs have no right result", Cause.NO_REFERENCE)
        last = next((node for node in nodes if node.result is output), None)
        try:
            if last and (canonical := last.reference.canonical):
                operands = [exact.view(it) if isinstance(it, Region) else it for it in last.arguments]
                session.compare(
                    canonical(actual[0], *operands), canonical(exact.view(output), *operands), 0, 0
                )
            else:
                for tensor, values in zip(compared, actual, strict=True):
                    self._compare(tensor, values, evaluation, max_error, per)
        except StopRun:
            if why := session.driver_doubt:
                raise StopRun(RunOutcome.NOT_RUN, why, Cause.DRIVER_LIMIT) from None
            raise
        if any(name not in self._references for name, *_ in self._calls):
            session.record(cause=Cause.NO_REFERENCE)

    def _compare(
        self,
        tensor: Tensor,
        actual: Array,
        evaluation: Callable[[int | None], Evaluation],
        error: float | None,
        per: Scope,
    ) -> None:
        region = self._region(tensor)
        reference = evaluation(None).view(region)
        atol: Array | float = SMALLEST_NORMAL.get(tensor.type, 1e-30)
        if error is not None:
            atol += error
        elif self._session.ggml.is_quantized(tensor.pointer.type) and not np.array_equal(actual, reference):
            # To learn this takes some quantizers seconds.
            atol += 2 * quantization_error(self._session, tensor.type) * largest_per(reference, per)
        found, _ = compare_within_rounding(
            actual, reference, lambda seed: evaluation(seed).view(region), atol, rounding(tensor.type), per
        )
        self._session.check_difference(found)

    def _region(self, tensor: Tensor) -> Region:
        tensor = self._spread.get(tensor.pointer, tensor)
        ggml, pointer = self._session.ggml, tensor.pointer
        block, size = ggml.blck_size(pointer.type), ggml.type_size(pointer.type)
        strides = tensor.nb[0] // size, *(stride // size * block for stride in tensor.nb[1:])
        offset = pointer.view_offs // size * block
        return Region(pointer.view_src or pointer, tensor.ne[::-1], strides[::-1], offset, tensor.type)
