"""A verification's report as JUnit XML, which CI servers show as tests."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from patchkit.core.errors import Problem
from patchkit.difftest.runs import CaseVerdict
from patchkit.reports import words
from patchkit.verify.results import CaseResult, VerifyReport

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def document(report: VerifyReport, problems: Sequence[Problem]) -> str:
    """`problems` are those that fail the command, so the file shows a failure whenever there is one."""
    root = Element("testsuites", name="patchkit verify")
    for label in dict.fromkeys(result.backend_label for result in report.results):
        _suite(
            root, label, (_of_result(result) for result in report.results if result.backend_label == label)
        )
    if others := [
        problem for problem in problems if problem.kind not in [it for it in CaseVerdict if it.is_bad]
    ]:
        _suite(root, "patches", map(_of_problem, others))
    names = [
        f"{build.patch} compiles{' alone' if build.alone else ''} for {build.backend}"
        for build in report.builds
        if build.built and not build.partial
    ]
    builds = [Element("testcase", classname="builds", name=name) for name in names]
    for patch, paths in report.not_compiled.items():
        builds += [_not_compiled(patch, path, report.reasons.get(patch, "")) for path in paths]
    if builds:
        _suite(root, "builds", builds)
    _count(root)
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")) + "\n"


def _suite(root: Element, name: str, tests: Iterable[Element]) -> None:
    suite = SubElement(root, "testsuite", name=name)
    suite.extend([*tests])
    _count(suite)


def _count(element: Element) -> None:
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def _of_result(result: CaseResult) -> Element:
    owners = "+".join(result.patches) + (" alone" if result.alone else "")
    test = Element(
        "testcase", classname=".".join(filter(None, (result.backend_label, owners))), name=result.title
    )
    stock, patched = words.outcomes(result)
    summary = f"{result.verdict.value}: stock {stock}, patched {patched}"
    if result.verdict.is_bad:
        SubElement(test, "failure", type=result.verdict.value, message=summary).text = words.sides(result)
    elif result.verdict is CaseVerdict.NOT_RUN:
        SubElement(test, "skipped", message=words.why_not_run(result))
    else:
        SubElement(test, "system-out").text = summary
    return test


def _not_compiled(patch: str, path: str, reason: str) -> Element:
    test = Element("testcase", classname="builds", name=f"{patch} compiles {path}")
    SubElement(test, "skipped", message=f"not compiled: {reason or 'no compiler read it'}")
    return test


def _of_problem(problem: Problem) -> Element:
    test = Element(
        "testcase", classname="patches", name=f"{'+'.join(problem.patches) or 'verify'}: {problem.kind}"
    )
    tag = "failure" if problem.patches else "error"
    SubElement(test, tag, type=problem.kind, message=problem.message).text = problem.detail or problem.hint
    return test
