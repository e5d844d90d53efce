"""The answer of an `apply` that had nothing to do, given again while none of its inputs has changed.

Every CMake configure asks that question, so this runs before anything else is imported.
"""

import os
import sys
import time
from operator import ne

from patchkit.tree import stamps

_STARTED = time.time_ns()


def replay() -> bool:
    try:
        receipt = sys.stdout and sys.stderr and stamps.load(_question())
        if not isinstance(receipt, tuple):
            return False
        paths, known, notes, answer = receipt
        if any(map(ne, known, map(stamps.stamp_of, map(os.stat, paths)))):
            return False
        os.write(1, answer)
        os.write(2, notes)
    except OSError:
        return False
    return True


def record(inputs: list[str], notes: str, answer: str) -> None:
    """`inputs` are the files that were read and the folders that were listed."""
    paths = [*inputs, *_own_code()]
    try:
        question = sys.stdout and _question()
        known = [*map(stamps.stamp_of, map(os.stat, paths))]
    except OSError:
        return
    if question and all(stamps.is_settled(stamp, _STARTED) for stamp in known):
        printed = (text.replace("\n", os.linesep) for text in (notes, answer))
        encoded = (text.encode(sys.stdout.encoding, "backslashreplace") for text in printed)
        stamps.store(question, (paths, known, *encoded))


def _question() -> str:
    settings = (os.environ.get(name, "") for name in ("PATCHKIT_REGISTRY", "GITHUB_ACTIONS"))
    return "\0".join([__file__, os.getcwd(), sys.stdout.encoding, *settings, *sys.argv])


def _own_code() -> list[str]:
    if archive := getattr(__spec__.loader, "archive", ""):
        return [archive]
    return [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("patchkit")]
