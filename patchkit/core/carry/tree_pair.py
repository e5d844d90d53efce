"""The old and the new upstream, with indexes for finding the file that lines moved to."""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cache
from itertools import accumulate
from posixpath import basename, dirname, join, splitext
from zlib import crc32

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.source_text import SourceText, is_significant, keys_of
from patchkit.core.files import Changes, Mode, Overlay, Snapshot, files_near
from patchkit.core.planning.view import View
from patchkit.core.scopes.comments import without_comments
from patchkit.core.scopes.names import declared_in, words_in

# Code for one of these is a near-copy of the code for the others, and never its continuation.
_TARGETS = frozenset(
    {"cpu", "cuda", "hip", "musa", "sycl", "metal", "vulkan", "opencl", "openvino", "cann", "webgpu"}
    | {"arm", "x86", "riscv", "powerpc", "s390", "loongarch", "wasm"}
)
_C_FAMILY = frozenset(
    {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl", ".cu", ".cuh", ".m", ".mm"}
)
_RENAMED = (
    0.5  # the share of their significant lines that a file and its renamed self have in common, at least
)
_KEPT_BYTES = 2_000_000  # of source; as Texts, about ten times that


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


class _SharedCache:
    """What is worked out once for all the views of two upstreams."""

    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        self.old, self.new = old, new
        self.texts: dict[bytes, SourceText] = {}  # the last used is last
        self.alignments: dict[tuple[SourceText, SourceText], Alignment] = {}
        self.reachable, self._changed = cache(self._reachable), cache(self._changed_in)
        self.old_index = cache(lambda path: _index(keys_of(_data(old, path))))
        self.new_index = cache(lambda path: _index(keys_of(_data(new, path))))
        self.files_mentioning = cache(self._files_mentioning)
        self.files_near = cache(lambda folder: files_near([folder], old))
        self.lost_words = cache(self._lost_words)

    def _lost_words(self, language: str) -> dict[bytes, list[str]]:
        """The words that no changed file has any more, with the files that had each."""
        paths, left = self._changed(language), set[bytes]()
        for path in paths:
            left |= words_in(_data(self.new, path))
        lost = defaultdict(list)
        for path in paths:
            for word in words_in(_data(self.old, path)) - left:
                lost[word].append(path)
        return lost

    def _files_mentioning(self, path: str, name: bytes) -> list[str]:
        return [other for other in self.reachable(path) if name in _data(self.new, other)]

    def _reachable(self, path: str) -> list[str]:
        return [other for other in self._changed(_language(path)) if may_move(path, other)]

    def _changed_in(self, language: str) -> list[str]:
        paths = sorted(path for path in {*self.old, *self.new} if _language(path) == language)
        return [path for path in paths if self.old.get(path) != self.new.get(path)]


def _data(tree: Snapshot, path: str) -> bytes:
    file = tree.get(path)
    return file.data if file and file.mode is not Mode.SYMLINK else b""


def _index(keys: Sequence[bytes]) -> bytes:
    """Four bytes a line, in which a run of lines can be searched for. A match may be chance."""
    return array("I", map(crc32, keys)).tobytes()


class TreePair:
    def __init__(
        self,
        old: Snapshot,
        new: Snapshot,
        _cache: _SharedCache | None = None,
        _patched: Set[str] = frozenset(),
    ) -> None:
        self.old, self.new = old, new
        self._cache = _cache or _SharedCache(old, new)
        self._patched = _patched  # files with lines that the memory, which is of upstream alone, lacks
        self._successors: dict[str, str] = {}
        self._read: dict[tuple[bool, str], SourceText] = {}

    def with_views(self, old: View, new: View) -> TreePair:
        """The same two upstreams, with patches on top."""
        return TreePair(old, new, self._cache, {*old.touched, *new.touched})

    def with_files(self, old: Changes, new: Changes, renamed: Mapping[str, str]) -> TreePair:
        """These trees with some files in other versions, and some renames known."""
        trees = TreePair(Overlay(self.old, old), Overlay(self.new, new), self._cache, self._patched)
        trees._successors.update(renamed)
        return trees

    def text(self, data: bytes) -> SourceText:
        """Equal bytes give the very same SourceText."""
        texts = self._cache.texts
        text = texts.pop(data, None) or SourceText(data)
        return texts.setdefault(text.data, text)

    def uncached_text(self, data: bytes) -> SourceText:
        """Like `text`, for a version that only one patch needs: it is not kept."""
        return self._cache.texts.get(data) or SourceText(data)

    def forget_old_texts(self) -> None:
        """Views made before this must not be used after it: equal bytes may get a second SourceText."""
        memory = self._cache
        sizes = accumulate(map(len, reversed(memory.texts)))
        for data in [*memory.texts][: sum(size > _KEPT_BYTES for size in sizes)]:
            del memory.texts[data]
        kept = set(memory.texts.values())
        memory.alignments = {pair: it for pair, it in memory.alignments.items() if kept.issuperset(pair)}

    def old_text(self, path: str) -> SourceText:
        return self._text(False, path)

    def new_text(self, path: str) -> SourceText:
        return self._text(True, path)

    def alignment(self, old_path: str, new_path: str) -> Alignment:
        texts = self.old_text(old_path), self.new_text(new_path)
        if texts not in self._cache.alignments:
            self._cache.alignments[texts] = Alignment(*texts)
        return self._cache.alignments[texts]

    def uncached_alignment(self, path: str) -> Alignment:
        """A file's two versions, which are not kept: a common line sends a search through hundreds."""
        old, new = (self.uncached_text(_data(tree, path)) for tree in (self.old, self.new))
        return self._cache.alignments.get((old, new)) or Alignment(old, new)

    def new_path_of(self, path: str) -> str:
        """The new name of a file that upstream renamed; for any other file, its own."""
        if path in self.new:
            return path
        if path not in self._successors:
            self._successors[path] = self._renamed(path) or path
        return self._successors[path]

    def destinations(self, path: str, keys: list[bytes]) -> list[str]:
        """The files that upstream added or changed, and that these lines of a file may have moved to."""
        return self._having(True, path, keys)

    def files_mentioning(self, path: str, name: bytes) -> list[str]:
        """The same, for files that have this name anywhere."""
        patched = (it for it in self._cache.reachable(path) if it in self._patched)
        return [
            *self._cache.files_mentioning(path, name),
            *(it for it in patched if name in _data(self.new, it)),
        ]

    def has_lost(self, path: str, name: bytes) -> bool:
        """Whether upstream declared this name in a file of this one's language, and has it no more."""
        files = self._cache.lost_words(_language(path)).get(name, ())
        lines = (
            (it, line) for it in files for line in _data(self._cache.old, it).splitlines() if name in line
        )
        return any(name in declared_in(it, without_comments(it, line)) for it, line in lines)

    def new_folder_of(self, path: str) -> str:
        """For a file of ours: where the files like it went, if upstream moved them all away."""
        siblings = self._cache.files_near(folder := dirname(path))
        siblings = [it for it in siblings if _language(it) == _language(path)] or siblings
        if any(it in self.new for it in siblings):
            return folder
        moved = Counter(dirname(new) for new in map(self.new_path_of, siblings) if new in self.new)
        if not moved:
            return folder
        below = folder.removeprefix(dirname(siblings[0])).lstrip("/")
        return join(moved.most_common(1)[0][0], below).rstrip("/")

    def sources(self, path: str, keys: list[bytes]) -> list[str]:
        """The files that upstream removed or changed, and that these lines may have come from."""
        return self._having(False, path, keys)

    def _having(self, is_new: bool, path: str, keys: list[bytes]) -> list[str]:
        lines, index = _index(keys), self._cache.new_index if is_new else self._cache.old_index
        return [
            it
            for it in self._cache.reachable(path)
            if (self._text(is_new, it).find(keys) if it in self._patched else lines in index(it))
        ]

    def _renamed(self, path: str) -> str:
        added = [other for other in self.new if other not in self.old and may_move(path, other)]
        same = [other for other in added if self.new[other].data == self.old[path].data]
        stem = splitext(path)[0]
        if same and not any(splitext(it)[0] == stem for it in added if it not in same):
            same = [other for other in same if basename(other) == basename(path)] or same
            return same[0] if len(same) == 1 else ""
        lines = {key for key in self.old_text(path).keys if is_significant(key)}
        shares: dict[str, float] = {}
        for other in added:
            keys = set(keys_of(_data(self.new, other)))
            if (common := len(lines & keys)) > _RENAMED * len(lines):
                shares[other] = common / max(len(lines), sum(map(is_significant, keys)))
        likely = [other for other, share in shares.items() if share > _RENAMED]
        return likely[0] if len(likely) == 1 else ""

    def _text(self, is_new: bool, path: str) -> SourceText:
        if (is_new, path) not in self._read:
            self._read[is_new, path] = self.text(_data(self.new if is_new else self.old, path))
        return self._read[is_new, path]
