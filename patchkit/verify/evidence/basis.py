"""What evidence is tied to: the content of a patch, and the pin."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cached_property

from patchkit.core import graph
from patchkit.core.files import Snapshot
from patchkit.core.model import Patch, fingerprint
from patchkit.registry.load import Registry
from patchkit.tree.disk import short_hash
from patchkit.tree.ignore import Ignored
from patchkit.verify.building.variants import Sources
from patchkit.verify.evidence.record import Basis

_DIGITS = 12


class Bases:
    def __init__(self, registry: Registry, upstream: Callable[[], Snapshot]) -> None:
        """`upstream` is asked for only where it is a folder here, which no hash pins."""
        self._registry, self._upstream = registry, upstream

    def of(self, patch: Patch) -> Basis:
        patches = self._registry.patches
        prints = sorted(fingerprint(patches[name]) for name in graph.closure(patches, [patch.name]))
        return Basis(short_hash(*prints)[:_DIGITS], self._pin[:_DIGITS])

    @cached_property
    def _pin(self) -> str:
        source = self._registry.source
        if source and source.kind != "path":
            return short_hash(source.sha256, source.rev, source.subdir)
        upstream = self._upstream()
        ignored, code = Ignored(upstream), Sources(upstream).ggml or ""
        content = hashlib.sha256()
        for path in sorted(path for path in upstream if path.startswith(code) and path not in ignored):
            # Without CR, so that checkouts with either line ending agree.
            content.update(
                repr((path, hashlib.sha256(upstream[path].data.replace(b"\r", b"")).hexdigest())).encode()
            )
        return content.hexdigest()


def listed_by(patch: Patch) -> tuple[str, ...]:
    return tuple(sorted((*patch.cases, *patch.ops)))
