"""With TEST_DEVICE=gpu these tests run on a real GPU, which shows that what they expect is right."""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from patchkit.core.errors import CannotRun
from patchkit.difftest.targets.cuda.toolkit import find_runtime, find_toolkit
from patchkit.emulator.devices import DEVICES
from patchkit.emulator.report import REPORT_VARIABLE, Report, read_report

HERE = Path(__file__).parent


@dataclass
class Ran:
    status: int
    output: str
    report: Report
    arrays: list | None = None


class Device:
    def __init__(self, folder):
        self.folder, self.toolkit = folder, find_toolkit()
        self.is_emulated = os.environ.get("TEST_DEVICE") != "gpu"
        self.library = (
            find_runtime().build(2) if self.is_emulated else self.toolkit.root / "lib64/libcudart.so"
        )

    def run(self, *command, architecture="sm_90", env=()):
        report = self.folder / "report"
        report.unlink(missing_ok=True)
        env = {
            **os.environ,
            **dict(env),
            "LD_LIBRARY_PATH": f"{self.library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        }
        if self.is_emulated:
            env |= {
                **find_runtime().environment(DEVICES[architecture]),
                REPORT_VARIABLE: str(report),
            }
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        return Ran(done.returncode, done.stdout + done.stderr, read_report(report))

    def build(self, name, architecture="sm_90"):
        """A program from a .cu file beside the tests."""
        program = self.folder / f"{name}-{architecture}"
        if not program.exists():
            flags = f"-arch={architecture}", "-std=c++17", "-lineinfo", "-compress-mode=none", "-cudart=none"
            libraries = f"-L{self.toolkit.root}/lib64", "-Xlinker", self.library
            flags += ("-Xcompiler=-fopenmp",) * (name == "host")
            libraries += () if self.is_emulated else ("-lcublas", "-lcuda")
            subprocess.run(
                [self.toolkit.nvcc, *flags, HERE / f"{name}.cu", *libraries, "-o", program], check=True
            )
        return program

    def launch(self, body, *arrays, grid=(1, 1, 1), block=(32, 1, 1), shared=0, before="", env=()):
        """In the body, `arrayN` is each array's address, and `thread` counts along x through the grid."""
        names = [f"array{number}" for number in range(len(arrays))]
        lines = [
            f".version 8.0\n.target sm_90\n.address_size 64\n{before}",
            f".visible .entry kernel({', '.join(f'.param .u64 given_{name}' for name in names)})\n{{",
            *(f".reg .u64 {name}; ld.param.u64 {name}, [given_{name}];" for name in names),
            ".reg .u64 thread; { .reg .u32 a, b, c; mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x;",
            "mov.u32 c, %tid.x; mad.lo.u32 a, a, b, c; cvt.u64.u32 thread, a; }",
            f"{body}\nret;\n}}\n",
        ]
        ptx, file = "\n".join(lines), self.folder / "launch"
        # The emulator trusts ptxas to refuse what is not PTX, so the tests must be PTX too.
        file.write_text(ptx)
        subprocess.run(
            [self.toolkit.root / "bin/ptxas", "-arch=sm_90", "-O0", file, "-o", os.devnull], check=True
        )
        file.write_bytes(pickle.dumps((ptx, grid, block, shared, arrays)))
        ran = self.run(sys.executable, HERE / "launching.py", self.library, file, env=env)
        ran.arrays = None if ran.status else pickle.loads(file.read_bytes())
        return ran

    def results(self, body, *arrays, **options):
        ran = self.launch(body, *arrays, **options)
        assert (ran.status, ran.report.faults) == (0, []), ran.output
        return ran.arrays


@pytest.fixture(scope="session")
def device(tmp_path_factory):
    try:
        return Device(tmp_path_factory.mktemp("device"))
    except CannotRun as missing:
        pytest.skip(f"{missing}; `make cuda` installs one")


@pytest.fixture
def emulator(device):
    if not device.is_emulated:
        pytest.skip("a GPU reports no faults")
    return device
