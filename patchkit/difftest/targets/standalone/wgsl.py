"""The WebGPU device, and shaders on it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from patchkit.core.errors import BadInput, CannotRun
from patchkit.difftest.targets.standalone.kernel import KernelParameter
from patchkit.difftest.tools import install_hint

# What a shader's `enable` asks of the adapter.
_FEATURES = {"f16": "shader-f16", "subgroups": "subgroup"}
_RESOURCE = re.compile(r"((?:@\s*\w+\s*\([^)]*\)\s*)+)var\b\s*(?:<([^>]*)>)?\s*(\w+)")


@cache
def find_device() -> Any:
    """Raises CannotRun where there is none. $WGPUPY_WGPU_ADAPTER_NAME chooses among several."""
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        hint = install_hint("wgsl")
        raise CannotRun("wgpu, which runs WGSL, cannot be imported", None, hint, str(error)) from None
    os.environ.setdefault("XDG_RUNTIME_DIR", "/")  # or Mesa prints an error about a display that we never use
    try:
        set_instance_extras(backends=["Primary"])  # not OpenGL
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        return adapter.request_device_sync(required_features=[*adapter.features & {*_FEATURES.values()}])
    except (RuntimeError, ValueError) as error:
        message = "no WebGPU adapter was found; Debian's mesa-vulkan-drivers has one that needs no GPU"
        raise CannotRun(message, None, "sudo apt install mesa-vulkan-drivers", explain(error)) from None


def device_name() -> str:
    return str(find_device().adapter_info["device"])


def explain(error: Exception) -> str:
    """wgpu's message, without its preamble."""
    return re.sub(r"\A.*Validation Error\s+Caused by:\s+(In \w+.*\s+)?(Shader '' )?", "", str(error)).strip()


def without_comments(code: str) -> str:
    kept, depth = [], 0  # block comments nest
    pieces = iter(re.split(r"(/\*|\*/|//|\n)", code))
    for piece in pieces:
        if piece == "/*" or (depth and piece == "*/"):
            depth += 1 if piece == "/*" else -1
        elif piece == "//" and not depth:
            list(itertools.takewhile(lambda rest: rest != "\n", pieces))
        elif not depth:
            kept.append(piece)
    return " ".join(kept)


def missing_features(code: str) -> list[str]:
    enabled = re.findall(r"\w+", " ".join(re.findall(r"\benable\b([^;]*);", without_comments(code))))
    return [name for name in enabled if name in _FEATURES and _FEATURES[name] not in find_device().features]


def bindings(code: str, file: str) -> tuple[KernelParameter, ...]:
    """All that a valid shader declares, used or not, by group and then by binding."""
    found = {}
    for attributes, space, name in _RESOURCE.findall(without_comments(code)):
        numbers = dict(re.findall(r"(group|binding)\s*\(\s*(\d+)[iu]?\s*,?\s*\)", attributes))
        if not space or len(numbers) != 2:
            raise BadInput(f"{file}: {name} must be a buffer, with plain numbers in @group and @binding")
        kind = "uniform" if "uniform" in space else "storage" if "write" in space else "read-only-storage"
        group, binding = int(numbers["group"]), int(numbers["binding"])
        # Entry points may each have a variable of their own at one binding.
        found[group, binding] = KernelParameter(kind, group=group, binding=binding)
    return tuple(found[key] for key in sorted(found))


def overrides(flags: Sequence[str]) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (flag.split("=") for flag in flags)}
    except ValueError:
        raise BadInput(f"a shader's flags set its overrides, as in WIDTH=64; got {list(flags)}") from None


def pipeline(
    code: str, entry: str, flags: Sequence[str], parameters: Sequence[KernelParameter]
) -> tuple[Any, Any]:
    """A pipeline, and the layout of each of its groups. An automatic layout would drop unused bindings."""
    device = find_device()
    layouts = [
        device.create_bind_group_layout(
            entries=[
                {"binding": item.binding, "visibility": "COMPUTE", "buffer": {"type": item.kind}}
                for item in parameters
                if item.group == group
            ]
        )
        for group in range(max((item.group + 1 for item in parameters), default=0))
    ]
    stage = {"module": device.create_shader_module(code=code), "entry_point": entry}
    return device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=layouts),
        compute={**stage, "constants": overrides(flags)},
    ), layouts
