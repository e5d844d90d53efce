"""Two snapshots side by side, and which files of the new one may hold lines of an old file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from posixpath import basename, splitext

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.text import Text, is_solid
from patchkit.core.files import Changes, Mode, Overlay, Snapshot

# Code for one of these is a near-copy of the code for the others, and never its continuation.
_TARGETS = frozenset(
    {"cpu", "cuda", "hip", "musa", "sycl", "metal", "vulkan", "opencl", "openvino", "cann", "webgpu"}
    | {"arm", "x86", "riscv", "powerpc", "s390", "loongarch", "wasm"}
)
_C_FAMILY = frozenset(
    {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl", ".cu", ".cuh", ".m", ".mm"}
)
_RENAMED = 0.5  # the share of their solid lines that a file and its renamed self have in common, at least


def may_move(old_path: str, new_path: str) -> bool:
    """Lines keep their language, and never cross from one backend or processor to another."""
    old, new = _targets(old_path), _targets(new_path)
    return _language(old_path) == _language(new_path) and (old <= new or new <= old)


@cache
def _targets(path: str) -> frozenset[str]:
    named = _TARGETS.intersection(re.split(r"[^a-z0-9]+", path.lower()))
    return named.union(re.findall(r"(?:^|/)ggml-(\w+)(?=/)", path))


@cache
def _language(path: str) -> str:
    suffix = ".cmake" if basename(path) == "CMakeLists.txt" else splitext(path)[1].lower()
    return ".c" if suffix in _C_FAMILY else suffix


@dataclass
class _Memory:
    """What is worked out once for all the views of two upstreams."""

    bare: Trees  # with no patch on top
    texts: dict[bytes, Text] = field(default_factory=dict)
    alignments: dict[tuple[Text, Text], Alignment] = field(default_factory=dict)
    changed: dict[str, list[str]] = field(default_factory=dict)  # by language
    reachable: dict[str, list[tuple[str, Text]]] = field(default_factory=dict)  # from each file


class Trees:
    def __init__(self, old: Snapshot, new: Snapshot, _memory: _Memory | None = None) -> None:
        self.old, self.new = old, new
        self._memory = _memory or _Memory(self)
        self._successors: dict[str, str] = {}
        self._read: dict[tuple[bool, str], Text] = {}

    def viewing(self, old: Snapshot, new: Snapshot) -> Trees:
        """The same two upstreams, with patches on top."""
        return Trees(old, new, self._memory)

    def with_files(self, old: Changes, new: Changes, renamed: Mapping[str, str]) -> Trees:
        """These trees with some files in other versions, and some renames known."""
        trees = self.viewing(Overlay(self.old, old), Overlay(self.new, new))
        trees._successors.update(renamed)
        return trees

    def text(self, data: bytes) -> Text:
        """Equal bytes give the very same Text."""
        if data not in self._memory.texts:
            self._memory.texts[data] = Text(data)
        return self._memory.texts[data]

    def passing_text(self, data: bytes) -> Text:
        """Like `text`, for a version that only one patch needs: it is not kept."""
        return self._memory.texts.get(data) or Text(data)

    def old_text(self, path: str) -> Text:
        return self._text(False, path)

    def new_text(self, path: str) -> Text:
        return self._text(True, path)

    def alignment(self, old_path: str, new_path: str) -> Alignment:
        texts = self.old_text(old_path), self.new_text(new_path)
        if texts not in self._memory.alignments:
            self._memory.alignments[texts] = Alignment(*texts)
        return self._memory.alignments[texts]

    def successor(self, path: str) -> str:
        """The new name of a file that upstream renamed; for any other file, its own."""
        if path in self.new:
            return path
        if path not in self._successors:
            self._successors[path] = self._renamed(path) or path
        return self._successors[path]

    def destinations(self, path: str, key: bytes) -> list[str]:
        """The files that upstream added or changed, that have this line, and that it may have moved to."""
        return [it for it, text in self._new_texts(path) if key in text.key_set]

    def mentioning(self, path: str, name: bytes) -> list[str]:
        """The same, for files that have this name anywhere."""
        return [it for it, text in self._new_texts(path) if name in text.data]

    def sources(self, path: str, key: bytes) -> list[str]:
        """The files that upstream removed or changed, that had this line, and that it may have come from."""
        return [it for it in self._changed(path) if key in self._memory.bare.old_text(it).key_set]

    def _renamed(self, path: str) -> str:
        added = [other for other in self.new if other not in self.old and may_move(path, other)]
        same = [other for other in added if self.new[other].data == self.old[path].data]
        if same:
            same = [other for other in same if basename(other) == basename(path)] or same
            return same[0] if len(same) == 1 else ""
        lines = {key for key in self.old_text(path).keys if is_solid(key)}
        shares: dict[str, float] = {}
        for other in added:
            keys = self.new_text(other).key_set
            if (common := len(lines & keys)) > _RENAMED * len(lines):
                shares[other] = common / max(len(lines), sum(map(is_solid, keys)))
        likely = [other for other, share in shares.items() if share > _RENAMED]
        return likely[0] if len(likely) == 1 else ""

    def _new_texts(self, path: str) -> list[tuple[str, Text]]:
        memory = self._memory
        if path not in memory.reachable:
            memory.reachable[path] = [(it, memory.bare.new_text(it)) for it in self._changed(path)]
        return memory.reachable[path]

    def _changed(self, path: str) -> list[str]:
        memory, language = self._memory, _language(path)
        if language not in memory.changed:
            old, new = memory.bare.old, memory.bare.new
            paths = sorted(other for other in {*old, *new} if _language(other) == language)
            memory.changed[language] = [it for it in paths if old.get(it) != new.get(it)]
        return [other for other in memory.changed[language] if may_move(path, other)]

    def _text(self, is_new: bool, path: str) -> Text:
        if (is_new, path) not in self._read:
            file = (self.new if is_new else self.old).get(path)
            self._read[is_new, path] = self.text(file.data if file and file.mode is not Mode.SYMLINK else b"")
        return self._read[is_new, path]
