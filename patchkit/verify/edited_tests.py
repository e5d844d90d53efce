"""Whether a patch gets by a test that it breaks, by deleting, skipping or loosening that test."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from patchkit.core.files import File, split_lines
from patchkit.core.linediff import Splice, apply_splices, diff_lines
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import CaseRun, Comparison, RunOutcome
from patchkit.difftest.targets.command.shared_files import names_module
from patchkit.difftest.trees import Pair


class FileSplice(NamedTuple):
    path: str
    splice: Splice


@dataclass(frozen=True)
class EditedTests:
    """A patch must pass stock's tests. A fix may first make those edits to them that stock fails."""

    pair: Pair  # with the patch alone
    paths: Sequence[str]  # the test files that it adds, changes or deletes
    compare: Callable[[Pair, Case], Comparison]

    @cached_property
    def _old(self) -> dict[str, File]:
        return {path: self.pair.before.tree[path] for path in self.paths if path in self.pair.before.tree}

    @cached_property
    def _new(self) -> dict[str, File]:
        after = self.pair.after.tree
        return {path: after[path] for path in self.paths if path in after and path not in self._old}

    @cached_property
    def _edits(self) -> list[FileSplice]:
        return [
            FileSplice(path, splice)
            for path, old in self._old.items()
            for new in [self.pair.after.tree.get(path, File(b""))]
            for splice in diff_lines(split_lines(old.data), split_lines(new.data))
        ]

    def broken(self, results: Iterable[Comparison]) -> Iterator[Comparison]:
        for result in results if self._old else ():
            found = self._run(result.case, (), with_new=not result.verdict.is_fix)
            if self._is_justified(found) if result.verdict.is_fix else not _regresses(found):
                continue
            why = f"it fails with stock's {', '.join(self._old)}, which the patch changes"
            yield replace(found, patched=replace(found.patched, detail=f"{why}\n{found.patched.detail}"))

    def _is_justified(self, unedited: Comparison) -> bool:
        if _passes(unedited):
            return True
        case, known = unedited.case, _failures(unedited.stock)
        if known == {""}:  # stock fails anyhow, perhaps for want of the new tests
            texts = [file.data for file in self._new.values()]
            strict = [it for it in self._edits if any(names_module(text, it.path) for text in texts)]
        else:
            strict = [it for it in self._edits if _failures(self._run(case, [it]).stock) - known]
        # A test that is only added may need other edits, such as an #include, which stock does not fail.
        rewrites = [it for it in strict if it.splice.start < it.splice.end]
        tries = product([strict, rewrites], {False, bool(self._new)})
        return any(_passes(self._run(case, edits, with_new)) for edits, with_new in tries)

    def _run(self, case: Case, edits: Collection[FileSplice], with_new: bool = False) -> Comparison:
        """Test files go to both sides."""
        changes = {**self.pair.after.changes, **dict.fromkeys(() if with_new else self._new)}
        for path, old in self._old.items():
            own = [it for it in edits if it.path == path]
            if not own or own != [it for it in self._edits if it.path == path]:
                lines = apply_splices(split_lines(old.data), [it.splice for it in own])
                changes[path] = File(b"".join(lines), old.mode)
        return self.compare(replace(self.pair, after=replace(self.pair.after, changes=changes)), case)


def _failures(run: CaseRun) -> set[str]:
    """By name, or "" if the runner gives none."""
    named = {name for name, it in run.parts.items() if it.is_failure}
    return named or (set() if run.outcome is RunOutcome.PASS else {""})


def _regresses(result: Comparison) -> bool:
    return result.patched.outcome.is_failure and not _failures(result.patched) <= _failures(result.stock)


def _passes(result: Comparison) -> bool:
    """But for named tests that stock fails too."""
    return not result.patched.outcome.is_failure or _failures(result.patched) <= _failures(result.stock) - {
        ""
    }
