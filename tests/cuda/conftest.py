import pytest
import tomlkit
from support import ROOT, Workspace, write_files

from patchkit.core.errors import CannotRun
from patchkit.difftest.targets.cuda.toolkit import find_toolkit

OUR_CASES = "softmax", "ssm_conv", "ssm_scan", "sum"


@pytest.fixture
def toolkit():
    try:
        return find_toolkit()
    except CannotRun as error:
        pytest.skip(f"{error}; `make cuda` installs one")


@pytest.fixture
def whisper(tmp_path):
    """A workspace on our pin of whisper.cpp, with the cases of the CUDA series and no patch."""
    source = tomlkit.parse((ROOT / "patches/whisper.cpp/upstream.toml").read_text())["source"]
    work = Workspace(tmp_path, {}, tomlkit.dumps({"kernels": "kernels", "source": source.unwrap()}))
    cases = {f"kernels/{name}.py": (ROOT / f"kernels/{name}.py").read_bytes() for name in OUR_CASES}
    write_files(work.registry, cases)
    return work
