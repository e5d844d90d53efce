"""How messages and JSON show a path."""

from __future__ import annotations

import os


def from_cwd(path: str | os.PathLike[str]) -> str:
    """A path under the working folder is shown relative to it."""
    try:
        return os.fspath(path).removeprefix(os.getcwd() + os.sep)
    except FileNotFoundError:  # the working folder was one that a patch had made
        return os.fspath(path)
