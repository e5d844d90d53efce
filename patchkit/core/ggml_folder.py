"""Where a tree keeps ggml."""

from __future__ import annotations

from collections.abc import Collection


def ggml_folder(paths: Collection[str]) -> str | None:
    """It ends in "/" unless it is the tree itself. None if there is none."""
    header = "include/ggml.h"
    if f"ggml/{header}" in paths:
        return "ggml/"
    folders = [path.removesuffix(header) for path in paths if f"/{path}".endswith(f"/{header}")]
    return min((name for name in folders if f"{name}CMakeLists.txt" in paths), key=len, default=None)
