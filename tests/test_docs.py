"""The general pages' examples run, every page's links lead somewhere, and the reference is current."""

import re
import runpy

import pytest
from doc_examples import run_examples
from downstream import FILES
from support import ROOT, UPSTREAM, Workspace, commit_all, edit, write_files

from patchkit.core.carry.results import CarryOutcome
from patchkit.core.picking.states import PickState
from patchkit.difftest.runs import CaseVerdict, LineStatus, RunOutcome
from patchkit.ops.status import PatchState
from patchkit.verify.new_upstream import BumpVerdict
from patchkit.verify.results import PatchVerdict
from patchkit.verify.trace.reached import Use

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


@pytest.mark.thorough
@pytest.mark.parametrize("page", ["reference/commands", "guides/ci", "guides/split", "guides/reorganizing"])
def test_pages_on_a_small_project(work, page):
    if page in ("guides/split", "guides/reorganizing"):
        work.patch("louder", edit("3.0f", "4.0f"), requires=["triple"])
    if page == "guides/split":
        commit_all(write_files(work.root / "clone", UPSTREAM))
    run_examples(f"docs/{page}.md", work.root)


@pytest.mark.slow
def test_the_readme(tmp_path):
    run_examples("README.md", tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("page", ["reference/registry", "reference/layout"])
def test_pages_with_a_registry_of_their_own(empty, page):
    run_examples(f"docs/{page}.md", empty.root)


@pytest.mark.slow
def test_the_cmake_page(tmp_path):
    Workspace(tmp_path, FILES).patch("two", edit("return 1", "return 2", "one.c"))
    run_examples("docs/guides/cmake.md", tmp_path)


def test_the_page_of_options_is_current():
    page = runpy.run_path(ROOT / "scripts/options_page.py")["page"]()
    assert (ROOT / "docs/reference/options.md").read_text() == page, "run `make options`"


@pytest.mark.parametrize(
    ("heading", "words"),
    [
        ("A run", RunOutcome),
        ("A case", CaseVerdict),
        ("A patch", PatchVerdict),
        ("A hunk", LineStatus),
        ("A traced patch", Use),
        ("`bump`", CarryOutcome),
        ("`bump`", BumpVerdict),
        ("`incoming`", PickState),
        ("`status`", PatchState),
    ],
)
def test_one_page_has_every_verdict(heading, words):
    section = (ROOT / "docs/reference/verdicts.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    assert [it.value for it in words if f"`{it.value}`" not in section] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    assert page.name == "README.md" or f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text()
    for target, part in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if part:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert part in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], part
