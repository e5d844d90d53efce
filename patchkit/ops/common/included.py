"""`import --include`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from patchkit.core.errors import BadInput, Problem
from patchkit.core.ignore import matched_by, pattern_error, takes_nothing_back
from patchkit.core.messages import count
from patchkit.formats.diff_model import FileDiff
from patchkit.formats.diff_paths import guess_level, stripped
from patchkit.formats.patch_reader import ParsedPatch
from patchkit.ops.common.arguments import UsageError
from patchkit.ops.common.editing import first_few


class Included:
    """Ask it `path in included`. With no pattern it has every path."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        for pattern in patterns:
            if fault := pattern_error(pattern):
                raise UsageError(f"--include {pattern!r} {fault}.")
        self._patterns = patterns
        self._others: list[str] = []

    def __contains__(self, path: object) -> bool:
        return not self._patterns or str(path) in matched_by(self._patterns)

    def diffs(self, diffs: Sequence[ParsedPatch], tree: Collection[str]) -> list[ParsedPatch]:
        """Those that have a file left."""
        kept, paths = [], set[str]()
        for item in diffs:
            level = guess_level(item.files, tree) if item.level is None else item.level
            paths.update(path for file in item.files for path in _paths(file, level))
            if files := [it for it in item.files if any(path in self for path in _paths(it, level))]:
                kept.append(replace(item, files=tuple(files), level=level))
        self.require_matches(paths)
        for item in kept:
            self._refuse_crossing(item)
        return kept

    def _refuse_crossing(self, item: ParsedPatch) -> None:
        """A diff lacks the lines of a file that it moves, so it cannot be taken by half."""
        for file in (it for it in item.files if it.renames or it.copies):
            both = {stripped(it, item.level or 0) for it in (file.old, file.new)}
            if other := both.intersection(self._others):
                message = f"this diff renames or copies between {min(other)} and a file of --include"
                raise BadInput(message, file.place, "include both, or import the commits with --fork")

    def require_matches(self, changed: Collection[str]) -> None:
        """Or a typo would leave a change out."""
        self._others = sorted(path for path in changed if path not in self)
        listed = "\n".join(first_few(sorted(changed)))
        for number, pattern in enumerate(self._patterns):
            if pattern.startswith("!") and takes_nothing_back(self._patterns, number, changed):
                hint = "match files, not folders, on both sides of `!`: `src/*`, not `src/`"
                raise BadInput(f"--include {pattern!r} takes nothing back", hint=hint)
            if not any(path in matched_by((pattern.removeprefix("!"),)) for path in changed):
                raise BadInput(f"--include {pattern!r} matches none of the changed files", detail=listed)
        if self._patterns and len(self._others) == len(changed):
            raise BadInput("--include leaves out all of the changed files", detail=listed)

    def left_out(self) -> Iterator[Problem]:
        if self._others:
            message = f"left out the changes to {count(len(self._others), 'file')} outside --include"
            yield Problem(message, detail="\n".join(first_few(self._others)), kind="left-out")


def _paths(file: FileDiff, level: int) -> set[str]:
    written = (
        [file.new] if file.creates or file.copies else [file.old] if file.deletes else [file.old, file.new]
    )
    return {stripped(path, level) for path in written} - {""}
