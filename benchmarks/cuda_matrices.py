"""What a verdict on matrix code costs on the emulator, against upstream's own full build of the backend.

    python benchmarks/cuda_matrices.py [--no-full-build]

Both start from nothing. The full build takes most of an hour of CPU time.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from build_cost import Cost, Registry, full_build, measured, table, whisper

from patchkit.difftest.targets.cuda.toolkit import cmake_options

PRODUCT = "mul_mat[type=q4_0,columns=1]"
HEADER, LINE = "ggml/src/ggml-cuda/vecdotq.cuh", "(sumi * ds8f.x - (8*vdr/QI4_0) * ds8f.y);"


def verdict(registry: Registry, *cases: str) -> Cost:
    with measured() as cost:
        report = registry.verify("--backend=cuda", "--device=emulated", *(f"--case={it}" for it in cases))
    cost.files = report["files"]["compiled"]
    print(cost, [result["verdict"] for result in report["results"]], file=sys.stderr)
    return cost


def main() -> None:
    upstream = whisper()
    with tempfile.TemporaryDirectory(prefix="cuda-matrices-") as scratch:
        registry = Registry(upstream, Path(scratch), Path(__file__).with_name("kernels").absolute())
        first, more = verdict(registry, PRODUCT), verdict(registry, "mul_mat", "flash_attention")
        registry.change(PRODUCT, HEADER, LINE, LINE.replace("8*", "7*"))
        costs = {
            "one quantized product": first,
            "the same, after an edit to vecdotq.cuh": verdict(registry, PRODUCT),
            "eleven cases": Cost(first.wall + more.wall, first.cpu + more.cpu, first.files + more.files),
        }
        if "--no-full-build" in sys.argv:
            print(*(f"{name}: {it.cpu:.0f} CPU s, {it.files} files" for name, it in costs.items()), sep="\n")
        else:
            print(table(full_build(upstream, Path(scratch), cmake_options("90-real"), "ggml-cuda"), costs))


if __name__ == "__main__":
    main()
