"""A graph that ggml's scheduler deals out to two backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from patchkit.difftest.driver.library import Library
from patchkit.difftest.driver.second_device import SecondDevice
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.driver.tensor import Input
from patchkit.difftest.runs import RunOutcome

_REAL_EVERY = 3  # batches. The scheduler has one or four copies of an input, so a batch of zeros reuses each


class Scheduler:
    """With no device, two backends of the CPU take turns."""

    def __init__(
        self, library: Library, backend: Any, graph: Any, nodes: Sequence[Any], device: SecondDevice | None
    ) -> None:
        self._library, self._graph, self._device, null = library, graph, device, library.ffi.NULL
        self._other = library.backend_init_by_name(b"CPU", null)
        backends = [device.open(library, self._other), backend] if device else [backend, self._other]
        switches = [bool(device and device.is_pipelined), False]
        switches = switches[: len(library.parameters["ggml_backend_sched_new"]) - 4]
        self._handle = library.backend_sched_new(backends, null, 2, 256, *switches)
        # A result that is written in place must be computed where its memory is.
        self._backends = {
            node: backends[(node.view_src or node) not in device.nodes if device else index % 2]
            for index, node in enumerate(nodes)
        }
        every = [library.graph_node(graph, index) for index in range(library.graph_n_nodes(graph))]
        self._as_built = {it: library.copy(it) for node in every for it in (node, *node.src) if it}

    def allocate(self) -> bool:
        for node, backend in self._backends.items():
            self._library.backend_sched_set_tensor_backend(self._handle, node, backend)
        return bool(self._library.backend_sched_alloc_graph(self._handle, self._graph))

    def compute(self, inputs: Sequence[Input], outputs: Sequence[Any]) -> int:
        """Gives ggml's status. Several batches follow each other with no wait, as those of a prompt do."""
        library, device = self._library, self._device
        if not device or device.batches == 1:
            return int(library.backend_sched_graph_compute(self._handle, self._graph))
        results: dict[Any, set[bytes]] = {it.view_src or it: set() for it in outputs}
        status = 0
        for left in reversed(range(device.batches)):
            for given in (it for it in inputs if not it.is_weight):
                if left % _REAL_EVERY:
                    library.backend_tensor_memset(given.pointer, 0, 0, given.stored.size)
                else:
                    given.upload()
            status = status or int(library.backend_sched_graph_compute_async(self._handle, self._graph))
            for tensor, values in () if left % _REAL_EVERY else results.items():
                device.read(tensor, values.add)
            if left:
                self._build_again()
        library.backend_sched_synchronize(self._handle)
        if not status and any(len(values) > 1 for values in results.values()):
            raise StopRun(RunOutcome.WRONG, "the same inputs gave other values when more batches followed")
        return status

    def _build_again(self) -> None:
        """The scheduler has put its own copies in the place of some operands."""
        self._library.backend_sched_reset(self._handle)
        for tensor, built in self._as_built.items():
            tensor[0] = built[0]
        if not self.allocate():
            raise StopRun(RunOutcome.NOT_RUN, "the device has no room for the graph")

    def free(self) -> None:
        self._library.backend_sched_free(self._handle)
        self._library.backend_free(self._other)
