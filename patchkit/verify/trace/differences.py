"""How a trace's build may differ from the user's own, and stock's run from a real one on stock."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from patchkit.core.files import File
from patchkit.core.scopes.outline import is_c_like
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, without_cmake_comments
from patchkit.difftest.trees import Variant

_CMAKE_WORD = re.compile(rb'"(?:\\.|[^"\\])*"|[()]|[^\s()]+')


def changed_scripts(variant: Variant) -> list[str]:
    """The CMake files in which the patches change more than the names of sources."""
    return [
        path
        for path, file in variant.changes.items()
        if path.endswith(CMAKE_SCRIPTS) and _words(file) != _words(variant.sources.upstream.get(path))
    ]


def is_part_of_build(script: str, variant: Variant, read: Collection[str]) -> bool:
    """Whether anything was compiled in the nearest folder that has a CMakeLists.txt."""
    folders = (f"{it}/" for it in PurePosixPath(script).parents[:-1])
    folder = next((it for it in folders if f"{it}CMakeLists.txt" in variant.tree), "")
    return any(it.startswith(folder) for it in read)


def changed_paths(variant: Variant) -> Iterator[str]:
    """The files, and each folder that has gained or lost an entry."""
    yield from variant.changes
    before, after = (
        {it for path in tree for it in (PurePosixPath(path), *PurePosixPath(path).parents)}
        for tree in (variant.sources.upstream, variant.tree)
    )
    yield from (str(it.parent) for it in before ^ after)


def _words(file: File | None) -> list[bytes]:
    words = _CMAKE_WORD.findall(without_cmake_comments(file.data if file else b""))
    return [it for it in words if not (re.fullmatch(rb"[\w./-]+", it) and is_c_like(it.decode()))]
