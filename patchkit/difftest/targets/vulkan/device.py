"""Choosing one of Vulkan's devices."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, NamedTuple

from patchkit.core.errors import CannotRun
from patchkit.difftest.driver import vulkan_info
from patchkit.difftest.targets.vulkan.sdk import find_loader
from patchkit.difftest.tools import BuildFailed, run

VISIBLE = "GGML_VK_VISIBLE_DEVICES"
_DISCRETE_GPU, _CPU = 2, 4  # VkPhysicalDeviceType


class VulkanDevice(NamedTuple):
    number: int  # among all of Vulkan's
    name: str
    kind: int


def find_gpu() -> VulkanDevice:
    """The first that the user made visible, or else a discrete one before any other."""
    gpus = {str(item.number): item for item in _devices() if item.kind != _CPU}
    if VISIBLE in os.environ:
        chosen = [gpus[word] for word in os.environ[VISIBLE].replace(",", " ").split() if word in gpus]
    else:
        chosen = sorted(gpus.values(), key=lambda item: item.kind != _DISCRETE_GPU)
    if not chosen:
        message = f"{VISIBLE} names no GPU" if gpus else "Vulkan has no GPU here"
        hint = "--device emulated runs it with no GPU, on lavapipe from Debian's mesa-vulkan-drivers"
        raise CannotRun(message, hint=hint)
    return chosen[0]


def find_software_device() -> VulkanDevice:
    for item in _devices():
        if item.kind == _CPU:
            return item
    hint = "install Debian's mesa-vulkan-drivers, whose lavapipe needs no GPU"
    raise CannotRun("Vulkan has no software driver here", hint=hint)


def has_layer(name: str) -> bool:
    return name in _ask()["layers"]


def _devices() -> list[VulkanDevice]:
    listed = enumerate(_ask()["devices"])
    return [VulkanDevice(number, name, kind) for number, (name, kind, is_recent) in listed if is_recent]


def _ask() -> Any:
    """In another process, since drivers print, start threads and may crash."""
    command = [sys.executable, "-I", vulkan_info.__file__, str(find_loader())]
    try:
        return json.loads(run(command, "list Vulkan's devices").splitlines()[-1])
    except BuildFailed as failure:
        raise CannotRun(str(failure), detail=failure.output) from None
