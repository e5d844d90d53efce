import pytest
from downstream import FILES, Downstream
from support import edit, invoke


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The folder that `patchkit cmake` wrote."""
    folder = tmp_path_factory.mktemp("bundle")
    invoke("cmake", ".", cwd=folder)
    return folder


@pytest.fixture
def project(tmp_path, bundle):
    project = Downstream(tmp_path / "my projé [1]", bundle, FILES)
    project.patch("two", edit("return 1", "return 2", "one.c"))
    return project
