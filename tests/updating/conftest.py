import pytest
from support import Workspace
from updating.upstreams import FILES, Repository


@pytest.fixture
def lib(tmp_path):
    return Workspace(tmp_path, FILES)


@pytest.fixture
def clone(lib):
    return Repository(lib.root / "clone")
