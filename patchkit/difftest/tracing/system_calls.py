"""Stops a program and its children before certain system calls, with a seccomp filter and ptrace(2).

A listener for seccomp would be simpler, but a signal would then make a call such as stat fail.
"""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

# From seccomp.h, linux/prctl.h, linux/ptrace.h and linux/wait.h.
_ALLOW, _TRACE, _NO_SUCH_CALL = 0x7FFF0000, 0x7FF00000, 0x50000 | errno.ENOSYS
_ACT_BADARCH, _SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 2, 38, 22, 2
_CONT, _SEIZE, _LISTEN, _GET_SYSCALL_INFO, _EVENT_SECCOMP, _EVENT_STOP = 7, 0x4206, 0x4208, 0x420E, 7, 128
_OPTIONS = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 7 | 1 << 20  # follow fork, vfork, clone and seccomp; kill on exit
_OWN_TRACEES = 0x40000000 | 0x20000000  # __WALL and __WNOTHREAD
_INFO = struct.Struct("4xI16xQ6Q")
_Process = subprocess.Popen[Any]


class SystemCall(NamedTuple):
    thread: int
    name: str
    arguments: Sequence[int]

    def read(self, address: int, size: int) -> bytes:
        """From the caller's memory. It may give less."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)


@dataclass
class Supervisor:
    """For one run."""

    watched: Collection[str]
    refused: Collection[str]
    on_call: Callable[[SystemCall], None]  # in another thread, while the caller waits
    on_error: Callable[[str], None]  # some calls may have been missed
    _threads: set[int] = field(default_factory=set)

    @contextmanager
    def running(self, start: Callable[..., _Process], files: Mapping[int, int]) -> Iterator[_Process]:
        """Read its `returncode`, and do not wait for it. All that is left of it is killed at the end.

        `files` has the descriptor of ours that it gets for each of its own.
        """
        try:
            code, libc = ctypes.create_string_buffer(self._filter()), _libc()
        except OSError as error:
            code = ctypes.create_string_buffer(0)
            self.on_error(str(error))
        (ours, theirs), started = socket.socketpair(), Future[_Process]()

        def enter() -> None:
            os.setsid()
            for number, source in files.items():
                os.dup2(source, number)
            theirs.send(b"%d" % os.getpid())
            if theirs.recv(1) == b"y":
                program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
                libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0)))
                if libc.prctl(_SET_SECCOMP, ctypes.c_long(_MODE_FILTER), program):
                    raise OSError

        with ours, ThreadPoolExecutor(1) as pool:
            done = pool.submit(self._follow, ours, bool(len(code)), started)
            try:
                with theirs:
                    started.set_result(start(preexec_fn=enter))
                yield started.result()
            finally:
                started.cancel()
                while not done.done():
                    for thread in [*self._threads]:
                        with suppress(ProcessLookupError, PermissionError):
                            os.kill(thread, signal.SIGKILL)
                    with suppress(Exception):
                        done.result(0.05)
        done.result()

    def _filter(self) -> bytes:
        library = _libseccomp()
        context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
        results = [library.seccomp_attr_set(context, _ACT_BADARCH, _TRACE)]
        for action, names in (_TRACE, self.watched), (_NO_SUCH_CALL, self.refused):
            results += (library.seccomp_rule_add_array(context, action, _number(it), 0, None) for it in names)
        with tempfile.TemporaryFile() as file:
            results.append(library.seccomp_export_bpf(context, file.fileno()))
            library.seccomp_release(context)
            if error := -min(results):
                raise OSError(error, f"libseccomp: {os.strerror(error)}")
            file.seek(0)
            return file.read()

    def _follow(self, child: socket.socket, has_filter: bool, started: Future[_Process]) -> None:
        """Only the thread that seized a process may let it go on."""
        if not (first := int(child.recv(20) or 0)):
            return
        self._threads.add(first)
        if not (is_seized := has_filter and not _ptrace(_SEIZE, first, 0, _OPTIONS)) and has_filter:
            self.on_error(f"ptrace: {os.strerror(ctypes.get_errno())}")
        child.send(b"y" if is_seized else b"n")
        names = {_number(it): it for it in self.watched if is_seized}
        with suppress(ChildProcessError):
            while True:
                thread, status = os.waitpid(-1, _OWN_TRACEES) if is_seized else os.waitpid(first, 0)
                if not os.WIFSTOPPED(status):
                    self._threads.discard(thread)
                    if thread == first:
                        started.result().returncode = os.waitstatus_to_exitcode(status)
                    continue
                self._threads.add(thread)
                event, number = status >> 16, os.WSTOPSIG(status)
                if event == _EVENT_SECCOMP:
                    self._report(thread, names)
                is_paused = event == _EVENT_STOP and number != signal.SIGTRAP  # as by SIGSTOP
                _ptrace(_LISTEN if is_paused else _CONT, thread, 0, 0 if event else number)

    def _report(self, thread: int, names: dict[int, str]) -> None:
        info = ctypes.create_string_buffer(_INFO.size)
        try:
            if _ptrace(_GET_SYSCALL_INFO, thread, _INFO.size, ctypes.addressof(info)) < 0:
                raise OSError(ctypes.get_errno(), "ptrace cannot read a call. It needs Linux 5.3")
            architecture, number, *arguments = _INFO.unpack(info)
            if architecture != _libseccomp().seccomp_arch_native():
                raise OSError("it started a program for another architecture")
            self.on_call(SystemCall(thread, names[number], arguments))
        except ProcessLookupError:  # it has been killed meanwhile
            pass
        except OSError as error:
            self.on_error(str(error))


def _ptrace(*arguments: int) -> int:
    return int(_libc().ptrace(*map(ctypes.c_long, arguments)))


def _number(call: str) -> int:
    return int(_libseccomp().seccomp_syscall_resolve_name(call.encode()))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


@cache
def _libseccomp() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype, library.seccomp_arch_native.restype = ctypes.c_void_p, ctypes.c_uint32
    return library
