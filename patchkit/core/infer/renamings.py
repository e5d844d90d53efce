"""The rewrites that explain how a tree spells upstream's names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines

_NAME = re.compile(rb"\b[A-Za-z_]\w*")
_PART_END = re.compile(rb"(?<=_)|\Z")
_FEWEST_PREFIXED, _FEWEST_RENAMED = 2, 10  # places. Fewer are the work of a patch
_UNMISTAKABLE = 10  # letters
_MOST_TRIES = 300


class Renaming(NamedTuple):
    old: bytes
    new: bytes
    spared: frozenset[str]  # the files that keep `old`


class _Use(NamedTuple):
    path: str
    name: bytes  # upstream's, after the renamings so far
    wanted: bytes


def find_renamings(texts: Mapping[str, tuple[bytes, bytes]]) -> list[Renaming]:
    """`texts` has upstream's and the tree's, by the path in the tree.

    The shortest `old` is tried first, since it explains the most, and a longer one may build on its result.
    """
    uses = Counter(_Use(path, *names) for path, pair in texts.items() for names in _aligned_names(*pair))
    found: list[Renaming] = []
    tried: set[tuple[bytes, bytes]] = set()
    guesses = _guesses(uses)
    while len(tried) < _MOST_TRIES and (guess := next((it for it in guesses if it not in tried), None)):
        tried.add(guess)
        if renaming := _borne_out(*guess, uses):
            found.append(renaming)
            for use, times in [(it, uses.pop(it)) for it in [*uses] if renaming.old in it.name]:
                name = use.name if use.path in renaming.spared else use.name.replace(*guess)
                uses[use._replace(name=name)] += times
            guesses = _guesses(uses)
    return found


def _aligned_names(old: bytes, new: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The names at the same place of the same line, changed or not."""
    before, after = split_lines(old), split_lines(new)
    done = 0
    for start, end, lines in [*diff_lines(before, after), (len(before), len(before), ())]:
        yield from ((name, name) for name in _NAME.findall(b"".join(before[done:start])))
        removed, done = before[start:end], end
        shapes = [[_NAME.sub(b"_", line) for line in side] for side in (removed, lines)]
        at = shift = 0
        for first, last, added in [*diff_lines(*shapes), (len(removed), len(removed), ())]:
            for number in range(at, first):
                yield from zip(*map(_NAME.findall, (removed[number], lines[number + shift])), strict=True)
            at, shift = last, shift + len(added) - (last - first)


def _guesses(uses: Counter[_Use]) -> list[tuple[bytes, bytes]]:
    votes: Counter[tuple[bytes, bytes]] = Counter()
    for (_, name, wanted), times in uses.items():
        if name != wanted:
            votes.update(dict.fromkeys(_replacements(name, wanted), times))
    likely = (it for it, times in votes.items() if times >= _fewest(*it))
    return sorted(likely, key=lambda it: (len(it[0]), -votes[it], it))


def _fewest(old: bytes, new: bytes) -> int:
    is_prefixed = new.endswith(old if len(old) >= _UNMISTAKABLE else b"_" + old)
    return _FEWEST_PREFIXED if is_prefixed else _FEWEST_RENAMED


def _replacements(name: bytes, wanted: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each is of whole parts, between underscores."""
    ends = (it.start() for it in _PART_END.finditer(name))
    start = max((end for end in ends if end < len(name) and wanted.startswith(name[:end])), default=0)
    name, wanted = name[start:], wanted[start:]
    for end in (it.start() for it in _PART_END.finditer(name)):
        if wanted.endswith(rest := name[end:]):
            yield name[:end], wanted.removesuffix(rest)


def _borne_out(old: bytes, new: bytes, uses: Counter[_Use]) -> Renaming | None:
    """It must be right nearly everywhere in most of the files that have `old`."""
    better, worse = Counter[str](), Counter[str]()
    for (path, name, wanted), times in uses.items():
        if old in name:
            is_nearer = _difference(name.replace(old, new), wanted) < _difference(name, wanted)
            (better if is_nearer else worse)[path] += times
    spared = frozenset(path for path in worse if worse[path] > better[path])
    right, wrong = (sum(n for path, n in it.items() if path not in spared) for it in (better, worse))
    # A few edits of one name in one file are a patch, and are not meant for upstream's other files.
    is_local = len(better) == 1 and not old.endswith(b"_") and right < _FEWEST_RENAMED
    is_rule = (
        not is_local
        and right >= max(_fewest(old, new), 10 * wrong)
        and len(spared) <= len(better.keys() - spared)
    )
    return Renaming(old, new, spared) if is_rule else None


@cache
def _difference(name: bytes, wanted: bytes) -> int:
    """How many letters one has more of than the other."""
    ours, theirs = Counter(name), Counter(wanted)
    return (ours - theirs).total() + (theirs - ours).total() + (name != wanted)
