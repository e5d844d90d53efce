"""Notes which files a case reads from its folder, so that its evidence can go stale with them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any


def watch_reads(folder: Path, note: Callable[[str], None]) -> None:
    """From now on: what this process opens or imports, and the files that it names to a program."""
    prefix = os.path.join(folder, "")

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_TRUNC):
            see(arguments[0])
        elif event == "subprocess.Popen":
            for word in arguments[1]:
                see(word)

    def see(name: object) -> None:
        if isinstance(name, str | bytes | os.PathLike):
            path = os.fsdecode(name)
            with suppress(ValueError):
                path = source_from_cache(path)  # an import may open only the bytecode, kept anywhere
            if path.startswith(prefix) and os.path.isfile(path):
                note(path)

    sys.addaudithook(on_event)
