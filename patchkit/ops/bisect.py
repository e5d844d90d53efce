"""`patchkit bisect`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.branches.clone import Clone
from patchkit.core.bisection import first_changed
from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.messages import count
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.runs import RunOutcome
from patchkit.ops.common.arguments import Names, StrPath, UsageError, accepted_patches
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import FOR_CASES, NothingRan, load_catalog, require
from patchkit.registry.verify_tables import COMMAND
from patchkit.tree.git import Commit
from patchkit.tree.history import History, LogEntry
from patchkit.tree.source import subdir_prefixes
from patchkit.verify.options import VerifyOptions

if TYPE_CHECKING:
    from patchkit.verify.other_commits import CommitOutcome, CommitTester

_REPEATS = 2  # of the commit that is found and of its parents, since a pass is otherwise seen only once
_SKIP_HINT = "--without PATCH leaves a patch out, and --accept PATCH takes its proposals"


@dataclass(frozen=True, kw_only=True)
class BisectResult(Result):
    tried: Mapping[LogEntry, CommitOutcome]  # OLD, NEW, and then the others in order
    patches: Sequence[str]  # that were carried
    candidates: Sequence[LogEntry] = ()  # several, where commits were skipped

    @property
    def commit(self) -> str | None:
        return self.candidates[0].id if self.ok else None

    def _json(self) -> dict[str, Any]:
        return {
            "commit": self.commit,
            "subject": self.commit and self.candidates[0].subject,
            "candidates": [it.id for it in self.candidates],
            "patches": [*self.patches],
            "tried": [
                {"commit": entry.id, "subject": entry.subject, "outcome": it.words, "detail": it.detail}
                for entry, it in self.tried.items()
            ],
        }


def bisect(
    context: Context,
    revisions: str,
    *,
    history: StrPath,
    case: str = "",
    test: str = "",
    backend: str = "",
    device: str = "",
    without: Names = (),
    accept: Names = (),
) -> BisectResult:
    """Find a commit of OLD..NEW at which a case or a command stops ending as it does at OLD."""
    if bool(case) == bool(test) or (test and (backend or device)):
        raise UsageError("Give either --case, with any --backend and --device, or --test.")
    if not (ends := re.fullmatch(r"(.*[^.])\.\.([^.].*)", revisions)):
        raise UsageError("Give a range, as in v1.8.5..master.")
    require("bisect", *(FOR_CASES if case else ()))
    clone = Clone(Path(history))
    log, (first, last) = History(clone.git), (clone.commit(it).id for it in ends.groups())
    if first == last or log.merge_base(first, last) != first:
        raise BadInput(f"{ends[1]} is not an ancestor of {ends[2]}", hint="name the older commit first")
    (old,), entries = log.log("-1", first), {it.id: it for it in log.log(f"{first}..{last}")}
    tester, prefix = (
        _tester(context, case, test, backend, device, without, accept),
        _prefix(context, clone, first),
    )
    tried: dict[LogEntry, CommitOutcome] = {}
    known = {path for it in (first, last) for path in Commit(clone.git, it, prefix)}

    def run(entry: LogEntry) -> CommitOutcome:
        files, unread = clone.files_with_submodules(entry.id, prefix)
        outcome = tester.outcome(files, entry.id[:9], unread, known - files.keys())
        context.reporter.note(f"{outcome.words}: {entry.title}")
        if RunOutcome.FLAKY in outcome.runs or tried.setdefault(entry, outcome).differs_from(outcome):
            message = f"the test is flaky at {entry.title}, so no commit can be blamed"
            raise NothingRan(
                replace(result, problems=[Problem(message, detail=outcome.detail, kind="flaky")])
            )
        return outcome

    def has_changed(commit: str) -> bool | None:
        if commit not in entries:  # where a branch began
            (entries[commit],) = log.log("-1", commit)
        outcome = tried.get(entries[commit]) or run(entries[commit])
        return outcome.differs_from(tried[old]) if outcome.runs else None

    result = BisectResult(tried=tried, patches=[it.name for it in tester.plan.applied])
    try:
        for end in (old, entries[last]):
            if not (outcome := run(end)).runs:
                why, _, detail = outcome.detail.partition("\n")
                hint = _SKIP_HINT * bool(result.patches)
                problem = Problem(f"{end.title} cannot be tested: {why}", None, hint, detail, "not-run")
                raise NothingRan(replace(result, problems=[problem]))
        if not outcome.differs_from(tried[old]):
            hint = "if one of our patches mends it, leave that out with --without" * bool(result.patches)
            return replace(
                result, problems=[Problem(f"both ends give {outcome.words}", hint=hint, kind="unchanged")]
            )
        parents = {id: it.parents for id, it in entries.items()}
        found = [entries[it] for it in first_changed(parents, first, has_changed)]
        if len(found) > 1:
            message = f"any of {count(len(found), 'commit')} may be the first, since the others were skipped"
            problem = Problem(message, hint=_SKIP_HINT, kind="not-run")
            raise NothingRan(replace(result, candidates=found, problems=[problem]))
        for entry in [
            it for it in tried if it.id in (found[0].id, *found[0].parents) and tried[it].runs
        ] * _REPEATS:
            run(entry)
        return replace(result, candidates=found)
    finally:
        context.reporter.warn(tester.context.warnings)


def _tester(
    context: Context, case: str, test: str, backend: str, device: str, without: Names, accept: Names
) -> CommitTester:
    from patchkit.difftest.building.context import BuildContext
    from patchkit.verify.other_commits import CommitTester

    registry, plan = context.registry, context.plan.check()
    catalog = load_catalog(context) if case else Catalog(None)
    command = Case(
        test, {}, CaseOptions((COMMAND,), timeout=registry.commands.timeout), Place(""), 0, is_command=True
    )
    cases = [command] if test else [it for it in catalog.select(case) if not it.options.bench]
    if not cases:
        raise BadInput(f"{case} is only for timing")
    left_out = accepted_patches(registry, without)
    plan = plan.part(name for name in plan.patches if plan.closure([name]).isdisjoint(left_out))
    options = VerifyOptions(backends=[backend or next(iter(cases[0].options.backends), "cpu")], device=device)
    builds = BuildContext(progress=context.reporter.task)
    return CommitTester(plan, registry, catalog, cases, options, accepted_patches(registry, accept), builds)


def _prefix(context: Context, clone: Clone, commit: str) -> str:
    """Where the clone has upstream's files."""
    source, files = context.registry.source, clone.commit(commit)
    shared = {
        prefix: sum(prefix + path in files for path in context.upstream)
        for prefix in subdir_prefixes(source.subdir if source else "")
    }
    if not any(shared.values()):
        raise BadInput(
            f"{clone.folder} has none of upstream's files", hint="--history takes a clone of upstream"
        )
    return max(shared, key=shared.__getitem__)
