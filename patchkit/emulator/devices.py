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

    @property
    def name(self) -> str:
        return f"emulated sm_{self.architecture}"


DEVICES = {
    "sm_75": Device(75, 40, 1024, 16, 64 << 10, 0),  # as a T4
    "sm_80": Device(80, 108, 2048, 32, 164 << 10, 1 << 10),  # as an A100
    "sm_86": Device(86, 82, 1536, 16, 100 << 10, 1 << 10),  # as an RTX 3090
    "sm_90": Device(90, 132, 2048, 32, 228 << 10, 1 << 10),  # as an H100
}
DEFAULT = "sm_90"
