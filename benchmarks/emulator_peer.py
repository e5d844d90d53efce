"""A tiled matrix product on the emulator, with every check on, against PoCL, which has none. And grid.sync().

    python benchmarks/emulator_peer.py

It needs PoCL and OpenCL's headers: on Debian, pocl-opencl-icd and ocl-icd-opencl-dev.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import patchkit


def main() -> int:
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"  # as the emulator has one thread
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_suffix(".cu"), f"{folder}/peer"
        built = patchkit.emulate(["nvcc", "-O2", str(source), "-lOpenCL", "-o", program])
        return not (built and patchkit.emulate([program]))


if __name__ == "__main__":
    sys.exit(main())
