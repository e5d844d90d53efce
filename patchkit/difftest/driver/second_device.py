"""A GPU as ggml's scheduler sees one: memory of its own, a queue and events. The CPU's kernels compute."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome


@dataclass
class SecondDevice:
    """It does its work as late as it may, so a wait that the scheduler leaves out changes the result."""

    is_integrated: bool  # it also reads the host's memory
    is_pipelined: bool  # it has events, and several copies of inputs
    has_async_copies: bool
    batches: int  # how often the graph is submitted before the first wait

    def __post_init__(self) -> None:
        self.nodes: list[Any] = []  # that it computes
        self._queue: list[Callable[[], object]] = []
        self._done = self._awaited = 0  # of that queue
        self._events: dict[Any, int] = {}  # how much of it each comes after
        self._kept: list[Any] = []  # cffi frees what nothing refers to

    def open(self, library: Library, cpu: Any) -> Any:
        """Its backend, which is a copy of this one of the CPU with some functions replaced."""
        self._library, self._ffi, self._cpu = library, library.ffi, cpu
        try:
            return self._assemble(library.backend_get_default_buffer_type(cpu))
        except (AttributeError, TypeError) as error:
            raise StopRun(RunOutcome.NOT_RUN, f"this ggml's devices cannot be simulated: {error}") from None

    def read(self, tensor: Any, receive: Callable[[bytes], object]) -> None:
        """What it holds after the work so far, without a wait."""
        memory = self._memory(tensor)
        if self._library.backend_buffer_is_host(tensor.buffer):
            receive(bytes(memory))
        else:
            self._queue.append(lambda: receive(bytes(memory)))

    def _assemble(self, host: Any) -> Any:
        def allocate(own: Any, size: int) -> Any:
            if buffer := host.iface.alloc_buffer(host, size):
                buffer.buft = own
            return buffer

        memory = self._copy(host, alloc_buffer=allocate, is_host=lambda _: False)
        device = self._copy(
            self._cpu.device,
            get_buffer_type=lambda _: memory,
            supports_buft=lambda _, type: type == memory or (self.is_integrated and type == host),
            event_new=self._new_event,
            event_free=lambda *_: None,
            event_synchronize=lambda _, event: self._run_until(self._events[event]),
        )
        backend = self._copy(
            self._cpu,
            graph_compute=self._submit,
            synchronize=lambda _: self._run_until(len(self._queue)),
            event_record=lambda _, event: self._events.update({event: len(self._queue)}),
            event_wait=self._await,
            **{"cpy_tensor_async": self._copy_tensor} if self.has_async_copies else {},
        )
        memory.device = backend.device = device
        return backend

    def _copy(self, original: Any, **functions: Callable[..., object]) -> Any:
        ffi, copy = self._ffi, self._library.copy(original)
        for name, function in functions.items():
            self._kept.append(ffi.callback(ffi.typeof(getattr(copy.iface, name)), function))
            setattr(copy.iface, name, self._kept[-1])
        self._kept.append(copy)
        return copy

    def _new_event(self, device: Any) -> Any:
        event = self._ffi.new("struct ggml_backend_event *", {"device": device})
        self._events[event] = 0
        return event

    def _await(self, backend: Any, event: Any) -> None:
        self._awaited = max(self._awaited, self._events[event])

    def _memory(self, tensor: Any) -> Any:
        return self._ffi.buffer(tensor.data, self._library.symbol("nbytes")(tensor))

    def _copy_tensor(self, from_backend: Any, to_backend: Any, source: Any, target: Any) -> bool:
        """A result is copied in its source's queue, which waits only for events. An input is in no queue."""
        old, new = self._memory(source), self._memory(target)
        copy = partial(self._ffi.memmove, new, old, len(old))
        if source.flags & self._library.TENSOR_FLAG_INPUT:
            self._queue.append(copy)
        else:
            self._run_until(self._awaited)
            copy()
        return True

    def _submit(self, backend: Any, graph: Any) -> int:
        """It keeps copies of the nodes, since the next batch may be built in their place."""
        ggml = self._library.symbol  # the scheduler is still under test when these return
        nodes = [ggml("graph_node")(graph, index) for index in range(ggml("graph_n_nodes")(graph))]
        copies = {it: self._library.copy(it) for node in nodes for it in (node, *node.src) if it}
        size = ggml("graph_overhead_custom")(len(nodes), False)
        context = ggml("init")({"mem_size": size, "mem_buffer": self._ffi.NULL, "no_alloc": True})
        own = ggml("new_graph_custom")(context, len(nodes), False)
        for node in nodes:
            copies[node].src = [copies.get(it, it) for it in node.src]
            ggml("graph_add_node")(own, copies[node])
        self._kept.append(copies)
        self._queue += partial(self._cpu.iface.graph_compute, self._cpu, own), partial(ggml("free"), context)
        return 0

    def _run_until(self, count: int) -> None:
        for work in self._queue[self._done : count]:
            work()
        self._done = max(self._done, count)
