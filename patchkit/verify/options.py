"""What one verification is asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class VerifyOptions:
    """The options of `patchkit verify`."""

    patches: Sequence[str] = ()
    backends: Sequence[str] = ()
    cases: Sequence[str] = ()
    each: bool = False
    hunks: bool = False
    coverage: bool = False
    bench: bool = False
    sanitize: bool = False
    build_only: bool = False
    full: bool = False
    seed: int = 0
    shard: tuple[int, int] = (1, 1)
    parked: bool = False  # the cases of parked patches run too
    gpu_jobs: int | None = None
    device: str = ""  # "gpu", "emulated" or "emulated:sm_75"; else a GPU if there is one, or it was named

    @property
    def is_partial(self) -> bool:
        """Whether a patch may have cases that this run leaves out."""
        return bool(self.cases) or self.shards_cases

    @property
    def shards_cases(self) -> bool:
        return self.shard[1] > 1 and not self.by_patch

    @property
    def by_patch(self) -> bool:
        return self.each or self.hunks or self.build_only
