"""Patches and their evidence as Markdown, in GitHub's dialect."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from patchkit.core.messages import one_line
from patchkit.core.model import Patch
from patchkit.core.urls import without_logins
from patchkit.difftest.runs import CaseRun, CaseVerdict, RunOutcome
from patchkit.registry.load import Registry
from patchkit.reports.words import duration, outcome, speedup
from patchkit.verify.evidence.record import EvidenceRow
from patchkit.verify.evidence.summary import EvidenceSummary
from patchkit.verify.judging.patches import deciding_timings
from patchkit.verify.results import PatchVerdict

# An underscore inside a word marks nothing up.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_COLUMNS = (
    "branch",
    "subject",
    "hunks",
    "requires",
    "status",
    "link",
    "evidence",
    "error before",
    "error after",
    "device",
)


def table(registry: Registry, entries: Sequence[tuple[Patch, EvidenceSummary]]) -> str:
    return _table(_COLUMNS, [_patch_row(registry, *entry) for entry in entries])


def evidence(registry: Registry, patch: Patch, summary: EvidenceSummary) -> str:
    """For the description of a pull request."""
    ran = [row for row in summary.rows if row.basis]
    source = registry.source
    pin = f" ({_code(without_logins(source.spec()))})" if source and not source.is_local else ""
    parts = [f"Evidence for {_code(patch.name)} on {_text(registry.name)}{pin}: {_verdict(summary)}."]
    if ran:
        parts += filter(None, [_results(ran), _faults(ran), _method(patch, ran)])
    if missing := [row for row in summary.rows if not row.basis]:
        parts.append(f"Not run: {_by_backend(missing)}.")
    if summary.stale_rows:
        parts += [f"Stale, because {summary.stale} since:", _results(summary.stale_rows)]
    return "\n\n".join(parts)


def _patch_row(registry: Registry, patch: Patch, summary: EvidenceSummary) -> list[str]:
    # Controls alone have no figures that say anything of the patch.
    ran = [row.result for row in summary.rows if row.basis and summary.verdict is not PatchVerdict.PARTLY_RUN]
    # The figures are those of the results that gave the verdict.
    shown = (
        [result for result in ran if result.verdict.is_bad]
        or [result for result in ran if result.verdict.is_fix]
        or [result for result in ran if result.verdict is CaseVerdict.KEPT]
    )
    return [
        _code(registry.branch_prefix + patch.name)
        if patch.gets_branch
        else f"{_code(patch.name)} (no branch)",
        _text(patch.subject),
        str(len(patch.hunks)),
        ", ".join(map(_code, patch.requires)),
        patch.status.value + (", parked" if patch.parked else ""),
        _link(patch.pr),
        _verdict(summary),
        _worst([result.stock for result in shown]),
        _worst([result.patched for result in shown]),
        _text("; ".join(sorted({result.device for result in shown if result.device}))),
    ]


def _verdict(summary: EvidenceSummary) -> str:
    missed = ", ".join(map(_code, summary.not_compiled))
    return _verdict_words(summary) + (f"; **not compiled**: {missed}" if missed else "")


def _verdict_words(summary: EvidenceSummary) -> str:
    verdict = summary.verdict
    backends = sorted(
        {
            it.backend
            for it in summary.builds
            if it.built is (verdict is not PatchVerdict.BROKEN) and not it.partial
        }
    )
    words = f"**{verdict.value}**"
    if verdict in (PatchVerdict.BUILT, PatchVerdict.BROKEN):
        words += f" ({_text(', '.join(backends))})"
    if summary.was:
        emulated = ", emulated" if any(row.emulated for row in summary.stale_rows) else ""
        stale = f"**stale**, because {summary.stale} (was {summary.was.value}{emulated})"
        return stale if verdict is PatchVerdict.NOT_RUN else f"{words}; {stale}"
    if not any(row.basis for row in summary.rows):
        return words
    counts = _tally(row for row in summary.rows if not row.emulated)
    counts += [f"{len(summary.stale_rows)} stale"] if summary.stale_rows else []
    results = [row.result for row in summary.rows]
    timed = deciding_timings(results)
    if speedups := sorted(result.speedup or 1 for result in timed):
        counts.append(" to ".join(dict.fromkeys(f"{factor:.2f}x" for factor in (speedups[0], speedups[-1]))))
    gains = {
        PatchVerdict.FIXED: [result for result in results if result.verdict.is_fix],
        PatchVerdict.FASTER: [result for result in timed if result.speed_differs],
    }
    if verdict is PatchVerdict.NEEDLESS:  # another device may need it
        words += f" on {_text(' and '.join(sorted({row.device or row.backend for row in summary.rows})))}"
    if verdict in gains and not any(result.alone for result in gains[verdict]):
        words += " in the series"  # where the gain may be a neighbour's
    emulated = ", ".join(_tally(row for row in summary.rows if row.emulated))
    deciding = [result for result in results if result.verdict.is_bad] or gains.get(verdict) or results
    if emulated and all(result.emulated for result in deciding if result.verdict is not CaseVerdict.NOT_RUN):
        words += ", emulated"
        if not counts:
            return f"{words} ({emulated})"
    return f"{words} ({'; '.join(filter(None, (', '.join(counts), emulated and f'emulated: {emulated}')))})"


def _tally(rows: Iterable[EvidenceRow]) -> list[str]:
    seen = {(row.backend, row.case, row.part, row.result.verdict) for row in rows}
    tally = Counter(key[-1] for key in seen)
    return [f"{tally[verdict]} {verdict.value}" for verdict in CaseVerdict if tally[verdict]]


def _worst(runs: Sequence[CaseRun]) -> str:
    """Each way of failing, or else `pass`, with its largest error."""
    failed = [run for run in runs if run.outcome is not RunOutcome.PASS] or runs
    worst = {run.outcome: run for run in sorted(failed, key=lambda run: run.error or 0)}
    return ", ".join(outcome(worst[kind]) for kind in RunOutcome if kind in worst)


def _results(rows: Sequence[EvidenceRow]) -> str:
    timed = any(row.bytes for row in rows)
    headers = ["case", "backend", "before (error)", "after (error)", "verdict", "device"]
    cells = [
        [
            _code(result.title) + (f", seed {result.seed}" if result.seed else ""),
            _text(result.backend_label),
            *(outcome(result.stock), outcome(result.patched), result.verdict.value, _text(result.device)),
            *(
                [duration(result.stock.timing), duration(result.patched.timing), speedup(result)]
                if timed
                else []
            ),
        ]
        for result in (row.result for row in rows)
    ]
    return _table([*headers, "time before", "time after", "speedup"] if timed else headers, cells)


def _faults(rows: Sequence[EvidenceRow]) -> str:
    found = [f"- Before: {_code(fault)}" for row in rows for fault in row.stock_faults]
    found += [f"- After: {_code(fault)}" for row in rows for fault in row.patched_faults]
    return "\n".join(dict.fromkeys(found))


def _method(patch: Patch, rows: Sequence[EvidenceRow]) -> str:
    below = f" with {', '.join(map(_code, patch.requires))}" if patch.requires else ""
    builds = (
        f"Before is upstream{below}, and after adds only this patch."
        if all(row.alone for row in rows)
        else "Before is upstream, and after has our whole series of patches."
    )
    sanitizer = " Some cases ran under a sanitizer." if any(row.sanitized for row in rows) else ""
    times = " Times are median ± interquartile range." if any(row.bytes for row in rows) else ""
    emulator = (
        " Emulated cases ran the kernels on a CPU, not on a GPU." if any(row.emulated for row in rows) else ""
    )
    error = " The error is the largest absolute difference from the reference."
    error = error if any(row.stock_error or row.patched_error for row in rows) else ""
    return f"{builds}{error}{sanitizer}{emulator}{times}"


def _by_backend(rows: Iterable[EvidenceRow]) -> str:
    cases: dict[str, list[str]] = {}
    for row in rows:
        cases.setdefault(row.backend, []).append(_code(row.case))
    return "; ".join(f"{', '.join(names)} on {_text(backend)}" for backend, names in cases.items())


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Not padded, so that a change to one row changes one line."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, ["---"] * len(headers), *rows))


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    return f"`{text}`" if re.fullmatch(r"[^`|\s][^`|\r\n]*", text) else _text(text)


def literal(text: str) -> str:
    """For a stranger's words, outside a table. Only in code does GitHub act on no @name and no `fixes #1`."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    words = one_line(text)
    return f"{fence} {words} {fence}" if "`" in words or not words else f"`{words}`"


def _link(url: str) -> str:
    if not re.match(r"https?://", url):
        return _text(url)
    number = re.search(r"/(\d+)/?$", url)
    return f"[{f'#{number[1]}' if number else 'link'}]({quote(url, safe=':/?&=#%@+,;')})"
