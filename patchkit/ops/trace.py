"""`patchkit trace`. What needs NumPy is imported when it runs, as NumPy is optional."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.files import File
from patchkit.core.messages import count
from patchkit.core.scopes.outline import is_c_like
from patchkit.difftest.runs import Cause, RunOutcome, backend_label
from patchkit.difftest.tracing.outputs import Discrepancy, Exclusions
from patchkit.ops.common.arguments import StrPath, UsageError, paths_in
from patchkit.ops.common.context import Context
from patchkit.ops.common.graph_findings import case_folder, finding_json
from patchkit.ops.common.result import Result
from patchkit.ops.common.verifying import FOR_CASES, NothingRan, load_catalog, require, uncaptured
from patchkit.tree.disk import write_file
from patchkit.verify.options import VerifyOptions

if TYPE_CHECKING:
    from patchkit.difftest.target import Target
    from patchkit.difftest.tracing.results import Mismatch
    from patchkit.difftest.tracing.running import Trace
    from patchkit.verify.trace.findings import NodeFinding
    from patchkit.verify.trace.tracing import Tracing

TIMEOUT = 300.0
_OPEN_FILE = re.compile(r"(^|=)/(dev|proc/self)/fd/(?![12]$)\d+$")  # as a shell makes of <(...)


@dataclass(frozen=True, kw_only=True)
class TraceResult(Result):
    backend: str
    emulated: bool
    architecture: str
    graphs: int
    devices: Mapping[str, int]  # the nodes that were checked, by ggml's name for where they ran
    errors: Mapping[
        str, float
    ]  # by op, the largest within the tolerance, relative to its row's largest value
    unchecked: Mapping[str, int]  # nodes, by op
    findings: list[NodeFinding]
    matches_stock: bool = False  # it ran there too, with the same graphs on the same inputs
    patches: Mapping[str, str] = field(default_factory=dict)  # whether the program reaches each

    @property
    def nodes(self) -> int:
        return sum(self.devices.values())

    @property
    def backend_label(self) -> str:
        return backend_label(self.backend, self.emulated, self.architecture)

    def _json(self) -> dict[str, Any]:
        names = "backend", "emulated", "architecture", "graphs", "nodes", "devices", "errors", "unchecked"
        findings = [
            {**finding_json(it), "node": it.node, "graph": it.graph, "detail": it.detail}
            for it in self.findings
        ]
        return {
            **{name: getattr(self, name) for name in names},
            "findings": findings,
            "matches_stock": self.matches_stock,
            "patches": self.patches,
        }


def trace(
    context: Context,
    command: Sequence[StrPath],
    *,
    backend: str = "cpu",
    device: str = "",
    write: StrPath | None = None,
    save: StrPath | None = None,
    reach: bool = True,
    compare: bool = True,
    ignore_file: Sequence[StrPath] = (),
    ignore_text: Sequence[str] = (),
    allow_unchecked: bool = False,
    timeout: float = TIMEOUT,
) -> TraceResult:
    """Build a program against the patched tree, run it, and check each node that it computes."""
    if not command or isinstance(command, str):
        raise BadInput("give a program and its arguments, as a list of words")
    if pipe := next((it for it in paths_in(command) if _OPEN_FILE.search(it)), None):
        raise BadInput(
            f"the program runs several times, and cannot have {pipe}", hint="name an ordinary file"
        )
    if not 0 < timeout <= 1e6:
        raise UsageError("--timeout takes a number of seconds above 0, up to a million.")
    ignored = Exclusions([*_globs(paths_in(ignore_file))], [*map(_regex, paths_in(ignore_text))])
    require("trace", *FOR_CASES, "threadpoolctl", "psutil")
    from patchkit.difftest.building.context import BuildContext
    from patchkit.verify.sweep.case_files import with_free_names, write_cases
    from patchkit.verify.trace.node_files import check_replaceable, nodes_text
    from patchkit.verify.trace.reached import uses_of
    from patchkit.verify.trace.tracing import Tracing

    if save and (Path(save).is_dir() or not Path(save).parent.is_dir()):
        raise BadInput(f"--save takes a file in a folder that exists, which {save} is not")
    if save:
        check_replaceable(Path(save))
    words, builds = paths_in(command), BuildContext(progress=context.reporter.task)
    folder, taken = case_folder(write), {it.name for it in load_catalog(context).cases} if write else ()
    options = VerifyOptions((), [backend], device=device)
    flags = ["--backend", backend, *["--device", device] * bool(device)]
    again = f"{context.command_line('trace', *flags)} -- {shlex.join(words)}"
    tree = context.tree if context.has_tree else None
    with Tracing(
        context.plan, context.registry, options, words, builds, timeout, ignored, tree, context.options
    ) as tracing:
        target, done = tracing.target, tracing.run()
        for line in done.shown.strip("\n").splitlines():
            context.reporter.note(line)
        if save and done.seen.shapes:
            write_file(Path(save), File(nodes_text(done.seen.shapes.values()).encode()))
        findings = [
            *with_free_names((replace(it, command=again) for it in tracing.findings(done)), taken, folder)
        ]
        if folder:
            findings = [write_cases([it], folder)[0] if it.has_case else it for it in findings]
        result = _result(words[0], target, done, findings)
        files, unchecked = tracing.tracer.files, [*uncaptured(context), *_other_build(context, tracing)]
        uses = None
        if reach and result.nodes and done.run.outcome is RunOutcome.PASS and not files.consumed:
            uses = uses_of(tracing.patched, tracing.tracer, done)
            context.reporter.warn(uses.problems)
        gaps = [*tracing.undecided, *_gaps(words[0], target, done)]
        if compare and result.ok and not (gaps or done.unwatched):
            if (mismatch := tracing.against_stock()) and mismatch.results_agree:
                context.reporter.note(f"on stock: {mismatch}, though the results agree")
            elif mismatch:
                gaps.append(_differs(words[0], mismatch))
            if own := None if gaps else tracing.stock_left_alone():
                unchecked.append(_drifts(words[0], own))
            result = replace(result, matches_stock=not (mismatch or own or files.errors))
    result = replace(result, patches=uses.names(result.matches_stock) if uses else {})
    unchecked += _unchecked(words[0], result, done, files.errors)
    blocking = [*gaps, *(() if allow_unchecked else unchecked)] if result.ok else []
    context.reporter.warn(it for it in (*builds.warnings, *gaps, *unchecked) if it not in blocking)
    if blocking:
        raise NothingRan(replace(result, problems=blocking))
    return result


def _result(program: str, target: Target, done: Trace, findings: list[NodeFinding]) -> TraceResult:
    inexact = sorted(done.seen.least_accurate.values(), key=lambda it: it.error)
    return TraceResult(
        backend=target.name,
        emulated=target.is_emulated,
        architecture=target.device.architecture,
        graphs=done.seen.graphs,
        devices=dict(done.seen.nodes),
        errors={"+".join(node.op for node in it.nodes): it.error for it in inexact},
        unchecked=dict(done.seen.unchecked),
        findings=findings,
        problems=[*map(_problem, findings), *_own_failure(program, done)],
    )


def _other_build(context: Context, tracing: Tracing) -> Iterator[Problem]:
    """Why the user's own build may not be what was traced."""
    for path in tracing.changed_scripts():
        message = f"a patch changes {path}, which may act otherwise in your own build"
        hint = "a trace builds the tree as a subproject, with its own options; --allow-unchecked accepts this"
        yield Problem(message, hint=hint, kind="unchecked")
    if not context.has_tree:
        return
    sync_plan, own = context.sync_plan(), tracing.tracer.program.originals
    if sync_plan.state.patches and sync_plan.out_of_date:
        message = "the tree is out of date, and a trace builds what the registry has"
        yield Problem(message, hint="run `patchkit apply`", kind="unchecked")
    for path in sync_plan.untracked:
        if is_c_like(path) and (context.tree / path).resolve() not in own:
            place, hint = Place(str(context.tree / path)), "`patchkit capture PATCH` puts it in a patch"
            yield Problem("this file is in no patch, so it is not built", place, hint, kind="unchecked")


