import pytest
from forks.small_fork import Fork


@pytest.fixture
def fork(tmp_path):
    return Fork(tmp_path)
