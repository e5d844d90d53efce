"""A one-line change to a CUDA kernel: patchkit's slice against upstream's own full build of the backend.

    python benchmarks/cuda_build.py

Both start from an empty build folder, with one toolkit, one architecture and every core. With a GPU the
slice's times run to the verdict. Without one they cover building stock and patched, and no case runs.
The full build takes about 90 CPU minutes. Ctrl-C ends it early, and its figures are then lower bounds.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from build_cost import Cost, Registry, full_build, measured, table, whisper

from patchkit.core.errors import CannotRun
from patchkit.difftest.targets.cuda.device import architectures, find_device
from patchkit.difftest.targets.cuda.toolkit import cmake_options
from patchkit.difftest.tools import cores

CASE = "softmax_whisper"
KERNEL, LINE = "ggml/src/ggml-cuda/softmax.cu", "    const float inv_sum = 1.0f / tmp;\n"


def slices(registry: Registry, has_gpu: bool) -> dict[str, Cost]:
    def change(statement: str) -> None:
        registry.change(CASE, KERNEL, LINE, f"    const float inv_sum = {statement};\n")

    def verify() -> int:
        report = registry.verify("--backend", "cuda", "--case", CASE, *([] if has_gpu else ["--build-only"]))
        return int(report["files"]["compiled"])

    with measured() as first:
        first.files = 0 if has_gpu else verify()  # a verdict needs stock too, which --build-only leaves out
        change("__frcp_rn(tmp)")
        first.files += verify()
    change("__fdividef(1.0f, tmp)")
    with measured() as edited:
        edited.files = verify()
    with measured() as unchanged:
        unchanged.files = verify()
    return {"slice, first": first, "slice, after an edit": edited, "slice, nothing changed": unchanged}


def main() -> None:
    try:
        device = find_device().name
    except CannotRun:
        device = ""
    upstream, options = whisper(), cmake_options(architectures())
    with tempfile.TemporaryDirectory(prefix="cuda-build-") as scratch:
        full = full_build(upstream, Path(scratch), options, "ggml-cuda")
        costs = slices(Registry(upstream, Path(scratch)), bool(device))
    print(f"{cores()} cores, architecture {architectures()}, {device or 'no GPU: compiled, not run'}\n")
    print(table(full, costs))


if __name__ == "__main__":
    main()
