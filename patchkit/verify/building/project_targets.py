"""Patches to the project around ggml, which a build of ggml alone would not compile."""

from __future__ import annotations

import re
from collections.abc import Collection

from patchkit.verify.backends.ggml import OPS_PROGRAM, OPS_SOURCE
from patchkit.verify.building.variants import Sources

_LIBRARY = "src/", "include/", "cmake/", "CMakeLists.txt"  # where whisper.cpp and llama.cpp keep their own


def project_targets(paths: Collection[str], sources: Sources) -> set[str]:
    """The targets besides ggml that are known to compile some of these files."""
    outside = [path for path in paths if not path.startswith(sources.ggml or "")]
    targets = {OPS_PROGRAM} if OPS_SOURCE in outside else set()
    script = sources.upstream.get("src/CMakeLists.txt")
    if script and any(path.startswith(_LIBRARY) for path in outside):
        targets.update(name.decode() for name in re.findall(rb"(?m)^add_library\((\w+)", script.data)[:1])
    return targets
