"""git's binary patches: base 85 around zlib around either the new file or a delta."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterator
from itertools import islice

from patchkit.core.errors import BadInput
from patchkit.formats.diff_model import BinaryHunk
from patchkit.formats.git_encoding import BASE85_LENGTHS
from patchkit.formats.hunk_reader import SAVE_AGAIN, Cursor
from patchkit.formats.limits import MOST_BYTES, check_size

_BLOCK = re.compile(rb"(literal|delta) (\d{1,18})\s*$")


def read_binary(cursor: Cursor) -> BinaryHunk:
    """Read what follows `GIT binary patch`."""
    forward = _read_block(cursor)
    if _BLOCK.match(cursor.peek()):
        _read_block(cursor)  # the way back
    return forward


def _read_block(cursor: Cursor) -> BinaryHunk:
    place, header = cursor.place, _BLOCK.match(cursor.take())
    damaged = BadInput("this binary patch is damaged", place, SAVE_AGAIN)
    if not header:
        raise damaged
    size = int(header[2])
    check_size(size, place)
    packed, inflater = bytearray(), zlib.decompressobj()
    try:
        while line := cursor.take().strip():
            packed += base64.b85decode(line[1:])[: BASE85_LENGTHS.index(line[0]) + 1]
        data = inflater.decompress(packed, size + 1)
    except (ValueError, zlib.error):
        raise damaged from None
    if len(data) != size or not inflater.eof:
        raise damaged
    return BinaryHunk(data, is_delta=header[1] == b"delta")


def apply_delta(old: bytes, delta: bytes) -> bytes | None:
    """The format is in gitformat-pack(5). None if the delta is not for these bytes."""
    stream, new = iter(delta), bytearray()
    old_size, new_size = _size(stream), _size(stream)
    if old_size != len(old) or new_size > MOST_BYTES:
        return None
    for command in stream:
        if command & 0x80:
            fields = bytes(next(stream, 0) if command >> bit & 1 else 0 for bit in range(7))
            start, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            new += old[start : start + (length or 0x10000)]
        else:
            new += bytes(islice(stream, command))
        if len(new) > new_size:
            return None
    return bytes(new) if len(new) == new_size else None


def _size(stream: Iterator[int]) -> int:
    size = 0
    for shift, byte in zip(range(0, 70, 7), stream, strict=False):
        size |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return size
