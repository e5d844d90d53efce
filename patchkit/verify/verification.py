"""One run of `verify`, from a plan to a report."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import Problem
from patchkit.core.model import Patch
from patchkit.core.plan import Plan
from patchkit.verify.backend_ops import by_part, is_new_op, settle_missing_tests
from patchkit.verify.backends import load_backends
from patchkit.verify.backends.base import Backend, StartAgain
from patchkit.verify.blame import blame
from patchkit.verify.building.compiler import Workshop
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases import Case
from patchkit.verify.catalog import Catalog
from patchkit.verify.coverage import hunk_results
from patchkit.verify.not_compiled import changed_sources, missed_by_all, names_of, written_by
from patchkit.verify.results import Attempt, Outcome, Report, Result, Run, Standing
from patchkit.verify.runner import Runner
from patchkit.verify.selection import Assignment, Selection, Wishes
from patchkit.verify.standing import standing
from patchkit.verify.trials import Trials

_MOST_RESTARTS = 50


class Verification:
    def __init__(self, plan: Plan, catalog: Catalog, wishes: Wishes, shop: Workshop) -> None:
        self.plan, self.wishes, self.shop = plan.check(), wishes, shop
        edited = [written_by(hunk) for patch in plan.applied for hunk in patch.hunks]
        self.sources = Sources(plan.upstream, edited)
        backends, patched = load_backends(), self._variant("patched", None).tree
        for backend in backends.values():
            backend.survey(catalog.cases, patched)
        self.selection = Selection(plan, self.sources, catalog, backends, wishes)
        kernels = catalog.folder or Path(__file__).parent
        self.runner = Runner(kernels, wishes.seed, wishes.sanitize, shop.progress, wishes.gpu_jobs)
        self.report = Report()

    @property
    def obstacles(self) -> list[Problem]:
        """Why backends that the patches touch were passed over."""
        return [item.obstacle for item in self.selection.assignments if item.obstacle]

    def run(self) -> Report:
        for _ in range(_MOST_RESTARTS):
            with suppress(StartAgain):
                return self._run()
        return self._run()

    def _run(self) -> Report:
        self.report = Report()
        for assignment in self.selection.assignments:
            self._run_backend(assignment)
        if self.wishes.hunks:
            self._cover_hunks()
        report = self.report
        for patch in self.selection.patches:
            touched = self.selection.reach(patch)
            found = standing(patch, report, touched, self.wishes.is_partial)
            if lacking := self.selection.lacking(patch):
                found = Standing.NOT_RUN  # with or without cases
            if not self._is_beside_the_point(patch.name, touched, found):
                report.standings[patch.name] = found
                if lacking:
                    report.reasons[patch.name] = f"verify has no backend for {' or '.join(lacking)}"
                if missed := self._not_compiled(patch):
                    report.not_compiled[patch.name] = missed
        self.shop.store.prune()
        report.compiled = len(self.shop.compiled)
        report.reused = max(0, len(self.shop.objects) - report.compiled)
        return report

    def _not_compiled(self, patch: Patch) -> list[str]:
        """Less what another shard builds, and what a failed build, itself a finding, may have read."""
        builds = [build for build in self.report.builds if build.patch == patch.name]
        failed = {it.backend for it in self.report.builds if not it.built and (it in builds or not it.alone)}
        unknown = [self.selection.backends[name] for name in failed | self.selection.left_to_other_shards]
        has_built = any(build.built for build in builds)
        missed = missed_by_all(builds) if has_built else changed_sources(patch, self.plan, self.sources)
        return [path for path in missed if not any(it.touched_by(path, self.sources) for it in unknown)]

    def _is_beside_the_point(self, name: str, touched: Collection[str], found: Standing) -> bool:
        """Whether --case or --backend asked about other patches."""
        if name in self.wishes.patches or found is Standing.BROKEN:
            return False
        if self.wishes.cases and not any(name in result.patches for result in self.report.results):
            return True
        elsewhere = bool(self.wishes.backends) and set(self.wishes.backends).isdisjoint(touched)
        return elsewhere and found is Standing.NOT_RUN

    def _run_backend(self, assignment: Assignment) -> None:
        cases = list(assignment.cases.values())
        if self.wishes.each:
            for patch in assignment.patches:
                self._compare(assignment, assignment.cases_of(patch), alone=patch.name)
            cases = [case for case in cases if not assignment.owners[case.id]]
        if cases or (self.wishes.build_only and not (self.wishes.each and assignment.patches)):
            self._compare(assignment, cases)
        has_timed = self.wishes.bench and not self.wishes.build_only and not assignment.obstacle
        if has_timed and assignment.backend.is_emulated:
            self.shop.warn(
                Problem(f"nothing was timed on {assignment.backend.label}", hint="that takes a GPU")
            )
        if has_timed and (speed := assignment.backend.copy_bandwidth()):
            self.report.copy_bandwidth[assignment.backend.name] = speed

    def _compare(self, assignment: Assignment, cases: Sequence[Case], alone: str = "") -> None:
        """Upstream against the whole series, or what one patch requires against that and the patch."""
        tested = [alone] if alone else [patch.name for patch in assignment.patches]
        trials = self._trials(assignment, tested)
        if alone:
            requires = self.plan.patches[alone].requires
            before = self._variant(f"before {alone}" if requires else "stock", requires)
            after = self._variant(f"{alone} alone", [alone])
        else:
            before, after = self._variant("stock", []), self._variant("patched", None)
        obstacle = assignment.obstacle.message if assignment.obstacle else ""
        excuses = {
            case.id: trials.refusal(case, after) if assignment.compiles else obstacle for case in cases
        }
        runnable = [case for case in cases if not excuses[case.id]]
        pairs = {}
        if assignment.compiles and (self.wishes.by_patch or any(map(trials.backend.takes, cases))):
            runs = not obstacle and not self.wishes.build_only
            builds = self._build_pair(trials, before if runs else None, after, runnable, tested, bool(alone))
            if builds and runs:
                compared = trials.compare(*builds, runnable, self._to_time(assignment))
                pairs = dict(zip((case.id for case in runnable), compared, strict=True))
            obstacle = f"compiled, not run: {obstacle}".removesuffix(": ") if builds else "the build failed"
        for case in cases:
            not_run = Run(Outcome.NOT_RUN, excuses[case.id] or obstacle)
            stock, patched = pairs.get(case.id, (not_run, not_run))
            owners = (alone,) if alone else tuple(assignment.owners[case.id])
            result = Result(case, trials.backend.name, stock, patched, owners, bool(alone), self.wishes.seed)
            result = replace(result, emulated=trials.backend.is_emulated)
            self.report.results += by_part(self._of_op(result, before, after) if case.op else result)

    def _of_op(self, result: Result, before: Variant, after: Variant) -> Result:
        if result.patched.outcome is Outcome.NOT_RUN:
            return result
        op, place = result.case.op, self.plan.patches[result.patches[0]].place_of("ops")
        is_new = is_new_op(op, before, after)
        if is_new and result.backend == "cpu":
            message = f"{op} is new, so on cpu it is its own reference: it runs, but its values are unchecked"
            self.shop.warn(Problem(message, place, "list a case for it too"))
        return settle_missing_tests(result, is_new, place)

    def _to_time(self, assignment: Assignment) -> set[str]:
        """The sets made for timing. Where the run or a speed patch has none, all of its cases."""
        groups = [assignment.cases_of(patch) for patch in assignment.patches if patch.speed]
        return {
            case.id
            for cases in ([*assignment.cases.values()], *groups)
            for case in [case for case in cases if case.options.bench] or cases
            if self.wishes.bench and not assignment.backend.is_emulated
        }

    def _build_pair(
        self,
        trials: Trials,
        before: Variant | None,
        after: Variant,
        cases: Sequence[Case],
        tested: Sequence[str],
        alone: bool,
    ) -> tuple[dict[str, Build], dict[str, Build]] | None:
        """None if a patch breaks the build, which goes into the report."""
        backend, sided = trials.backend, [case for case in cases if not case.options.is_plain]

        def touching(names: Iterable[str]) -> list[str]:
            return [name for name in names if backend in self.selection.touched(self.plan.patches[name])]

        try:
            baseline = trials.build_baseline(before, sided, after) if before and sided else {}
            patched = trials.build(after, cases)
        except BuildFailed as failure:
            trials.build_baseline(self._variant("stock", []), sided)  # raises if no patch is to blame
            names = tested if alone else [patch.name for patch in self.plan.applied]
            problem = blame(failure, self.plan.view(names), backend.name, touching(names), " alone" * alone)
            if problem not in self.report.problems:
                self.report.problems.append(problem)
            broken = tested if alone else problem.patches
            self.report.builds += [Attempt(name, backend.name, alone, built=False) for name in broken]
            return None
        self.report.builds += [
            self._attempt(name, backend, after, patched, alone) for name in touching(tested)
        ]
        return baseline, patched

    def _attempt(
        self, name: str, backend: Backend, variant: Variant, builds: dict[str, Build], alone: bool
    ) -> Attempt:
        def is_covered(path: str) -> bool:
            if names := [item for item in names_of(path, self.plan.applied) if item in variant.tree]:
                return any(item in build.read for item in names for build in builds.values())
            return backend.touched_by(path, self.sources)  # it is deleted, and the backend builds without it

        changed = changed_sources(self.plan.patches[name], self.plan, self.sources)
        missed = tuple(path for path in changed if not is_covered(path))
        partial = any(backend.touched_by(path, self.sources) for path in missed)
        return Attempt(name, backend.name, alone, True, missed, partial)

    def _cover_hunks(self) -> None:
        applied = [patch for patch in self.selection.patches if patch.is_applied]
        for patch in sorted(applied, key=lambda patch: patch.name):
            grounds = []
            for assignment in self.selection.assignments:
                if patch in assignment.patches and not assignment.obstacle:
                    trials = self._trials(assignment, [patch.name])
                    listed = [] if self.wishes.build_only else assignment.cases_of(patch)
                    grounds.append((trials, listed))
                    if not self.wishes.each:  # so that a failure to build is a finding
                        alone = self._variant(f"{patch.name} alone", [patch.name])
                        cases = [case for case in listed if not trials.refusal(case, alone)]
                        self._build_pair(trials, None, alone, cases, [patch.name], alone=True)
            tried = {case.id for trials, listed in grounds for case in filter(trials.backend.takes, listed)}
            spares_cases = any(
                case.id not in tried and not (case.options.bench or case.options.is_plain)
                for case in self.selection.listed_by(patch)
            )
            for found in hunk_results(self.plan, self.sources, patch, grounds):
                if spares_cases and found.needed is False and not found.comment_only:
                    found = replace(found, needed=None, reason="some of the patch's cases were left out")
                self.report.hunks.append(found)

    def _trials(self, assignment: Assignment, tested: Iterable[str]) -> Trials:
        files = frozenset(self.plan.changes(tested))
        return Trials(assignment.backend, self.shop, self.runner, self.wishes, files)

    def _variant(self, label: str, patches: Iterable[str] | None) -> Variant:
        return Variant(label, self.sources, self.plan.changes(patches))
