"""What evidence is tied to: the content of a patch, the pin, and the text of each case."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from patchkit.core import graph
from patchkit.core.files import Snapshot, path_fault
from patchkit.core.model import Patch, fingerprint
from patchkit.registry.load import Registry
from patchkit.tree.disk import short_hash
from patchkit.tree.ignore import Ignored
from patchkit.verify.building.variants import Sources
from patchkit.verify.cases import Case
from patchkit.verify.evidence.record import Basis

_DIGITS = 12


class Bases:
    def __init__(self, registry: Registry, upstream: Callable[[], Snapshot]) -> None:
        """`upstream` is asked for only where it is a folder here, which no hash pins."""
        self._registry, self._upstream = registry, upstream
        self._kernels = registry.kernels and registry.kernels.resolve()
        self.text_of = cache(self._text_of)

    def of(self, patch: Patch) -> Basis:
        patches = self._registry.patches
        prints = sorted(fingerprint(patches[name]) for name in graph.closure(patches, [patch.name]))
        return Basis(short_hash(*prints)[:_DIGITS], self._pin[:_DIGITS])

    def file_of(self, case: Case) -> str:
        """Empty for a test of the tree's own."""
        path, folder = Path(case.place.file), self._kernels
        return path.relative_to(folder).as_posix() if folder and path.is_relative_to(folder) else ""

    def _text_of(self, file: str) -> str:
        if not file:
            return ""
        if not self._kernels or path_fault(file) or not (path := self._kernels / file).is_file():
            return "gone"
        helpers = sorted({*path.parent.glob("_*.py"), *self._kernels.glob("_*.py")})
        return short_hash(*(_digest(it.read_bytes()) for it in (path, *helpers)))[:_DIGITS]

    @cached_property
    def _pin(self) -> str:
        source = self._registry.source
        if source and source.kind != "path":
            return short_hash(source.sha256, source.rev, source.subdir)
        upstream = self._upstream()
        ignored, code = Ignored(upstream), Sources(upstream).ggml or ""
        content = hashlib.sha256()
        for path in sorted(path for path in upstream if path.startswith(code) and path not in ignored):
            content.update(repr((path, _digest(upstream[path].data))).encode())
        return content.hexdigest()


def _digest(data: bytes) -> str:
    """Without CR, so that checkouts with either line ending agree."""
    return hashlib.sha256(data.replace(b"\r", b"")).hexdigest()


def listed_by(patch: Patch) -> tuple[str, ...]:
    return tuple(sorted((*patch.cases, *patch.ops)))
