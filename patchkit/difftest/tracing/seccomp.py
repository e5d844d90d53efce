"""Stops a program and its children before certain system calls, as seccomp_unotify(2) describes."""

from __future__ import annotations

import ctypes
import errno
import os
import select
import struct
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, TypeVar

_Program = TypeVar("_Program")
# From seccomp.h and linux/seccomp.h.
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_ACT_BADARCH, _SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 2, 38, 1, 8, 1
_LINUX_5_7 = 6  # as a level of libseccomp's API
_REQUEST, _RESPONSE = struct.Struct("QI4xiI8x6Q"), struct.Struct("Q12xI")


class Call(NamedTuple):
    thread: int
    name: str
    arguments: Sequence[int]


class Filter(NamedTuple):
    watched: Collection[str]
    refused: Collection[str]
    on_call: Callable[[Call], None]  # in another thread, while the caller waits
    on_error: Callable[[str], None]  # some calls may have been missed

    @contextmanager
    def around(self, start: Callable[[], _Program]) -> Iterator[_Program]:
        """A watched call that the program makes after this has ended fails."""
        has_ended, listening = threading.Event(), list[Future[None]]()
        with ThreadPoolExecutor(1) as unfiltered:
            try:
                with ThreadPoolExecutor(1) as filtered:  # a thread cannot drop its filter
                    try:
                        listener = filtered.submit(self._install).result()
                        listening.append(unfiltered.submit(self._listen, listener, has_ended))
                    except OSError as error:
                        self.on_error(str(error))
                    program = filtered.submit(start).result()
                yield program
            finally:
                has_ended.set()
        for it in listening:
            it.result()

    def _install(self) -> int:
        """For the calling thread and what it starts. Gives the listener."""
        library, libc, long = _library(), ctypes.CDLL(None, use_errno=True), ctypes.c_long
        context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
        results = [library.seccomp_attr_set(context, _ACT_BADARCH, _NOTIFY)]
        for action, names in (_NOTIFY, self.watched), (_NO_SUCH_CALL, self.refused):
            results += (library.seccomp_rule_add_array(context, action, _number(it), 0, None) for it in names)
        with tempfile.TemporaryFile() as file:  # seccomp_load would make only one listener in a process
            results.append(library.seccomp_export_bpf(context, file.fileno()))
            library.seccomp_release(context)
            file.seek(0)
            code = ctypes.create_string_buffer(file.read())
        if error := -min(results):
            raise OSError(error, f"libseccomp: {os.strerror(error)}")
        libc.prctl(_SET_NO_NEW_PRIVS, *map(long, (1, 0, 0, 0)))
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        listener: int = libc.syscall(
            *map(long, (_number("seccomp"), _SET_MODE_FILTER, _NEW_LISTENER)), program
        )
        if listener < 0:
            raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
        return listener

    def _listen(self, listener: int, has_ended: threading.Event) -> None:
        library, poll, names = _library(), select.poll(), {_number(it): it for it in self.watched}
        poll.register(listener, select.POLLIN)
        with open(listener, "rb"):
            # It hangs up when no thread has the filter.
            while (
                not has_ended.is_set()
                and not (events := dict(poll.poll(20)).get(listener, 0)) & select.POLLHUP
            ):
                request, error = ctypes.create_string_buffer(_REQUEST.size), ""
                if not events or library.seccomp_notify_receive(listener, request):
                    continue
                key, thread, number, architecture, *arguments = _REQUEST.unpack(request)
                try:
                    if architecture != library.seccomp_arch_native():
                        raise OSError("it started a program for another architecture")
                    self.on_call(Call(thread, names[number], arguments))
                except OSError as failure:
                    error = str(failure)
                # To respond fails if the caller has been killed meanwhile.
                if not library.seccomp_notify_respond(listener, _RESPONSE.pack(key, _CONTINUE)) and error:
                    self.on_error(error)


def _number(call: str) -> int:
    return int(_library().seccomp_syscall_resolve_name(call.encode()))


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype, library.seccomp_arch_native.restype = ctypes.c_void_p, ctypes.c_uint32
    if library.seccomp_api_get() < _LINUX_5_7:
        raise OSError("it needs Linux 5.7 and libseccomp 2.5")
    return library
