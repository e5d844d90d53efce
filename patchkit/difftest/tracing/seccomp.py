"""Stops a program and its children before certain system calls, as seccomp_unotify(2) describes."""

from __future__ import annotations

import ctypes
import errno
import os
import select
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

# From seccomp.h and linux/seccomp.h.
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_ACT_BADARCH, _MASKED_EQ, _SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 2, 7, 38, 1, 8, 1
_LINUX_5_7 = 6  # as a level of libseccomp's API
_REQUEST, _RESPONSE, _CONDITION = struct.Struct("QI4xiI8x6Q"), struct.Struct("Q12xI"), struct.Struct("IIQQ")


class Rule(NamedTuple):
    call: str
    argument: int = 0
    bits: int = 0  # which that argument must have


class Call(NamedTuple):
    thread: int
    name: str  # empty if the program is for another architecture, such as 32-bit x86
    arguments: Sequence[int]


def install(rules: Iterable[Rule], refused: Iterable[str]) -> int:
    """For the calling thread and what it starts, for good. Gives the listener, or raises OSError."""
    library, libc, long = _library(), ctypes.CDLL(None, use_errno=True), ctypes.c_long
    context, number = ctypes.c_void_p(library.seccomp_init(_ALLOW)), library.seccomp_syscall_resolve_name
    results = [library.seccomp_attr_set(context, _ACT_BADARCH, _NOTIFY)]
    for action, it in (*((_NOTIFY, it) for it in rules), *((_NO_SUCH_CALL, Rule(it)) for it in refused)):
        condition = _CONDITION.pack(it.argument, _MASKED_EQ, it.bits, it.bits)
        results.append(
            library.seccomp_rule_add_array(context, action, number(it.call.encode()), it.bits > 0, condition)
        )
    with tempfile.TemporaryFile() as file:  # seccomp_load would make only one listener in a process
        results.append(library.seccomp_export_bpf(context, file.fileno()))
        library.seccomp_release(context)
        file.seek(0)
        code = ctypes.create_string_buffer(file.read())
    if error := -min(results):
        raise OSError(error, f"libseccomp: {os.strerror(error)}")
    libc.prctl(_SET_NO_NEW_PRIVS, *map(long, (1, 0, 0, 0)))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    listener: int = libc.syscall(*map(long, (number(b"seccomp"), _SET_MODE_FILTER, _NEW_LISTENER)), program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return listener


def calls(listener: int, names: Iterable[str], has_ended: Callable[[], bool]) -> Iterator[Call]:
    """Each waits until the next is asked for. A call that is made after the last one fails."""
    library, poll = _library(), select.poll()
    named = {library.seccomp_syscall_resolve_name(it.encode()): it for it in names}
    poll.register(listener, select.POLLIN)
    try:
        while not has_ended():
            request = ctypes.create_string_buffer(_REQUEST.size)
            if (events := poll.poll(20)) and events[0][1] & select.POLLHUP:  # no thread has the filter now
                return
            if events and not library.seccomp_notify_receive(listener, request):
                key, thread, number, architecture, *arguments = _REQUEST.unpack(request)
                is_native = architecture == library.seccomp_arch_native()
                yield Call(thread, named[number] if is_native else "", arguments)
                library.seccomp_notify_respond(listener, _RESPONSE.pack(key, _CONTINUE))
    finally:
        os.close(listener)


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype, library.seccomp_arch_native.restype = ctypes.c_void_p, ctypes.c_uint32
    if library.seccomp_api_get() < _LINUX_5_7:
        raise OSError("it needs Linux 5.7 and libseccomp 2.5")
    return library
