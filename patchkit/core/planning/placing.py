"""Finding where each hunk of one patch goes, in upstream plus the patches that it requires."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from zlib import crc32

from patchkit.core.errors import Problem
from patchkit.core.files import File, Mode, parent_folders, path_error
from patchkit.core.linediff import equivalent_splices
from patchkit.core.messages import did_you_mean
from patchkit.core.model import Chmod, Content, Delete, Edit, Hunk, Patch, Rename, Symlink
from patchkit.core.planning.anchors import CRLF, LF, occurrences, splice_of
from patchkit.core.planning.view import FileOrigin, PlacedHunk, View, by_file
from patchkit.core.planning.weave import InsertionOrder, WovenText, moved_behind

_COUNTED = 100


class _PlacementError(Exception):
    def __init__(self, kind: str, message: str, hint: str = "", detail: str = "") -> None:
        self.kind, self.message, self.hint, self.detail = kind, message, hint, detail


def place(
    patch: Patch, chain_length: int, view: View, ahead: Iterable[PlacedHunk] = ()
) -> tuple[list[PlacedHunk], list[tuple[Hunk, Problem]]]:
    """`ahead` has the hunks, out of the patch's sight, that its insertions must follow at a shared point."""
    placer = _Placer(patch, chain_length, view, ahead)
    placed, failed = [], []
    # Whole files first, so that a mode given in the same patch falls on the new file.
    for hunk in sorted(patch.hunks, key=lambda hunk: not isinstance(hunk, Content)):
        try:
            placed.append(placer.place(hunk))
        except _PlacementError as error:
            where = hunk.place or patch.place
            problem = Problem(error.message, where, error.hint, error.detail, error.kind, (patch.name,))
            failed.append((hunk, problem))
    return placed, failed


