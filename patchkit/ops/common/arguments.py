"""The arguments of operations. Whatever may be repeated on the command line is one value or several."""

from __future__ import annotations

import os
from collections.abc import Iterable

from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import full_name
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


def patch_names(registry: Registry, names: Names) -> list[str]:
    """In full, and each once."""
    return [*dict.fromkeys(registry.patch(name).name for name in names_in(names))]


def full_names(registry: Registry, names: Names) -> list[str]:
    """As `patch_names`, for a caller that has its own error for an unknown name."""
    return [*dict.fromkeys(full_name(name, registry.patches) for name in names_in(names))]


def receiver_name(registry: Registry, name: str, subject: str | None) -> str:
    """Of the patch that is to receive hunks. A `subject` starts a new one, whose name is no prefix."""
    return full_name(name, registry.patches) if subject is None else name


def accepted_patches(registry: Registry, accept: Names) -> set[str]:
    """The patches that `--accept` names. `all` is every one, unless a patch has that name."""
    names = names_in(accept)
    is_all = "all" in names and "all" not in registry.patches
    return set(registry.patches if is_all else patch_names(registry, names))


def paths_in(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths or ())]
