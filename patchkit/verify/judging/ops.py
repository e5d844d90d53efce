"""What the results of test-backend-ops say of a patch's `ops`."""

from __future__ import annotations

import re
from dataclasses import replace

from patchkit.core.errors import BadInput, Place
from patchkit.core.messages import count
from patchkit.verify.building.variants import Variant
from patchkit.verify.results import CaseResult, CaseRun, CaseVerdict, RunOutcome


def is_new_op(op: str, before: Variant, after: Variant) -> bool:
    def declares(variant: Variant) -> bool:
        header = variant.tree[f"{variant.sources.need_ggml()}include/ggml.h"].data.decode("latin-1")
        return bool(re.search(rf"\bGGML_(\w+_)?OP_{re.escape(op.partition('(')[0])}\b", header))

    return declares(after) and not declares(before)


def check_missing_tests(result: CaseResult, is_new: bool, place: Place | None) -> CaseResult:
    """Only stock may lack an op's tests, and that is a fault of stock's only if it lacks the op too."""
    if result.patched.has_no_test:
        raise BadInput(result.patched.detail, place, "spell ops as in MUL_MAT or GELU_ERF")
    if result.stock.has_no_test and result.verdict is CaseVerdict.FIXED and not is_new:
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
