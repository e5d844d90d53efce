"""docs/UPSTREAMING.md, followed from an edit to a retired patch."""

import shutil

import pytest
from doc_examples import run_examples
from support import commit_all


@pytest.mark.thorough
def test_the_guide_leads_to_a_merged_patch(empty):
    commit_all(shutil.copytree(empty.upstream, empty.root / "fork"))
    run_examples("docs/UPSTREAMING.md", empty.root)
    assert "3.0F" in empty.read()
