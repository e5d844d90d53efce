"""Every target that needs no declaration."""

from __future__ import annotations

from collections.abc import Sequence

from patchkit.core.files import Snapshot
from patchkit.difftest.cases import Case
from patchkit.difftest.target import Target
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.targets.cuda.backend import cuda
from patchkit.difftest.targets.openvino import openvino
from patchkit.difftest.targets.standalone.cuda_backend import cupy
from patchkit.difftest.targets.standalone.wgsl_backend import webgpu
from patchkit.difftest.targets.vulkan.backend import vulkan


def built_in(cases: Sequence[Case], tree: Snapshot) -> list[Target]:
    """In the order in which they run. The cases say which of the tree's files are standalone kernels."""
    return [cpu(), openvino(), cuda(), vulkan(), cupy(cases, tree), webgpu(cases, tree)]