def _differs(program: str, mismatch: Mismatch) -> Problem:
    message = f"{program} runs otherwise on stock, so patchkit cannot tell whether it is right"
    hint = f"{_first_step(mismatch)}; if a patch is meant to change this, pass --no-compare"
    return Problem(message, hint=hint, detail=f"on stock: {mismatch}", kind="differs")


def _drifts(program: str, mismatch: Mismatch) -> Problem:
    message = f"{program} has other output on stock, though each node is within its tolerance"
    hint = "a mended kernel, rounding or a small error that grows can do that; --allow-unchecked accepts this"
    if mismatch.discrepancy is Discrepancy.LOG:
        hint = "--ignore-text REGEX leaves out what may differ, such as a time or a line that a patch adds"
    return Problem(message, hint=hint, detail=f"on stock: {mismatch}", kind="unchecked")


def _problem(it: NodeFinding) -> Problem:
    return Problem(f"{it.op} on {it.backend_label}: {it.summary}", kind=it.verdict.value)


def _own_failure(program: str, done: Trace) -> Iterator[Problem]:
    if done.run.outcome is RunOutcome.CRASH and done.seen.graphs and not done.ended_in_graph:
        message = f"{program} failed outside any node, after {count(done.seen.graphs, 'graph')}"
        yield Problem(message, detail=done.run.detail, kind="crash")


