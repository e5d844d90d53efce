"""Choosing the lines of the new upstream that a conflict shows and puts its markers around."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.definitions import successor
from patchkit.core.carry.results import ConflictRegion
from patchkit.core.carry.source_text import WORD, SourceText, is_significant
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.files import split_lines
from patchkit.core.model import Edit

_SLACK = 12  # a stretch that is this much longer than the change is narrowed
_CONTEXT = 2
_ALIKE = 0.3  # the share of a line's words, by weight, that another needs to be shown for it


def conflict_region(
    trees: TreePair, run: LineRange, ours: Sequence[bytes], quoted: LineRange | None
) -> ConflictRegion:
    """`quoted` is the lines of the anchor."""
    home = trees.new_path_of(run.path)
    path, pair = successor(trees, run) or (home, trees.alignment(run.path, home))
    olds, news = _between_survivors(pair, run)
    is_far = max(len(olds), len(news)) > run.size + _SLACK
    if is_far or news.stop < news.start:
        shown = run if quoted is None or any(map(is_significant, run.keys)) else quoted
        partner = pair.partners.get(run.definition)
        scope = range(partner.start, partner.end) if partner else range(len(pair.new.keys))
        olds = range(min(shown.start, run.start), max(shown.end, run.end))
        alike = _most_alike(shown, pair.new, news) or _most_alike(shown, pair.new, scope)
        news = alike or range(news.start, news.start)
    old = pair.old.lines
    return region_at(
        LineRange(run.path, pair.old, olds.start, len(olds)),
        LineRange(path, pair.new, news.start, len(news)),
        (*old[olds.start : run.start], *ours, *old[run.end : olds.stop]),
    )


def region_at(old: LineRange, new: LineRange, ours: Sequence[bytes]) -> ConflictRegion:
    lines = new.text.lines
    above, below = lines[max(new.start - _CONTEXT, 0) : new.start], lines[new.end : new.end + _CONTEXT]
    return ConflictRegion(
        new.path, old.start, new.start, *map(tuple, (old.lines, new.lines, ours, above, below))
    )


def region_by_similarity(edit: Edit, data: bytes) -> ConflictRegion:
    """For want of the old file: the anchor against the lines that are most like it."""
    old, new = SourceText(edit.anchor), SourceText(data)
    if edit.anchor.endswith(b"\n") or len(old.lines) > 1:
        news = _most_alike(LineRange(edit.file, old, 0, len(old.keys)), new, range(len(new.keys)))
    else:  # a mere piece of a line
        shared = [SequenceMatcher(None, line, edit.anchor).find_longest_match().size for line in new.lines]
        news = range(shared.index(max(shared)), shared.index(max(shared)) + 1) if shared else range(0)
    versions = old.lines, new.lines[news.start : news.stop], split_lines(edit.replace)
    return ConflictRegion(edit.file, 0, news.start, *map(tuple, versions))


def _between_survivors(pair: Alignment, run: LineRange) -> tuple[range, range]:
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
    return range(top, bottom), range(new_top, new_bottom)


def _most_alike(run: LineRange, new: SourceText, news: range) -> range:
    """The lines around the one that is most like the run's longest, or none. Rare words count most."""
    longest = max(range(run.size), key=lambda n: len(run.keys[n]), default=None)
    if longest is None:
        return range(0)
    words = set(WORD.findall(run.lines[longest]))
    shared = {index: words.intersection(WORD.findall(new.lines[index])) for index in news}
    times = Counter(word for found in shared.values() for word in found)
    weight = {word: len(word) / max(times[word], 1) for word in words}
    scores = {index: sum(map(weight.__getitem__, sorted(found))) for index, found in shared.items()}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] <= _ALIKE * sum(sorted(weight.values())):
        return range(0)
    return range(max(best - longest, news.start), min(best - longest + run.size, news.stop))
