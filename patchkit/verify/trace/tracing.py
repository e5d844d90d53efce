"""One run of `trace`: build the program, watch it, and find out whose fault each wrong node is."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import BadInput, CannotRun, Finding, Problem
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.catalog import Catalog, checked_definitions
from patchkit.difftest.engine import Engine
from patchkit.difftest.failures import symptom_of
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, CaseVerdict, Cause, RunOutcome
from patchkit.difftest.search.trials import Trial
from patchkit.difftest.target import Target
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.tools import BuildFailed, excerpt
from patchkit.difftest.tracing.history import FileHistory
from patchkit.difftest.tracing.leftovers import Leftovers
from patchkit.difftest.tracing.observations import Suspect
from patchkit.difftest.tracing.outputs import Discrepancy, Exclusions
from patchkit.difftest.tracing.program import Program
from patchkit.difftest.tracing.replaying import NodeReplayer, replayer
from patchkit.difftest.tracing.results import Mismatch
from patchkit.difftest.tracing.running import Trace, Tracer
from patchkit.graphs.graph import Graph
from patchkit.registry.load import Registry
from patchkit.verify.blame import blame
from patchkit.verify.one_target import named_target
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.trace.differences import changed_paths, changed_scripts, may_affect
from patchkit.verify.trace.findings import NodeFinding


class Tracing:
    def __init__(
        self,
        plan: Plan,
        registry: Registry,
        options: VerifyOptions,
        command: Sequence[str],
        context: BuildContext,
        timeout: float,
        ignored: Exclusions,
        tree: Path | None = None,
        applied_with: Collection[str] = (),
    ) -> None:
        """`options` names one backend, and its device. `tree` is the user's."""
        pairs, kernels = Pairs(plan.check()), registry.kernels and registry.kernels.resolve()
        self.patched, self._context = pairs.series((), applied_with), context
        self.target = named_target(pairs, registry, Catalog(None), options, context)
        if not self.target.device.ggml_name:
            raise BadInput(f"the {self.target.name} backend runs no ggml graphs, so it cannot be traced")
        self._cpu = cpu()
        references, folder = checked_definitions(kernels).references, kernels or Path(__file__).parent
        self._engine = Engine(context, Runner(folder, progress=context.progress))
        program = Program.named(command[0], command[1:], pairs.sources)
        in_tree = {(tree / it).resolve() for it in changed_paths(self.patched.pair.after)} if tree else ()
        files = FileHistory(Leftovers(context.store), context.store.root, in_tree)
        for path in program.originals:
            files.note_look(path)
        self.tracer = Tracer(self._engine, self.target, program, references, timeout, files, ignored)
        self.undecided: list[Problem] = []
        self._has_harmless_files = False

    def __enter__(self) -> Tracing:
        return self

    def __exit__(self, *_: object) -> None:
        files = self.tracer.files
        files.leftovers.settle(() if self._has_harmless_files else files.changed | files.reused)

    def run(self) -> Trace:
        try:
            self._trace = self.tracer.trace(self.side().build())
        except BuildFailed as failure:
            raise self._whose_fault(failure) from None
        unwatched = self._trace.unwatched
        self._has_harmless_files = bool(unwatched and unwatched.discrepancy is Discrepancy.REDONE)
        return self._trace

    def findings(self, trace: Trace) -> Iterator[NodeFinding]:
        seen, replayers = trace.seen, dict[Target, NodeReplayer]()
        inexact = [it for it in seen.least_accurate.values() if self._is_patched(self._target_of(it))]
        suspects = [*seen.suspects.values()] or inexact
        with ExitStack() as stack:
            for target in dict.fromkeys(map(self._target_of, suspects)):
                own = (it for it in suspects if _is_replayed(it) and self._target_of(it) is target)
                if ops := {node.op for it in own for node in it.nodes}:
                    replayers[target] = stack.enter_context(
                        replayer(self._engine, self.patched.pair, target, ops)
                    )
            number = 0
            for suspect in suspects:
                replay = replayers[self._target_of(suspect)] if _is_replayed(suspect) else None
                if finding := (self._lost_accuracy if suspect.error else self._finding)(suspect, replay):
                    number += 1
                    yield replace(finding, group=number, graphs=suspect.times, graph=suspect.graph)

    def changed_scripts(self) -> list[str]:
        """The tree is built inside a project of ours, with our options, so those may act otherwise here."""
        variant, (build,) = self.patched.pair.after, self._trace.side.builds.values()
        return [it for it in changed_scripts(variant) if may_affect(it, variant, build.read)]

    def against_stock(self) -> Mismatch | None:
        if not (stock := self._stock):
            return Mismatch("it does not build")
        found = None if stock is self._trace.side else self.tracer.against(self._trace, stock)
        self._has_harmless_files = not found or found.results_agree
        return found

    def stock_left_alone(self) -> Mismatch | None:
        """An error within the tolerance may grow, or break a tie."""
        if not (stock := self._stock) or stock is self._trace.side:
            return None
        self._has_harmless_files = False
        found = self.tracer.left_alone(self._trace, stock)
        self._has_harmless_files = not found or found.discrepancy is Discrepancy.LOG
        if not self._has_harmless_files:
            self.tracer.against(self._trace, stock)  # which writes the patched run's files again
        return found

    def _lost_accuracy(self, suspect: Suspect, replay: NodeReplayer | None) -> NodeFinding | None:
        """The tolerance must allow for any backend. Stock shows what this one can do."""
        assert replay and suspect.subgraph
        trial = replay.run(suspect.subgraph)
        if trial.patched.outcome is RunOutcome.NOT_RUN:
            message = f"{suspect.nodes[-1].title} may be less accurate than on stock: {trial.patched.reason}"
            self.undecided.append(Problem(message, kind="not-run"))
        if trial.verdict is not CaseVerdict.REGRESSED:
            return None
        detail = (
            f"its largest error is {trial.patched.error or 0:.2g}, and stock's {trial.stock.error or 0:.2g}"
        )
        smallest = replay.shrunk(suspect.subgraph, trial)
        finding = NodeFinding.at(suspect.nodes, suspect.subgraph, self._target_of(suspect), smallest)
        return replace(finding, words="less accurate values than stock", detail=detail)

    def _is_patched(self, target: Target) -> bool:
        sources = self.patched.pair.after.sources
        paths = (path for it in self.patched.plan.applied for path in it.paths)
        return any(
            it.startswith(sources.need_ggml()) and target.builder.touched_by(it, sources) for it in paths
        )

    def _finding(self, suspect: Suspect, replay: NodeReplayer | None) -> NodeFinding | None:
        seen, target = replace(suspect.run, ops=("",)), self._target_of(suspect)
        alone = self._replayed(suspect, replay) if replay else None
        if alone and alone.patched.outcome is RunOutcome.NOT_RUN:
            message = (
                f"{suspect.nodes[-1].op} {suspect.nodes[-1].name} may have failed: {alone.patched.reason}"
            )
            self.undecided.append(Problem(message, detail=seen.detail, kind="not-run"))
            return None
        trial = alone or Trial(Graph((), {}), self._on_stock(suspect), seen)
        # A program's values may differ from run to run.
        if (
            not alone
            and trial.verdict is CaseVerdict.REGRESSED
            and suspect.kind not in self._again.seen.suspects
        ):
            trial = trial.as_flaky()
        finding = NodeFinding.at(suspect.nodes, suspect.subgraph, target, trial)
        words = finding.words if alone else seen.headline or symptom_of(seen).words
        words = "NaN or infinity from finite values" if suspect.is_overflow else words
        node = suspect.wrong.name.strip() if suspect.wrong else finding.node
        return replace(finding, node=node, words=words, detail=seen.detail, has_case=bool(alone))

    def _replayed(self, suspect: Suspect, replay: NodeReplayer) -> Trial | None:
        """The fault may need a result in an operand's place, and real values may have no right result."""
        if not (real := suspect.subgraph) or not real.is_valid:
            return None
        for placed in real.placements():
            for subgraph in (placed, placed.with_random_values()):
                trial = replay.run(subgraph)
                if trial.is_finding and trial.patched.outcome.is_failure and not trial.is_invalid:
                    return replay.shrunk(subgraph, trial)
                if trial.patched.cause is Cause.DRIVER_LIMIT:
                    return trial
        return None

    def _on_stock(self, suspect: Suspect) -> CaseRun:
        """For a node that fails only in the program, which then runs on stock too."""
        if not (stock := self._stock_trace):
            return CaseRun(RunOutcome.UNSUPPORTED, "the program does not build on stock")
        if alike := stock.seen.suspects.get(suspect.kind):
            return replace(alike.run, ops=("",))
        has_passed = stock.run.outcome is RunOutcome.PASS or stock.seen.graphs > suspect.graph
        return CaseRun(RunOutcome.PASS) if has_passed else replace(stock.run, outcome=RunOutcome.NOT_RUN)

    @cached_property
    def _again(self) -> Trace:
        return self.tracer.trace(self._trace.side)

    @cached_property
    def _stock(self) -> Side | None:
        try:
            side = self.side(is_stock=True).build()
        except BuildFailed:
            return None
        return self._trace.side if side.builds == self._trace.side.builds else side

    @cached_property
    def _stock_trace(self) -> Trace | None:
        if self._stock is self._trace.side:
            return self._trace
        return self.tracer.trace(self._stock) if self._stock else None

    def side(self, is_stock: bool = False) -> Side:
        return self.tracer.side(self.patched.pair, is_stock)

    def _target_of(self, suspect: Suspect) -> Target:
        """A program computes on the CPU what its backend does not take."""
        return self._cpu if suspect.device == "CPU" != self.target.device.ggml_name else self.target

    def _whose_fault(self, failure: BuildFailed) -> Exception:
        program, plan = self.tracer.program, self.patched.plan
        if f"unknown target '{program.target}'" in failure.output:
            hint = "name a target that they build as a subproject, which has no tests, or a C or C++ file"
            return BadInput(f"the tree's CMake files have no target {program.target}", hint=hint)
        try:
            self.side(is_stock=True).build()
        except BuildFailed as own:
            is_users = program.files and program.target in f"{failure} {failure.source}"
            error = BadInput if is_users else CannotRun
            return error(
                f"{program.name} does not build for {self.target.label}",
                detail=excerpt(failure if is_users else own),
            )
        if not failure.source and changed_scripts(self.patched.pair.after):
            message = "the patched CMake files fail when the tree is a subproject, as it is in a trace"
            return CannotRun(message, detail=excerpt(failure))
        return Finding([blame(failure, plan.view(), self.target.name, [it.name for it in plan.applied])])


def _is_replayed(suspect: Suspect) -> bool:
    """Float64 overflows too, and each try of a hang would take the whole time limit."""
    return bool(suspect.subgraph) and not suspect.is_overflow and suspect.run.cause is not Cause.TIMEOUT
