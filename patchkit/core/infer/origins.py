"""Which file of upstream each file of a tree is a copy of, and the [[layout]] that says so."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import takewhile
from posixpath import basename, splitext

from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.infer.patterns import filter_for
from patchkit.core.layout.rules import LayoutEntry, inside

# An underscore ends a word here, so that a prefix on every name adds just one.
_WORD = re.compile(rb"(?<![A-Za-z0-9])[A-Za-z][A-Za-z0-9]*")
_ALIKE_WITH_ITS_NAME, _ALIKE_WITH_ANOTHER = 0.3, 0.7  # the share of their words that both files have
_FEWEST_WORDS = 10  # to tell a renamed file by


def find_origins(upstream: Snapshot, tree: Snapshot) -> dict[str, str]:
    """The source of each target that has one. The surest come first."""
    by_name, by_type = defaultdict(list), defaultdict(list)
    for path in sorted(upstream):
        by_name[basename(path)].append(path)
        by_type[splitext(path)[1]].append(path)
    words = cache(lambda source: _words(upstream[source]))
    found = []
    for target, file in tree.items():
        own = _words(file)
        for sources, least in (
            (by_name[basename(target)], _ALIKE_WITH_ITS_NAME),
            (by_type[splitext(target)[1]] if len(own) >= _FEWEST_WORDS else [], _ALIKE_WITH_ANOTHER),
        ):
            likeness = {it: len(own & words(it)) / len(own | words(it)) for it in sources}
            ranks = [(_shared_end(it, target), likeness[it], it) for it in sources if likeness[it] >= least]
            # In a small file, one edit changes most of the words.
            if ranks := ranks or [(0, 0.0, target)] * (target in upstream and len(own) < _FEWEST_WORDS):
                best = max(it[1] for it in ranks)
                found.append((*max(it for it in ranks if it[1] >= 0.9 * best), target))
                break
    return {target: source for *_, source, target in sorted(found, reverse=True)}


def entries_for(origins: Mapping[str, str], upstream: Snapshot) -> list[LayoutEntry]:
    """Files that moved alike share an entry. A whole copy needs none."""
    moves = defaultdict(list)
    for target, source in sorted(origins.items()):
        shared = _shared_end(source, target)
        start, end = ("/".join(it.split("/")[: -shared or None]) for it in (source, target))
        moves[start, end].append(source)
    entries = []
    for (start, end), sources in sorted(moves.items()):
        wanted = {inside(start, it) for it in sources} - {""}
        include, exclude = filter_for(wanted, {inside(start, it) for it in upstream} - wanted - {""})
        entries.append(LayoutEntry(start, end, tuple(sorted(include)), tuple(sorted(exclude))))
    return [] if entries == [LayoutEntry("", "")] else entries


def _words(file: File) -> set[bytes]:
    if file.mode is Mode.SYMLINK or file.is_binary:
        return {b"\0" + file.mode.value[:2].encode()}  # only the name tells
    return {*_WORD.findall(file.data)} or {b""}


def _shared_end(source: str, target: str) -> int:
    """How many of their last parts are the same."""
    pairs = zip(reversed(source.split("/")), reversed(target.split("/")), strict=False)
    return len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
