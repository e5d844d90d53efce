"""Which hunks upstream has taken. They are judged together, since each hides the context of the others."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from patchkit.core.carry.align import Alignment
from patchkit.core.carry.doubtful_matches import doubtful_hunks
from patchkit.core.carry.hunk_subsets import Match, candidate_hunks, closest_matches
from patchkit.core.carry.proof import Renaming, difference, renaming
from patchkit.core.carry.segments import Segment, change_of, segments
from patchkit.core.carry.source_text import SourceText, is_significant, keys_of
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.model import Content
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View
from patchkit.core.planning.weave import Key, WovenText
from patchkit.core.scopes.comments import without_comments

_BETWEEN_STATEMENTS = re.compile(rb"[{}]|(?<=\w:)(?!:)")


class MergedHunks:
    def __init__(self) -> None:
        self.places: dict[PlacedHunk, tuple[str, int]] = {}  # where upstream has each hunk that it took
        self.doubtful: set[PlacedHunk] = set()  # taken or not, the text allows another reading
        self.matches: dict[Segment, Match] = {}

    def view(self, plan: Plan, names: Sequence[str], origins: set[FileOrigin]) -> View:
        """The old tree with these patches and, in these files, the hunks that upstream has too."""
        seen = plan.view(names)
        texts = {it: content.patch if (content := seen.last_content(it)) else "" for it in origins}
        more = {it for it in self.places if texts.get(it.origin) == it.text_of}
        if not more:
            return seen
        closure = plan.closure(names)
        placed = plan.placed(closure | {it.patch for it in more})
        return View(plan.base, (it for it in placed if it.patch in closure or it in more))


def find_merged_hunks(plan: Plan, trees: TreePair, marker: bytes) -> MergedHunks:
    taken = MergedHunks()
    for origin, history in plan.view().history.items():
        edits = [it for it in history if it.change and it.text_of == origin.patch]
        own = trees.with_files({}, {}, {})  # `trees` would keep every text that it reads
        if edits and (found := _versions(own, history[0])):
            pair, path = found
            _judge_file(taken, plan, own, pair, [*segments(edits, pair, path, marker)], edits)
            trees.forget_old_texts()
    return taken


def _versions(trees: TreePair, first: PlacedHunk) -> tuple[Alignment, str] | None:
    """The file that a hunk is in, beside what upstream now has in its place, if that differs."""
    path = first.origin.path
    if first.creates and isinstance(first.hunk, Content):
        is_new = path in trees.new and path not in trees.old
        return (Alignment(trees.text(first.hunk.data), trees.new_text(path)), path) if is_new else None
    new_path = trees.new_path_of(path)
    if new_path not in trees.new or trees.old[path].data == trees.new[new_path].data:
        return None
    return trees.alignment(path, new_path), new_path


def _judge_file(
    taken: MergedHunks,
    plan: Plan,
    trees: TreePair,
    pair: Alignment,
    found: list[Segment],
    edits: list[PlacedHunk],
) -> None:
    chosen: dict[Segment, Match] = {}
    doubtful: set[PlacedHunk] = set()
    for segment in found:
        if not (matches := closest_matches(segment)):
            taken.doubtful.update(
                it for it in segment.members(candidate_hunks(segment)) if change_of(it).added
            )
            continue
        chosen[segment] = match = min(matches, key=lambda it: _unlikelihood(segment, it))
        for rival in matches:
            if segment.code_with(rival.hunks) != segment.code_with(match.hunks):
                doubtful.update(segment.members(rival.hunks ^ match.hunks))
        for item, is_likely in doubtful_hunks(segment, match):
            (taken.doubtful if is_likely else doubtful).add(item)
    matched = [item for segment, match in chosen.items() for item in segment.members(match.hunks)]
    if matched:
        doubtful.update(_moved_not_deleted(found[0].path, pair, matched))
        rest = [it for it in plan.view().history[edits[0].origin] if it in matched or it.creates]
        origin = edits[0].origin

        def renamed(key: Key, line: int) -> Renaming | None:
            old = LineRange(origin.path, pair.old, max(0, cast(int, key[0])), 0)
            return None if origin.patch else renaming(trees, old, LineRange(found[0].path, pair.new, line, 0))

        doubtful.update(_in_other_scopes(View(plan.base, rest).woven(origin), pair.new, chosen, renamed))
    for segment, match in chosen.items():
        unsure = sum(1 << n for n, item in enumerate(segment.items) if item in doubtful)
        for number, item in enumerate(segment.items):
            if match.hunks >> number & 1 and segment.needs[number] & unsure:
                doubtful.add(item)
            elif match.hunks >> number & 1:
                above = [j + 1 for i, j in match.pairs.items() if i < segment.spans[number].start]
                taken.places[item] = segment.path, segment.news.start + max(above, default=0)
    taken.doubtful |= doubtful
    taken.matches |= chosen


def _unlikelihood(segment: Segment, match: Match) -> tuple[int, int]:
    """Upstream takes whole patches more often than parts, and few hunks more often than many."""
    some, others = ({it.patch for it in segment.members(hunks)} for hunks in (match.hunks, ~match.hunks))
    return len(some & others), match.hunks.bit_count()


def _moved_not_deleted(path: str, pair: Alignment, matched: list[PlacedHunk]) -> Iterator[PlacedHunk]:
    """Deletions of a line that the new file has once more than it should."""

    def code(data: bytes) -> list[bytes]:
        return keys_of(_BETWEEN_STATEMENTS.sub(b"\n", without_comments(path, data, strings=True)))

    spare = Counter(code(pair.new.data))
    spare.subtract(code(pair.old.data))
    known = set(filter(is_significant, spare))  # a hunk may begin inside a comment
    for change in map(change_of, matched):
        spare.update(code(b"".join(change.removed_lines)))
        spare.subtract(code(b"".join(change.added_lines)))
    for item in matched:
        removed = known.intersection(code(b"".join(change_of(item).removed_lines)))
        if removed and not change_of(item).added and all(spare[key] > 0 for key in removed):
            yield item


def _in_other_scopes(
    woven: WovenText,
    new: SourceText,
    chosen: dict[Segment, Match],
    renamed: Callable[[Key, int], Renaming | None],
) -> Iterator[PlacedHunk]:
    """Hunks whose lines upstream has in other blocks, or under other conditions. `woven` has all of them."""
    old = SourceText(woven.text.data)
    for segment, match in chosen.items():
        was, now = old.outline(segment.path), new.outline(segment.path)
        for number, (item, span) in enumerate(zip(segment.items, segment.spans, strict=True)):
            if not match.hunks >> number & 1:
                continue
            # The line below counts too, as the hunk may end in an `if` without braces.
            below = min((n for n in match.pairs if n >= span.stop), default=None)
            pairs = [
                (bisect_left(woven.keys, segment.lines[n].key), segment.news[match.pairs[n]])
                for n in (*span, below)
                if n in match.pairs and n is not None and segment.old_code[n]
            ]
            if below is None and segment.news.stop < len(new.lines):
                pairs.append((bisect_left(woven.keys, (segment.olds.stop,)), segment.news.stop))
            scopes = ((was.scope(i), now.scope(j), woven.keys[i], j) for i, j in pairs if i < len(old.lines))
            if any(difference(a, b) and difference(a, b, renamed(key, j)) for a, b, key, j in scopes):
                yield item
