import shutil
import subprocess
import sys

import pytest
from support import ROOT, Workspace, run, write_files

HEADER = "import numpy as np\nfrom patchkit.verify import case\n"


class Kernels(Workspace):
    """A registry whose tree has no ggml, with this project's standalone kernels among its cases."""

    def __init__(self, root, files, cases):
        config = 'kernels = "../../kernels"\n[source]\npath = "../../upstream"\n'
        super().__init__(root, {"README": "No ggml here.\n", **files}, config)
        self.cases = write_files(root / "kernels", {"mine.py": HEADER + cases})
        for name in ("accumulate", "tma_weights", "gru"):
            for path in ROOT.glob(f"kernels/{name}.*"):
                shutil.copy(path, self.cases)

    def verify(self, *args, cases=(), **options):
        """In a process of its own: a driver, once loaded, stays."""
        selectors = [word for name in cases for word in ("--case", name)]
        done = run("verify", "--json", *args, *selectors, cwd=self.root, **options)
        done.by_case = {result["case"]: result for result in done.json.get("results", ())}
        return done


@pytest.fixture
def kernels(tmp_path):
    return lambda cases="", files={}: Kernels(tmp_path, files, cases)


def _probe(module, expression):
    code = f"from patchkit.difftest.targets.standalone.{module} import *; print({expression})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if "CannotRun" in done.stderr:
        reason = done.stderr.splitlines()[-1].partition("CannotRun: ")[2]
        pytest.skip(f"{reason}; install Debian's mesa-vulkan-drivers, and run `make kernels`")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="session")
def adapter():
    """The WebGPU adapter's name."""
    return _probe("wgsl", "device_name()")


@pytest.fixture(scope="session")
def cuda_headers():
    """Their folder. NVRTC is there too."""
    return _probe("nvrtc", "find_nvrtc().include[-1]")
