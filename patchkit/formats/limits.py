"""How much `import` reads before it refuses. docs/reference/import-export.md states these."""

from __future__ import annotations

from patchkit.core.errors import BadInput, Place

MOST_BYTES = 256 << 20  # one input, or one binary file unpacked from it
MOST_PATH = 4096  # characters
MOST_HEADER = 32 << 10  # characters of one mail header
MOST_SCRIPT_BYTES = 4 << 20
MOST_SCRIPT_TEXT = 64 << 20  # the characters that a script may build
MOST_SCRIPT_STEPS = 1_000_000


def check_size(size: int, place: Place, limit: int = MOST_BYTES) -> None:
    if size > limit:
        raise BadInput(f"this is larger than the limit of {limit >> 20} MiB", place, "split it into parts")
