"""What the dynamic loader of this system can be asked."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from patchkit.verify.cases.declaration import Case

if TYPE_CHECKING:
    from patchkit.verify.backends.base import Backend

PREFIXES = "LD_", "DYLD_"  # of its variables


def _is_macos() -> bool:
    return sys.platform == "darwin"


def search_variable() -> str:
    return "DYLD_LIBRARY_PATH" if _is_macos() else "LD_LIBRARY_PATH"


def skip_reason(case: Case, backend: Backend) -> str:
    """macOS binds each call to a library at link time, so a preloaded function would silently go unused."""
    if not _is_macos():
        return ""
    if case.op and backend.is_reference:
        return "stock's CPU backend becomes the reference through LD_PRELOAD, which macOS lacks"
    needed = (
        ["LD_PRELOAD"] if case.options.preload else [it for it in case.options.env if it.startswith("LD_")]
    )
    return f"it needs {needed[0]}, which macOS lacks" if needed else ""
