"""A verification's report as JSON."""

from __future__ import annotations

import math
from typing import Any

from patchkit.core.messages import printable
from patchkit.core.model import Edit
from patchkit.difftest.runs import CaseRun, Fault, LineStatus
from patchkit.verify.results import CaseResult, HunkCoverage, HunkVerdict, VerifyReport


def document(report: VerifyReport) -> dict[str, Any]:
    return {
        "results": [*map(_result, report.results)],
        "patches": [
            {
                "patch": name,
                "standing": verdict.value,
                "emulated": report.is_emulated(name),
                **({"processors": ran} if (ran := report.processors(name)) else {}),
                "not_compiled": report.not_compiled.get(name, []),
                **({"reach": fact.value} if (fact := report.reach(name)) else {}),
                **({"reason": report.reasons[name]} if name in report.reasons else {}),
            }
            for name, verdict in report.patch_verdicts.items()
        ],
        "summary": {
            "patches": len(report.gaps),
            "ran": sum(not gap for gap in report.gaps.values()),
            "not_run": [{"patch": name, **gap._asdict()} for name, gap in report.gaps.items() if gap],
        },
        "hunks": [*map(_hunk, report.hunks)],
        **({} if report.coverage is None else {"coverage": [*map(coverage_json, report.coverage)]}),
        "copy_bandwidth": report.copy_bandwidth,
        "files": {"compiled": report.compiled, "reused": report.reused},
    }


def _result(result: CaseResult) -> dict[str, Any]:
    return {
        "case": result.title,
        "backend": result.backend,
        "stock": result.stock.outcome.value,
        "patched": result.patched.outcome.value,
        "verdict": result.verdict.value,
        "name": result.case.name,
        "parameters": dict(result.case.labels),
        "patches": list(result.patches),
        "alone": result.alone,
        "device": result.device,
        "emulated": result.emulated,
        "seed": result.seed,
        **_run("stock", result.stock),
        **_run("patched", result.patched),
        "speedup": result.speedup,
    }


def _run(side: str, run: CaseRun) -> dict[str, Any]:
    timing = run.timing and {
        "median": run.timing.median,
        "spread": run.timing.spread,
        "bytes_per_second": run.timing.bytes_per_second,
    }
    error = run.error if run.error is not None and math.isfinite(run.error) else None  # JSON has no infinity
    facts: dict[str, Any] = {
        "error": error,
        "detail": run.detail,
        "timing": timing,
        "faults": faults(run),
    }
    facts["counts"] = run.counts and run.counts._asdict()
    return {f"{side}_{key}": value for key, value in facts.items()}


def faults(run: CaseRun) -> list[dict[str, Any]]:
    return [*map(fault_json, run.faults)]


def fault_json(fault: Fault) -> dict[str, Any]:
    other = fault.other and fault.other._asdict()
    return {"kind": fault.kind, **fault.line._asdict(), "other": other, "message": fault.message}


def coverage_json(item: HunkCoverage) -> dict[str, Any]:
    return {
        "patch": item.patch,
        "file": item.file,
        "lines": len(item.executable),
        "run": len(item.numbers(LineStatus.RUN)),
        "missed": item.numbers(LineStatus.MISSED),
        "not_compiled": item.numbers(LineStatus.NOT_COMPILED),
        "not_measured": item.numbers(LineStatus.NOT_MEASURED),
        "status": item.status.value,
        "line": item.hunk.place and item.hunk.place.line,
    }


def _hunk(result: HunkVerdict) -> dict[str, Any]:
    hunk = result.hunk
    return {
        "patch": result.patch,
        "file": hunk.file,
        "needed": result.needed,
        "comment_only": result.comment_only,
        **({"test": True} if result.is_test else {}),
        "reason": result.reason,
        "line": hunk.place and hunk.place.line,
        "anchor": printable(hunk.anchor) if isinstance(hunk, Edit) else None,
    }
