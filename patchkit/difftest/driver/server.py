"""The other end of a Worker. It loads all that it can, and then forks the process that runs the graphs."""

from __future__ import annotations

import ctypes
import gc
import os
import traceback
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name

from threadpoolctl import threadpool_limits

from patchkit.difftest.catalog import problem_in
from patchkit.difftest.driver.checking import checked, definitions_in
from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.job import Channel, Reply
from patchkit.difftest.driver.library import load_bindings
from patchkit.difftest.driver.quantizing import import_gguf
from patchkit.difftest.driver.session import outcome_of
from patchkit.difftest.runs import Cause
from patchkit.graphs.builder import Headers
from patchkit.graphs.graph import Graph

# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. To get fresh pages for each array costs more than its arithmetic.
_KEEP_FREED_MEMORY = {-1: 256 << 20, -3: 32 << 20}


class Message(Enum):
    """Besides these, a worker sends a graph, and gets the exit status of a process that ended."""

    OPEN = auto()
    HEADERS = auto()
    COUNT = auto()
    EXIT = auto()
    DONE = auto()


def serve(folder: Path, connection: Connection) -> None:
    channel = Channel(folder)
    job = channel.job()
    session = resolve_name(job.session)(job, channel)
    assert isinstance(session, GraphSession)
    threadpool_limits(1, "blas")
    load_bindings(job.build.bindings)
    definitions_in(job.kernels)
    import_gguf()
    if is_open := job.ggml_device == "CPU":  # it starts no thread yet, so a fork can go on with it
        session.open()
    with suppress(AttributeError):  # only glibc has it
        for option, size in _KEEP_FREED_MEMORY.items():
            ctypes.CDLL(None).mallopt(option, size)
    gc.freeze()  # or a fork's collector would copy every page
    while True:
        if connection.recv() is not Message.OPEN:
            continue  # it was for a process that had died since its last graph
        if not (child := os.fork()):
            try:
                if not is_open:
                    session.open()
                _run_graphs(connection, session, channel)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        connection.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _run_graphs(connection: Connection, session: GraphSession, channel: Channel) -> None:
    opened = session.so_far
    _write_counters(session)
    connection.send(Message.DONE)
    while (request := connection.recv()) is not Message.EXIT:
        if request is Message.HEADERS:
            connection.send(headers_of(session))
            continue
        if request is Message.COUNT:
            _write_counters(session)
        else:
            session.so_far = opened
            channel.answer(_run(session, request))
        connection.send(Message.DONE)


def _write_counters(session: GraphSession) -> None:
    build = session.job.build
    for name in build.libraries if session.job.counters else ():
        with suppress(AttributeError):  # it has none
            ctypes.CDLL(str(build.folder / name)).patchkit_write_counters()


def _run(session: GraphSession, graph: Graph) -> Reply:
    try:
        run = outcome_of(session, lambda: graph.replay(checked(session)))
        if run.cause is not Cause.STRAY_WRITE:
            session.free()
        return Reply(run, finished=True)
    except Exception as error:
        problem = problem_in(error, session.job.kernels, session.job.case.place)
        return Reply(session.so_far, finished=True, problem=replace(problem, detail=graph.source))


def headers_of(session: GraphSession) -> Headers:
    ggml = session.ggml
    types = {
        name.removeprefix("GGML_TYPE_").lower(): (ggml.blck_size(value), ggml.type_size(value))
        for name, value in ggml.ffi.typeof("enum ggml_type").relements.items()
        if value < ggml.TYPE_COUNT and (ggml.blck_size(value) == 1 or ggml.get_type_traits(value).to_float)
    }
    functions = {name.removeprefix("ggml_"): names for name, names in ggml.parameters.items()}
    is_cpu = session.job.ggml_device == "CPU"
    return Headers(functions, types, is_cpu, is_sparse=is_cpu or session.is_sparse)
