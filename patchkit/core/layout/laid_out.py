"""Files in upstream's terms, as the tree holds them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import Changes, File, Mode, Overlay, Snapshot, all_folders, split_lines
from patchkit.core.layout.rules import Layout, LayoutEntry, Rewrite
from patchkit.core.linediff import diff_lines
from patchkit.core.messages import count, printable
from patchkit.core.model import Content, Edit, Hunk, Patch, Rename


def is_rewritable(file: File) -> bool:
    return file.mode is not Mode.SYMLINK and not file.is_binary


class LaidOut(Snapshot):
    def __init__(self, layout: Layout, files: Snapshot) -> None:
        self.layout, self.files = layout, files
        self._made: dict[str, File] = {}

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """By target. More than one is a collision."""
        found = defaultdict(list)
        for source in sorted(self.files):
            for target in self.layout.targets(source):
                found[target].append(source)
        return dict(found)

    def source_of(self, target: str) -> str:
        return self.sources[target][0]

    def __getitem__(self, path: str) -> File:
        if path in self._made:
            return self._made[path]
        file = self.files[self.source_of(path)]
        if self.layout.rewrites_of(path) and is_rewritable(file):
            data = self.text_before(None, path, file)
            file = self._made[path] = file if data == file.data else File(data, file.mode)
        return file

    def __contains__(self, path: object) -> bool:
        return path in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def text_before(self, rewrite: Rewrite | None, target: str, file: File) -> bytes:
        """The file's text when it is this rewrite's turn, or after the last."""
        data = file.data
        for earlier in self.layout.rewrites_of(target):
            if earlier is rewrite:
                break
            data = earlier.apply(data)
        return data

    def texts_before(self, rewrite: Rewrite) -> Iterator[bytes]:
        """All that this rewrite works on."""
        for target in (it for it in self if any(rewrite is rule for rule in self.layout.rewrites_of(it))):
            if is_rewritable(file := self.files[self.source_of(target)]):
                yield self.text_before(rewrite, target, file)

    def check(self) -> LaidOut:
        if problems := self.collisions():
            raise Finding(problems)
        return self

    def collisions(self) -> list[Problem]:
        if not self.layout.entries:
            return []
        pairs = [(path, *sources[:2]) for path, sources in self.sources.items() if len(sources) > 1]
        for folder in sorted(all_folders(self) & self.sources.keys()):
            inside = next(path for path in self if path.startswith(f"{folder}/"))
            pairs.append((folder, self.source_of(folder), self.source_of(inside)))
        hint = "`exclude` one of them, or give it another `to`"
        return [
            Problem(
                f"{first} and {second} both need the path {path} in the tree",
                self._place_of(second, path),
                hint,
                kind="layout",
            )
            for path, first, second in pairs
        ]

    def _place_of(self, source: str, path: str) -> Place | None:
        return next(it.place for it in self.layout.entries if f"{it.target(source)}/".startswith(f"{path}/"))

    def unmatched(self, stock: Snapshot, parked: Sequence[Patch]) -> list[Problem]:
        """The entries and rewrites that do nothing, which is how a typo or a change in upstream shows.

        A rule may be for what a patch adds, or for what one removes, so a match in `stock` counts too.
        So does one in what a `parked` patch adds, since that is to come back.
        """
        trees = self, LaidOut(self.layout, stock), LaidOut(self.layout, _added_text(parked))
        made = [hunk.new_path for patch in parked for hunk in patch.hunks if _makes_path(hunk)]
        entries = (
            it for it in self.layout.entries if not any(map(it.target, chain(self.files, stock, made)))
        )
        return [*map(self._places_nothing, entries)] + [
            Problem(
                f"the rewrite of {printable(it.old)!r} matches nothing",
                it.place,
                "`old` is literal text, and `files` are paths in the tree; correct the entry or remove it",
                kind="rewrite",
            )
            for it in self.layout.rewrites
            if not any(it.spelled_for(text).old in text for tree in trees for text in tree.texts_before(it))
        ]

    def _places_nothing(self, entry: LayoutEntry) -> Problem:
        found = sum(map(bool, map(LayoutEntry(entry.source, "").target, self.files)))
        cause = f"upstream has no {entry.source}"
        if found:
            cause = f"its patterns take none of the {count(found, 'file')} in {entry.source or 'upstream'}"
        hint = "patterns start at `from`; correct the entry or remove it" if found else "correct `from`"
        return Problem(f"this [[layout]] places nothing: {cause}", entry.place, hint, kind="layout")


def _makes_path(hunk: Hunk) -> bool:
    return isinstance(hunk, Rename) or (isinstance(hunk, Content) and not hunk.was)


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


def lay_out(layout: Layout, files: Snapshot) -> Snapshot:
    return files if layout.is_plain else LaidOut(layout, files)


def lay_out_changes(layout: Layout, before: Snapshot, changes: Changes) -> Changes:
    after = lay_out(layout, Overlay(before, changes))
    return {path: after.get(path) for path in sorted(layout.all_targets(changes))}
