"""Patches to the project around ggml, which a build of ggml alone would not compile."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from patchkit.verify.backends.ggml import OPS_PROGRAM, OPS_SOURCE
from patchkit.verify.building.variants import Sources

_LIBRARY = "src/", "include/"  # where whisper.cpp and llama.cpp keep their own
_CODE = ".c", ".cc", ".cpp", ".h", ".hpp"


def targets_for(paths: Collection[str], sources: Sources) -> set[str]:
    """The targets besides ggml that are known to compile some of these files."""
    outside = _outside(paths, sources)
    targets = {OPS_PROGRAM} if OPS_SOURCE in outside else set()
    script = sources.upstream.get("src/CMakeLists.txt")
    if script and any(path.startswith(_LIBRARY) for path in outside):
        targets.update(name.decode() for name in re.findall(rb"(?m)^add_library\((\w+)", script.data)[:1])
    return targets


def uncompiled(paths: Collection[str], sources: Sources, built: Collection[str]) -> list[str]:
    """The source files among these that the targets in `built` leave out, as far as can be told."""
    has_whole_tree = bool(set(built) - {"", OPS_PROGRAM})
    has_program = bool(set(built) - {"", OPS_PROGRAM} - targets_for(["src/"], sources))

    def is_compiled(path: str) -> bool:
        if path == OPS_SOURCE:
            return OPS_PROGRAM in built
        return has_whole_tree if path.startswith(_LIBRARY) else has_program

    return [path for path in _outside(paths, sources) if path.endswith(_CODE) and not is_compiled(path)]


def _outside(paths: Iterable[str], sources: Sources) -> list[str]:
    return sorted(path for path in paths if not path.startswith(sources.ggml or ""))
