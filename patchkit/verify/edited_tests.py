"""Whether patched code gets by a test that it breaks, because a patch deletes, skips or loosens that test."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import CaseRun, Cause, Comparison, RunOutcome
from patchkit.difftest.targets.command.shared_files import is_data, names_module
from patchkit.difftest.trees import Pair

_UNNAMED = frozenset({""})
_WORD = re.compile(rb"\w+")


class FileSplice(NamedTuple):
    path: str
    splice: Splice


@dataclass(frozen=True)
class EditedTests:
    """The code must pass stock's tests. A fix may first make each rewrite of a line that stock fails."""

    pair: Pair
    old: Mapping[str, File]  # stock's versions of the files of the tests and their harness that patches edit
    is_test: Callable[[str], bool]
    compare: Callable[[Pair, Case], Comparison]

    def broken(self, results: Iterable[Comparison]) -> Iterator[Comparison]:
        for result in results if self.old else ():
            if result.patched.cause is Cause.NO_BUILD:
                continue
            is_fix, kept = result.verdict.is_fix, self._support
            found = self._run(result.case, kept, with_new=not is_fix)
            if found.patched.cause is Cause.NO_BUILD:
                kept = self._needed_to_build(result.case, with_new=not is_fix)
                found = self._run(result.case, kept, with_new=not is_fix)
            if not (self._is_justified(found, kept) if is_fix else _adds_no_failure(found)):
                why = (
                    f"it fails with stock's {', '.join(self.old)}. If the edit to that is meant, "
                    "make it in a patch that changes only tests, or name a file of code with a ! in `tests`"
                )
                patched = replace(found.patched, detail=f"{why}\n{found.patched.detail}")
                yield replace(found, patched=patched, part="with stock's tests")

    def _needed_to_build(self, case: Case, with_new: bool) -> list[FileSplice]:
        """A build file may gain a flag or a library. One that loses a word may have lost a test."""
        additions = [it for it in self._edits if not self.is_test(it.path) and self._only_adds(it)]
        kept = [*self._support, *additions]
        for edit in additions:
            less = [it for it in kept if it is not edit]
            kept = kept if self._run(case, less, with_new).patched.cause is Cause.NO_BUILD else less
        return kept

    def _only_adds(self, edit: FileSplice) -> bool:
        return {*_WORD.findall(self._removed(edit))} <= {*_WORD.findall(b"".join(edit.splice.lines))}

    def _is_justified(self, unedited: Comparison, kept: list[FileSplice]) -> bool:
        if _passes(unedited):
            return True
        case, known = unedited.case, _failures(unedited.stock)
        if known == _UNNAMED:  # stock fails anyhow, perhaps for want of the new tests
            texts = [self.pair.after.tree[path].data for path in self._new if self.is_test(path)]
            used = [it for it in self._edits if any(names_module(text, it.path) for text in texts)]
            return bool(texts) and _passes(self._run(case, [*kept, *used], with_new=True))
        # To add a check, or to run a new test in place of an old one, is not to expect something else.
        rewrites = [it for it in self._edits if it.splice.start < it.splice.end or is_data(it.path)]
        rewrites = [it for it in rewrites if not self._names(it, self._new)]
        strict = [it for it in rewrites if _failures(self._run(case, [it]).stock) - known]
        return _passes(self._run(case, [*kept, *strict]))

    @cached_property
    def _new(self) -> list[str]:
        before, after = self.pair.before.tree, self.pair.after
        return [path for path, file in after.changes.items() if file and path not in before]

    @cached_property
    def _edits(self) -> list[FileSplice]:
        return [
            FileSplice(path, line)
            for path, old in self.old.items()
            for new in [self.pair.after.tree.get(path, File(b""))]
            for splice in diff_lines(split_lines(old.data), split_lines(new.data))
            for line in _by_line(splice)
        ]

    @cached_property
    def _support(self) -> list[FileSplice]:
        """What builds the new code, and leaves out the deleted."""
        code = [path for path in self._new if not self.is_test(path)]
        gone = [it for it, file in self.pair.after.changes.items() if not file and not self.is_test(it)]
        return [
            it for it in self._edits if self._names(it, code) or any(self._drops(it, path) for path in gone)
        ]

    def _removed(self, edit: FileSplice) -> bytes:
        return b"".join(split_lines(self.old[edit.path].data)[edit.splice.start : edit.splice.end])

    def _drops(self, edit: FileSplice, path: str) -> bool:
        is_named = names_module(self._removed(edit), path) and not self._names(edit, [path])
        return is_named and not self.is_test(edit.path)

    def _names(self, edit: FileSplice, paths: Iterable[str]) -> bool:
        return any(names_module(b"".join(edit.splice.lines), path) for path in paths)

    def _run(self, case: Case, edits: Collection[FileSplice], with_new: bool = False) -> Comparison:
        """Both sides get stock's tests, with these edits."""
        tests: dict[str, File | None] = dict.fromkeys(() if with_new else filter(self.is_test, self._new))
        for path, old in self.old.items():
            own = [it.splice for it in self._edits if it.path == path and it in edits]
            data = b"".join(apply_splices(split_lines(old.data), own))
            tests[path] = File(data, old.mode) if data or not own else None
        code = {path: self.pair.after.tree[path] for path in self._new if not self.is_test(path)}
        shared = {**code, **tests} if self._support else tests
        before, after = self.pair.before.with_changes(shared), self.pair.after.with_changes(shared)
        found = self.compare(replace(self.pair, before=before, after=after), case)
        if found.patched.cause is not Cause.NO_BUILD:
            return found
        # Then neither side has run.
        stock = self.compare(replace(self.pair, before=before, after=before), case).patched
        return replace(found, stock=stock, patched=replace(found.patched, outcome=RunOutcome.WRONG))


def _by_line(splice: Splice) -> list[Splice]:
    """So that a line that stock fails excuses none beside it."""
    start, end, lines = splice
    pairs = max(min(end - start - 1, len(lines)), 0)
    paired = (Splice(start + it, start + it + 1, lines[it : it + 1]) for it in range(pairs))
    return [*paired, Splice(start + pairs, end, lines[pairs:])]


def _failures(run: CaseRun) -> frozenset[str]:
    """By name, if the runner tells them from tests that pass."""
    if run.outcome is RunOutcome.PASS:
        return frozenset()
    named = frozenset(name for name, it in run.parts.items() if it.is_failure)
    return named if named and RunOutcome.PASS in run.parts.values() else _UNNAMED


def _fails(run: CaseRun) -> bool:
    return run.outcome.is_failure or run.outcome is RunOutcome.FLAKY


def _adds_no_failure(result: Comparison) -> bool:
    before, after = _failures(result.stock), _failures(result.patched)
    return not _fails(result.patched) or after <= before or before == _UNNAMED


def _passes(result: Comparison) -> bool:
    """But for named tests that stock fails too."""
    return not _fails(result.patched) or _failures(result.patched) <= _failures(result.stock) - _UNNAMED