def _gaps(program: str, target: Target, done: Trace) -> Iterator[Problem]:
    """What keeps it from being a clean trace."""
    seen, name = done.seen, target.device.ggml_name
    if done.run.outcome is RunOutcome.NOT_RUN:
        hint = "--timeout gives it longer" * (done.run.cause is Cause.TIMEOUT)
        yield Problem(f"{program} did not run to its end", hint=hint, detail=done.run.detail, kind="not-run")
    elif not seen.graphs:
        hint = "" if done.run.detail else "it must compute with the tree's ggml, on this machine"
        yield Problem(f"{program} computed no graph", hint=hint, detail=done.run.detail, kind="not-run")
    elif not seen.nodes[name] and not seen.suspects:
        hint = "the program chooses its backend, so see its own options" if +seen.nodes else ""
        yield Problem(f"no node was checked on {name}", hint=hint, kind="not-run")


def _globs(given: Sequence[str]) -> Iterator[str]:
    """For real, absolute paths. A folder stands for all that is in it."""
    for pattern in given:
        if not pattern:
            raise UsageError("--ignore-file takes a path or a pattern, and got an empty one.")
        real, here = os.path.realpath(pattern), os.getcwd()
        is_here = Path(real).is_relative_to(here)
        real = glob.escape(here) + real[len(here) :] if is_here else real
        yield from (real, os.path.join(real, "*"))


def _regex(text: str) -> re.Pattern[bytes]:
    try:
        return re.compile(os.fsencode(text))
    except re.error as error:
        raise UsageError(f"--ignore-text takes a regular expression: {error}.") from None


def _first_step(mismatch: Mismatch) -> str:
    varies = "--ignore-text REGEX leaves out what varies by itself, such as a time"
    match mismatch.discrepancy:
        case Discrepancy.CONSUMED:
            return "have it write to another file and leave its input alone"
        case Discrepancy.REUSED:
            again = "have the program do all its work in every run, or pass --ignore-file for a log"
            return f"what a trace left may be wrong, so move that away or touch it; if this recurs, {again}"
        case Discrepancy.REDONE:
            return "trace it again, and every run will find the same files"
        case Discrepancy.FILE:
            return f"{varies}, and --ignore-file a file, such as a log, that no result depends on"
    return "give it a fixed seed, such as llama.cpp's --seed 1" + f"; {varies}" * bool(mismatch.discrepancy)


def _unchecked(program: str, result: TraceResult, done: Trace, uncompared: set[str]) -> Iterator[Problem]:
    if uncompared:
        message = f"not all that {program} does can be compared with stock"
        hint = "--ignore-file leaves out a file that no result depends on; --allow-unchecked accepts this"
        yield Problem(message, hint=hint, detail=min(uncompared), kind="unchecked")
    if done.unwatched:
        message = f"{program} gave other results, or failed, when it ran unwatched"
        if (kind := done.unwatched.discrepancy) not in (None, Discrepancy.TEXT):
            message = f"a file that {program} writes cannot be compared"
        may_race = not kind or done.seen.has_threads
        hint = _first_step(done.unwatched) + "; otherwise, look for a race" * may_race
        yield Problem(message, hint=hint, detail=str(done.unwatched), kind="unchecked")
    if done.seen.has_threads:
        message = f"not checked: a race between the threads of {program}, which took turns to use ggml"
        hint = "have one thread use it; --allow-unchecked accepts this"
        yield Problem(message, hint=hint, kind="unchecked")
    if result.unchecked:
        listed = ", ".join(f"{op} ({count(times, 'time')})" for op, times in result.unchecked.items())
        has_op = any(map(str.isupper, result.unchecked))
        hint = "give an op a @reference in _ops.py, in the folder of cases; " * has_op
        hint += "--allow-unchecked accepts this"
        yield Problem(f"not checked: {listed}", hint=hint, kind="unchecked")
