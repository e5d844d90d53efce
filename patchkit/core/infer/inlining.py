"""The rewrites that explain a generated file: the files that it has inlined, and a banner at its top."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from posixpath import basename

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.planning.anchors import CRLF, LF

_MOST_LINES = 5


def find_inlined(
    source: bytes, target: bytes, texts: Mapping[str, bytes], renamed: Callable[[bytes], bytes]
) -> Iterator[tuple[bytes, str]]:
    """The lines of `source` that name a file, and that file, where `target` has its text in their place.

    `texts` are upstream's files as the tree would spell them, and `renamed` gives that spelling.
    """
    for path, text in texts.items():
        target = target.replace(text, b"\0" + path.encode() + LF) if text.endswith(LF) else target
    lines = split_lines(source)
    for start, end, added in diff_lines(split_lines(renamed(source)), split_lines(target)):
        paths = [line[1:-1].decode() for line in added if line.startswith(b"\0")]
        found = []
        for path in reversed(paths):  # each takes from the last line that names it, and the first the rest
            naming = [n for n in range(start, end) if basename(path).encode() in lines[n]]
            if naming:
                first = start if path == paths[0] else naming[-1]
                found.append((b"".join(lines[first:end]).replace(CRLF, LF), path))
                end = first
        yield from (it for it in reversed(found) if it[0].isascii())


def find_banner(made: bytes, target: bytes) -> tuple[bytes, bytes] | None:
    """The `old` and `new` that put in front of `made` what `target` has there."""
    starts = accumulate(split_lines(made)[:_MOST_LINES])
    old = next((it for it in starts if made.count(it) == 1), b"")
    new = target.removesuffix(made[len(old) :])
    is_banner = old and target.endswith(made) and new.isascii() and b"\0" not in new and new != old
    return (old, new) if is_banner else None
