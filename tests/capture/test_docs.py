import pytest
from doc_examples import run_examples


@pytest.mark.thorough
def test_the_examples_run(work):
    work("apply")
    run_examples("docs/guides/capture.md", work.root)
