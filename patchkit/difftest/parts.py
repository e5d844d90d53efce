"""test-backend-ops runs many tests at once. They are compared one by one."""

from __future__ import annotations

import re
from dataclasses import replace

from patchkit.core.errors import Problem
from patchkit.core.files import Snapshot, split_lines
from patchkit.core.messages import count
from patchkit.difftest.runs import CaseRun, Comparison, Fault, RunOutcome, SourceLine
from patchkit.difftest.trees import Variant


def is_new_op(op: str, before: Variant, after: Variant) -> bool:
    declaration = re.compile(rf"\bGGML_(\w+_)?OP_{re.escape(op.partition('(')[0])}\b")
    return bool(declaration.search(after.ggml_header)) and not declaration.search(before.ggml_header)


def split_by_outcome(result: Comparison) -> list[Comparison]:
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
        return CaseRun(outcome, detail, device=whole.device, seconds=whole.seconds)

    return [
        replace(
            result,
            part=count(len(tests), "test"),
            stock=side(result.stock, stock, tests),
            patched=side(result.patched, patched, tests),
        )
        for (stock, patched), tests in groups.items()
    ]


def compare_faults(
    result: Comparison, before: Snapshot, after: Snapshot
) -> tuple[list[Comparison], list[Problem]]:
    """A result for the faults that only one side has, and a warning for each that both have.

    The tests reach far more kernels than a patch touches, so upstream's faults must not decide its verdict.
    """
    if not result.stock.parts or not result.patched.parts:  # then the whole run has one outcome
        return [], []
    old = [(_identity(it, before), it) for it in result.stock.faults]
    new = [(_identity(it, after), it) for it in result.patched.faults]
    shared = dict(old).keys() & dict(new).keys()
    cured, added = (tuple(fault for key, fault in side if key not in shared) for side in (old, new))

    def side(faults: tuple[Fault, ...]) -> CaseRun:
        outcome = RunOutcome.WRONG if faults else RunOutcome.PASS
        return CaseRun(outcome, "\n".join(map(str, faults)), device=result.device, faults=faults)

    results = [
        replace(result, part=count(len(stock + patched), "fault"), stock=side(stock), patched=side(patched))
        for stock, patched in ((cured, ()), ((), added))
        if stock or patched
    ]
    messages = (f"{result.case.op} has a fault on stock too: {fault}" for key, fault in new if key in shared)
    return results, [*map(Problem, messages)]


def _identity(fault: Fault, tree: Snapshot) -> object:
    return fault.kind, _text(fault.line, tree), _text(fault.other, tree)


def _text(line: SourceLine | None, tree: Snapshot) -> object:
    """What stays the same when a patch moves the line."""
    if not line or line.file not in tree:
        return line
    return line.file, *split_lines(tree[line.file].data)[line.line - 1 : line.line]
