from __future__ import annotations

from patchkit.cli.render.terminal import table
from patchkit.ops.cache import CacheResult

_HOLDS = {
    "branches": "the repositories that `split` makes by itself",
    "files": "copies of patched files, to tell hand edits by",
    "histories": "upstream's commits, for `bump`",
    "sources": "upstream trees",
    "stamps": "file times, for a quick `apply`",
    "verify": "objects, builds and scratch trees",
}


def text(result: CacheResult) -> str:
    rows = [(name, _megabytes(size), _HOLDS[name]) for name, size in result.parts.items() if name in _HOLDS]
    total = f"{result.folder}: {_megabytes(sum(result.parts.values()))}"
    total += "" if result.freed is None else f", after {_megabytes(result.freed)} were freed"
    return f"{table(rows)}\n{total}" if rows else total


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
