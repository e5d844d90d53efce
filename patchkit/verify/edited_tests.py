"""Whether patched code gets by a test that it breaks, because a patch deletes, skips or loosens that test."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import CaseRun, Comparison, RunOutcome
from patchkit.difftest.targets.command.shared_files import is_data, names_module
from patchkit.difftest.trees import Pair

_UNNAMED = frozenset({""})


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
            is_fix = result.verdict.is_fix
            found = self._run(result.case, self._support, with_new=not is_fix)
            if not (self._is_justified(found) if is_fix else _adds_no_failure(found)):
                why = (
                    f"it fails with stock's {', '.join(self.old)}. If the edit to that is meant, "
                    "make it in a patch that changes only tests, or name a file of code with a ! in `tests`"
                )
                patched = replace(found.patched, detail=f"{why}\n{found.patched.detail}")
                yield replace(found, patched=patched, part="with stock's tests")

    def _is_justified(self, unedited: Comparison) -> bool:
        if _passes(unedited):
            return True
        case, known = unedited.case, _failures(unedited.stock)
        if known == _UNNAMED:  # stock fails anyhow, perhaps for want of the new tests
            texts = [self.pair.after.tree[path].data for path in self._new if self.is_test(path)]
            used = [it for it in self._edits if any(names_module(text, it.path) for text in texts)]
            return bool(texts) and _passes(self._run(case, [*self._support, *used], with_new=True))
        # To add a check, or to run a new test in place of an old one, is not to expect something else.
        rewrites = [it for it in self._edits if it.splice.start < it.splice.end or is_data(it.path)]
        rewrites = [it for it in rewrites if not self._names(it, self._new)]
        strict = [it for it in rewrites if _failures(self._run(case, [it]).stock) - known]
        return _passes(self._run(case, [*self._support, *strict]))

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
        """What builds the new code."""
        code = [path for path in self._new if not self.is_test(path)]
        return [it for it in self._edits if self._names(it, code)]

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
        before, after = (
            replace(side, changes={**side.changes, **(code if self._support else {}), **tests})
            for side in (self.pair.before, self.pair.after)
        )
        return self.compare(replace(self.pair, before=before, after=after), case)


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


def _adds_no_failure(result: Comparison) -> bool:
    before, after = _failures(result.stock), _failures(result.patched)
    return not result.patched.outcome.is_failure or after <= before or before == _UNNAMED


def _passes(result: Comparison) -> bool:
    """But for named tests that stock fails too."""
    return (
        not result.patched.outcome.is_failure
        or _failures(result.patched) <= _failures(result.stock) - _UNNAMED
    )
