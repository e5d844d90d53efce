"""The arguments of operations. Whatever may be repeated on the command line is one value or several."""

from __future__ import annotations

import os
from collections.abc import Iterable

from patchkit.core.errors import BadInput, Problem
from patchkit.registry.load import Registry

StrPath = str | os.PathLike[str]
Names = str | Iterable[str] | None
Paths = StrPath | Iterable[StrPath] | None


class UsageError(BadInput):
    """Arguments that are wrong whatever the registry holds."""

    def __init__(self, message: str) -> None:
        super().__init__([Problem(message, kind="usage")])


def names_in(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else [*(names or ())]


def accepted_patches(registry: Registry, accept: Names) -> set[str]:
    """The patches that `--accept` names. `all` is every one, unless a patch has that name."""
    names = names_in(accept)
    is_all = "all" in names and "all" not in registry.patches
    return set(registry.patches) if is_all else {registry.patch(name).name for name in names}


def paths_in(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths or ())]
