"""A one-line change to SVE code: a verdict under QEMU, against upstream's own cross build of ggml.

    python benchmarks/processor_build.py

Both start from nothing, with one cross compiler and every core.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from build_cost import Registry, full_build, measured, table, whisper

from patchkit.difftest.targets.processors.table import PROCESSORS, find_compilers

PROCESSOR = PROCESSORS["sve256"]
KERNEL, LINE = "ggml/src/ggml-cpu/vec.cpp", "sum1 = svmad_f32_m(pg, ax1, ay1, sum1);"
FIXES = {
    "first": "sum1 = svmla_f32_m(pg, sum1, ax1, ay1);",
    "after an edit": "sum1 = svmla_f32_m(pg, sum1, ay1, ax1);",
}


def main() -> None:
    upstream, costs = whisper(), {}
    (c, *_), (cxx, *_) = find_compilers(PROCESSOR.family)
    options = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": PROCESSOR.family.name,
        "GGML_NATIVE": "OFF",
    }
    options |= {
        "CMAKE_C_COMPILER": c,
        "CMAKE_CXX_COMPILER": cxx,
        "BUILD_SHARED_LIBS": "OFF",
        **PROCESSOR.options,
    }
    with tempfile.TemporaryDirectory(prefix="processor-build-") as scratch:
        full = full_build(upstream, Path(scratch), options, "ggml")
        registry = Registry(upstream, Path(scratch))
        for name, fix in FIXES.items():
            registry.change("mul_mat_lengths", KERNEL, LINE, fix)
            with measured() as cost:
                report = registry.verify("--device", f"emulated:{PROCESSOR.name}")
            assert [it["standing"] for it in report["patches"]] == ["fixed"]
            cost.files, costs[f"verdict, {name}"] = report["files"]["compiled"], cost
    print(table(full, costs))


if __name__ == "__main__":
    main()
