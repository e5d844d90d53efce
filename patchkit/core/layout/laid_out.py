"""Files in upstream's terms, as the tree holds them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from posixpath import dirname

from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import Changes, File, Overlay, Snapshot, all_folders
from patchkit.core.layout.links import follow, links_in
from patchkit.core.layout.rules import Layout, Rewrite, inside, is_rewritable
from patchkit.core.planning.view import View

_MOST_KEPT = 32 << 20  # bytes of rewritten files, which `apply` reads once to compare and once to write


class LaidOut(Snapshot):
    def __init__(self, layout: Layout, files: Snapshot) -> None:
        self.layout, self.files = layout, _uncached(files)
        self._made: dict[str, File] = {}
        self._room = _MOST_KEPT

    @cached_property
    def bound(self) -> Layout:
        return self.layout if self.layout.is_bound else self.layout.bound(self.files)

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """By target. More than one is a collision."""
        found = defaultdict(list)
        for source in sorted(self.files):
            for target in self.layout.targets(source):
                found[target].append(source)
        return dict(found)

    @cached_property
    def folders(self) -> set[str]:
        """Those of upstream that the tree takes a file from."""
        return {dirname(sources[0]) for sources in self.sources.values()}

    def source_of(self, target: str) -> str:
        return self.sources[target][0]

    def __getitem__(self, path: str) -> File:
        if path in self._made:
            return self._made[path]
        file = self.files[self.source_of(path)]
        if self.layout.rewrites_of(path) and is_rewritable(file):
            data = self.bound.rewritten(path, file.data)
            file = file if data == file.data else File(data, file.mode)
            self._room -= len(data)
            if self._room > 0:
                self._made[path] = file
        return file

    def __contains__(self, path: object) -> bool:
        return path in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def matched_by(self, rewrite: Rewrite) -> Iterator[str]:
        """The files that have its `old` when it is its turn."""
        rule = self.bound.rewrites[self.layout.rewrites.index(rewrite)]
        for target in (it for it in self if any(rule is other for other in self.bound.rewrites_of(it))):
            file = self.files[self.source_of(target)]
            if is_rewritable(file) and rule.is_in(self.bound.rewritten(target, file.data, until=rule)):
                yield target

    def made_from(self, sources: Iterable[str]) -> set[str]:
        """Their own places, and the files that a rewrite puts their text into."""
        sources = set(sources)
        rewrites = (it for it in self.layout.rewrites if it.new_from in sources)
        return self.layout.all_targets(sources).union(*map(self.matched_by, rewrites))

    def check(self) -> LaidOut:
        if problems := self.problems():
            raise Finding(problems)
        return self

    def problems(self) -> list[Problem]:
        return [*self._collisions(), *self._stray_links(), *self._not_inlined()]

    def _not_inlined(self) -> Iterator[Problem]:
        for rewrite in (it for it in self.layout.rewrites if it.new_from):
            file = self.files.get(rewrite.new_from)
            if not (file and is_rewritable(file)) and (target := next(self.matched_by(rewrite), "")):
                fault = "is a symlink or a binary file" if file else "is no file of the patched upstream"
                message = f"{target} takes the text of {rewrite.new_from}, which {fault}"
                yield Problem(message, rewrite.place, "correct `new_from`", kind="rewrite")

    def _collisions(self) -> list[Problem]:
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

    def _stray_links(self) -> Iterator[Problem]:
        """A link is placed as it is, so a new place may change where it leads."""
        theirs = links_in(self.files)
        placed = {target: source for source in sorted(theirs) for target in self.layout.targets(source)}
        links = {target: theirs[source] for target, source in placed.items()}
        hint = "name it in `ours` or `exclude` it, or place what it leads to where it now looks"
        for target, source in placed.items():
            end, meant = follow(target, links), follow(source, theirs)
            if fault := "leads out of the tree" if end is None else meant and self._astray(end, meant):
                message = f"the link {target} -> {links[target]} {fault}"
                yield Problem(message, self.layout.place, hint, kind="link")

    def _astray(self, end: str, meant: str) -> str:
        """How the tree's file or folder `end` fails to be upstream's `meant`, if it does."""
        layout = self.layout
        if not layout.entries or layout.is_ours(end):
            return ""
        behind = [meant] if meant in self.files else [it for it in self.files if inside(meant, it)]
        places = {it: end + it.removeprefix(meant) for it in behind}
        found = {it for it, at in places.items() if at in layout.targets(it) or layout.is_ours(at)}
        if any(layout.targets(it) or at in self for it, at in places.items() if it not in found):
            return f"no longer leads to upstream's {meant}"
        return (
            f"leads nowhere, as nothing places {meant}"
            if not found and any(map(layout.lacks, behind))
            else ""
        )


def _uncached(files: Snapshot) -> Snapshot:
    """A view keeps each file that is read from it, and the rewrites may read them all."""
    if type(files) is Overlay:
        return Overlay(_uncached(files.base), files.changes)
    if isinstance(files, View):
        return Overlay(files.base.files, {path: files.get(path) for path in files.touched})
    return files


def lay_out(layout: Layout, files: Snapshot) -> Snapshot:
    return files if layout.is_plain else LaidOut(layout, files)


def lay_out_changes(layout: Layout, before: Snapshot, changes: Changes) -> Changes:
    if layout.is_plain:
        return {path: changes[path] for path in sorted(changes)}
    after = LaidOut(layout, Overlay(before, changes))
    return {path: after.get(path) for path in sorted(after.made_from(changes))}
