"""--junit and --html."""

import re
from xml.etree import ElementTree

import numpy as np

from patchkit.core.errors import Place, Problem
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.compare import compare
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.reports import html, junit
from patchkit.verify.results import CaseResult, PatchVerdict, VerifyReport

TEXT = '</pre><script>"&\x1b[0m'
PASS = CaseRun(RunOutcome.PASS, error=1e-7)


def report():
    actual = np.ones((2, 4))
    actual[1, 2], actual[0, 3] = 1.1, np.nan
    found = compare(actual, np.ones((2, 4)), 0, 1e-3)
    wrong, not_run = (
        CaseRun(RunOutcome.WRONG, TEXT, found.error, error_map=found.error_map),
        CaseRun(RunOutcome.NOT_RUN, "no GPU"),
    )
    pairs = (PASS, wrong), (CaseRun(RunOutcome.CRASH), PASS), (not_run, not_run)
    results = [
        CaseResult(
            Case("c", {"n": f"{number}{TEXT}"}, CaseOptions(), Place("c.py"), number), "cpu", *pair, ("fix",)
        )
        for number, pair in enumerate(pairs)
    ]
    return VerifyReport(results, patch_verdicts={"fix": PatchVerdict.REGRESSED})


def test_junit_counts_each_finding_once():
    problems = [Problem("regressed", kind="regressed"), Problem(TEXT, kind="build", patches=("other",))]
    root = ElementTree.fromstring(junit.document(report(), problems))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "2", "0", "1"]
    assert root.find(".//failure").text == "stock: pass\npatched: wrong: " + TEXT.replace("\x1b", "\ufffd")
    assert root.find(".//skipped").get("message") == "no GPU"


def test_the_page_stands_alone_and_shows_where_the_error_lies():
    page = html.page(TEXT, report(), [Problem(TEXT, detail=TEXT)])
    assert not re.search(r"<script|<link|src=|url\(|href=\"[^#]", page)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert '<path d="M2 1h1v1h-1z" class="x10">' in page
    assert '<path d="M3 0h1v1h-1z" class="nan">' in page


def test_a_run_that_ran_nothing_is_no_green_file(work):
    work("verify", "--junit", "out/j.xml", "--html", "out/p.html", status=1)
    assert ElementTree.parse(work.root / "out/j.xml").getroot().get("errors") == "1"
    assert "there is no case to run" in (work.root / "out/p.html").read_text()
    work("verify", "absent", "--junit", "out/j.xml", status=2)
    assert "there is no patch named" in ElementTree.parse(work.root / "out/j.xml").find(".//error").get(
        "message"
    )
