"""The `g` of a case whose graphs run elsewhere. They are made here, with ggml-base alone."""

from __future__ import annotations

import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.memory import GraphMemory
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.processes import last_lines
from patchkit.difftest.runs import Cause, RunOutcome
from patchkit.difftest.targets.remote.connection import Connection, Ended
from patchkit.difftest.targets.remote.launcher import LAUNCHER, NEWEST, RUNNER, Launcher
from patchkit.difftest.targets.remote.protocol import Answer, GraphMessage

# As libc and GLib report one. The signal that follows reaches the runner as if it were its own.
_QEMUS_ASSERTION = re.compile(
    r"^(?:qemu-[\w-]+: |qemu: |ERROR:\.\./).*(?i:assertion|fatal|not be reached).*", re.M
)


class RemoteSession(GraphSession):
    _connection: Connection | None = None

    def _open_backend(self) -> Any:
        self.threads: int = self.DEFAULT_N_THREADS
        self.repacked: dict[Any, int] = {}
        os.register_at_fork(after_in_child=lambda: setattr(self, "_connection", None))  # it starts its own
        self.record(device=self.ask(lambda connection: connection.description))
        return self  # ggml has no handle here

    def set_threads(self, count: int) -> None:
        self.threads = count

    def measure(self, repeat: Callable[[int], object], size: int) -> None:
        """The time would be that of the connection."""

    def _new_memory(self, context: Any) -> GraphMemory:
        self.repacked = {}
        return _RemoteMemory(self, context)

    def supports(self, *nodes: Any) -> bool:
        if any("CUSTOM" in self.ggml.text(self.ggml.op_name(node.op)) for node in nodes):
            self.skip("a custom op is a function of this process, and cannot be sent")
        request = GraphMessage(self.ggml, nodes, self.repacked).supports()
        return bool(self.ask(lambda connection: connection.ask(request)))

    def _close_backend(self) -> None:
        if self._connection:
            self._connection.close()

    def command_for(self, program: str) -> list[str]:
        return self._launcher.command(self.job.build, program)

    @property
    def _launcher(self) -> Launcher:
        return Launcher.from_text(os.environ[LAUNCHER])

    def ask(self, exchange: Callable[[Connection], Any]) -> Any:
        """The runner starts at its first use, and again after it has ended."""
        command = [*self.command_for(RUNNER), self.job.ggml_device]
        try:
            with self.under_test():
                self._connection = self._connection or Connection(command)
                return exchange(self._connection)
        except Ended as ended:
            self._connection = None
            raise self._outcome(ended, exchange) from None

    def _outcome(self, ended: Ended, exchange: Callable[[Connection], Any]) -> StopRun:
        said = last_lines(self.log)
        if ended.reply is None:
            return StopRun(RunOutcome.NOT_RUN, said, Cause.NO_ANSWER)
        if ended.reply is Answer.NO_DEVICE:
            return StopRun(RunOutcome.NOT_RUN, f"ggml has no {self.job.ggml_device} device there")
        if ended.reply is Answer.NO_ROOM:
            return StopRun(RunOutcome.NOT_RUN, f"the device has no room for {ended.value:,} bytes")
        if failed := _QEMUS_ASSERTION.search(self.log):
            return StopRun(RunOutcome.NOT_RUN, f"QEMU itself failed: {failed[0]}")
        cause = signal.strsignal(ended.value) if ended.value else "it called exit()"
        if ended.is_illegal_instruction and (newest := shlex.split(os.environ.get(NEWEST, ""))):
            if not self._is_known_to(newest, exchange):
                return StopRun(RunOutcome.NOT_RUN, "it needs an instruction that QEMU lacks")
            cause = f"{cause}: one that only newer processors have"
        return StopRun(RunOutcome.CRASH, f"{cause}\n{said}".strip())

    def _is_known_to(self, qemu: Sequence[str], exchange: Callable[[Connection], Any]) -> bool:
        command = [*Launcher(qemu).command(self.job.build, RUNNER), self.job.ggml_device]
        try:
            with self.under_test(), closing(Connection(command)) as connection:
                exchange(connection)
        except Ended as ended:
            return ended.reply is Answer.ENDED and not ended.is_illegal_instruction
        return True


class _RemoteMemory(GraphMemory):
    """This process has a copy of all of it, which travels with each graph."""

    def __init__(self, session: RemoteSession, context: Any) -> None:
        ggml, self._session = session.ggml, session
        super().__init__(
            ggml, context, None, session.job.case.options.separate, ggml.backend_cpu_buffer_type()
        )

    def allocate_graph(self, graph: Any, nodes: Sequence[Any], allocator: str, device: object = None) -> None:
        super().allocate_graph(graph, nodes, "gallocr")  # the scheduler needs its backends in this process

    def repack(self, weight: Any, users: Sequence[Any]) -> bool:
        session = self._session
        self.reserve(weight)
        self._library.backend_buffer_set_usage(weight.buffer, self._library.BACKEND_BUFFER_USAGE_WEIGHTS)
        for type in range(1, session.ask(lambda connection: connection.buffer_types)):
            session.repacked[weight] = type
            if session.supports(*users):
                return True
        session.repacked.pop(weight, None)
        return False

    def compute(self, backend: Any, graph: Any) -> int:
        ggml, session = self._library, self._session
        nodes = [ggml.graph_node(graph, index) for index in range(ggml.graph_n_nodes(graph))]
        message = GraphMessage(ggml, nodes, session.repacked)

        def exchange(connection: Connection) -> int:
            swaps = connection.is_big_endian != (sys.byteorder == "big")
            status = connection.ask(message.compute(session.threads, swaps))
            message.take_results(connection.read(message.result_size), swaps)
            return status

        return int(session.ask(exchange))
