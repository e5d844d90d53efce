"""Rules that match nothing, which is how a typo or a change in upstream shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from posixpath import basename
from typing import NamedTuple

from patchkit.core.errors import Place, Problem
from patchkit.core.files import File, Snapshot, split_lines
from patchkit.core.ignore import matched_by, takes_nothing_back
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.rules import Layout, LayoutEntry, inside
from patchkit.core.linediff import diff_lines
from patchkit.core.messages import count, printable
from patchkit.core.model import Content, Edit, Hunk, Patch, Rename
from patchkit.core.planning.plan import Plan

_HINTS = {
    "include": "patterns start at `from`",
    "exclude": "patterns start at `from`",
    "files": "these are paths in the tree",
    "ours": "these are paths in the tree",
}


class Pattern(NamedTuple):
    key: str
    text: str
    place: Place | None
    is_overruled: bool = False  # a `!` whose files the list takes all the same

    @property
    def is_file_type(self) -> bool:
        """Such as *.c, which a list may have just in case. Any other pattern names something."""
        parts = self.text.removeprefix("!").strip("/").split("/")
        return all(part.startswith("*") for part in parts) and {*self.text}.isdisjoint("{,| ")

    def problem(self, fault: str = "matches nothing") -> Problem:
        hint = f"{_HINTS[self.key]}; correct it or remove it"
        if self.is_overruled:
            fault, hint = (
                "takes nothing back",
                "match files, not folders, on both sides of `!`: `gpu/*`, not `gpu/`",
            )
        kind = "rewrite" if self.key == "files" else "layout"
        return Problem(f"the pattern {self.text!r} of `{self.key}` {fault}", self.place, hint, kind=kind)


def unmatched_rules(layout: Layout, plan: Plan) -> list[Problem]:
    """A rule may be for what a patch adds, even a parked one, or for what one removes. Each counts."""
    if not (layout.entries or layout.rewrites):
        return []
    sources = _sources(plan)
    trees = [LaidOut(layout, it) for it in (plan.view(), plan.upstream, _added_text(_parked(plan)))]
    entries = [it for it in layout.entries if not any(map(it.target, sources))]
    rewrites = [it for it in layout.rewrites if not any(any(tree.matched_by(it)) for tree in trees)]
    hint = "`old` is literal text, and `files` are paths in the tree; correct the entry or remove it"
    problems = [_places_nothing(it, sources) for it in entries] + [
        Problem(f"the rewrite of {printable(it.old)!r} matches nothing", it.place, hint, kind="rewrite")
        for it in rewrites
    ]
    named = {it.place for it in problems}
    patterns = unmatched_patterns(layout, plan, with_file_types=False)
    return problems + [it.problem() for it in patterns if it.place not in named]


def unmatched_patterns(layout: Layout, plan: Plan, with_file_types: bool = True) -> Iterator[Pattern]:
    unmatched = partial(_unmatched, with_file_types=with_file_types)
    sources = _sources(plan)
    for entry in (it for it in layout.entries if it.include or it.exclude):
        paths = {basename(it) if it == entry.source else inside(entry.source, it) for it in sources} - {""}
        yield from unmatched("include", entry.include, entry.place, paths)
        yield from unmatched("exclude", entry.exclude, entry.place, paths)
    targets = layout.all_targets(sources)
    for rewrite in layout.rewrites:
        yield from unmatched("files", rewrite.files, rewrite.place, targets)


def unmatched_ours(layout: Layout, plan: Plan, on_disk: Iterable[str]) -> list[Pattern]:
    """A pattern of `ours` matches a file in the tree, or one of upstream's that it keeps out."""
    if not layout.ours:
        return []
    paths = {*on_disk, *Layout(layout.entries).all_targets(_sources(plan))}
    return [*_unmatched("ours", layout.ours, layout.place, paths)]


def _unmatched(
    key: str, texts: tuple[str, ...], place: Place | None, paths: set[str], with_file_types: bool = True
) -> Iterator[Pattern]:
    for number, text in enumerate(texts):
        pattern = Pattern(key, text, place)
        if text.startswith("!") and takes_nothing_back(texts, number, paths):
            yield pattern._replace(is_overruled=True)
        elif (with_file_types or not pattern.is_file_type) and not _matches(pattern, paths):
            yield pattern


def _matches(pattern: Pattern, paths: set[str]) -> bool:
    text = pattern.text.removeprefix("!")
    return text.removeprefix("/") in paths or any(map(matched_by((text,)).__contains__, paths))


def _parked(plan: Plan) -> list[Patch]:
    return [patch for patch in plan.patches.values() if patch.parked]


def _sources(plan: Plan) -> set[str]:
    made = (hunk.new_path for patch in _parked(plan) for hunk in patch.hunks if _makes_path(hunk))
    return {*plan.upstream, *plan.view().touched, *made}


def _makes_path(hunk: Hunk) -> bool:
    return isinstance(hunk, Rename) or (isinstance(hunk, Content) and not hunk.was)


def _places_nothing(entry: LayoutEntry, sources: Collection[str]) -> Problem:
    found = sum(map(bool, map(LayoutEntry(entry.source, "").target, sources)))
    cause = f"upstream has no {entry.source}"
    if found:
        cause = f"its patterns take none of the {count(found, 'file')} in {entry.source or 'upstream'}"
    hint = "patterns start at `from`; correct the entry or remove it" if found else "correct `from`"
    return Problem(f"this [[layout]] places nothing: {cause}", entry.place, hint, kind="layout")


def _added_text(patches: Sequence[Patch]) -> Snapshot:
    """By path. An anchor's lines are left out, as they are those of another upstream."""
    texts: dict[str, bytes] = defaultdict(bytes)
    for patch in patches:
        renamed = {hunk.file: hunk.to for hunk in patch.hunks if isinstance(hunk, Rename)}
        for hunk in patch.hunks:
            path = renamed.get(hunk.file, hunk.file)
            if isinstance(hunk, Edit):
                splices = diff_lines(split_lines(hunk.anchor), split_lines(hunk.replace))
                texts[path] += b"".join(line for splice in splices for line in splice.lines)
            elif isinstance(hunk, Content):
                texts[path] += hunk.data
    return {path: File(data) for path, data in texts.items()}
