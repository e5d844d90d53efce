"""Tells when a program talks to another, which may keep a result from one run and give it to the next."""

import os
import socket
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from patchkit.difftest.tracing.system_calls import SystemCall

PEER_CALLS = "socket", "connect", "sendto", "shmget", "msgget", "semget", "mq_open"
_ADDRESS_ARGUMENTS = {"connect": 1, "sendto": 4}
# The C library and the drivers of GPUs ask these.
_SYSTEM_SOCKETS = "*/nscd/socket /run/systemd/userdb/* */.X11-unix/* */wayland-* */nvidia-* @cuda-*"


def peer_of(call: SystemCall, ignored: Sequence[str]) -> str | None:
    if call.name == "socket":
        return "the network" if call.arguments[0] in (socket.AF_INET, socket.AF_INET6) else None
    if call.name not in _ADDRESS_ARGUMENTS:
        return f"what {call.name} gave it" if call.arguments[0] else None  # 0 is IPC_PRIVATE
    pointer, size, *_ = call.arguments[_ADDRESS_ARGUMENTS[call.name] :]
    address = call.read(pointer, size & 0xFF) if pointer else b""
    if int.from_bytes(address[:2], sys.byteorder) != socket.AF_UNIX:
        return None
    if name := address[2:].partition(b"\0")[0]:
        path = os.path.realpath(Path(f"/proc/{call.thread}/cwd", os.fsdecode(name)))
        if not Path(path).is_socket():
            return None
    else:
        path = "@" + os.fsdecode(address[2:].strip(b"\0"))  # it is no file
    is_ignored = any(fnmatchcase(path, it) for it in (*_SYSTEM_SOCKETS.split(), *ignored))
    return None if is_ignored else f"the socket {path}"