class _Placer:
    def __init__(self, patch: Patch, chain_length: int, view: View, ahead: Iterable[PlacedHunk]) -> None:
        self.name, self.rank, self.view = patch.name, -chain_length, view
        self.ahead = by_file(item for item in ahead if item.inserted)
        self.edits_in = Counter(hunk.file for hunk in patch.hunks)
        self.vacated = {hunk.file for hunk in patch.hunks if isinstance(hunk, Delete | Rename)}
        self.written = {hunk.file for hunk in patch.hunks if type(hunk) is Content}
        self.renamed_from = {hunk.to: hunk.file for hunk in patch.hunks if isinstance(hunk, Rename)}

    def place(self, hunk: Hunk) -> PlacedHunk:
        for path in hunk.paths:
            if fault := path_error(path):
                raise _PlacementError("path", f"the path {path!r} {fault}")
        origin = self.view.origin_at(hunk.file)
        is_free = origin is None or hunk.file in self.vacated
        if isinstance(hunk, Symlink) or (isinstance(hunk, Content) and not hunk.was and is_free):
            self._require_free(hunk.file)
            return PlacedHunk(self.name, hunk, FileOrigin(hunk.file, self.name), creates=True)
        if isinstance(hunk, Chmod) and origin is None and hunk.file in self.written:
            return PlacedHunk(self.name, hunk, FileOrigin(hunk.file, self.name))
        if origin is None:
            raise self._missing(hunk.file)
        if self.view.mode_of(origin) is Mode.SYMLINK and not isinstance(hunk, Delete):
            raise _PlacementError("path", f"{hunk.file} is a symlink", "patch the file that it points to")
        if isinstance(hunk, Edit):
            return self._edit(hunk, origin)
        if isinstance(hunk, Rename):
            self._require_free(hunk.to)
        elif isinstance(hunk, Content | Delete):
            self._require_known(hunk, origin)
        return PlacedHunk(self.name, hunk, origin)

    def _edit(self, edit: Edit, origin: FileOrigin) -> PlacedHunk:
        woven = self.view.woven(origin)
        searched = woven.text.searched_by(edit)
        splice = splice_of(edit, woven.text)
        if splice is None:
            raise _anchor_error(edit, searched)
        repeat = None
        if splice.lines and splice.start == splice.end:
            can_slide = woven.between(max(splice.start - 1, 0), splice.start) == [splice.lines[-1]]
            topmost = next(equivalent_splices(woven.lines, splice, 0, 0)) if can_slide else splice
            repeat = woven.key(topmost.start - 1), topmost.lines
        anchor_at = searched.find(edit.anchor) if self.edits_in[edit.file] > 1 else 0
        order = InsertionOrder(self.rank, self.name, anchor_at, crc32(b"".join(splice.lines)))
        content = self.view.last_content(origin)
        text_of = content.patch if content else ""
        placed = PlacedHunk(self.name, edit, origin, splice, woven.change(splice, order), repeat, text_of)
        return self._moved_for_after(placed, woven) if origin in self.ahead and placed.inserted else placed

    def _moved_for_after(self, item: PlacedHunk, woven: WovenText) -> PlacedHunk:
        """An insertion moves only as far as `after` demands, and never past a line that its patch sees."""
        assert item.splice and item.change
        above, below = woven.key(item.splice.start - 1), woven.key(item.splice.start)
        later = [
            other
            for other in self.ahead[item.origin]
            if other.text_of == item.text_of and other.inserted > item.inserted
            if other.inserted < below or other.inserted[:-1] == above
        ]
        if not later:
            return item
        last = max(later, key=lambda other: other.inserted)
        change = moved_behind(item.change, last.inserted)
        if change.added[-1] < below:
            return replace(item, change=change)
        seen = self.view.writers(item.origin)[below].patch
        raise _PlacementError(
            "order",
            f"{self.name} is after {last.patch}, but in {item.hunk.file} it inserts above lines of {seen}, "
            f"which go before those of {last.patch}",
            f'give {seen} after = ["{last.patch}"] too, or anchor the hunk below its lines',
        )

    def _require_known(self, hunk: Content | Delete, origin: FileOrigin) -> None:
        """Replacing or deleting a file must not throw away something that the author never saw."""
        if origin.patch and not hunk.was:
            return
        seen = self.view.file(origin)
        upstream = seen if origin.patch else self.view.base.file(origin.path)
        as_checked_out = File(upstream.data.replace(CRLF, LF))
        if hunk.was in (file.sha256 for file in (upstream, seen, as_checked_out)):
            return
        verb = "deletes" if isinstance(hunk, Delete) else "replaces"
        cause = "is not the file that `was` names" if hunk.was else "exists, and the hunk has no `was`"
        hint = f'if it is right that the hunk {verb} the file as it is now, set was = "{upstream.sha256}"'
        raise _PlacementError("was", f"{hunk.file} {cause}", hint)

    def _require_free(self, path: str) -> None:
        view = self.view
        rivals = [path, *parent_folders(path)]
        if path in view.base.folders:
            rivals += [other for other in view.base.files if other.startswith(f"{path}/")]
        rivals += [other for other in view.touched if other.startswith(f"{path}/")]
        for rival in rivals:
            if rival not in self.vacated and (origin := view.origin_at(rival)):
                kind = "symlink" if view.mode_of(origin) is Mode.SYMLINK else "file"
                raise _PlacementError("path", f"cannot make {path}: the {kind} {rival} is in the way")

    def _missing(self, path: str) -> _PlacementError:
        hint = "a patch's own hunks do not see each other: "
        if path in self.renamed_from:
            hint += f"name the file {self.renamed_from[path]}"
        elif path in self.written:
            hint += "put the change into the new file itself, and give a new file no `was`"
        else:
            name = path.rpartition("/")[2].lower()
            files = self.view.base.files
            same_name = [other for other in files if other.lower().endswith(name)]
            neighbours = (other for other in files if other.startswith(path.rpartition("/")[0]))
            hint = did_you_mean(path, same_name or islice(neighbours, 2000))
        hint = hint or "if another patch adds it, put that patch in `requires`"
        return _PlacementError("missing-file", f"there is no file {path}", hint)


def _anchor_error(edit: Edit, text: bytes) -> _PlacementError:
    from patchkit.core.planning.diagnostics import show_matches, show_nearest

    times = sum(1 for _ in islice(occurrences(text, edit.anchor), _COUNTED))
    if times:
        often = f"{times} or more" if times == _COUNTED else times
        return _PlacementError(
            "anchor",
            f"anchor occurs {often} times in {edit.file}; it must occur once",
            "add a neighbouring line to both `anchor` and `replace`",
            show_matches(edit.file, text, edit.anchor),
        )
    return _PlacementError(
        "anchor",
        f"anchor not found in {edit.file}",
        "correct the anchor; to follow a new upstream, run `patchkit bump --to SPEC` from the old pin",
        show_nearest(edit.file, text, edit.anchor),
    )
