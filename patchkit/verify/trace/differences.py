"""How a trace's build may differ from the user's own, and stock's run from a real one on stock."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from patchkit.core.files import File
from patchkit.core.scopes.outline import is_c_like
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, without_cmake_comments
from patchkit.difftest.trees import Variant, backend_of

_CMAKE_WORD = re.compile(rb'"(?:\\.|[^"\\])*"|[()]|[^\s()]+')
_LOCAL = b"if else endif set add_executable add_test set_tests_properties".split()  # commands
_GLOBAL = {b"CACHE", b"PARENT_SCOPE"}  # arguments


def changed_scripts(variant: Variant) -> list[str]:
    """The CMake files in which the patches change more than the names of sources."""
    return [
        path
        for path, file in variant.changes.items()
        if path.endswith(CMAKE_SCRIPTS) and _words(file) != _words(variant.sources.upstream.get(path))
    ]


def may_affect(script: str, variant: Variant, read: Collection[str]) -> bool:
    """Whether the changes to it may, for a build that read these files."""
    folders = (f"{it}/" for it in PurePosixPath(script).parents[:-1])
    folder = next((it for it in folders if f"{it}CMakeLists.txt" in variant.tree), "")
    if any(it.startswith(folder) for it in read):
        return True
    return not (backend_of(script, variant.sources) or _only_adds_programs(script, variant))


def _only_adds_programs(script: str, variant: Variant) -> bool:
    """As for a new test. Other commands can change a target of any folder."""
    old, new = (
        Counter(re.findall(rb"(\w+) \( (.*?) ?\)", b" ".join(_words(tree.get(script))), re.S))
        for tree in (variant.sources.upstream, variant.tree)
    )
    added = [(name.lower(), words.split()) for name, words in new - old]
    programs = [words[:1] for name, words in added if name == b"add_executable"]
    return not old - new and all(
        words[:1] in programs if name.startswith(b"target_") else name in _LOCAL and _GLOBAL.isdisjoint(words)
        for name, words in added
    )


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
