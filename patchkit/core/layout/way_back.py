"""Edits of the tree, put in upstream's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from itertools import chain
from posixpath import dirname, splitext

from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import Changes, File, Overlay, Snapshot, all_folders, parent_folders, split_lines
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.rules import Layout, Rewrite, is_rewritable
from patchkit.core.layout.unrewrite import NoWayBack, made_whole, unrewrite, words_with
from patchkit.core.linediff import diff_lines, distance
from patchkit.core.messages import printable
from patchkit.core.planning.anchors import LF
from patchkit.core.renames import find_renames

_MOST_TRIES = 500  # dead ends in one file


class WayBack:
    """`files` are what the edited tree was laid out from. `known` are more texts in upstream's terms.

    `locate` says where the user finds a path and a line of the edited tree.
    """

    def __init__(
        self,
        layout: Layout,
        files: Snapshot,
        locate: Callable[[str, int], Place],
        known: Iterable[bytes] = (),
    ) -> None:
        self._locate = locate
        self.files, self.tree = files, LaidOut(layout, files)
        self.layout = self.tree.bound
        self._known = File(LF.join(known))

    def changes(self, edits: Changes, renames: Mapping[str, str] | None = None) -> dict[str, File | None]:
        """The changes that come out as exactly these edits."""
        renames = find_renames(self.tree, edits) if renames is None else renames
        changes: dict[str, File | None] = {}
        problems: list[Problem] = []
        inlined, ahead = self.layout.all_targets(self.layout.inlined), self
        for path in sorted(edits, key=lambda it: (it not in inlined, it)):
            if (file := edits[path]) == self.tree.get(path):
                continue
            try:
                source, old_path = self.source_of(path), renames.get(path, path)
                way = self._nearer(ahead, old_path, file) if file else self
                changes[source] = file and way._file(path, file, old_path)
            except Finding as finding:
                problems += finding.problems
            if path in inlined:
                files = Overlay(self.files, dict(changes))
                ahead = WayBack(self.layout.bound(files), files, self._locate, [self._known.data])
        if problems := problems or self._side_effects(edits, changes):
            raise Finding(problems)
        return {source: file for source, file in changes.items() if file != self.files.get(source)}

    def _nearer(self, ahead: WayBack, path: str, edited: File) -> WayBack:
        """`ahead` has the edits of the inlined files, which their copies in this one may have too."""
        if ahead is self or path not in self.tree or path not in ahead.tree:
            return self
        lines = split_lines(edited.data)
        return min(self, ahead, key=lambda it: distance(split_lines(it.tree[path].data), lines))

    def source_of(self, path: str) -> str:
        if path in self.tree:
            return self.tree.source_of(path)
        place = self._locate(path, 0)
        if self.layout.is_ours(path):
            raise _refusal("`ours` names this file, so no patch can make it", place, "leave it out")
        folders = all_folders(self.files) | {""}
        froms = {entry.source for entry in self.layout.entries}
        # Only upstream says whether a `from` is a file or a folder.
        sources = [
            it
            for it in self.layout.sources(path)
            if it not in froms & folders
            and not any(top in self.files for top in froms & {*parent_folders(it)})
        ]
        if not sources:
            hint = "give it a [[layout]] of its own, whose `from` is its path upstream; or name it in `ours`"
            raise _refusal("no [[layout]] places a file here", place, hint)

        def likelihood(source: str) -> tuple[int, ...]:
            is_free = source not in folders and not any(it in self.files for it in parent_folders(source))
            folder, extension = dirname(source), splitext(source)[1]
            alike = sum(dirname(it) == folder and it.endswith(extension) for it in self.files)
            return is_free, -len(self.layout.targets(source)), source in froms, folder in folders, alike

        return max(sources, key=likelihood) if sources[1:] else sources[0]

    def _file(self, path: str, edited: File, old_path: str) -> File:
        if not is_rewritable(edited):
            return edited
        old = self.files[self.tree.source_of(old_path)] if old_path in self.tree else None
        base = old.data if old and is_rewritable(old) else b""
        try:
            data = self._text(path, base, edited.data)
        except Finding as refusal:
            # An edit may make a match across its edge. Then the lines around it cannot stay as they were.
            try:
                data = self._text(path, b"", edited.data)
            except Finding:
                raise refusal from None
        self._require_still_inlined(path, base, data)
        return File(data, edited.mode)

    def _require_still_inlined(self, path: str, base: bytes, data: bytes) -> None:
        """An edited copy would stand in the patch, and no longer follow the file that it came from."""
        for rewrite in (it for it in self.layout.rewrites_of(path) if it.new_from):
            old, new = (self.layout.rewritten(path, it, until=rewrite) for it in (base, data))
            is_lost = len([*rewrite.matches(new)]) < len([*rewrite.matches(old)])
            if is_lost and any(it.lines for it in diff_lines(split_lines(old), split_lines(new))):
                own = self.layout.targets(rewrite.new_from)
                hint = f"make the edit in {own[0]}" if own else "`patchkit import` a diff of that file"
                message = f"this edits the text that a rewrite takes from {rewrite.new_from}"
                raise _refusal(message, self._locate(path, 0), hint)

    def _text(self, path: str, base: bytes, edited: bytes) -> bytes:
        """Undoes the rewrites from the last. Where that fails, a later one may have hidden its work."""
        rewrites, refusals = self.layout.rewrites_of(path), list[Finding]()
        left = [[edited]]  # trails, each with the text after the last rewrite, the last but one, and so on
        while left and len(refusals) < _MOST_TRIES:
            trail = left.pop()
            done, data = rewrites[: len(rewrites) + 1 - len(trail)], trail[-1]
            if not done:
                return data
            rewrite, before = done[-1], self.layout.rewritten(path, base, until=done[-1])
            try:
                left.append([*trail, unrewrite(done, before, data, partial(self._is_upstreams, rewrite))])
            except NoWayBack as error:
                for undone in range(1, len(trail)):
                    others = made_whole(rewrite, rewrites[-undone:], trail[undone])
                    left += [[*trail[:undone], it] for it in others][::-1]
                was, new = (repr(printable(it)) for it in rewrite[:2])
                message = f"the tree cannot hold {was} here, since it is rewritten to {new}"
                text = printable(b"".join(split_lines(data)[error.line - 1 : error.line])).rstrip()
                hint = "write it as the rest of the tree does"
                refusals.append(_refusal(message, self._locate(path, error.line), hint, text))
        raise refusals[0]

    def _is_upstreams(self, rewrite: Rewrite, word: bytes) -> bool:
        return word in self._words[rewrite]

    @cached_property
    def _words(self) -> dict[Rewrite, set[bytes]]:
        """The words that have a rewrite's `new` before its turn. Few do, and no file is kept."""
        found: dict[Rewrite, set[bytes]] = defaultdict(set)
        files = ((self.layout.rewrites_of(it), self.tree.files[self.tree.source_of(it)]) for it in self.tree)
        for rewrites, file in chain(files, [(self.layout.rewrites, self._known)]):
            data = file.data
            for rewrite in rewrites if is_rewritable(file) else ():
                spans = words_with(rewrite.spelled_for(data).new, data)
                found[rewrite].update(data[start:end] for start, end in spans)
                data = rewrite.apply(data)
        return found

    def _side_effects(self, edits: Changes, changes: Changes) -> list[Problem]:
        """A file that is placed twice cannot change in one place alone."""
        wanted, files = Overlay(self.tree, edits), Overlay(self.files, changes)
        made, earlier = LaidOut(self.layout.bound(files), files), LaidOut(self.layout, files)
        return made.problems() or [
            Problem(
                f"{source} is placed at {' and '.join(targets)}, which now differ",
                self._locate(targets[0], 0),
                "make the same edit in each",
                kind="ambiguous",
            )
            for source, targets in zip(changes, map(self.layout.targets, changes), strict=True)
            if any(wanted.get(path) not in (made.get(path), earlier.get(path)) for path in targets)
        ]


def _refusal(message: str, place: Place, hint: str, detail: str = "") -> Finding:
    return Finding([Problem(message, place, hint, detail, "layout")])
