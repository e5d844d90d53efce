"""Reads and makes a fat binary: the PTX in it, and what ptxas made of that."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from patchkit.emulator.errors import Unsupported

_MAGIC = b"\x50\xed\x55\xba"
_PTX, _ELF = 1, 2
_ENTRY = struct.Struct("<H2xIQ12xI")  # its kind, the sizes of its header and its data, and the architecture
_REGISTER_COUNT = 0x2F  # an attribute in the section .nv.info


def pack(architecture: int, ptx: bytes, cubin: bytes) -> bytes:
    """For a compiler that gives the two apart. It has only the fields that the emulator reads."""
    entries = b"".join(
        _ENTRY.pack(kind, _ENTRY.size, len(data), architecture) + data
        for kind, data in ((_PTX, ptx), (_ELF, cubin))
    )
    return struct.pack("<4sHHQ", _MAGIC, 1, 16, len(entries)) + entries


def ptx_of(image: bytes, architecture: int) -> str:
    """The newest PTX that this architecture can run. An image that is no fat binary is PTX itself."""
    if image.startswith(_MAGIC):
        fitting = {made_for: data for kind, made_for, data in _entries(image) if kind == _PTX}
        image = fitting.get(max((number for number in fitting if number <= architecture), default=0), b"")
    if b".address_size 64" not in image or b"\0" in image.rstrip(b"\0"):
        raise Unsupported(f"a way to run a kernel that comes without plain PTX for sm_{architecture}")
    return image.rstrip(b"\0").decode("utf-8", "replace")


def registers_of(image: bytes, architecture: int, kernel: str) -> int:
    """How many registers ptxas gave each thread, or 0 if it did not run."""
    for kind, made_for, data in _entries(image) if image.startswith(_MAGIC) else ():
        if (kind, made_for) == (_ELF, architecture) and data.startswith(b"\x7fELF"):
            return registers_in(data, kernel)
    return 0


def registers_in(cubin: bytes, kernel: str) -> int:
    return dict(_register_counts(_sections(cubin))).get(kernel.encode(), 0)


def _entries(image: bytes) -> Iterator[tuple[int, int, bytes]]:
    (start,) = struct.unpack_from("<6xH", image)
    while start < len(image):
        kind, header, size, architecture = _ENTRY.unpack_from(image, start)
        yield kind, architecture, image[start + header : start + header + size]
        start += header + size


def _sections(elf: bytes) -> dict[bytes, bytes]:
    table, entry, count, names = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * entry) for index in range(count)]
    return {_string(elf, headers[names][1] + name): elf[at : at + size] for name, at, size in headers}


def _register_counts(sections: dict[bytes, bytes]) -> Iterator[tuple[bytes, int]]:
    info, start = sections.get(b".nv.info", b""), 0
    while start < len(info):
        layout, attribute, size = struct.unpack_from("<BBH", info, start)
        if attribute == _REGISTER_COUNT:
            symbol, count = struct.unpack_from("<II", info, start + 4)
            (name,) = struct.unpack_from("<I", sections[b".symtab"], 24 * symbol)
            yield _string(sections[b".strtab"], name), count
        start += 4 + (size if layout == 4 else 0)  # in the other layouts, `size` is the value itself


def _string(data: bytes, start: int) -> bytes:
    return data[start : data.index(0, start)]
