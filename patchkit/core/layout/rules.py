"""What `[[layout]]`, `[[rewrite]]` and `ours` say of a path.

A source is a path in upstream's terms, and a target is a path in the tree.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from posixpath import basename, join
from typing import NamedTuple

from patchkit.core.errors import Place
from patchkit.core.ignore import matched_by
from patchkit.core.planning.anchors import CRLF, LF

# Where `resolve` puts the files of a patch that have no place in the tree.
ASIDE = ".patchkit-resolve/"


class LayoutEntry(NamedTuple):
    source: str  # a file or a folder; "" is the top
    to: str  # "" is the top, and a last slash means a folder even if `source` is a file
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    place: Place | None = None

    @property
    def file_target(self) -> str:
        """Where `source` goes if it is a file."""
        return self.to + basename(self.source) if self.to[-1:] in ("", "/") else self.to

    def target(self, source: str) -> str | None:
        if source == self.source:
            return self.file_target if self._takes(basename(source)) else None
        inside = _inside(self.source, source)
        return join(self.to, inside) if inside and self._takes(inside) else None

    def sources(self, target: str) -> list[str]:
        """The paths that it would place there."""
        guesses = self.source, join(self.source, _inside(self.to, target))
        return [guess for guess in guesses if guess and self.target(guess) == target]

    def _takes(self, path: str) -> bool:
        return (not self.include or _matches(self.include, path)) and not _matches(self.exclude, path)


class Rewrite(NamedTuple):
    old: bytes
    new: bytes
    files: tuple[str, ...] = ()
    place: Place | None = None

    def spelled_for(self, data: bytes) -> Rewrite:
        """As with an anchor, LF stands for CRLF in a file that has it."""
        if LF in self.old + self.new and b"\r" not in self.old + self.new and CRLF in data:
            return self._replace(old=self.old.replace(LF, CRLF), new=self.new.replace(LF, CRLF))
        return self

    def apply(self, data: bytes) -> bytes:
        rule = self.spelled_for(data)
        return rule.new.join(_literal(rule.old).split(data))  # `bytes.replace` takes half as long again


class Layout:
    """All three keys. With none of them, the tree is a plain copy."""

    def __init__(
        self, entries: Sequence[LayoutEntry] = (), rewrites: Sequence[Rewrite] = (), ours: Sequence[str] = ()
    ) -> None:
        self.entries, self.rewrites, self.ours = tuple(entries), tuple(rewrites), tuple(ours)
        self.is_plain = not (entries or rewrites or ours)
        self._placing = self.entries or (LayoutEntry("", ""),)
        self.targets = cache(self._targets)
        self.rewrites_of = cache(self._rewrites_of)

    @property
    def rewrites_fingerprint(self) -> str:
        rules = repr([(it.old, it.new, it.files) for it in self.rewrites])
        return hashlib.sha256(rules.encode()).hexdigest()[:16] if self.rewrites else ""

    def is_ours(self, target: str) -> bool:
        return _matches(self.ours, target) and not target.startswith(ASIDE)

    def _targets(self, source: str) -> list[str]:
        found = [target for entry in self._placing if (target := entry.target(source))]
        return found and [target for target in dict.fromkeys(found) if not self.is_ours(target)]

    def all_targets(self, sources: Iterable[str]) -> set[str]:
        return {target for source in sources for target in self.targets(source)}

    def sources(self, target: str) -> list[str]:
        """The paths that would come out there, whether upstream has them or not."""
        return [*dict.fromkeys(source for entry in self._placing for source in entry.sources(target))]

    def _rewrites_of(self, target: str) -> list[Rewrite]:
        is_in = {files: not files or _matches(files, target) for files in {it.files for it in self.rewrites}}
        return [] if target.startswith(ASIDE) else [it for it in self.rewrites if is_in[it.files]]

    def naming(self, sources: Iterable[str]) -> Layout:
        """With an entry for each of these files. One that has no place in the tree goes under ASIDE."""
        if self.is_plain:
            return self
        named = [LayoutEntry(path, to) for path in sources for to in self.targets(path) or [ASIDE + path]]
        return Layout([*self._placing, *named], self.rewrites, self.ours)


@cache
def _literal(text: bytes) -> re.Pattern[bytes]:
    return re.compile(re.escape(text))


def _inside(folder: str, path: str) -> str:
    """The path from that folder on, or "" if it lies elsewhere."""
    prefix = folder and folder.removesuffix("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else ""


def _matches(patterns: tuple[str, ...], path: str) -> bool:
    return bool(patterns) and path in matched_by(patterns)
