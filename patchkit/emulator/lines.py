"""The source lines that an object file's kernels were compiled from, whether or not any is launched."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from patchkit.emulator import fatbin
from patchkit.emulator.errors import Unsupported
from patchkit.emulator.ptx import outcomes_of
from patchkit.emulator.report import Executed

_FAT_BINARY = re.compile(b"\x50\xed\x55\xba\x01\x00\x10\x00")  # the magic, the version and the header's size
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"\n]*)"', re.MULTILINE)
# A directive, and what follows it up to the next one.
_LOC = re.compile(r"^[ \t]*\.loc\s([^\n]*)((?:\n(?![ \t]*\.loc\s|\})[^\n]*)*)", re.MULTILINE)
_POSITION = re.compile(r"(?:^|inlined_at)\s*(\d+)\s+(\d+)\s+(\d+)")
_KERNEL = re.compile(r"\.entry\s+([\w$]+)")
_COMPARISON = re.compile(r"^\s*(setp\.[^;]*);", re.MULTILINE)
_INSTRUCTION = re.compile(r"^[ \t{]*[@a-z]", re.MULTILINE)


def executable_lines(data: bytes, architecture: int) -> set[Executed]:
    """Each line that has an instruction, or a call that was inlined. It takes nvcc's -lineinfo."""
    lines: set[Executed] = set()
    for found in _FAT_BINARY.finditer(data):
        (size,) = struct.unpack_from("<Q", data, found.end())
        with suppress(Unsupported):  # the emulator runs none of it
            lines.update(_lines(fatbin.ptx_of(data[found.start() : found.end() + 8 + size], architecture)))
    return lines


def _lines(ptx: str) -> Iterator[Executed]:
    """A function that is not inlined is in no kernel."""
    files = dict(_FILE.findall(ptx))
    stacks: dict[tuple[str, ...], list[tuple[str, ...]]] = {}  # a position, then those of its callers
    for function in ptx.split("\n}\n"):
        kernel = next(reversed(_KERNEL.findall(function)), "")
        for directive, code in _LOC.findall(function):
            own, *caller = _POSITION.findall(directive)
            stacks[own] = [own, *(stacks.get(caller[0], caller) if caller else ())]
            outcomes = ["", *(it for text in _COMPARISON.findall(code) for it in outcomes_of(text))]
            # Line 0 marks code that the compiler merged from several lines.
            for file, line, _ in stacks[own] if _INSTRUCTION.search(code) else ():
                yield from (
                    Executed(files.get(file, ""), int(line), kernel, it) for it in outcomes if line != "0"
                )
