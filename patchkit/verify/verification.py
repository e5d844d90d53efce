"""One run of `verify`: from a registry to pairs of trees, and from comparisons to verdicts on patches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import CannotRun, Problem
from patchkit.core.model import Patch
from patchkit.core.planning.options import needed_by
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.engine import Compared, Engine, UpstreamDoesNotBuild
from patchkit.difftest.measuring import Measurement
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.runs import CaseVerdict, Cause, Comparison, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.targets.command.scratch_tree import name_of
from patchkit.difftest.targets.ggml import project_targets
from patchkit.difftest.tools import BuildFailed
from patchkit.registry.load import Registry
from patchkit.verify.blame import blame
from patchkit.verify.gaps import find_gaps, lines_left_out, why_skipped
from patchkit.verify.hunk_lines import hunk_coverage
from patchkit.verify.hunks import judge_hunks
from patchkit.verify.judging.not_compiled import changed_sources, missed_by_all, not_read
from patchkit.verify.judging.patches import patch_verdict, why_kept
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs, PatchedTree
from patchkit.verify.reaching import Credit
from patchkit.verify.results import (
    BuildResult,
    CaseResult,
    HunkCoverage,
    HunkVerdict,
    PatchVerdict,
    VerifyReport,
)
from patchkit.verify.selection import BackendWork, Selection

INCOMPLETE = PatchVerdict.PARTLY_RUN, PatchVerdict.NOT_REACHED, PatchVerdict.BUILT, PatchVerdict.NOT_RUN


class Verification:
    def __init__(
        self, plan: Plan, registry: Registry, catalog: Catalog, options: VerifyOptions, context: BuildContext
    ) -> None:
        self.plan, self.options, self.context, self.pairs = plan.check(), options, context, Pairs(plan)
        self.sources = self.pairs.sources
        self.selection = Selection(self.pairs, registry, catalog, options, context)
        kernels = catalog.folder or Path(__file__).parent
        runner = Runner(
            kernels, options.seed, options.sanitize, context.progress, options.gpu_jobs, options.bench
        )
        self.engine = Engine(context, runner, options.bench, options.full)
        self.report = VerifyReport()
        self.left_out: dict[str, Sequence[str]] = {}  # by patch, as in BuildResult
        self.measurements: dict[str, Measurement] = defaultdict(Measurement)  # by the tree's label
        for work in self.selection.work if options.coverage else ():
            if work.backend.device.ggml_name and not work.unavailable:
                work.backend.device.gcov()  # before the long part

    @property
    def unavailable(self) -> list[Problem]:
        """Why backends that the patches touch were passed over."""
        return [*dict.fromkeys(item.unavailable for item in self.selection.work if item.unavailable)]

    def run(self) -> VerifyReport:
        report = self.report
        with self.selection.broken_elsewhere() as broken:
            for work in self.selection.work:
                self._run_or_pass_over(work)
            for name, target in broken:  # its real build tells which hunk is to blame
                self._build_and_run(target, self._tree_of(name), (), why_not="only built")
        for patch in sorted(self.selection.patches, key=lambda patch: patch.name):
            if self.options.hunks and patch.is_applied:
                report.hunks += self._judge_hunks(patch)
        for patch in self.selection.patches:
            if patch.name in self.selection.choices and not self.options.build_only:
                self._note_left_out(patch)
            self._judge(patch)
        report.skipped_tests = [*filter(None, map(why_skipped, report.results))]
        report.gaps = find_gaps(self.selection, report)
        if self.options.coverage:
            report.coverage = [*self._coverage()]
        self.context.store.prune()
        report.compiled = len(self.context.compiled)
        report.reused = max(0, len(self.context.objects) - report.compiled)
        return report

    def _tree_of(self, name: str) -> PatchedTree:
        """The one that this patch is tested in."""
        if self.options.each:
            return self.pairs.alone(name)
        return self.pairs.series([name], needed_by(self.plan, name))

    def _run_or_pass_over(self, work: BackendWork) -> None:
        target = work.backend
        try:
            self._run_backend(work)
        except UpstreamDoesNotBuild as error:
            if not target.may_lack_toolkit:
                raise
            hint = f"install its toolkit, or correct `cmake` under [backend.{target.name}]"
            work.unavailable, work.compiles = replace(error.problems[0], hint=hint), False
            if target.name in self.options.backends:
                raise CannotRun([work.unavailable]) from None
            self._run_backend(work)
        has_timed = self.options.bench and not self.options.build_only and not work.unavailable
        if has_timed and target.is_emulated:
            self.context.warn(Problem(f"nothing was timed on {target.label}", hint="that takes a GPU"))
        if has_timed and (speed := target.device.copy_bandwidth()):
            self.report.copy_bandwidth[target.name] = speed

    def _run_backend(self, work: BackendWork) -> None:
        """A patch is tested alone, or in the tree that `apply` gives with the options that it needs."""
        by_options: dict[frozenset[str], list[str]] = {frozenset(): []}
        if self.options.each:
            for patch in work.patches:
                self._compare(work, self.pairs.alone(patch.name), work.cases_of(patch))
        else:
            optional = (it for it in self.selection.patches if it.is_applied and it.when)
            untested = [
                it for it in optional if it not in work.patches and self._reads(work.backend, it.paths)
            ]
            for patch in (*work.patches, *untested):
                by_options.setdefault(frozenset(needed_by(self.plan, patch.name)), []).append(patch.name)
        passing: dict[str, Case] = {}  # with no option. An optional patch must not break these
        for options, names in by_options.items():
            unlisted = () if options else (key for key, owners in work.owners.items() if not owners)
            keys = {*unlisted, *(key for key, owners in work.owners.items() if {*owners} & {*names})}
            cases = [case for key, case in work.cases.items() if key in keys]
            guards = [case for key, case in passing.items() if key not in keys]
            if cases or guards or (self.options.build_only and (names or not work.patches)):
                results = self._compare(work, self.pairs.series(names, options), cases, guards)
                if not options:
                    passing = {it.case.id: it.case for it in results if it.patched.outcome is RunOutcome.PASS}

    def _compare(
        self, work: BackendWork, patched: PatchedTree, cases: Sequence[Case], guards: Sequence[Case] = ()
    ) -> list[CaseResult]:
        """`guards` are other patches' tests, which count only if they fail."""
        compared, results = self._try(work, patched, [*cases, *guards]), list[CaseResult]()
        for it in compared.results:
            is_guard = it.case in guards
            owners = tuple(name for name in patched.tested if is_guard or name in work.owners[it.case.id])
            result = _result(it, patched, owners, is_guard)
            only_patched_ran = it.stock.cause is Cause.NO_BUILD and it.patched.outcome is RunOutcome.PASS
            if is_guard:
                (results if it.verdict.is_bad else self.report.guards).append(result)
            elif only_patched_ran and not patched.is_alone:
                for name in owners:  # it may be another patch's test that stock cannot build
                    self._compare(work, self.pairs.alone(name), [it.case])
            else:
                for name in owners:
                    result = self._credit(name, patched, work.backend).with_harness(result)
                results.append(result)
        reached = {}
        for name in patched.tested:
            credit, patch = self._credit(name, patched, work.backend), self.plan.patches[name]
            own = [it for it in results if name in it.patches and it.case.is_of_tree]
            own = [it for it in own if it.verdict is not CaseVerdict.NOT_RUN]
            is_good = own and not any(it.verdict.is_bad for it in own)
            if not (is_good and self.selection.touches(patch, work.backend)):
                continue
            has_change = patch.is_applied and patch.hunks and not self.selection.changes_only_tests(patch)
            if has_change and (masked := [*credit.masked(own)]):
                results += [_result(it, self.pairs.alone(name), (name,)) for it in masked]
            elif has_change and (masked := [*credit.fails_stocks_tests(own)]):
                results += [_result(it, patched, (name,)) for it in masked]
            elif has_change or any(it.verdict.is_fix for it in own):
                reached[name] = credit.reach(compared.after, own)
        for it in results:
            reach = {name: reached[name] for name in it.patches if name in reached}
            self.report.results.append(replace(it, reach=reach))
        has_run = compared.after.builds and not compared.failure and not work.unavailable
        is_shown = patched.is_alone == self.options.each and (cases or not self.options.cases)
        if self.options.coverage and work.backend.device.ggml_name and has_run and is_shown:
            ran = (it for it in results if it.patched.outcome is not RunOutcome.NOT_RUN)
            small = [it for it in ran if not it.case.options.bench]
            self.measurements[patched.pair.after.label].add(compared.after, small, patched.pair.files)
        return results

    def _try(self, work: BackendWork, patched: PatchedTree, cases: Sequence[Case]) -> Compared:
        """As much as this machine and the options allow: to run, only to compile, or neither."""
        target, why = work.backend, work.unavailable.message if work.unavailable else ""
        if not work.compiles:
            return self.engine.pass_over(patched.pair, target, cases, why)
        if not self.options.by_patch and not any(map(target.accepts, cases)):
            return self.engine.pass_over(patched.pair, target, cases)
        if why or self.options.build_only:
            why = ": ".join(filter(None, ("compiled, not run", why)))
        timed = work.cases_to_time() if self.options.bench else ()
        return self._build_and_run(target, patched, cases, timed, why)

    def _reads(self, target: Target, paths: Iterable[str]) -> bool:
        return any(target.builder.touched_by(path, self.sources) for path in paths)

    def _credit(self, name: str, patched: PatchedTree, target: Target) -> Credit:
        return Credit(name, patched, target, self.engine, self.pairs, self.selection)

    def _build_and_run(
        self,
        target: Target,
        patched: PatchedTree,
        cases: Sequence[Case],
        timed: Collection[str] = (),
        why_not: str = "",
    ) -> Compared:
        """Whether each patch builds goes into the report."""
        has_project = target.is_default and self.options.by_patch
        programs = project_targets(patched.pair.files, self.sources) if has_project else ()
        compared = self.engine.compare(patched.pair, target, cases, timed, programs, why_not)
        blank = BuildResult(target.name, alone=patched.is_alone, emulated=target.is_emulated)
        blank = replace(blank, architecture=target.device.architecture)
        if compared.failure:
            problem = self._blame(compared.failure, target, patched)
            self.report.problems += [] if problem in self.report.problems else [problem]
            broken = patched.tested if patched.is_alone else problem.patches
            self.report.builds += [replace(blank, built=False, patch=name) for name in broken]
        elif read := {path for build in compared.after.builds.values() for path in build.read}:
            for patch in map(self.plan.patches.__getitem__, patched.tested):
                if self.selection.touches(patch, target):
                    missed = not_read(patch, self.plan, patched.pair.after, read, target)
                    partial = self._reads(target, missed)
                    build = replace(blank, not_compiled=missed, partial=partial, patch=patch.name)
                    is_open = target.is_default and patch.is_applied  # until _note_left_out
                    self.report.builds.append(replace(build, left_out=None if is_open else ()))
        return compared

    def _blame(self, failure: BuildFailed, target: Target, patched: PatchedTree) -> Problem:
        """Where the compiler's message names no hunk, the suspects are built one by one."""
        new = (it for it in patched.plan.applied if it.name in patched.tested or not patched.is_alone)
        names = [it.name for it in new if self._reads(target, it.paths)]
        problem = blame(failure, patched.plan.view(), target.build_label, names, patched.is_alone)
        suspects = names if len(problem.patches) > 1 else ()
        broken = [it for it in suspects if self.engine.build_failure(self.pairs.alone(it).pair, target)]
        return blame(failure, patched.plan.view(), target.build_label, broken) if broken else problem

    def _judge_hunks(self, patch: Patch) -> Iterator[HunkVerdict]:
        alone = self.pairs.alone(patch.name)
        works = [work for work in self.selection.work if patch in work.patches and not work.unavailable]
        tests = {work.backend: [] if self.options.build_only else work.cases_of(patch) for work in works}
        for target, cases in tests.items() if not self.options.each else ():
            self._build_and_run(target, alone, cases, why_not="only built")  # so that a failure is a finding
        tried = {case.id for target, cases in tests.items() for case in filter(target.accepts, cases)}
        listed = [it for it in self.selection.listed_by(patch) if it.is_of_tree and not it.options.bench]
        is_broken = any(it.alone and not it.built for it in self.report.builds_of(patch.name))
        for found in judge_hunks(patch, alone, self.engine, tests, is_broken, self.selection.touched(patch)):
            if found.needed is False and not found.comment_only and {it.id for it in listed} - tried:
                found = replace(found, needed=None, reason="some of the patch's cases were left out")
            yield found

    def _note_left_out(self, patch: Patch) -> None:
        results = self.report.results_of(patch.name)
        lines = lines_left_out(patch, results, self.selection, self.pairs, self.engine)
        builds = [it for it in self.report.builds if it.patch == patch.name and it.built]
        own = [it for it in builds if it.left_out is None] or builds
        self.report.builds = [replace(it, left_out=lines) if it in own else it for it in self.report.builds]
        # A test that only waits for a GPU leaves the patch `not run`, whatever else it changes.
        is_tried = (
            it.verdict is not CaseVerdict.NOT_RUN or self.selection.backends[it.backend].is_default
            for it in results
        )
        if lines and any(is_tried):
            self.left_out[patch.name] = lines

    def _judge(self, patch: Patch) -> None:
        report, touched = self.report, self.selection.affected_backends(patch)
        found = patch_verdict(patch, report, touched, self.options.is_partial)
        if missing_backends := self.selection.missing_backends(patch):
            found = PatchVerdict.NOT_RUN  # with or without cases
        if not self._is_filtered_out(patch.name, touched, found):
            report.patch_verdicts[patch.name] = found
            if missing_backends:
                report.reasons[patch.name] = f"verify has no backend for {' or '.join(missing_backends)}"
            if found in INCOMPLETE and (left_out := self.left_out.get(patch.name)):
                report.reasons[patch.name] = f"no processor here runs {', '.join(left_out)}"
            if missed := self._not_compiled(patch):
                report.not_compiled[patch.name] = missed
            elif reason := self._explain(patch, found, touched):
                report.reasons.setdefault(patch.name, reason)

    def _coverage(self) -> Iterator[HunkCoverage]:
        for patch in sorted(self.selection.patches, key=lambda patch: patch.name):
            name = patch.name
            # On the series, a case that the patch does not list may run its lines too.
            is_tested = not self.options.each and any(patch in work.patches for work in self.selection.work)
            if patch.is_applied and (name in self.report.patch_verdicts or is_tested):
                tree = self._tree_of(name)
                measured = self.measurements[tree.pair.after.label]
                yield from hunk_coverage(
                    self.plan, self.sources, patch, tree.plan.view(), measured, self._not_compiled(patch)
                )

    def _explain(self, patch: Patch, found: PatchVerdict, touched: Collection[str]) -> str:
        """For the verdicts that would mislead by themselves."""
        if found is PatchVerdict.KEPT and self.selection.changes_only_tests(patch):
            return "its test passes; it changes only test files, and those go to stock too"
        if found is PatchVerdict.KEPT:
            why = why_kept(patch, self.report, touched, self.options.is_partial)
            return f"its cases pass with and without it; {why}"
        if found is PatchVerdict.NEEDLESS and (tried := self.report.processors(patch.name)):
            return f"all its cases pass without it on {' and '.join(tried)}; no other processor was tried"
        if found is PatchVerdict.BUILT and any(map(why_skipped, self.report.results_of(patch.name))):
            return "its test did not run on both sides"
        if found is PatchVerdict.UNVERIFIED and self.options.build_only and self.report.builds_of(patch.name):
            return "it compiles; to test what it computes, list a case in it"
        return ""

    def _not_compiled(self, patch: Patch) -> list[str]:
        """Less what another shard builds, and what a failed build, itself a finding, may have read."""
        builds = self.report.builds_of(patch.name)
        failed = {it.backend for it in self.report.builds if not it.built and (it in builds or not it.alone)}
        unknown = [self.selection.backends[name] for name in failed | self.selection.left_to_other_shards]
        has_built = any(build.built for build in builds)
        missed = missed_by_all(builds) if has_built else changed_sources(patch, self.plan, self.sources)
        return [path for path in missed if not any(self._reads(it, [path]) for it in unknown)]

    def _is_filtered_out(self, name: str, touched: Collection[str], found: PatchVerdict) -> bool:
        """Whether --case or --backend asked about other patches."""
        if name in self.options.patches or found is PatchVerdict.BROKEN:
            return False
        if self.options.cases and not self.report.results_of(name):
            return True
        elsewhere = bool(self.options.backends) and set(self.options.backends).isdisjoint(touched)
        return elsewhere and found is PatchVerdict.NOT_RUN


def _result(
    it: Comparison, patched: PatchedTree, owners: tuple[str, ...], is_guard: bool = False
) -> CaseResult:
    stock = name_of(patched.pair.before)
    return CaseResult(**vars(it), patches=owners, alone=patched.is_alone, stock_tree=stock, is_guard=is_guard)
