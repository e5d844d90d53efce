"""The stretch of the new upstream to show, and to put conflict markers around, for a change in conflict."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.evidence import Run
from patchkit.core.carry.outcome import Clash
from patchkit.core.carry.text import Text
from patchkit.core.carry.trees import Trees
from patchkit.core.files import split_lines
from patchkit.core.model import Edit

_SLACK = 12  # a stretch that is this much longer than the change is narrowed


def clash_of(trees: Trees, run: Run, ours: Sequence[bytes]) -> Clash:
    path = _likeliest_file(trees, run)
    pair = trees.alignment(run.path, path)
    olds, news = _between_survivors(pair, run)
    if max(len(olds), len(news)) > run.size + _SLACK:
        olds, news = range(run.start, run.end), _most_alike(run, pair.new, news)
    old = pair.old.lines
    return Clash(
        path,
        olds.start,
        news.start,
        old=tuple(old[olds.start : olds.stop]),
        new=tuple(pair.new.lines[news.start : news.stop]),
        ours=(*old[olds.start : run.start], *ours, *old[run.end : olds.stop]),
    )


def clash_by_likeness(edit: Edit, data: bytes) -> Clash:
    """For want of the old file: the anchor against the lines that are most like it."""
    old, new = Text(edit.anchor), Text(data)
    news = _most_alike(Run(edit.file, old, 0, len(old.keys)), new, range(len(new.keys)))
    if not news:  # the anchor may be a mere piece of a line
        piece = max(old.lines, key=len).strip()
        shared = [SequenceMatcher(None, line, piece).find_longest_match().size for line in new.lines]
        news = range(shared.index(max(shared)), shared.index(max(shared)) + 1) if any(shared) else news
    versions = old.lines, new.lines[news.start : news.stop], split_lines(edit.replace)
    return Clash(edit.file, 0, news.start, *map(tuple, versions))


def _likeliest_file(trees: Trees, run: Run) -> str:
    """The file's successor, unless just one other file has gained the definition that it lost."""
    home = trees.successor(run.path)
    if run.definition is None or run.definition in trees.alignment(run.path, home).partners:
        return home
    others = trees.destinations(run.path, run.text.keys[run.definition.start])
    gained = [path for path in others if run.definition not in trees.alignment(path, path).partners]
    return gained[0] if len(gained) == 1 else home


def _between_survivors(pair: Alignment, run: Run) -> tuple[range, range]:
    """The old and the new lines between the nearest two lines around the run that both versions have."""
    top, new_top = next(
        ((i + 1, j + 1) for i in range(run.start - 1, -1, -1) if (j := pair.forward(i)) is not None), (0, 0)
    )
    bottom, new_bottom = next(
        ((i, j) for i in range(run.end, len(pair.old.keys)) if (j := pair.forward(i)) is not None),
        (len(pair.old.keys), len(pair.new.keys)),
    )
    if partner := pair.partners.get(run.definition):
        new_top, new_bottom = (min(max(n, partner.start), partner.end) for n in (new_top, new_bottom))
    return range(top, bottom), range(new_top, max(new_top, new_bottom))


def _most_alike(run: Run, new: Text, news: range) -> range:
    if run.size == 0:
        return range(news.start, news.start)
    longest = max(run.keys, key=len)
    keys = new.keys[news.start : news.stop]
    alike = get_close_matches(longest, keys, n=1, cutoff=0.5)
    if not alike:
        return range(news.start, news.start)
    start = news.start + max(keys.index(alike[0]) - run.keys.index(longest), 0)
    return range(start, min(start + run.size, news.stop))
