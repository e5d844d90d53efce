"""A verification's report as one page, which needs no other file and runs no script."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from patchkit.core.errors import Problem
from patchkit.difftest.runs import CaseRun, CaseVerdict, ErrorMap, LineStatus
from patchkit.reports import words
from patchkit.verify.results import CaseResult, HunkCoverage, VerifyReport

Child = Element | str | None

_WORST_FIRST = (
    CaseVerdict.REGRESSED,
    CaseVerdict.FAILING,
    CaseVerdict.FLAKY,
    CaseVerdict.FIXED,
    CaseVerdict.DECLINED,
    CaseVerdict.KEPT,
    CaseVerdict.NOT_RUN,
)
_SHADES = {
    "within": "within tolerance",
    "x1": "up to 10 times it",
    "x10": "up to 1,000",
    "x1000": "more",
    "nan": "NaN",
}


def page(name: str, report: VerifyReport, problems: Sequence[Problem]) -> str:
    title = f"patchkit verify: {name}"
    style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", style),
    )
    findings = [
        problem for problem in problems if problem.kind not in [it for it in CaseVerdict if it.is_bad]
    ]
    numbered = [*enumerate(report.results)]
    failures = sorted(
        (item for item in numbered if _has_failure(item[1])), key=lambda item: not item[1].verdict.is_bad
    )
    body = _tag(
        "body",
        _tag("h1", title),
        _tag("p", words.total(report)),
        _tag("p", words.patch_count(report)) if report.gaps else None,
        *_section("Findings", *map(_finding, findings)),
        *_section("Patches against cases", _matrix(report)),
        *_section("Sources that were not compiled", _not_compiled(report)),
        *_section("Errors before and after", _errors(numbered)),
        *_section("Timings", _table(words.TIMING_COLUMNS, words.timing_rows(report)), *_timing_notes(report)),
        *_section("Counts, not times", _table(words.COUNT_COLUMNS, words.count_rows(report))),
        *_section("Hunks", _table(words.HUNK_COLUMNS, words.hunk_rows(report))),
        *_section("Coverage", *_coverage(report.coverage or ())),
        *_section("Failures, on either side", *(_failure(*item) for item in failures)),
    )
    return f"<!DOCTYPE html>\n{tostring(_tag('html', head, body, lang='en'), 'unicode', 'html')}\n"


def _tag(tag: str, *children: Child, **attributes: str) -> Element:
    """Strings become text, which the serializer escapes. `kind` is the class."""
    element = Element(tag, {"class" if key == "kind" else key: value for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def _section(title: str, *children: Child) -> list[Child]:
    return [_tag("h2", title), *children] if any(child is not None for child in children) else []


def _table(headers: Iterable[Child], rows: Iterable[Iterable[Child]], kind: str = "") -> Element | None:
    lines = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    head = _tag("thead", _tag("tr", *(_tag("th", header) for header in headers)))
    return _tag("div", _tag("table", head, _tag("tbody", *lines)), kind=f"table {kind}") if lines else None


def _badge(word: str, text: str = "", **attributes: str) -> Element:
    kind = f"badge {'-'.join(word.replace(',', '').split())}"
    return _tag("a" if "href" in attributes else "span", text or word, kind=kind, **attributes)


def _finding(problem: Problem) -> Element:
    return _tag("section", _tag("h3", problem.message), _tag("pre", problem.detail or problem.hint))


def _matrix(report: VerifyReport) -> Element | None:
    """A column for each case, whose parameter sets are counted in the cell."""
    columns = [
        *dict.fromkeys(
            (result.case.name, result.backend_label) for result in report.results if result.patches
        )
    ]
    cells: dict[tuple[str, str, str], list[tuple[int, CaseResult]]] = {}
    for number, result in enumerate(report.results):
        for patch in result.patches:
            cells.setdefault((patch, result.case.name, result.backend_label), []).append((number, result))
    rows: list[list[Child]] = [
        [
            patch,
            _badge(verdict.value, words.patch_verdict(report, patch), title=words.meaning(report, patch)),
            *(_cell(cells.get((patch, *column), [])) for column in columns),
        ]
        for patch, verdict in report.patch_verdicts.items()
    ]
    headers = [_tag("span", name, _tag("small", f" {backend}")) for name, backend in columns]
    return _table(["patch", "verdict", *headers], rows, "matrix crowded" if len(columns) > 6 else "matrix")


def _not_compiled(report: VerifyReport) -> Element | None:
    rows = [
        (patch, path, report.reasons.get(patch))
        for patch, paths in report.not_compiled.items()
        for path in paths
    ]
    return _table(("patch", "file", ""), rows)


def _cell(results: Sequence[tuple[int, CaseResult]]) -> Element:
    groups = {verdict: [n for n, result in results if result.verdict is verdict] for verdict in _WORST_FIRST}
    return _tag(
        "div",
        *(
            _badge(verdict.value, f"{len(numbers)} {verdict.value}", href=f"#result-{numbers[0]}")
            for verdict, numbers in groups.items()
            if numbers
        ),
    )


def _errors(numbered: Sequence[tuple[int, CaseResult]]) -> Element | None:
    def row(number: int, result: CaseResult) -> list[Child]:
        link = {"href": f"#failure-{number}"} if _has_failure(result) else {}
        return [
            _tag("span", result.title, id=f"result-{number}"),
            ", ".join(result.patches) + (" alone" if result.alone else ""),
            *(result.backend_label, *words.outcomes(result)),
            _badge(result.verdict.value, words.verdict(result), **link),
            words.why_not_run(result) if result.verdict is CaseVerdict.NOT_RUN else result.device,
        ]

    headers = "case", "patch", "backend", "stock (error)", "patched (error)", "verdict", "device"
    return _table(headers, (row(*item) for item in numbered))


def _timing_notes(report: VerifyReport) -> list[Element]:
    notes = words.timing_notes(report)
    return [_tag("p", " ".join(notes))] if notes else []


def _coverage(hunks: Sequence[HunkCoverage]) -> list[Child]:
    if not hunks:
        return []
    rows: list[list[Child]] = [
        [_tag("a", name, href=f"#hunk-{number}"), *cells]
        for number, (name, *cells) in enumerate(map(words.coverage_row, hunks))
    ]
    listings = (_listing(*item) for item in enumerate(hunks))
    return [_tag("p", words.coverage_total(hunks)), _table(words.COVERAGE_COLUMNS, rows), *listings]


def _listing(number: int, item: HunkCoverage) -> Element:
    """The lines that a hunk adds or changes. It is open where one of them did not run."""
    lines = [
        _tag(
            "mark" if line.status is LineStatus.MISSED else "span",
            f"{line.number:5} {'' if line.status is LineStatus.NO_CODE else line.status.value:12} ",
            line.text.decode("utf-8", "replace").rstrip() + "\n",
            kind=line.status.value.replace(" ", "-"),
        )
        for line in item.lines
    ]
    summary = _tag("summary", f"{words.hunk_name(item.patch, item.hunk)}, in {item.file}")
    state = {"open": ""} if item.numbers(LineStatus.MISSED, LineStatus.NOT_COMPILED) else {}
    text = _tag("pre", *lines) if lines else _tag("p", "No line of the file is this hunk's.")
    return _tag("details", summary, text, id=f"hunk-{number}", **state)


def _has_failure(result: CaseResult) -> bool:
    return result.verdict not in (CaseVerdict.KEPT, CaseVerdict.NOT_RUN)


def _failure(number: int, result: CaseResult) -> Element:
    seed = f", seed {result.seed}" if result.case.has_function else ""
    title = _tag("h3", _badge(result.verdict.value), f" {result.title} on {result.backend_label}{seed}")
    sides = (_side(*item) for item in words.runs(result).items())
    return _tag("section", title, _tag("div", *sides, kind="sides"), id=f"failure-{number}")


def _side(side: str, run: CaseRun) -> Element:
    return _tag(
        "div",
        _tag("h4", f"{side}: {words.outcome(run)}"),
        _tag("pre", run.detail) if run.detail else None,
        _picture(run.error_map) if run.error_map else None,
    )


def _picture(errors: ErrorMap) -> Element:
    """An SVG with a path for each shade."""
    paths = dict.fromkeys(_SHADES, "")
    for y, row in enumerate(errors.cells):
        for x, excess in enumerate(row):
            paths[_shade(excess)] += f"M{x} {y}h1v1h-1z"
    across, down = errors.shape[0], math.prod(errors.shape[1:])
    where = f"Shape {list(errors.shape)}. Across: elements 0 to {across - 1:,}."
    if down > 1:
        where += f" Down: rows 0 to {down - 1:,}."
    drawing = _tag(
        "svg",
        *(_tag("path", d=path, kind=shade) for shade, path in paths.items() if path),
        viewBox=f"0 0 {len(errors.cells[0])} {len(errors.cells)}",
        preserveAspectRatio="none",
        height=str(max(40, min(224, 14 * len(errors.cells)))),
        role="img",
        **{"aria-label": "Where in the tensor the error lies"},
    )
    legend = [_tag("span", _tag("i", kind=shade), meaning) for shade, meaning in _SHADES.items()]
    return _tag("figure", drawing, _tag("figcaption", where, _tag("br"), "Largest error: ", *legend))


def _shade(excess: float) -> str:
    limits = {"within": 1, "x1": 10, "x10": 1000, "x1000": math.nextafter(math.inf, 0)}
    return next((shade for shade, limit in limits.items() if excess <= limit), "nan")
