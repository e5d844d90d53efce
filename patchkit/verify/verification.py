"""One run of `verify`, from a plan to a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import CannotRun, Problem
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.registry.load import Registry
from patchkit.verify.backends import load_backends
from patchkit.verify.backends.base import Backend, RebuildNeeded, UpstreamDoesNotBuild
from patchkit.verify.building.blame import blame
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Build, Sources, Variant
from patchkit.verify.cases.catalog import Catalog
from patchkit.verify.cases.declaration import Case
from patchkit.verify.choosing.options import VerifyOptions
from patchkit.verify.choosing.selection import Selection
from patchkit.verify.choosing.work import BackendWork
from patchkit.verify.commands.comparison import CommandComparison
from patchkit.verify.commands.harness import CommandHarness
from patchkit.verify.commands.scratch_tree import ScratchTree
from patchkit.verify.coverage.gcov import find_gcov
from patchkit.verify.coverage.hunks import hunk_coverage
from patchkit.verify.coverage.measuring import Measurement
from patchkit.verify.judging.gaps import find_gaps
from patchkit.verify.judging.hunks import BackendCases, judge_hunks
from patchkit.verify.judging.not_compiled import changed_sources, missed_by_all, names_of
from patchkit.verify.judging.ops import check_missing_tests, compare_faults, is_new_op, split_by_outcome
from patchkit.verify.judging.patches import patch_verdict, why_kept
from patchkit.verify.results import (
    BUILD_FAILED,
    BuildResult,
    CaseResult,
    CaseRun,
    HunkCoverage,
    PatchVerdict,
    RunOutcome,
    VerifyReport,
)
from patchkit.verify.running.harness import Harness
from patchkit.verify.running.runner import Runner

_MAX_REBUILDS = 50


class Verification:
    def __init__(
        self, plan: Plan, registry: Registry, catalog: Catalog, options: VerifyOptions, context: BuildContext
    ) -> None:
        self.plan, self.options, self.context = plan.check(), options, context
        edited = [hunk.new_path for patch in plan.applied for hunk in patch.hunks]
        self.sources = Sources(plan.upstream, edited)
        backends, patched = load_backends(registry.backends), self._variant("patched", None).tree
        for backend in backends.values():
            backend.index_sources(catalog.cases, patched)
        self.selection = Selection(plan, self.sources, catalog, backends, options, registry.commands)
        scratch = ScratchTree(self.sources, registry.commands, context, always_clean=options.full)
        self.commands = CommandHarness(self.selection.command, scratch)
        kernels = catalog.folder or Path(__file__).parent
        self.runner = Runner(
            kernels, options.seed, options.sanitize, context.progress, options.gpu_jobs, counts=options.bench
        )
        self.report = VerifyReport()
        # By the patch that was built alone, or "" for the series.
        self.measurements: dict[str, Measurement] = defaultdict(Measurement)
        if options.coverage and any(
            it.backend.ggml_device and not it.unavailable for it in self.selection.work
        ):
            find_gcov()  # before the long part

    @property
    def unavailable(self) -> list[Problem]:
        """Why backends that the patches touch were passed over."""
        return [item.unavailable for item in self.selection.work if item.unavailable]

    def run(self) -> VerifyReport:
        for _ in range(_MAX_REBUILDS):
            with suppress(RebuildNeeded):
                return self._run()
        return self._run()

    def _run(self) -> VerifyReport:
        self.report = VerifyReport()
        self.measurements.clear()
        for work in self.selection.work:
            if work.backend is self.commands.backend:
                self._comparison(work).run()
            else:
                self._run_or_pass_over(work)
        if self.options.hunks:
            self._judge_hunks()
        report = self.report
        for patch in self.selection.patches:
            touched = self.selection.affected_backends(patch)
            found = patch_verdict(patch, report, touched, self.options.is_partial)
            if missing_backends := self.selection.missing_backends(patch):
                found = PatchVerdict.NOT_RUN  # with or without cases
            if not self._is_filtered_out(patch.name, touched, found):
                report.patch_verdicts[patch.name] = found
                if missing_backends:
                    report.reasons[patch.name] = f"verify has no backend for {' or '.join(missing_backends)}"
                if missed := self._not_compiled(patch):
                    report.not_compiled[patch.name] = missed
                elif reason := self._explain(patch, found, touched):
                    report.reasons[patch.name] = reason
        report.gaps = find_gaps(self.selection, report)
        if self.options.coverage:
            report.coverage = [*self._coverage()]
        self.context.store.prune()
        report.compiled = len(self.context.compiled)
        report.reused = max(0, len(self.context.objects) - report.compiled)
        return report

    def _coverage(self) -> Iterator[HunkCoverage]:
        tested = {patch.name for work in self.selection.work for patch in work.patches}
        for patch in sorted(self.selection.patches, key=lambda patch: patch.name):
            name = patch.name
            # On the series, a case that the patch does not list may run its lines too.
            if patch.is_applied and (
                name in self.report.patch_verdicts or (name in tested and not self.options.each)
            ):
                alone = name if self.options.each else ""
                view, unread = self.plan.view([alone] if alone else None), self._not_compiled(patch)
                yield from hunk_coverage(
                    self.plan, self.sources, patch, view, self.measurements[alone], unread
                )

    def _explain(self, patch: Patch, found: PatchVerdict, touched: Collection[str]) -> str:
        """For the verdicts that would mislead by themselves."""
        if found is PatchVerdict.KEPT and self.selection.command.changes_only_tests(patch):
            return "its test passes; it changes only test files, and those go to stock too"
        if found is PatchVerdict.KEPT:
            why = why_kept(patch, self.report, touched, self.options.is_partial)
            return f"its cases pass with and without it; {why}"
        if found is PatchVerdict.BUILT and any(patch.name in it.patches for it in self.report.skipped_tests):
            return "its test did not run on both sides"
        was_built = any(build.patch == patch.name for build in self.report.builds)
        if found is PatchVerdict.UNVERIFIED and self.options.build_only and was_built:
            return "it compiles; to test what it computes, list a case in it"
        return ""

    def _not_compiled(self, patch: Patch) -> list[str]:
        """Less what another shard builds, and what a failed build, itself a finding, may have read."""
        builds = [build for build in self.report.builds if build.patch == patch.name]
        failed = {it.backend for it in self.report.builds if not it.built and (it in builds or not it.alone)}
        unknown = [self.selection.backends[name] for name in failed | self.selection.left_to_other_shards]
        has_built = any(build.built for build in builds)
        missed = missed_by_all(builds) if has_built else changed_sources(patch, self.plan, self.sources)
        return [path for path in missed if not any(it.touched_by(path, self.sources) for it in unknown)]

    def _is_filtered_out(self, name: str, touched: Collection[str], found: PatchVerdict) -> bool:
        """Whether --case or --backend asked about other patches."""
        if name in self.options.patches or found is PatchVerdict.BROKEN:
            return False
        if self.options.cases and not any(name in result.patches for result in self.report.results):
            return True
        elsewhere = bool(self.options.backends) and set(self.options.backends).isdisjoint(touched)
        return elsewhere and found is PatchVerdict.NOT_RUN

    def _comparison(self, work: BackendWork) -> CommandComparison:
        return CommandComparison(self.plan, self.sources, self.commands, self.options, work, self.report)

    def _run_or_pass_over(self, work: BackendWork) -> None:
        try:
            self._run_backend(work)
        except UpstreamDoesNotBuild as error:
            if not work.backend.may_lack_toolkit:
                raise
            hint = f"install its toolkit, or correct `cmake` under [backend.{work.backend.name}]"
            problem = replace(error.problems[0], hint=hint)
            if work.backend.name in self.options.backends:
                raise CannotRun([problem]) from None
            work.unavailable, work.compiles = problem, False
            raise RebuildNeeded([problem]) from None

    def _run_backend(self, work: BackendWork) -> None:
        cases = list(work.cases.values())
        if self.options.each:
            for patch in work.patches:
                self._compare(work, work.cases_of(patch), alone=patch.name)
            cases = [case for case in cases if not work.owners[case.id]]
        if cases or (self.options.build_only and not (self.options.each and work.patches)):
            self._compare(work, cases)
        has_timed = self.options.bench and not self.options.build_only and not work.unavailable
        if has_timed and work.backend.is_emulated:
            self.context.warn(Problem(f"nothing was timed on {work.backend.label}", hint="that takes a GPU"))
        if has_timed and (speed := work.backend.copy_bandwidth()):
            self.report.copy_bandwidth[work.backend.name] = speed

    def _compare(self, work: BackendWork, cases: Sequence[Case], alone: str = "") -> None:
        """Upstream against the whole series, or what one patch requires against that and the patch."""
        tested = [alone] if alone else [patch.name for patch in work.patches]
        harness = self._harness(work, tested)
        if alone:
            requires = self.plan.patches[alone].requires
            before = self._variant(f"before {alone}" if requires else "stock", requires)
            after = self._variant(f"{alone} alone", [alone])
        else:
            before, after = self._variant("stock", []), self._variant("patched", None)
        reason = work.unavailable.message if work.unavailable else ""
        skip_reasons = {
            case.id: harness.skip_reason(case, after) if work.compiles else reason for case in cases
        }
        runnable = [case for case in cases if not skip_reasons[case.id]]
        pairs = {}
        if work.compiles and (self.options.by_patch or any(map(harness.backend.accepts, cases))):
            runs = not reason and not self.options.build_only
            builds = self._build_pair(harness, before if runs else None, after, runnable, tested, bool(alone))
            if builds and runs:
                compared = harness.compare(
                    *builds, runnable, work.cases_to_time() if self.options.bench else ()
                )
                pairs = dict(zip((case.id for case in runnable), compared, strict=True))
                is_shown = bool(alone) == self.options.each and (cases or not self.options.cases)
                if self.options.coverage and work.backend.ggml_device and is_shown:
                    patched_runs = [(case, pairs[case.id][1]) for case in runnable]
                    self.measurements[alone].add(harness, after, patched_runs)
            if builds:
                reason = f"compiled, not run: {reason}" if reason else "compiled, not run"
            else:
                reason = BUILD_FAILED
        for case in cases:
            not_run = CaseRun(RunOutcome.NOT_RUN, skip_reasons[case.id] or reason)
            stock, patched = pairs.get(case.id, (not_run, not_run))
            owners = (alone,) if alone else tuple(work.owners[case.id])
            result = CaseResult(
                case, harness.backend.name, stock, patched, owners, bool(alone), self.options.seed
            )
            result = replace(result, emulated=harness.backend.is_emulated)
            self.report.results += split_by_outcome(self._of_op(result, before, after) if case.op else result)
            faults, shared = compare_faults(result, before.tree, after.tree)
            self.report.results += faults
            for problem in shared:
                self.context.warn(problem)

    def _of_op(self, result: CaseResult, before: Variant, after: Variant) -> CaseResult:
        if result.patched.outcome is RunOutcome.NOT_RUN:
            return result
        op, place = result.case.op, self.plan.patches[result.patches[0]].place_of("ops")
        is_new = is_new_op(op, before, after)
        if is_new and self.selection.backends[result.backend].is_reference:
            message = f"{op} is new, so on {result.backend} it is its own reference"
            message += ": it runs, but its values are unchecked"
            self.context.warn(Problem(message, place, "list a case for it too"))
        return check_missing_tests(result, is_new, place)

    def _build_pair(
        self,
        harness: Harness,
        before: Variant | None,
        after: Variant,
        cases: Sequence[Case],
        tested: Sequence[str],
        alone: bool,
    ) -> tuple[dict[str, Build], dict[str, Build]] | None:
        """None if a patch breaks the build, which goes into the report."""
        backend, two_sided = harness.backend, [case for case in cases if not case.options.has_local_source]

        def touching(names: Iterable[str]) -> list[str]:
            return [name for name in names if backend in self.selection.touched(self.plan.patches[name])]

        try:
            baseline = harness.build_baseline(before, two_sided, after) if before and two_sided else {}
            patched = harness.build(after, cases)
        except BuildFailed as failure:
            harness.build_baseline(self._variant("stock", []), two_sided)  # raises if no patch is to blame
            names = tested if alone else [patch.name for patch in self.plan.applied]
            problem = blame(failure, self.plan.view(names), backend.name, touching(names), alone)
            if problem not in self.report.problems:
                self.report.problems.append(problem)
            broken = tested if alone else problem.patches
            self.report.builds += [
                BuildResult(backend.name, built=False, alone=alone, emulated=backend.is_emulated, patch=name)
                for name in broken
            ]
            return None
        self.report.builds += [
            self._build_result(name, backend, after, patched, alone) for name in touching(tested)
        ]
        return baseline, patched

    def _build_result(
        self, name: str, backend: Backend, variant: Variant, builds: dict[str, Build], alone: bool
    ) -> BuildResult:
        def is_covered(path: str) -> bool:
            if names := [item for item in names_of(path, self.plan.applied) if item in variant.tree]:
                return any(item in build.read for item in names for build in builds.values())
            return backend.touched_by(path, self.sources)  # it is deleted, and the backend builds without it

        changed = changed_sources(self.plan.patches[name], self.plan, self.sources)
        missed = tuple(path for path in changed if not is_covered(path))
        partial = any(backend.touched_by(path, self.sources) for path in missed)
        return BuildResult(
            backend.name,
            alone=alone,
            not_compiled=missed,
            partial=partial,
            emulated=backend.is_emulated,
            patch=name,
        )

    def _judge_hunks(self) -> None:
        applied = [patch for patch in self.selection.patches if patch.is_applied]
        for patch in sorted(applied, key=lambda patch: patch.name):
            works = [work for work in self.selection.work if patch in work.patches and not work.unavailable]
            backends = [self._built_alone(work, patch) for work in works]
            tried = {
                case.id for harness, listed in backends for case in filter(harness.backend.accepts, listed)
            }
            skips_cases = any(
                case.id not in tried and not (case.options.bench or case.options.has_local_source)
                for case in self.selection.listed_by(patch)
            )
            for found in judge_hunks(self.plan, self.sources, patch, backends, self.commands.is_test):
                if skips_cases and found.needed is False and not found.comment_only:
                    found = replace(found, needed=None, reason="some of the patch's cases were left out")
                self.report.hunks.append(found)

    def _built_alone(self, work: BackendWork, patch: Patch) -> BackendCases:
        """Builds it, unless --each has, so that a failure to build is a finding."""
        listed = [] if self.options.build_only else work.cases_of(patch)
        if work.backend is self.commands.backend:
            if not self.options.each:
                self._comparison(work).build_alone(patch)
            return self.commands, listed
        harness = self._harness(work, [patch.name])
        if not self.options.each:
            alone = self._variant(f"{patch.name} alone", [patch.name])
            cases = [case for case in listed if not harness.skip_reason(case, alone)]
            self._build_pair(harness, None, alone, cases, [patch.name], alone=True)
        return harness, listed

    def _harness(self, work: BackendWork, tested: Iterable[str]) -> Harness:
        files = frozenset(self.plan.changes(tested))
        return Harness(work.backend, self.context, self.runner, self.options, files)

    def _variant(self, label: str, patches: Iterable[str] | None) -> Variant:
        return Variant(label, self.sources, self.plan.changes(patches))
