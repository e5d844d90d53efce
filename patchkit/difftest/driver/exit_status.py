"""A process notes how it ends, since a sanitizer gives one exit status for a crash and for a kill."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
from pathlib import Path

_FAULT, _ALIVE = "fault", "alive"
_AS_FAULTHANDLER_SAYS = {
    "Aborted": "SIGABRT",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}


def record_exit(folder: Path) -> None:
    faulthandler.enable(os.open(folder / _FAULT, os.O_WRONLY | os.O_CREAT), all_threads=False)
    (folder / _ALIVE).touch()
    # Python's atexit does not run when C code calls exit().
    libc = ctypes.CDLL(None)
    libc.strdup.restype = ctypes.c_void_p
    libc["__cxa_atexit"](libc.unlink, ctypes.c_void_p(libc.strdup(os.fsencode(folder / _ALIVE))), None)


def true_status(folder: Path, reported: int) -> int:
    """A process that noted neither a fault nor an exit was killed."""
    said = (folder / _FAULT).read_text("utf-8", "replace") if (folder / _FAULT).exists() else ""
    for words, name in _AS_FAULTHANDLER_SAYS.items():
        if f"Fatal Python error: {words}" in said:
            return -signal.Signals[name]
    return -signal.SIGKILL if (folder / _ALIVE).exists() else reported
