"""From a Vulkan patch to its verdict, against upstream's own full build of the backend.

    python benchmarks/vulkan_build.py

Both start from nothing, with one glslc, one compiler and every core. The full build ends at one library.
The times of verify end at a verdict: stock and patched built, and the case run on each.
Ctrl-C ends the full build early, and its figures are then lower bounds.
"""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from build_cost import ROOT, Cost, Registry, full_build, measured, table, whisper

from patchkit.difftest.targets.vulkan.backend import vulkan
from patchkit.difftest.tools import cores
from patchkit.difftest.trees import Sources
from patchkit.tree.folder import Folder

CASE, SHADERS = "swiglu_strides", "ggml/src/ggml-vulkan/vulkan-shaders"
EDITS = {
    "swiglu.comp": ("return a / ", "return 1.0 * a / "),
    "mul_mm.comp": (
        "void main() {\n",
        "void main() {\n    if (p.M == 0) return;\n",
    ),  # it has the most variants
}


def verdict(registry: Registry) -> Cost:
    with measured() as cost:
        report = registry.verify("--backend", "vulkan")
    assert {result["verdict"] for result in report["results"]} == {"fixed", "kept"}
    cost.files = report["files"]["compiled"]
    return cost


def main() -> None:
    upstream = whisper()
    options = vulkan().builder.setup(Sources(Folder(upstream))).options
    with tempfile.TemporaryDirectory(prefix="vulkan-build-") as scratch:
        registry = Registry(upstream, Path(scratch))
        shutil.copy(ROOT / "patches/whisper.cpp/vulkan-glu-strides.toml", registry.folder)
        costs = {"the first verdict": verdict(registry)}
        for name, (anchor, replace) in EDITS.items():
            registry.change(CASE, f"{SHADERS}/{name}", anchor, replace)
            costs[f"after an edit to {name}"] = verdict(registry)
        costs["with nothing changed"] = verdict(registry)
        full = full_build(upstream, Path(scratch), options, "ggml-vulkan")
    print(f"{cores()} cores, {options['Vulkan_GLSLC_EXECUTABLE']}\n")
    print(table(full, costs))


if __name__ == "__main__":
    main()
