"""From the lines of files to the lines of hunks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.model import Content, Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View
from patchkit.core.planning.weave import Change, Key, WovenText
from patchkit.difftest.building.source_lines import (
    CMAKE_SCRIPTS,
    code_lines,
    is_prose,
    only_comments_differ,
    only_docstrings_differ,
)
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.reach import Span
from patchkit.difftest.runs import LineStatus, SourceLine
from patchkit.difftest.trees import Sources
from patchkit.verify.judging.not_compiled import changed_sources, names_of
from patchkit.verify.results import CoveredLine, HunkCoverage


def hunk_coverage(
    plan: Plan, sources: Sources, patch: Patch, view: View, measured: Measurement, unread: Collection[str]
) -> Iterator[HunkCoverage]:
    """`view` is the tree that was measured, and `unread` are the patch's sources that no build read."""
    compiled, unread = (
        {name for path in paths for name in names_of(path, plan.applied) if not name.endswith(CMAKE_SCRIPTS)}
        for paths in (changed_sources(patch, plan, sources), unread)
    )
    whole = plan.view()
    for item in sorted(plan.placements[patch.name].placed, key=lambda it: patch.hunks.index(it.hunk)):
        path, lines = view.path_of(item.origin), []
        if path and (item.change or isinstance(item.hunk, Content)) and not view[path].is_binary:
            woven, writers = view.woven(item.origin), _writers(plan, view, item.origin)
            code = code_lines(woven.text.data) if path in compiled or path in measured.skipped else set()
            in_tree = _lines_by_key(whole, item.origin, view)
            for number, (key, text) in enumerate(zip(woven.keys, woven.lines, strict=True), 1):
                if writers.get(key) is item:
                    if number not in code:
                        status = LineStatus.NO_CODE
                    elif path not in measured.skipped:
                        status = LineStatus.NOT_COMPILED if path in unread else LineStatus.NOT_MEASURED
                    else:
                        status = measured.status(SourceLine(path, number))
                    lines.append(CoveredLine(number, text, status, in_tree.get(key)))
        yield HunkCoverage(
            patch.name, item.hunk, path or item.hunk.file, tuple(lines), path in measured.skipped
        )


def spans_of(plan: Plan, name: str) -> Iterator[Span]:
    """Where a patch changes more than comments, in the plan's whole tree."""
    view, before, own = plan.view(), plan.view(plan.patches[name].requires), plan.view([name])
    for item in plan.placements[name].placed:
        path, change = view.path_of(item.origin), item.change
        if is_prose(path or item.hunk.file):
            continue
        if not path or not (change or isinstance(item.hunk, Content)) or view[path].is_binary:
            yield Span(path or item.hunk.file)
            continue
        old, new = before.get(path), own.get(path)
        if old and new and only_docstrings_differ(path, old.data, new.data):
            continue
        woven, writers = view.woven(item.origin), _writers(plan, view, item.origin)
        code = code_lines(woven.text.data)
        lines = tuple(n for n, key in enumerate(woven.keys, 1) if writers.get(key) is item and n in code)
        if not change:
            yield Span(path, lines)
            continue
        if not _is_comments(path, change, woven):
            removes = any(not splice.lines for splice in diff_lines(change.removed_lines, change.added_lines))
            gap = bisect_left(woven.keys, (*change.added, *change.removed)[0]) + 1
            yield Span(path, lines, gap if removes or not lines else 0)


def _is_comments(path: str, change: Change, woven: WovenText) -> bool:
    if not only_comments_differ(path, b"".join(change.removed_lines), b"".join(change.added_lines)):
        return False
    # What looks like one may lie in a string, or take in the next line.
    lines = dict(zip(woven.keys, split_lines(woven.text.data), strict=True))
    if not all(lines.pop(it, None) for it in change.added):
        return True  # a later hunk has rewritten it
    lines.update(zip(change.removed, change.removed_lines, strict=True))
    return only_comments_differ(path, b"".join(lines[it] for it in sorted(lines)), woven.text.data)


def _writers(plan: Plan, view: View, origin: FileOrigin) -> dict[Key, PlacedHunk | None]:
    """The hunk that last changed each line. As in `git blame`, to repeat a line is not to change it."""
    writers: dict[Key, PlacedHunk | None] = {}
    if (content := view.last_content(origin)) and isinstance(content.hunk, Content):
        before = plan.view(plan.patches[content.patch].requires).get(content.hunk.file)
        matches = _matches(split_lines(before.data if before else b""), split_lines(content.hunk.data))
        writers = {(number,): content for number, old in enumerate(matches) if old is None}
    for item in view.edits(origin):
        if change := item.change:
            matches = _matches(change.removed_lines, change.added_lines)
            for key, old in zip(change.added, matches, strict=True):
                writers[key] = item if old is None else writers.get(change.removed[old])
    return writers


def _matches(old: Sequence[bytes], new: Sequence[bytes]) -> list[int | None]:
    """For each new line, the index of the old one that it repeats."""
    matches: list[int | None] = []
    done = 0
    for splice in diff_lines(old, new):
        matches += [*range(done, splice.start), *[None] * len(splice.lines)]
        done = splice.end
    return [*matches, *range(done, len(old))]


def _lines_by_key(whole: View, origin: FileOrigin, part: View) -> dict[Key, SourceLine]:
    """Where the lines of a smaller view are, once every patch is applied."""
    path = whole.path_of(origin)
    if not path or whole.last_content(origin) is not part.last_content(origin):
        return {}
    return {key: SourceLine(path, number) for number, key in enumerate(whole.woven(origin).keys, 1)}
