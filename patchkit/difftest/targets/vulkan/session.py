"""The `g` of a case on the vulkan backend."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from patchkit.difftest.driver.graph import GraphSession
from patchkit.difftest.driver.session import LLVMPIPE_LOOP_LIMIT
from patchkit.difftest.targets.vulkan.validation import LOG


class VulkanSession(GraphSession):
    @property
    def _separates_tensors(self) -> bool:
        # A shader's bounds are those of its descriptors, so the guards between tensors can stay.
        return self.job.case.options.separate and not self.job.sanitized

    def execute(self, *arguments: object, may_exit: int = 0, env: Mapping[str, str] = {}) -> str:
        if (log := Path(LOG)).exists():  # the validation layer would start it anew
            log.rename(f"{time.monotonic_ns()}-{LOG}")
        return super().execute(*arguments, may_exit=may_exit, env=env)


class EmulatedVulkanSession(VulkanSession):
    is_emulated = True
    loop_limit = LLVMPIPE_LOOP_LIMIT
