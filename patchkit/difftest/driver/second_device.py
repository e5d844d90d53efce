"""A GPU as ggml's scheduler sees one: memory of its own, a queue and events. The CPU's kernels compute."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.runs import RunOutcome


class SecondDevice:
    """It runs a graph as late as it may, so a wait that the scheduler leaves out changes the result.

    An integrated one also reads the host's memory. A pipelined one has events, and several copies of inputs.
    """

    def __init__(self, is_integrated: bool, is_pipelined: bool) -> None:
        self.is_integrated, self.is_pipelined = is_integrated, is_pipelined
        self.nodes: list[Any] = []  # that it computes
        self._graphs: list[Any] = []
        self._done = 0  # of those graphs
        self._events: dict[Any, int] = {}  # how many graphs each comes after
        self._kept: list[Any] = []  # cffi frees what nothing refers to

    def open(self, library: Library, cpu: Any) -> Any:
        """Its backend, which is a copy of this one of the CPU with some functions replaced."""
        self._ffi, self._cpu = library.ffi, cpu
        try:
            return self._assemble(library.backend_get_default_buffer_type(cpu))
        except (AttributeError, TypeError) as error:
            raise StopRun(RunOutcome.NOT_RUN, f"this ggml's devices cannot be simulated: {error}") from None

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
            synchronize=lambda _: self._run_until(len(self._graphs)),
            event_record=lambda _, event: self._events.update({event: len(self._graphs)}),
            event_wait=lambda *_: None,  # it has one queue, which runs in order
        )
        memory.device = backend.device = device
        return backend

    def _copy(self, original: Any, **functions: Callable[..., object]) -> Any:
        ffi = self._ffi
        copy = ffi.new(ffi.typeof(original), original[0])
        for name, function in functions.items():
            self._kept.append(ffi.callback(ffi.typeof(getattr(copy.iface, name)), function))
            setattr(copy.iface, name, self._kept[-1])
        self._kept.append(copy)
        return copy

    def _new_event(self, device: Any) -> Any:
        event = self._ffi.new("struct ggml_backend_event *", {"device": device})
        self._events[event] = 0
        return event

    def _submit(self, backend: Any, graph: Any) -> int:
        self._graphs.append(graph)
        return 0

    def _run_until(self, count: int) -> None:
        for graph in self._graphs[self._done : count]:
            self._cpu.iface.graph_compute(self._cpu, graph)
        self._done = max(self._done, count)
