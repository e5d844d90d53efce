"""The versions of the tree that get built, and what comes of building one."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.core.files import Changes, File, Overlay, Snapshot
from patchkit.core.ggml_folder import ggml_folder
from patchkit.difftest.runs import Hit

_OF_A_BACKEND = re.compile(r"src/ggml-([\w-]+)/|include/ggml-(?!alloc|backend|cpp|opt)([\w-]+)\.h")
_READING = threading.Lock()


class Sources:
    """Upstream, read once however many variants are made of it."""

    def __init__(self, upstream: Snapshot, edited: Collection[str] = ()) -> None:
        self.upstream = upstream
        self.edited = frozenset(edited)  # the files that any variant changes
        self._read: dict[tuple[str, ...], dict[str, File]] = {}

    @cached_property
    def ggml(self) -> str | None:
        """ggml's folder, ending in "/" unless it is the tree itself; None if there is none."""
        return ggml_folder(self.upstream)

    def need_ggml(self) -> str:
        if self.ggml is None:
            raise CannotRun("the tree has no ggml: no folder holds both include/ggml.h and a CMakeLists.txt")
        return self.ggml

    def under(self, prefixes: tuple[str, ...]) -> dict[str, File]:
        with _READING:  # or a build in the background would read them all again
            if prefixes not in self._read:
                paths = (path for path in self.upstream if path.startswith(prefixes))
                self._read[prefixes] = {path: self.upstream[path] for path in paths}
        return self._read[prefixes]


@dataclass(frozen=True)
class Variant:
    label: str  # "stock", "patched", ...
    sources: Sources
    changes: Changes

    @property
    def tree(self) -> Snapshot:
        return Overlay(self.sources.upstream, self.changes)

    @property
    def ggml_header(self) -> str:
        return self.tree[f"{self.sources.need_ggml()}include/ggml.h"].data.decode("latin-1")

    @property
    def ggml_files(self) -> dict[str, File]:
        return self.files(self.sources.need_ggml())

    def with_changes(self, changes: Changes, label: str = "") -> Variant:
        return Variant(label or self.label, self.sources, {**self.changes, **changes})

    def files(self, *prefixes: str) -> dict[str, File]:
        changes = {path: file for path, file in self.changes.items() if path.startswith(prefixes)}
        return dict(Overlay(self.sources.under(prefixes), changes))


@dataclass(frozen=True)
class Pair:
    before: Variant
    after: Variant
    files: frozenset[str] = frozenset()  # those whose change is under test, which must be compiled


@dataclass(frozen=True)
class Instrumented:
    """What a build for coverage holds."""

    objects: tuple[Path, ...]  # those that read a changed file
    notes: Mapping[str, Path]  # each one's .gcno file, by the stem of its .gcda file
    skipped: Mapping[str, frozenset[int]]  # for each changed file that they read, its lines in a false #if


@dataclass(frozen=True)
class Build:
    """Equal builds behave alike, so a case runs on only one of them."""

    folder: Path  # libraries and programs
    libraries: tuple[str, ...] = ()  # in the order of loading
    bindings: Path | None = None  # what ggml's headers declare
    tree: Path | None = None  # the variant's own files, where cases read them
    reference: Build | None = None  # upstream's ggml-base, where the variant changes its own
    elsewhere: Path | None = None  # the programs, if they are for another machine
    read: Set[str] = field(default=frozenset(), compare=False)  # the tree's files that went into it
    # The files of each shader or kernel, by its name. Only a run that loads it uses them.
    kernels: Mapping[str, frozenset[str]] = field(default_factory=dict, compare=False)
    marks: Set[Hit] = field(default=frozenset(), compare=False)  # in each variant of a shader that holds them
    instrumented: Instrumented | None = field(default=None, compare=False)

    @property
    def programs(self) -> Path:
        return self.elsewhere or self.folder


def backend_of(path: str, sources: Sources) -> str:
    """ggml's name for the one backend that a file belongs to, or ""."""
    if sources.ggml is None or not path.startswith(sources.ggml):
        return ""
    found = _OF_A_BACKEND.match(path.removeprefix(sources.ggml))
    return (found[1] or found[2]) if found else ""
