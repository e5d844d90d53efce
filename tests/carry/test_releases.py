"""The drift benchmarks, on real releases."""

import re
import sys

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow


def benchmark(script, *args):
    return run(ROOT / "benchmarks/drift" / script, *args, program=(sys.executable,)).out


@pytest.mark.long
def test_one_line_edits_land_as_the_docs_say():
    out, page = (
        benchmark("score.py", "patchkit", "patchkit-accept"),
        (ROOT / "docs/results/carrying.md").read_text(),
    )
    for tool, title in (("patchkit", "**patchkit**"), ("patchkit-accept", "patchkit, with `--accept all`")):
        rows = re.findall(rf"^{tool} +50/50 +(\d+)/(\d+) +(\d+) +(\d+)", out, re.M)
        assert [(total, wrong == disputed) for _, total, wrong, disputed in rows] == [
            ("200", True),
            ("175", True),
        ]
        (older, _, older_wrong, _), (newer, _, newer_wrong, _) = rows
        assert f"| {title} | {newer} ({newer_wrong}) | {older} ({older_wrong}) |" in page


def test_nothing_that_upstream_did_is_done_again():
    out = benchmark("crosscheck.py", "whisper-v1.8.2", "whisper-v1.8.4", "--hunks", "30")
    assert re.search(r"upstream's own: \d{3} merged, \d+ stopped, 0 CHANGED AGAIN", out), out
