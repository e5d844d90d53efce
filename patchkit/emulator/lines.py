"""The source lines that an object file's kernels were compiled from, whether or not any is launched."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from patchkit.emulator import fatbin
from patchkit.emulator.errors import Unsupported

_FAT_BINARY = re.compile(b"\x50\xed\x55\xba\x01\x00\x10\x00")  # the magic, the version and the header's size
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"\n]*)"', re.MULTILINE)
# A directive, and what follows it up to the next one.
_LOC = re.compile(r"^[ \t]*\.loc\s([^\n]*)((?:\n(?![ \t]*\.loc\s|\})[^\n]*)*)", re.MULTILINE)
_POSITION = re.compile(r"(?:^|inlined_at)\s*(\d+)\s+(\d+)\s+(\d+)")
_INSTRUCTION = re.compile(r"^[ \t{]*[@a-z]", re.MULTILINE)


def executable_lines(data: bytes, architecture: int) -> set[tuple[str, int]]:
    """Each file and line that has an instruction, or a call that was inlined. It takes nvcc's -lineinfo."""
    lines: set[tuple[str, int]] = set()
    for found in _FAT_BINARY.finditer(data):
        (size,) = struct.unpack_from("<Q", data, found.end())
        with suppress(Unsupported):  # the emulator runs none of it
            lines.update(_lines(fatbin.ptx_of(data[found.start() : found.end() + 8 + size], architecture)))
    return lines


def _lines(ptx: str) -> Iterator[tuple[str, int]]:
    files = dict(_FILE.findall(ptx))
    stacks: dict[tuple[str, ...], list[tuple[str, ...]]] = {}  # a position, then those of its callers
    for directive, code in _LOC.findall(ptx):
        own, *caller = _POSITION.findall(directive)
        stacks[own] = [own, *(stacks.get(caller[0], caller) if caller else ())]
        if _INSTRUCTION.search(code):
            # Line 0 marks code that the compiler merged from several lines.
            yield from ((files.get(file, ""), int(line)) for file, line, _ in stacks[own] if line != "0")
