import pytest
from carry.releasing import CLASHING, release
from doc_examples import run_examples


@pytest.mark.thorough
def test_the_examples_run(work):
    new = release(work, CLASHING, "release-2")
    (new / "include").mkdir()
    (new / "src/scale.h").rename(new / "include/scale.h")
    run_examples("docs/bump.md", work.root)
