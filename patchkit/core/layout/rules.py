"""What `[[layout]]`, `[[rewrite]]` and `ours` say of a path.

A source is a path in upstream's terms, and a target is a path in the tree.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from posixpath import basename, join
from typing import NamedTuple

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.ignore import matched_by
from patchkit.core.planning.anchors import CRLF, LF

# Where `resolve` puts the files of a patch that have no place in the tree.
ASIDE = ".patchkit-resolve/"

_MIB = 1 << 20
_MOST_GROWTH = 64 * _MIB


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
        rest = inside(self.source, source)
        return join(self.to, rest) if rest and self._takes(rest) else None

    def sources(self, target: str) -> list[str]:
        """The paths that it would place there."""
        guesses = self.source, join(self.source, inside(self.to, target))
        return [guess for guess in guesses if guess and self.target(guess) == target]

    def _takes(self, path: str) -> bool:
        return (not self.include or _matches(self.include, path)) and not _matches(self.exclude, path)


class Rewrite(NamedTuple):
    old: bytes
    new: bytes
    files: tuple[str, ...] = ()
    place: Place | None = None
    new_from: str = ""  # a source. Until `bound` reads it, `new` is `old`

    def bound(self, files: Snapshot) -> Rewrite:
        if not self.new_from:
            return self
        file = files.get(self.new_from)
        new = file.data.replace(CRLF, LF) if file and is_rewritable(file) else self.old
        # As #include does, or the file's last line would run into the next one.
        return self._replace(new=new + LF if self.old.endswith(LF) and not new.endswith(LF) else new)

    def takes(self, target: str) -> bool:
        return not self.files or _matches(self.files, target)

    def spelled_for(self, data: bytes) -> Rewrite:
        """As with an anchor, LF stands for CRLF in a text that has it."""
        if self._follows_endings and CRLF in data:
            return self._replace(old=self.old.replace(LF, CRLF), new=self.new.replace(LF, CRLF))
        return self

    @property
    def _follows_endings(self) -> bool:
        return LF in self.old + self.new and b"\r" not in self.old + self.new

    def _pattern(self, data: bytes) -> re.Pattern[bytes]:
        return _compiled(self.old, self._follows_endings and CRLF in data)

    def is_in(self, data: bytes) -> bool:
        return bool(self._pattern(data).search(data))

    def matches(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """The span of each `old`, and `new` with the ending of the line that it starts in."""
        ending = -1
        for found in self._pattern(data).finditer(data):
            if ending < found.start():
                ending = data.find(LF, found.start()) % (len(data) + 1)
                at = ending if ending < len(data) else data.rfind(LF)
                new = self.spelled_for(data[max(at - 1, 0) : at + 1]).new
            yield *found.span(), new

    def apply(self, data: bytes) -> bytes:
        rule = self.spelled_for(data)
        if rule is not self and data.count(CRLF) != data.count(LF):
            news = (new for _, _, new in self.matches(data))
            return self._pattern(data).sub(lambda found: next(news), data)
        if len(data) > _MIB:
            return data.replace(rule.old, rule.new)
        return rule.new.join(_compiled(rule.old).split(data))  # quicker than `replace`, for more memory

    def most_growth(self, data: bytes) -> int:
        rule = self.spelled_for(data)
        return (len(rule.new) - len(self.old)) * sum(map(data.count, {self.old, rule.old}))


class Layout:
    """With no entry, no rewrite and no `ours`, the tree is a plain copy."""

    def __init__(
        self,
        entries: Sequence[LayoutEntry] = (),
        rewrites: Sequence[Rewrite] = (),
        ours: Sequence[str] = (),
        unneeded: Sequence[str] = (),
        place: Place | None = None,
        is_bound: bool = False,
    ) -> None:
        self.entries, self.rewrites, self.ours = tuple(entries), tuple(rewrites), tuple(ours)
        self.unneeded, self.place = tuple(unneeded), place
        self.is_plain = not (entries or rewrites or ours)
        self.inlined = {it.new_from for it in self.rewrites if it.new_from}
        self.is_bound = is_bound or not self.inlined
        self._placing = self.entries or (LayoutEntry("", ""),)
        self.targets = cache(self._targets)
        self.rewrites_of = cache(self._rewrites_of)

    @property
    def rewrites_fingerprint(self) -> str:
        rules = repr([(it.old, it.new, it.files, *filter(None, [it.new_from])) for it in self.rewrites])
        return hashlib.sha256(rules.encode()).hexdigest()[:16] if self.rewrites else ""

    def bound(self, files: Snapshot) -> Layout:
        """With the text of each `new_from` as these files have it, whatever it is then used on."""
        if not self.inlined:
            return self
        rewrites = [it.bound(files) for it in self.rewrites]
        return Layout(self.entries, rewrites, self.ours, self.unneeded, self.place, is_bound=True)

    def is_ours(self, target: str) -> bool:
        return _matches(self.ours, target) and not target.startswith(ASIDE)

    def is_unneeded(self, source: str) -> bool:
        return _matches(self.unneeded, source)

    def uses(self, source: str) -> bool:
        """Whether its text comes out anywhere in the tree."""
        return bool(self.targets(source)) or source in self.inlined

    def lacks(self, source: str) -> bool:
        """Whether the tree has no place for it, and `unneeded` does not say that this is meant."""
        return not (self.uses(source) or self.is_unneeded(source))

    def keeps_out(self, source: str) -> bool:
        """Whether `ours` has a path at which it would be placed."""
        return any(self.is_ours(target) for entry in self._placing if (target := entry.target(source)))

    def excludes(self, source: str) -> bool:
        return any(_matches(it.exclude, inside(it.source, source)) for it in self.entries)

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

    def rewritten(self, target: str, data: bytes, until: Rewrite | None = None) -> bytes:
        """The text when it is that rewrite's turn, or after the last."""
        limit = len(data) + min(_MIB + 100 * len(data), _MOST_GROWTH)
        for rewrite in self.rewrites_of(target):
            if rewrite is until:
                break
            may_exceed = len(data) * (1 + 2 * len(rewrite.new) / len(rewrite.old)) > limit
            if may_exceed and len(data) + rewrite.most_growth(data) > limit:
                message = (
                    f"the rewrites would make {target} larger than their limit of {limit:,} bytes for it"
                )
                raise BadInput(message, rewrite.place, "each rewrite also works on what those above it wrote")
            data = rewrite.apply(data)
        return data

    def naming(self, sources: Iterable[str]) -> Layout:
        """With an entry for each of these files. One that has no place in the tree goes under ASIDE."""
        if self.is_plain:
            return self
        named = [LayoutEntry(path, to) for path in sources for to in self.targets(path) or [ASIDE + path]]
        return Layout(
            [*self._placing, *named], self.rewrites, self.ours, self.unneeded, self.place, self.is_bound
        )


def is_rewritable(file: File) -> bool:
    return file.mode is not Mode.SYMLINK and not file.is_binary


@cache
def _compiled(text: bytes, any_ending: bool = False) -> re.Pattern[bytes]:
    return re.compile((rb"\r?\n" if any_ending else LF).join(map(re.escape, text.split(LF))))


def inside(folder: str, path: str) -> str:
    """The path from that folder on, or "" if it lies elsewhere."""
    prefix = folder and folder.removesuffix("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else ""


def has_wildcard(pattern: str) -> bool:
    return not {*pattern}.isdisjoint("*?[")


def _matches(patterns: tuple[str, ...], path: str) -> bool:
    return bool(patterns and path) and path in matched_by(patterns)
