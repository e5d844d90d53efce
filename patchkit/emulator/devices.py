"""The GPUs that can be emulated. Programs choose their kernels by these figures."""

from __future__ import annotations

from typing import NamedTuple


class Device(NamedTuple):
    architecture: int
    multiprocessors: int
    # For each multiprocessor:
    resident_threads: int
    resident_blocks: int
    shared_bytes: int
    reserved_shared: int  # for each block
    # What programs only print, or size their buffers by:
    l2_bytes: int
    bus_bits: int
    megahertz: int
    memory_megahertz: int

    @property
    def name(self) -> str:
        return f"emulated sm_{self.architecture}"


DEVICES = {
    "sm_75": Device(75, 40, 1024, 16, 64 << 10, 0, 4 << 20, 256, 1590, 5001),  # as a T4
    "sm_80": Device(80, 108, 2048, 32, 164 << 10, 1 << 10, 40 << 20, 5120, 1410, 1215),  # as an A100
    "sm_86": Device(86, 82, 1536, 16, 100 << 10, 1 << 10, 6 << 20, 384, 1695, 9751),  # as an RTX 3090
    "sm_90": Device(90, 132, 2048, 32, 228 << 10, 1 << 10, 50 << 20, 5120, 1980, 2619),  # as an H100
}
DEFAULT = "sm_90"
