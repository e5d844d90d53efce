"""One test on any commit of upstream, with our patches carried there."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from patchkit.core.carry.patches import carry
from patchkit.core.errors import BadInput, CannotRun
from patchkit.core.files import Snapshot
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.engine import Engine, UpstreamDoesNotBuild
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.runs import CaseRun, Cause, RunOutcome
from patchkit.difftest.targets.command.shared_files import mentions
from patchkit.difftest.tools import excerpt
from patchkit.difftest.trees import Pair
from patchkit.registry.load import Registry
from patchkit.verify.one_target import named_target
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs

_NOT_FOUND = re.compile(r"(?im)^.*(?:no such file|can(?:no|')t open|not found|does not exist).*")


class CommitOutcome(NamedTuple):
    runs: tuple[RunOutcome, ...] = ()  # of each parameter set. Empty if the commit is skipped
    detail: str = ""  # why, or how it failed

    @property
    def words(self) -> str:
        return ", ".join(dict.fromkeys(it.value for it in self.runs)) or "skipped"

    def differs_from(self, other: CommitOutcome) -> bool:
        """With one bad index, chance decides between wrong values and a crash, so those are alike."""
        ours, theirs = ([run.is_failure or run for run in it.runs] for it in (self, other))
        return ours != theirs


@dataclass
class CommitTester:
    plan: Plan  # on the pinned upstream
    registry: Registry
    catalog: Catalog
    cases: Sequence[Case]
    options: VerifyOptions  # it names one backend
    accepted: Collection[str]
    context: BuildContext

    def __post_init__(self) -> None:
        """A patch that the backend does not compile could only conflict, so it is not carried."""
        pairs = Pairs(self.plan)
        target = named_target(pairs, self.registry, self.catalog, self.options, self.context)
        if refused := [it for it in self.cases if not target.accepts(it)]:
            raise BadInput(f"{refused[0].id} does not run on {target.name}", refused[0].place)
        has_program = any(it.options.program or it.options.files or it.options.source for it in self.cases)
        folder = "" if has_program or target.builder.is_opaque else pairs.sources.need_ggml()

        def matters(path: str) -> bool:
            return path.startswith(folder) and (has_program or target.builder.touched_by(path, pairs.sources))

        self._matters, applied = matters, pairs.series(()).plan.applied
        self.plan = self.plan.part(it.name for it in applied if any(map(matters, it.paths)))

    def outcome(
        self, upstream: Snapshot, label: str, unread: Sequence[str], absent: Collection[str]
    ) -> CommitOutcome:
        """`unread` are submodules whose files `upstream` lacks, and `absent` are files of other commits."""
        if needed := [it for it in unread if self._matters(f"{it}/")]:
            hint = "run `git submodule update --init` there"
            return CommitOutcome(detail=f"the clone lacks its {needed[0]}; {hint}")
        results = carry(self.plan, upstream, self.registry.marker.encode(), self.accepted)
        if stuck := [name for name, it in results.items() if it.stuck_hunks]:
            return CommitOutcome(detail=f"{', '.join(stuck)} cannot be carried there")
        carried = {name: it.carried for name, it in results.items()}
        plan = Plan(upstream, (self.plan.patches | carried).values())
        if plan.problems:
            return CommitOutcome(detail=plan.problems[0].message)
        pairs = Pairs(plan)
        tree = replace(pairs.series(()).pair.after, label=label)
        try:
            target = named_target(pairs, self.registry, self.catalog, self.options, self.context)
        except CannotRun as error:  # it could on the pinned upstream, so this commit lacks the backend
            return CommitOutcome(detail=str(error))
        engine = Engine(self.context, Runner(self.catalog.folder or Path(), progress=self.context.progress))
        try:
            compared = engine.compare(Pair(tree, tree), target, self.cases)
        except UpstreamDoesNotBuild as error:
            return CommitOutcome(detail=f"it does not build\n{error.problems[0].detail}")
        if compared.failure:
            return CommitOutcome(detail=f"it does not build with the patches\n{excerpt(compared.failure)}")
        runs = [it.patched for it in compared.results]
        if gap := next((it for it in runs if _did_not_run(it, absent)), None):
            return CommitOutcome(detail=f"it did not run: {gap.reason}")
        reason = next(filter(None, (it.reason for it in runs)), "")
        return CommitOutcome(tuple(it.outcome for it in runs), reason)


def _did_not_run(run: CaseRun, absent: Collection[str]) -> bool:
    if run.outcome is RunOutcome.NOT_RUN or run.cause in (Cause.NO_TEST, Cause.UNTESTABLE):
        return True
    return any(mentions(line, path) for line in _NOT_FOUND.findall(run.detail) for path in absent)
