import pytest
import tomlkit
from support import ROOT, Workspace, write_files

OURS = "_activations.py", "gelu.py", "geglu.py", "softmax.py"


@pytest.fixture
def pinned(tmp_path):
    """Makes a workspace with no patches on the upstream of one of our registries, with our shared cases."""

    def make(registry, **cases):
        source = tomlkit.parse((ROOT / "patches" / registry / "upstream.toml").read_text())["source"]
        work = Workspace(tmp_path, {}, tomlkit.dumps({"source": source.unwrap()}))
        header = "import os\nimport numpy as np\nfrom patchkit.verify import case\n"
        write_files(work.registry / "kernels", {f"{name}.py": header + text for name, text in cases.items()})
        write_files(
            work.registry / "kernels", {name: (ROOT / "kernels" / name).read_bytes() for name in OURS}
        )
        return work

    return make
