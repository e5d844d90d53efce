"""WGSL compute shaders, through wgpu."""

from __future__ import annotations

import re
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from patchkit.core.errors import Problem
from patchkit.verify.backends.base import first_problem
from patchkit.verify.backends.standalone import wgsl
from patchkit.verify.backends.standalone.backend import StandaloneBackend
from patchkit.verify.backends.standalone.includes import laid_out
from patchkit.verify.backends.standalone.kernel import Compiled, Kernel, Unusable
from patchkit.verify.building.tools import BuildFailed
from patchkit.verify.building.variants import Sources
from patchkit.verify.results import RunOutcome

if TYPE_CHECKING:
    from patchkit.verify.driver.session import Session

_ONE_AT_A_TIME = Lock()  # so that an error is raised by the call that made it


class Wgsl(StandaloneBackend):
    name = "wgsl"

    @staticmethod
    def session() -> type[Session]:
        from patchkit.verify.backends.standalone.wgsl_session import WgslSession

        return WgslSession

    def cannot_build(self, sources: Sources) -> Problem | None:
        return first_problem(wgsl.find_device)  # wgpu compiles only for a device

    def toolchain(self) -> object:
        return version("wgpu"), dict(wgsl.find_device().adapter_info)

    def compile(self, kernel: Kernel, folder: Path) -> Compiled | Unusable:
        import wgpu

        path = folder / laid_out(kernel.source)
        code, name = path.read_text("utf-8-sig", "replace"), path.name
        if missing := wgsl.missing_features(code):
            return Unusable(
                RunOutcome.NOT_RUN, f"{name} enables {missing[0]}, which {wgsl.device_name()} lacks"
            )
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
