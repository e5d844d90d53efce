"""The rewrites that explain why a file of a tree holds the whole text of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from posixpath import basename

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.planning.anchors import CRLF, LF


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
