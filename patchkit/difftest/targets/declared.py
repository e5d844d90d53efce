"""Any other backend of ggml, on this machine or on another."""

from __future__ import annotations

import posixpath
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from patchkit.core.errors import CannotRun, Place
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.running.launching import in_processes
from patchkit.difftest.target import Device, Target
from patchkit.difftest.targets.ggml import GRAPH_SESSION, GgmlBuilder
from patchkit.difftest.targets.remote.builder import (
    REMOTE_SESSION,
    RemoteBuilder,
    check_answer,
    remote_setup,
    skip_reason,
)
from patchkit.difftest.targets.remote.launcher import LAUNCHER, Launcher
from patchkit.difftest.tools import file_digest


def declared(
    name: str,
    folders: Sequence[str],
    cmake: Mapping[str, str],
    ggml_name: str,
    place: Place | None,
    toolchain: str = "",
    launcher: Launcher = Launcher(),  # noqa: B008 (it is a tuple)
) -> Target:
    """It may use a GPU, so its cases run one at a time."""
    library = posixpath.basename(folders[0]).removeprefix("ggml-")
    builder = GgmlBuilder(library, lambda _: CMakeSetup(cmake), folders=folders, place=place, label=name)
    device = Device(GRAPH_SESSION, ggml_name, jobs=lambda: 1, is_gpu=True)

    def setup(_: object) -> CMakeSetup:
        if toolchain and not (content := file_digest(toolchain)):
            raise CannotRun(f"the toolchain file {toolchain} was not found", place, "correct `toolchain`")
        # CMake reads that file only once, so another text must give another build folder.
        options = {"CMAKE_TOOLCHAIN_FILE": toolchain} if toolchain else {}
        return remote_setup({**options, **cmake}, f"# {content}\n" if toolchain else "")

    def find() -> None:
        if launcher.words and not shutil.which(launcher.words[0]):
            raise CannotRun(f"the launcher {launcher.words[0]} was not found", place, "correct `launcher`")

    def no_gcov() -> str:
        raise CannotRun(f"lines cannot be counted on {name}")

    if toolchain or launcher.words:
        builder = RemoteBuilder(library, setup, folders=folders, place=place, label=name, launcher=launcher)
        device = replace(
            device,
            session=REMOTE_SESSION,
            find=find,
            environment=lambda case: {LAUNCHER: launcher.text},
            skip_reason=skip_reason,
            gcov=no_gcov,
        )
    return Target(name, builder, device, in_processes, [check_answer], may_lack_toolkit=True)
