"""`sweep --nodes`: a program's own shapes, with random values."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from patchkit.core.errors import BadInput, Problem
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.tracing.judging import References, tolerance_of
from patchkit.difftest.tracing.replaying import replayer
from patchkit.graphs.nodes import NodeCall, call_of, read_signatures
from patchkit.graphs.subgraph import Subgraph
from patchkit.verify.sweep.findings import BackendTally
from patchkit.verify.sweep.sweeping import Sweep, SweepReport
from patchkit.verify.trace.findings import NodeFinding
from patchkit.verify.trace.node_files import read_nodes

_ODD_THREADS = 7  # which divide few sizes evenly
_COPIES = 5  # of large weights: ours, the device's, and those that show whether it changed them


def sweep_nodes(sweep: Sweep, path: Path) -> SweepReport:
    header, references = sweep.patched.pair.after.ggml_header, sweep.definitions.references
    signatures = read_signatures(header)
    (shard, shards), report = sweep.options.shard, SweepReport()
    nodes = [it for it in read_nodes(path, header) if it.op in (sweep.asked or [it.op]) and 0 not in it.ne]
    if absent := sorted({*map(str.upper, sweep.options.ops)} & {*sweep.asked} - {it.op for it in nodes}):
        raise BadInput(f"{path} has no node of {', '.join(absent)}")
    found = [(it, call_of(it, signatures)) for it in nodes[shard - 1 :: shards]]
    calls = [call for _, call in found if call and call.function in references]
    if unknown := sorted({it.op for it, call in found if call not in calls}):
        hint = f"give an op a @reference in _ops.py, in the folder of cases, or delete its lines from {path}"
        report.undecided.append(Problem(f"not checked: {', '.join(unknown)}", hint=hint, kind="unchecked"))
    for backend in sweep.backends:
        subgraphs = [it for call in calls for it in _subgraphs(backend, call, references, report)]
        if not subgraphs:
            continue
        try:
            _sweep(sweep, backend, subgraphs, report)
        except BuildFailed as failure:
            raise sweep.blamed(failure, backend) from None
        report.backends[-1] = replace(report.backends[-1], not_generated=unknown)
    return report


def _sweep(sweep: Sweep, backend: Target, subgraphs: Sequence[Subgraph], report: SweepReport) -> None:
    outcomes, kinds = defaultdict[str, Counter[RunOutcome]](Counter), set[object]()
    with replayer(
        sweep.engine, sweep.patched.pair, backend, {it.calls[0].node.op for it in subgraphs}
    ) as replay:
        start, failing = time.monotonic(), []
        with sweep.context.progress(
            f"{backend.label}: trying {len(subgraphs)} nodes", len(subgraphs)
        ) as advance:
            for subgraph in subgraphs:
                trial, node = replay.run(subgraph), subgraph.calls[0].node
                if trial.is_invalid or RunOutcome.NOT_RUN in (trial.stock.outcome, trial.patched.outcome):
                    why = trial.patched.detail or trial.stock.detail
                    message = f"{node.op} {node.name} did not run on {backend.label}"
                    report.undecided.append(
                        Problem(message, detail=f"{why}\n{trial.graph.source}", kind="not-run")
                    )
                else:
                    outcomes[node.op][trial.patched.outcome] += 1
                    kind = node.op, trial.verdict, trial.symptoms, *(it.type for it in subgraph.operands)
                    failing += [(subgraph, trial)] if trial.is_finding and kind not in kinds else []
                    kinds.add(kind)
                advance(1)
        seconds = time.monotonic() - start
        for subgraph, trial in failing:
            finding = NodeFinding.at(
                [subgraph.calls[0].node], subgraph, backend, replay.shrunk(subgraph, trial)
            )
            report.findings.append(replace(finding, group=len(report.findings) + 1))
    if outcomes and all({*it} == {RunOutcome.UNSUPPORTED} for it in outcomes.values()):
        report.undecided.append(Problem(f"{backend.label} refused every node", kind="not-run"))
    architecture = backend.device.architecture
    report.backends.append(
        BackendTally(backend.name, backend.is_emulated, seconds, outcomes, (), architecture)
    )


def _subgraphs(
    backend: Target, call: NodeCall, references: References, report: SweepReport
) -> list[Subgraph]:
    device = backend.device
    subgraph = Subgraph.of([call], **tolerance_of([call], references, device.ggml_name, device.is_precise))
    needed = _COPIES * sum(it.nbytes for it in subgraph.tables)
    if needed > psutil.virtual_memory().available:
        message = f"{call.node.title} did not run on {backend.label}"
        hint = f"it needs {needed / 2**30:.0f} GiB of free memory"
        report.undecided.append(Problem(message, hint=hint, kind="not-run"))
        return []
    uneven = [subgraph.on("CPU", _ODD_THREADS)] * (device.ggml_name == "CPU")
    return [*subgraph.on(device.ggml_name).placements(), *uneven]
