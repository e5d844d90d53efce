"""The `g` of a case that runs ggml graphs."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.memory import GraphMemory
from patchkit.difftest.driver.program import ProgramSession
from patchkit.difftest.driver.second_device import SecondDevice
from patchkit.difftest.driver.session import ATOL, RTOL, Expectation, StopRun, on_host, stray_write
from patchkit.difftest.driver.tensor import Input, Tensor
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.tools import cores
from patchkit.graphs.graph import trimmed
from patchkit.graphs.nodes import ONLY_VIEWS

_MAX_NODES = 8192
# In the names of the ops that add up many values.
_SUMS = re.compile("SUM|MEAN|NORM|MAX|MUL_MAT|PROD|ATTN|CONV|POOL|COUNT|LOSS|REPEAT_BACK")


@dataclass
class _Scope:
    """What `free` frees."""

    context: Any
    memory: GraphMemory | None
    tensors: list[Tensor] = field(default_factory=list)
    expected: list[Expectation] = field(default_factory=list)
    expanded: list[Any] = field(default_factory=list)  # these start the graph
    roots: list[Any] = field(default_factory=list)  # of the last graph that ran
    graph: Any = None
    spares: list[Any] = field(default_factory=list)  # nodes that are no part of the case
    allocator: str = ""  # ggml's own, if that lays out the graph. It may put a result in an input's memory
    device: SecondDevice | None = None


class GraphSession(ProgramSession):
    """`g.add(a, b)` calls ggml_add, and `g.TYPE_F16` is GGML_TYPE_F16: so for all in the tree's headers."""

    spread_bytes = 1 << 33  # then even an index of float32 values needs 32 bits
    is_sparse = False  # as in Headers, for a device other than the CPU

    def open(self) -> None:
        self.ggml = Library(self.job.build, self.under_test)
        self.handle = None if self.job.trace else self._open_backend()  # the ggml_backend_t
        self._scope = self._new_scope()
        if self.job.bench:
            self.set_threads(cores())

    def _open_backend(self) -> Any:
        ggml = self.ggml
        handle = ggml.backend_init_by_name(self.job.ggml_device.encode(), ggml.ffi.NULL)
        if not handle:
            devices = (ggml.backend_dev_get(index) for index in range(ggml.backend_dev_count()))
            names = ", ".join(ggml.text(ggml.backend_dev_name(device)) for device in devices)
            self.skip(
                f"ggml has no {self.job.ggml_device} device here" + (f", only {names}" if names else "")
            )
        device = ggml.backend_get_device(handle)
        self.record(device=ggml.text(ggml.backend_dev_description(device)).strip())
        return handle

    def set_threads(self, count: int) -> None:
        """If the backend has any."""
        ggml = self.ggml
        registry = self.handle and ggml.backend_dev_backend_reg(ggml.backend_get_device(self.handle))
        if setter := registry and ggml.backend_reg_get_proc_address(registry, b"ggml_backend_set_n_threads"):
            ggml.ffi.cast("ggml_backend_set_n_threads_t", setter)(self.handle, count)

    def _new_scope(self) -> _Scope:
        ggml = self.ggml
        size = 4 * _MAX_NODES * ggml.tensor_overhead() + 64 * ggml.graph_overhead_custom(_MAX_NODES, False)
        context = ggml.init({"mem_size": size, "mem_buffer": ggml.ffi.NULL, "no_alloc": True})
        return _Scope(context, self._new_memory(context) if self.handle else None)

    def _new_memory(self, context: Any) -> GraphMemory:
        type = self.ggml.backend_get_default_buffer_type(self.handle)
        return GraphMemory(self.ggml, context, self.handle, self._separates_tensors, type)

    def supports(self, *nodes: Any) -> bool:
        return all(self.ggml.backend_supports_op(self.handle, node) for node in nodes)

    def _close_backend(self) -> None:
        self.ggml.backend_free(self.handle)

    @property
    def _separates_tensors(self) -> bool:
        """Whether each has an allocation of its own, whose bounds an emulator or a sanitizer checks."""
        return self.is_emulated or self.job.case.options.separate or self.job.sanitized

    # Making tensors

    def input(
        self, values: Any, type: str = "", name: str = "", weight: bool = False, stored: Any = None
    ) -> Input:
        """A tensor with these values, which are in NumPy's order. The type defaults to f32, or i32.

        `stored` gives its bytes instead, and then only the shape of `values` counts.
        """
        ggml, values = self.ggml, on_host(values)
        if values.ndim > 4:
            raise ValueError(f"a tensor has at most 4 dimensions, not {values.ndim}")
        type = type or ("f16" if values.dtype == np.float16 else "f32" if values.dtype.kind == "f" else "i32")
        ne = values.shape[::-1] or (1,)
        pointer = ggml.new_tensor(self._scope.context, self._type(type), len(ne), ne)
        # Each has a name of its own: OpenVINO takes two inputs of one name for one.
        name = name or f"{'weight' if weight else 'input'}_{len(self._scope.tensors)}"
        ggml.set_name(pointer, name.encode())
        tensor = Input(ggml, pointer, values, weight, stored)
        self._scope.tensors.append(tensor)
        return tensor

    def weight(self, values: Any, type: str = "", name: str = "") -> Input:
        """An input that lives in a buffer of weights, which a backend may take for constant."""
        return self.input(values, type, name, weight=True)

    def random(self, ne: int | Sequence[int], low: float = -1, high: float = 1, **options: Any) -> Input:
        """An input of seeded, uniform values. `ne` is in ggml's order, and `options` are those of `input`."""
        return self.input(self.rng.uniform(low, high, np.atleast_1d(ne)[::-1]), **options)

    def spread(self, source: Input) -> Tensor:
        """A copy whose last dimension spans `spread_bytes`, of which only the values are touched."""
        ggml, ne = self.ggml, trimmed(source.ne)
        pointer = ggml.dup_tensor(self._scope.context, source.pointer)
        unit = 256 * source.nb[0]
        stride = (self.spread_bytes // (ne[-1] - 1) // unit + 1) * unit
        for axis in range(len(ne) - 1, 4):
            pointer.nb[axis] = stride * (ne[-1] if axis >= len(ne) else 1)
        if self._scope.memory:
            self._scope.memory.reserve(pointer)
            for index, part in enumerate(source.stored.reshape(ne[-1], -1)):
                ggml.backend_tensor_set(pointer, ggml.ffi.from_buffer(part), index * stride, part.size)
        self._scope.tensors.append(Tensor(ggml, pointer))
        return self._scope.tensors[-1]

    def second_device(
        self, integrated: bool = False, pipelined: bool = False, async_copies: bool = False, batches: int = 1
    ) -> SecondDevice:
        """A simulated GPU beside the CPU, for `offload`."""
        if self.job.ggml_device != "CPU":
            self.skip("only the cpu backend has a second device")
        return SecondDevice(integrated, pipelined, async_copies, max(batches, 1))

    def offload(self, node: Tensor, device: SecondDevice) -> None:
        """ggml's scheduler will run the graph: this node on that device, and the others on the CPU."""
        self._scope.device = device
        device.nodes.append(node.pointer)

    @property
    def offloads(self) -> bool:
        return bool(self._scope.device)

    def _type(self, name: str) -> int:
        return int(self.ggml.symbol(f"TYPE_{name.upper()}"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ggml":
            raise AttributeError(name)
        symbol = self.ggml.symbol(name)
        return self._wrap(name, symbol) if callable(symbol) else symbol

    def _wrap(self, name: str, function: Any) -> Callable[..., Any]:
        """Supply the context, take arguments by their names in the header, and turn pointers into Tensors."""
        ffi = self.ggml.ffi
        types = ffi.typeof(function).args
        names = [word or f"_{index}" for index, word in enumerate(self.ggml.parameters[f"ggml_{name}"])]
        takes_context = bool(types) and types[0].cname == "struct ggml_context *"
        first = 1 if takes_context else 0  # of the arguments that the case gives
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        spelled = (f"{it}_" if keyword.iskeyword(it) else it for it in names[first : len(types)])
        signature = inspect.Signature([inspect.Parameter(it, kind) for it in spelled])

        def call(*positional: Any, **named: Any) -> Any:
            try:
                given = map(self._to_c, signature.bind(*positional, **named).args, types[first:])
                context = [self._scope.context] if takes_context else []
                result = getattr(self.ggml, name)(*context, *given)
            except TypeError as error:
                raise TypeError(f"g.{name}{signature}: {error}") from None
            is_tensor = isinstance(result, ffi.CData) and ffi.typeof(result).cname == "struct ggml_tensor *"
            if is_tensor and result:
                self._scope.tensors.append(Tensor(self.ggml, result))
                return self._scope.tensors[-1]
            return result

        return call

    def _to_c(self, value: Any, ctype: Any) -> Any:
        if isinstance(value, Tensor):
            return value.pointer
        if isinstance(value, str):
            return self._type(value) if ctype.cname == "enum ggml_type" else value.encode()
        return self.ggml.ffi.NULL if value is None else value

    # Running

    def expect(self, tensor: Tensor, reference: Any, atol: float = ATOL, rtol: float = RTOL) -> None:
        """Make it an output of the next run, and compare it with an array, or a function that gives one."""
        self.ggml.set_output(tensor.pointer)
        self._scope.expected.append(Expectation(tensor, reference, atol, rtol))

    def expand(self, tensor: Tensor) -> None:
        """Put it at the start of the graph. A view otherwise stands just before its first use."""
        self._scope.expanded.append(tensor.pointer)

    def run(self, *outputs: Tensor, times: int = 1, allocator: str = "", threads: int = 0) -> None:
        """Compute what is expected, and any other `outputs`, and check each time."""
        scope = self._scope
        expected, scope.expected, scope.allocator = scope.expected, [], "sched" if scope.device else allocator
        for tensor in outputs:
            self.ggml.set_output(tensor.pointer)
        roots = [tensor.pointer for tensor in (*outputs, *(item.output for item in expected))]
        if not roots or times < 1:
            raise ValueError("there is nothing to run; call g.expect(tensor, reference) first")
        nodes = self._nodes(roots)
        if not scope.memory:
            return  # a trace computes nothing
        if not self.so_far.refused and (refused := self._first_refused(nodes)):
            self.record(refused=refused)
        if threads > 1 and allocator != "sched" and self.job.ggml_device == "CPU":
            self._use_every_thread()
        self._allocate(scope.memory, nodes)
        if self.loop_limit:
            self.longest_sum = max(map(self._terms, nodes), default=0)
        if threads:
            self.set_threads(threads)
        self.compute_and_check(partial(self._compute, scope.memory, nodes), expected, times)
        if threads:
            self.set_threads(self.DEFAULT_N_THREADS)

    def _use_every_thread(self) -> None:
        """ggml plans one thread for a lone RELU, but in a model each node gets as many as any other does."""
        ggml, scope = self.ggml, self._scope
        spare = ggml.dup(scope.context, ggml.new_tensor_1d(scope.context, ggml.TYPE_F32, 1))
        ggml.build_forward_expand(scope.graph, spare)
        spare.flags = 0  # so it is planned for, and not computed
        scope.spares.append(spare)

    def refuses(self, *outputs: Tensor) -> str:
        """The first op of this graph that the backend's supports_op says no to, or ""."""
        return self._first_refused(self._nodes([tensor.pointer for tensor in outputs]))

    def failure(self, *outputs: Tensor) -> str:
        """Run a graph that ought to fail, and give what the backend said, or "" if it did not fail."""
        try:
            self.run(*outputs)
        except StopRun as ended:
            if ended.outcome is not RunOutcome.CRASH:
                raise
            self._scope.roots, self._scope.graph = [], None  # or --bench would run it again
            return ended.detail
        return ""

    def free(self) -> None:
        """Free every tensor and buffer. The backend lives on, and new tensors may get the same addresses."""
        if self._scope.expected:
            self.run()
        self._release()
        self._scope = self._new_scope()

    def finish(self) -> None:
        if self._scope.expected:
            self.run()
        super().finish()
        if self.job.bench and self._scope.graph:
            moved = *(it.pointer for it in self._inputs()), *self._scope.roots
            self.measure(self._repeat, sum(map(self.ggml.nbytes, moved)))
        self._release()
        if self.handle:
            self._close_backend()

    def _release(self) -> None:
        for tensor in self._scope.tensors:
            tensor.forget()
        if self._scope.memory:
            self._scope.memory.free()
        self.ggml.free(self._scope.context)

    def _nodes(self, roots: list[Any]) -> list[Any]:
        """The nodes that compute something, in the graph that ends in these roots."""
        ggml, scope = self.ggml, self._scope
        if roots != scope.roots:
            scope.roots, scope.graph = roots, ggml.new_graph_custom(scope.context, _MAX_NODES, False)
            for root in (*scope.expanded, *roots):
                ggml.build_forward_expand(scope.graph, root)
        nodes = [ggml.graph_node(scope.graph, index) for index in range(ggml.graph_n_nodes(scope.graph))]
        nodes = [it for it in nodes if it not in scope.spares]
        names = [ggml.text(name) for node in nodes for name in (ggml.op_name(node.op), ggml.op_desc(node))]
        if not set(names) <= set(self.so_far.ops):
            self.record(ops=tuple(dict.fromkeys((*self.so_far.ops, *names))))
        return [node for node in nodes if ggml.text(ggml.op_name(node.op)) not in ONLY_VIEWS]

    def _terms(self, node: Any) -> int:
        """About how many values of its operands go into one of its own."""
        ggml, operands = self.ggml, [it for it in node.src if it]
        if not _SUMS.search(ggml.text(ggml.op_name(node.op))):
            return 1
        return int(max(max(it.ne[0], ggml.nelements(it) // (ggml.nelements(node) or 1)) for it in operands))

    def _first_refused(self, nodes: list[Any]) -> str:
        refused = [node for node in nodes if self.handle and not self.supports(node)]
        return self.ggml.text(self.ggml.op_desc(refused[0])) if refused else ""

    def _allocate(self, memory: GraphMemory, nodes: list[Any]) -> None:
        ggml, context = self.ggml, self._scope.context
        new, tensor = [], ggml.get_first_tensor(context)
        while tensor:
            new += [] if tensor.buffer else [tensor]
            tensor = ggml.get_next_tensor(context, tensor)
        weights = {it.pointer: it for it in self._inputs() if it.is_weight and not it.pointer.buffer}
        for pointer, weight in weights.items():
            users = [node for node in new if pointer in [*node.src]]
            if users and all(node.src[0] == pointer and not node.view_src for node in users):
                weight.is_repacked = memory.repack(pointer, users)
        owners = [tensor for tensor in new if not tensor.view_src and not tensor.buffer]
        memory.allocate([item for item in owners if item in weights], ggml.BACKEND_BUFFER_USAGE_WEIGHTS)
        if self._scope.allocator:
            for given in (it for it in self._inputs() if not it.is_weight):
                ggml.set_input(given.pointer)
            memory.allocate_graph(self._scope.graph, nodes, self._scope.allocator, self._scope.device)
        memory.allocate([item for item in owners if not item.buffer], ggml.BACKEND_BUFFER_USAGE_COMPUTE)
        for tensor in new:
            if tensor.view_src and not tensor.buffer:
                ggml.backend_view_init(tensor)

    def _inputs(self) -> list[Input]:
        return [tensor for tensor in self._scope.tensors if isinstance(tensor, Input)]

    def _compute(self, memory: GraphMemory, nodes: list[Any]) -> None:
        written = [node.view_src or node for node in nodes]
        written += [it.pointer for it in self._inputs() if it.is_written or self._scope.allocator]
        for node in nodes:
            if not node.view_src:
                memory.poison(node)
        for tensor in self._inputs():
            if not (tensor.is_weight and tensor.is_uploaded) or tensor.pointer in written:
                tensor.upload()
        printed = len(self.log)
        if memory.scheduler and self._scope.allocator == "sched":
            status = memory.scheduler.compute(self._inputs(), self._scope.roots)
        else:
            status = memory.compute(self.handle, self._scope.graph)
        if status:
            message = self.log[printed:].strip()
            raise StopRun(RunOutcome.CRASH, f"the graph failed with status {status}\n{message}".strip())
        if where := memory.overwritten_guard():
            raise stray_write(f"outside its tensors, just {where}")
        for tensor in self._inputs():
            if tensor.pointer not in written and not tensor.is_intact():
                raise stray_write(f"over its input {tensor.name}")

    def _repeat(self, times: int) -> None:
        compute = self.ggml.symbol("backend_graph_compute_async")
        for _ in range(times):
            if status := compute(self.handle, self._scope.graph):
                message = f"the graph failed with status {status} when it was run again"
                raise StopRun(RunOutcome.CRASH, message)
        self.ggml.symbol("backend_synchronize")(self.handle)
