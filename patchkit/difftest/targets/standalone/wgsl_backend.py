"""WGSL compute shaders, through wgpu."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from threading import Lock

from patchkit.core.files import Snapshot
from patchkit.difftest.cases import Case
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.standalone import wgsl
from patchkit.difftest.targets.standalone.backend import KernelBuilder
from patchkit.difftest.targets.standalone.includes import laid_out
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel, Unusable
from patchkit.difftest.tools import BuildFailed

_ONE_AT_A_TIME = Lock()  # so that an error is raised by the call that made it


def webgpu(cases: Sequence[Case], tree: Snapshot) -> Target:
    # wgpu compiles only for a device.
    builder = KernelBuilder(
        "wgsl", cases, tree, _compile, lambda: (dict(wgsl.find_device().adapter_info), version("wgpu"))
    )
    return Target(
        "wgsl", builder, Device(f"{__package__}.wgsl_session:WgslSession", is_gpu=True), in_processes
    )


def _compile(kernel: Kernel, folder: Path) -> Compiled | Unusable:
    import wgpu

    path = folder / laid_out(kernel.source)
    code, name = path.read_text("utf-8-sig", "replace"), path.name
    if missing := wgsl.missing_features(code):
        return Unusable(RunOutcome.NOT_RUN, f"{name} enables {missing[0]}, which {wgsl.device_name()} lacks")
    try:
        with _ONE_AT_A_TIME:
            wgsl.find_device().create_shader_module(code=code)
            parameters = wgsl.bindings(code, name)
            if kernel.entry:
                wgsl.pipeline(code, kernel.entry, kernel.flags, parameters)
    except wgpu.GPUError as error:
        said = wgsl.explain(error)
        line = re.search(r"┌─ \w*:(\d+)", said)
        raise BuildFailed(f"compile {name}", f"{path}:{line[1] if line else 1}: error: {said}") from None
    return Compiled(code.encode(), kernel.entry, parameters)
