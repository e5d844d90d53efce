"""What evidence is tied to: the content of a patch, the pin, and the files of each case."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path

from patchkit.core import graph
from patchkit.core.files import Snapshot, path_error
from patchkit.core.ignore import Ignored
from patchkit.core.model import Patch, fingerprint
from patchkit.difftest.cases import Case
from patchkit.difftest.targets.command.shared_files import mentions
from patchkit.difftest.trees import Sources
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND
from patchkit.tree.disk import short_hash
from patchkit.verify.evidence.record import EvidenceRow, FileDigest
from patchkit.verify.results import Basis

_DIGITS = 12
_SCRIPT = re.compile(r"(?<![\w.})])/[^\s;&|'\"]+\.(?:sh|py|js|c|cpp)\b")


class EvidenceHasher:
    def __init__(self, registry: Registry, upstream: Callable[[], Snapshot]) -> None:
        """`upstream` is asked for only where it is a folder here, which no hash pins."""
        self._registry, self._upstream = registry, upstream
        self._kernels = registry.kernels and registry.kernels.resolve()
        self._text = cache(self._text_now)
        self._read = cache(self._read_now)
        self._pin = cache(self._pin_now)

    def of(self, patch: Patch) -> Basis:
        return Basis(patch_digest(self._registry.patches, patch.name), self._pin(bool(patch.test))[:_DIGITS])

    @cached_property
    def series(self) -> str:
        return _of_applied(self._registry.patches.values())

    def neighbours(self, patch: Patch) -> str:
        """Of the patches that share a file with it, or change one that its `test` names."""
        near = (
            it
            for it in self._registry.patches.values()
            if any(path in patch.paths or mentions(patch.test, path) for path in it.paths)
        )
        return short_hash("near", _of_applied(near))[:_DIGITS]  # never that of a whole series

    def text_of(self, file: str, case: str) -> str:
        """Of a case's file and its helpers, or of the scripts that a command names by their full paths."""
        if file or not (scripts := [it for it in map(Path, _SCRIPT.findall(case)) if it.is_file()]):
            return self._text(file)
        return short_hash(*(_digest(it.read_bytes()) for it in scripts))[:_DIGITS]

    def settings_of(self, backend: str) -> str:
        """Empty for a backend that upstream.toml says nothing of."""
        commands, declared = self._registry.commands, self._registry.backends.get(backend)
        if backend == COMMAND:
            return short_hash(commands.build, *commands.tests)[:_DIGITS]
        if not declared:
            return ""
        remote = filter(None, (declared.toolchain, *declared.launcher))
        return short_hash(declared.device, repr(sorted(declared.cmake.items())), *remote)[:_DIGITS]

    def file_of(self, case: Case) -> str:
        """Empty for a test of the tree's own."""
        path, folder = Path(case.place.file), self._kernels
        is_inside = folder and case.has_function and path.is_relative_to(folder)
        return Path(os.path.relpath(path, folder)).as_posix() if is_inside else ""

    def reads_of(self, case: Case, paths: Iterable[str]) -> tuple[FileDigest, ...]:
        """Those of the files that it read which `text_of` does not cover."""
        if not self._kernels or not self.file_of(case):
            return ()
        others = {Path(os.path.normpath(path)) for path in paths} - {*self._texts(Path(case.place.file))}
        names = (Path(os.path.relpath(path, self._kernels)).as_posix() for path in others)
        return tuple(map(self._read, sorted(names)))

    def is_edited(self, row: EvidenceRow) -> bool:
        """Whether a file of its case has changed since."""
        return row.text != self.text_of(row.file, row.case) or any(
            read != self._read(read.file) for read in row.reads
        )

    def _read_now(self, file: str) -> FileDigest:
        if not self._kernels or not os.path.isfile(path := self._kernels / file):
            return FileDigest(file, "gone")
        data = path.read_bytes()
        is_binary = b"\0" in data  # then a CR is a value, and no line ending
        return FileDigest(file, (hashlib.sha256(data).hexdigest() if is_binary else _digest(data))[:_DIGITS])

    def _texts(self, case_file: Path) -> list[Path]:
        folders = filter(None, (case_file.parent, self._kernels))
        return [case_file, *sorted({helper for folder in folders for helper in folder.glob("_*.py")})]

    def _text_now(self, file: str) -> str:
        if not file:
            return ""
        if not self._kernels or path_error(file) or not (path := self._kernels / file).is_file():
            return "gone"
        return short_hash(*(_digest(it.read_bytes()) for it in self._texts(path)))[:_DIGITS]

    def _pin_now(self, is_for_whole_tree: bool) -> str:
        source = self._registry.source
        if source and source.kind != "path":
            return short_hash(source.sha256, source.rev, source.subdir)
        upstream = self._upstream()
        ignored, code = Ignored(upstream), "" if is_for_whole_tree else Sources(upstream).ggml or ""
        content = hashlib.sha256()
        for path in sorted(path for path in upstream if path.startswith(code) and path not in ignored):
            content.update(repr((path, _digest(upstream[path].data))).encode())
        return content.hexdigest()


def _of_applied(patches: Iterable[Patch]) -> str:
    return short_hash(*sorted(fingerprint(it) for it in patches if it.is_applied))[:_DIGITS]


def _digest(data: bytes) -> str:
    """Without CR, so that checkouts with either line ending agree."""
    return hashlib.sha256(data.replace(b"\r", b"")).hexdigest()


def patch_digest(patches: Mapping[str, Patch], name: str) -> str:
    """Of a patch with all that it requires."""
    return short_hash(*sorted(fingerprint(patches[it]) for it in graph.closure(patches, [name])))[:_DIGITS]


def listed_by(patch: Patch) -> tuple[str, ...]:
    return tuple(sorted((*patch.cases, *patch.ops, *filter(None, [patch.test]))))
