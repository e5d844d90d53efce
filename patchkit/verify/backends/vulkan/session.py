"""The `g` of a case on the vulkan backend."""

from __future__ import annotations

from patchkit.verify.driver.graph import GraphSession


class VulkanSession(GraphSession):
    @property
    def _separates_tensors(self) -> bool:
        # A shader's bounds are those of its descriptors, so the guards between tensors can stay.
        return self.job.case.options.separate


class EmulatedVulkanSession(VulkanSession):
    is_emulated = True
