"""Naming the upstream commit behind each hunk that stops a bump or is merged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

from patchkit.branches.clone import Clone
from patchkit.branches.upstream_history import CommitRange, Release, find_range, source_histories
from patchkit.core.carry.file_trial import carry_file
from patchkit.core.carry.results import HunkResult, PatchResult
from patchkit.core.errors import PatchkitError, Problem
from patchkit.core.messages import count
from patchkit.core.model import Hunk
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.tree.history import History, LogEntry


def upstream_commits(
    context: Context, results: Sequence[PatchResult], old: Release, new: Release, clone: Clone | None
) -> dict[HunkResult, LogEntry]:
    """A bump never fails for want of history."""
    hunks = {
        hunk: result.patch.name
        for result in results
        for hunk in (*result.stuck_hunks, *(it for it in result.hunks if it.is_merged))
    }
    if not hunks or not (clone or new.source.kind == "git"):
        return {}
    first_names = {(item.patch, item.hunk): item.origin.path for item in context.plan.placed()}
    files: dict[str, dict[HunkResult, str]] = {}
    for hunk, name in hunks.items():
        files.setdefault(first_names[name, hunk.hunk], {})[hunk] = name
    paths = {path: {path, *_paths(some)} for path, some in files.items()}
    try:
        with source_histories(new.source, clone, context.reporter.task) as histories:
            ranges, marker = _ranges(histories, old, new, paths), context.registry.marker.encode()
            searches = (_Search(it, context.plan, marker, path, files[path]) for path, it in ranges.items())
            found = {hunk: entry for search in searches for hunk, entry in search.causes()}
    except PatchkitError as error:
        message, detail = f"cannot read upstream's history: {error}", error.problems[0].detail
        context.reporter.warn([Problem(message, detail=detail, kind="history")])
        return {}
    if lacking := sorted(files.keys() - ranges.keys()):
        where = clone.folder if clone else new.source.location
        what = lacking[0] if len(lacking) == 1 else count(len(lacking), "file")
        message = f"{where} has no history of {what} from the old upstream to the new one"
        hint = "give --history a clone that has both; a shallow one needs `git fetch --unshallow`"
        context.reporter.warn([Problem(message, hint=hint, kind="history")])
    return found


def _ranges(
    histories: Iterable[History], old: Release, new: Release, paths: Mapping[str, set[str]]
) -> dict[str, CommitRange]:
    """One range for all files or, since a package may have altered some, one for each."""
    for history in histories:
        if shared := find_range(history, old, new, set().union(*paths.values())):
            return dict.fromkeys(paths, shared)
    return {path: it for path, some in paths.items() if (it := find_range(history, old, new, some))}


def _paths(hunks: Iterable[HunkResult]) -> set[str]:
    named = ((*it.hunk.paths, it.new_path, *(region.path for region in it.regions)) for it in hunks)
    return {path for paths in named for path in paths if path}


class _Search:
    """For each hunk of a file, a commit at which a bump has its outcome, and at whose parent it has not."""

    def __init__(
        self, commits: CommitRange, plan: Plan, marker: bytes, path: str, hunks: Mapping[HunkResult, str]
    ) -> None:
        """`hunks` has the name of each one's patch."""

        def carried(paths: frozenset[str], commit: str) -> dict[tuple[str, Hunk], HunkResult]:
            return carry_file(plan, path, paths, commits.files(commit, paths), marker)

        self._commits, self._hunks, self._carried = commits, hunks, cache(carried)
        self._paths = frozenset({path, *_paths(hunks)})

    def causes(self) -> list[tuple[HunkResult, LogEntry]]:
        return [(hunk, entry) for hunk in self._hunks if (entry := self._cause(hunk))]

    def _cause(self, hunk: HunkResult) -> LogEntry | None:
        while entry := self._commits.first(self._paths, partial(self._shows, hunk)):
            # The commit may only have moved the lines, from or to a file that was out of sight.
            side = entry.parents[0] if hunk.is_merged else entry.id
            wider = self._paths | self._commits.changed_by(entry)
            found = self._carried(wider, side).get((self._hunks[hunk], hunk.hunk))
            if not found or found.new_path in ("", *self._paths):
                break
            self._paths |= {found.new_path}
        return entry

    def _shows(self, hunk: HunkResult, commit: str) -> bool:
        found = self._carried(self._paths, commit).get((self._hunks[hunk], hunk.hunk))
        return found is not None and (found.is_merged if hunk.is_merged else found.outcome is hunk.outcome)
