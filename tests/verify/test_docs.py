import pytest
from doc_examples import run_examples


@pytest.mark.slow
def test_from_a_wrong_kernel_to_fixed(tmp_path):
    run_examples("docs/guides/cases.md", tmp_path)
    run_examples("docs/reference/case-api.md", tmp_path)


@pytest.mark.slow
def test_own_tests_page(empty):
    run_examples("docs/guides/own-tests.md", empty.root)


@pytest.mark.thorough
def test_evidence_page(work):
    run_examples("docs/reference/evidence.md", work.root)
