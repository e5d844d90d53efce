"""Tells when a program talks to another, which may keep a result from one run and give it to the next."""

import os
import socket
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from patchkit.difftest.tracing.system_calls import SystemCall

PEER_CALLS = "socket", "connect", "shmget", "msgget", "semget", "mq_open"
# The C library and the drivers of GPUs ask these.
_SYSTEM_SOCKETS = "*/nscd/socket", "/run/systemd/*", "*/.X11-unix/*", "*/wayland-*", "*/nvidia-*", "@cuda-*"


def peer_of(call: SystemCall, ignored: Sequence[str]) -> str | None:
    if call.name == "socket":
        return "the network" if call.arguments[0] in (socket.AF_INET, socket.AF_INET6) else None
    if call.name != "connect":
        return f"what {call.name} gave it" if call.arguments[0] else None  # 0 is IPC_PRIVATE
    address = call.read(call.arguments[1], call.arguments[2] & 0xFF)
    if int.from_bytes(address[:2], sys.byteorder) != socket.AF_UNIX:
        return None
    if name := address[2:].partition(b"\0")[0]:
        path = os.path.realpath(Path(f"/proc/{call.thread}/cwd", os.fsdecode(name)))
        if not Path(path).is_socket():
            return None
    else:
        path = "@" + os.fsdecode(address[2:].strip(b"\0"))  # it is no file
    return None if any(fnmatchcase(path, it) for it in (*_SYSTEM_SOCKETS, *ignored)) else f"the socket {path}"
