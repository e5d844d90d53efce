"""Edits of the tree, put in upstream's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from posixpath import dirname

from patchkit.core.errors import Finding, Place, Problem
from patchkit.core.files import Changes, File, Overlay, Snapshot, all_folders, parent_folders, split_lines
from patchkit.core.layout.laid_out import LaidOut, is_rewritable
from patchkit.core.layout.rules import Layout, Rewrite
from patchkit.core.layout.unrewrite import NoWayBack, unrewrite
from patchkit.core.messages import printable
from patchkit.core.planning.anchors import LF
from patchkit.core.renames import find_renames

_BY_HAND = "write this change as a hunk, or `patchkit import` it as a diff against upstream"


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
        self.layout, self.files, self.tree = layout, files, LaidOut(layout, files)
        self._known = File(LF.join(known))
        self._text_before = cache(self._join_texts)

    def changes(self, edits: Changes, renames: Mapping[str, str] | None = None) -> dict[str, File | None]:
        """The changes that come out as exactly these edits."""
        renames = find_renames(self.tree, edits) if renames is None else renames
        changes: dict[str, File | None] = {}
        problems: list[Problem] = []
        for path, file in sorted(edits.items()):
            if file == self.tree.get(path):
                continue
            try:
                changes[self.source_of(path)] = file and self._file(path, file, renames.get(path, path))
            except Finding as finding:
                problems += finding.problems
        if problems := problems or self._side_effects(edits, changes):
            raise Finding(problems)
        return changes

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
        named = [it for it in sources if it in froms]
        sources = named or [it for it in sources if dirname(it) in folders] or sources
        if len(sources) == 1:
            return sources[0]
        hint = "give it a [[layout]] of its own, whose `from` is its path upstream; or name it in `ours`"
        if not sources:
            raise _refusal("no [[layout]] places a file here", place, hint)
        message = f"the way back is ambiguous: this new file could be {' or '.join(sources)}"
        raise _refusal(message, place, hint, kind="ambiguous")

    def _file(self, path: str, edited: File, old_path: str) -> File:
        if not is_rewritable(edited):
            return edited
        old = self.files[self.tree.source_of(old_path)] if old_path in self.tree else None
        base, data = old if old and is_rewritable(old) else File(b""), edited.data
        for rewrite in reversed(self.layout.rewrites_of(path)):
            before = self.layout.rewritten(path, base.data, until=rewrite)
            try:
                data = unrewrite(rewrite, before, data, partial(self._text_before, rewrite, path))
            except NoWayBack as error:
                quoted = printable(b"".join(split_lines(data)[error.line - 1 : error.line])).rstrip()
                place = self._locate(path, error.line)
                if not error.is_ambiguous:
                    hint = "write it as the rest of the tree does"
                    raise _refusal(error.message, place, hint, quoted) from None
                message = f"the way back is ambiguous: {error.message}"
                raise _refusal(message, place, _BY_HAND, quoted, "ambiguous") from None
        return File(data, edited.mode)

    def _join_texts(self, rewrite: Rewrite, path: str) -> bytes:
        return LF.join(
            [*self.tree.texts_before(rewrite), self.layout.rewritten(path, self._known.data, rewrite)]
        )

    def _side_effects(self, edits: Changes, changes: Changes) -> list[Problem]:
        """A file that is placed twice cannot change in one place alone."""
        wanted, made = Overlay(self.tree, edits), LaidOut(self.layout, Overlay(self.files, changes))
        return made.problems() or [
            Problem(
                f"the way back is ambiguous: {source} is placed at {' and '.join(targets)}, which now differ",
                self._locate(targets[0], 0),
                "make the same edit in each",
                kind="ambiguous",
            )
            for source, targets in zip(changes, map(self.layout.targets, changes), strict=True)
            if any(made.get(path) != wanted.get(path) for path in targets)
        ]


def _refusal(message: str, place: Place, hint: str, detail: str = "", kind: str = "layout") -> Finding:
    return Finding([Problem(message, place, hint, detail, kind)])
