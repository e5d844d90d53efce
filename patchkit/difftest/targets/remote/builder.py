"""A backend for another machine: a program to run there, and ggml-base to make graphs with here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.workspace import CMakeSetup
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, Cause
from patchkit.difftest.target import BuildRequest
from patchkit.difftest.targets.ggml import NATIVE, GgmlBuilder
from patchkit.difftest.targets.remote.launcher import RUNNER, Launcher
from patchkit.difftest.trees import Build, Variant

REMOTE_SESSION = f"{__package__}.session:RemoteSession"
_SOURCE = Path(__file__).with_name("runner.cpp")
_TARGET = f"""\
add_executable({RUNNER} {_SOURCE.name})
target_compile_features({RUNNER} PRIVATE cxx_std_17)
target_compile_options({RUNNER} PRIVATE -O1)
target_link_libraries({RUNNER} PRIVATE ggml)
"""
# ggml-base's C++ computes no tensor, and optimising it would be a fifth of the build.
_QUICK_BASE = """\
function(patchkit_quick_base)
    if(TARGET ggml-base)
        target_compile_options(ggml-base PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
    endif()
endfunction()
cmake_language(DEFER CALL patchkit_quick_base)
"""
_MAKES_GRAPHS = replace(
    NATIVE,
    setup=lambda _: CMakeSetup({"CMAKE_C_FLAGS_RELEASE": "-O1 -DNDEBUG"}, cmake=_QUICK_BASE),
    goal="ggml-base",
)


def remote_setup(options: Mapping[str, str], cmake: str = "") -> CMakeSetup:
    """One file is all that must get there. The user's flags are for this machine's compiler."""
    env = dict.fromkeys(("CFLAGS", "CXXFLAGS", "LDFLAGS"), "")
    files = {_SOURCE.name: _SOURCE.read_text(encoding="utf-8")}
    return CMakeSetup({"BUILD_SHARED_LIBS": "OFF", **options}, env, files, cmake + _TARGET + _QUICK_BASE)


def skip_reason(case: Case) -> str | None:
    return (
        "it needs LD_PRELOAD, which does not reach there"
        if case.options.preload or case.is_ops_test
        else None
    )


def check_answer(job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    if run.cause is Cause.NO_ANSWER:
        raise CannotRun(
            f"{job.case.id} got no answer through the launcher", job.case.place, detail=run.detail
        )
    return run


@dataclass(frozen=True)
class RemoteBuilder(GgmlBuilder):
    goal: str = RUNNER
    launcher: Launcher = field(default_factory=Launcher)
    _uploaded: set[Path] = field(default_factory=set)

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        there = self._build(context, variant, request)
        here = _MAKES_GRAPHS.build(context, variant, BuildRequest(request.cases))
        build = replace(here, elsewhere=there.folder, read=there.read, instrumented=there.instrumented)
        if request.cases and self.launcher.folder and there.folder not in self._uploaded:
            for program in filter(None, (RUNNER, request.program)):
                self.launcher.upload(build, program)
            self._uploaded.add(there.folder)
        return build
