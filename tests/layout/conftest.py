import pytest
from flat import Flat


@pytest.fixture
def flat(tmp_path):
    """A flattened, prefixed tree with one patch, applied."""
    work = Flat(tmp_path)
    work.three()
    work("apply")
    return work
