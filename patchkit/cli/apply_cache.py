"""The output of an `apply` that had nothing to do, printed again while none of its inputs has changed.

Every CMake configure runs such an `apply`, so this runs before anything else is imported.
"""

import os
import sys
import time
from operator import ne

from patchkit.tree import stamps

_STARTED = time.time_ns()


def replay() -> bool:
    try:
        entry = sys.stdout and sys.stderr and stamps.load(_key())
        if not isinstance(entry, tuple):
            return False
        paths, known, notes, summary = entry
        if any(map(ne, known, map(stamps.stamp_of, map(os.stat, paths)))):
            return False
        for stream, text in ((sys.stdout, summary), (sys.stderr, notes)):
            stream.buffer.write(text)  # os.write would garble it on a Windows console
            stream.buffer.flush()
    except OSError:
        return False
    return True


def store(inputs: list[str], notes: str, summary: str) -> None:
    """`inputs` are the files that were read and the folders that were listed."""
    paths = [*inputs, *_searched_for_registries(), *_own_code()]
    try:
        key = sys.stdout and _key()
        known = [*map(stamps.stamp_of, map(os.stat, paths))]
    except OSError:
        return
    if key and all(stamps.is_settled(stamp, _STARTED) for stamp in known):
        printed = (text.replace("\n", os.linesep) for text in (notes, summary))
        encoded = (text.encode(sys.stdout.encoding, "backslashreplace") for text in printed)
        stamps.store(key, (paths, known, *encoded))


def _key() -> str:
    settings = (os.environ.get(name, "") for name in ("PATCHKIT_REGISTRY", "GITHUB_ACTIONS"))
    return "\0".join([__file__, os.getcwd(), sys.stdout.encoding, *settings, *sys.argv])


def _searched_for_registries() -> list[str]:
    from pathlib import Path

    return [str(path) for path in (Path("patches"), *Path("patches").glob("*/")) if path.exists()]


def _own_code() -> list[str]:
    if archive := getattr(__spec__.loader, "archive", ""):
        return [archive]
    return [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("patchkit")]
