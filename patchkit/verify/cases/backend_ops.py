"""A patch's `ops`: the tree's own test-backend-ops, run as a case."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import BadInput, Place
from patchkit.core.messages import count
from patchkit.verify.backends.ggml import OPS_PROGRAM, OPS_SOURCE
from patchkit.verify.building.tools import compiler, run
from patchkit.verify.building.variants import Variant
from patchkit.verify.cases.declaration import Case, case, parameter_sets
from patchkit.verify.results import CaseResult, CaseRun, CaseVerdict, RunOutcome
from patchkit.verify.running.processes import last_lines

if TYPE_CHECKING:
    from patchkit.verify.driver.program import ProgramSession


STOCK_CPU = "libggml-cpu.so"  # among a build's files, where it is to be the reference
_NO_TEST = f"{OPS_PROGRAM} has no test of"


@case(program=OPS_PROGRAM, files=[OPS_SOURCE], timeout=1800)
def backend_ops(g: ProgramSession) -> None:
    op, device, env = g.job.case.op, g.job.ggml_device, _stock_reference(g)
    lines = g.execute("test", "-b", device, "-o", op, "--output", "csv", may_exit=1, env=env).splitlines()
    if env and "the reference is stock" not in g.log:
        g.skip(f"{OPS_PROGRAM} did not take stock for its reference\n{last_lines(g.log)}")
    # What a failing test prints lands in front of its row.
    rows = csv.DictReader(line[line.index('"') :] for line in lines if line.endswith('"'))
    parts: dict[str, RunOutcome] = {}
    for row in rows:
        test = f"{row['op_name']}({row['op_params']})"
        outcome = RunOutcome.WRONG if row["error_message"] else RunOutcome.PASS
        if parts.get(test) is not RunOutcome.WRONG:  # some tests are listed twice
            parts[test] = outcome if row["supported"] == "1" else RunOutcome.UNSUPPORTED
    if not parts:  # it exits 0 when it has run nothing
        g.unsupported(f"{_NO_TEST} {op} on {device}")
    tally = Counter(parts.values())
    g.check(tally[RunOutcome.WRONG] or not g.exit_status, "it failed, with no row for the test that did")
    g.record(parts=parts)
    g.check(not tally[RunOutcome.WRONG], f"{tally[RunOutcome.WRONG]} of {len(parts)} tests fail")
    if not tally[RunOutcome.PASS]:
        g.unsupported(f"none of its {len(parts)} tests is supported")


def _stock_reference(g: ProgramSession) -> dict[str, str]:
    stock = g.file(OPS_SOURCE).parents[1] / STOCK_CPU
    if not stock.exists():
        return {}
    source = Path(__file__).with_name("stock_reference.cpp")
    run(
        [*compiler(), "-shared", "-fPIC", str(source), "-o", "reference.so", "-ldl"], f"compile {source.name}"
    )
    return {"LD_PRELOAD": "./reference.so", "PATCHKIT_STOCK_CPU": str(stock)}


def ops_case(op: str) -> Case:
    _, options = parameter_sets(backend_ops)[0]
    return Case(backend_ops.__name__, {"op": op}, options, Place(__file__), 0, op)


def is_new_op(op: str, before: Variant, after: Variant) -> bool:
    def declares(variant: Variant) -> bool:
        header = variant.tree[f"{variant.sources.need_ggml()}include/ggml.h"].data.decode("latin-1")
        return bool(re.search(rf"\bGGML_(\w+_)?OP_{re.escape(op.partition('(')[0])}\b", header))

    return declares(after) and not declares(before)


def check_missing_tests(result: CaseResult, is_new: bool, place: Place | None) -> CaseResult:
    """Only stock may lack an op's tests, and that is a fault of stock's only if it lacks the op too."""
    if result.patched.detail.startswith(_NO_TEST):
        raise BadInput(result.patched.detail, place, "spell ops as in MUL_MAT or GELU_ERF")
    if result.stock.detail.startswith(_NO_TEST) and result.verdict is CaseVerdict.FIXED and not is_new:
        return replace(result, stock=CaseRun(RunOutcome.NOT_RUN, f"on stock, {result.stock.detail}"))
    return result


def split_by_outcome(result: CaseResult) -> list[CaseResult]:
    """A result for each pair of outcomes among a program's tests, so that none hides behind another."""
    before, after = result.stock.parts, result.patched.parts
    if not before or not after:
        return [result]
    groups: dict[tuple[RunOutcome, RunOutcome], list[str]] = {}
    for test in {**before, **after}:
        pair = before.get(test, RunOutcome.NOT_RUN), after.get(test, RunOutcome.NOT_RUN)
        groups.setdefault(pair, []).append(test)

    def side(whole: CaseRun, outcome: RunOutcome, tests: list[str]) -> CaseRun:
        detail = "" if outcome is RunOutcome.PASS else f"such as {tests[0]}"
        return CaseRun(outcome, detail, device=whole.device)

    return [
        replace(
            result,
            part=count(len(tests), "test"),
            stock=side(result.stock, stock, tests),
            patched=side(result.patched, patched, tests),
        )
        for (stock, patched), tests in groups.items()
    ]
