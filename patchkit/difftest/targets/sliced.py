"""Building only a slice of a backend: the files that the tests and the change need."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from patchkit.difftest.building.slices import Slice
from patchkit.difftest.building.store import Store
from patchkit.difftest.building.symbols import reached_stub
from patchkit.difftest.driver.backend_ops import OPS_PROGRAM
from patchkit.difftest.driver.job import Job
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import BuildRequest
from patchkit.difftest.targets.ggml import Assembly, whole
from patchkit.difftest.tools import digest
from patchkit.difftest.trees import Build


def sliced(assembly: Assembly) -> dict[str, Path]:
    compiler, request, own = assembly.compiler, assembly.request, assembly.own
    if request.full or request.program not in ("", OPS_PROGRAM):  # another program may use any op
        return whole(assembly)
    # All that is known to be needed starts now, side by side, and for the other side too.
    # Upstream's tests of a whole op call nearly all of its code, and would start again for each source.
    tests_an_op = any(case.is_ops_test and "(" not in case.op for case in request.cases)
    entry, is_lazy = f"ggml_backend_{assembly.library}_reg", not (request.only_builds or tests_an_op)
    part = Slice(compiler, own, assembly.variant, request.after, entry, is_lazy)
    part.add_files(request.files)
    part.add_functions(sorted(request.needs))
    compiler.start([unit for target in assembly.targets if target is not own for unit in target.units])

    def link_own(linked: Mapping[str, Path]) -> Path:
        base = assembly.publish({name: path for name, path in linked.items() if "ggml-base" in name})
        part.add_ops(_ops(request, base, compiler.context.store))
        return part.link(linked)

    return whole(assembly, link_own)


def check_stubs(job: Job, run: CaseRun, ended: ProcessExit) -> CaseRun:
    if not (function := reached_stub(ended.log)):
        return run
    detail = f"{job.case.id} calls {function}, which is outside the slice that was built for {job.backend}"
    return CaseRun(RunOutcome.NOT_RUN, f"{detail}\n--full builds all of it", needs=function)


def _ops(request: BuildRequest, base: Build, store: Store) -> set[str]:
    """The ops in the cases' graphs. A stale answer costs only time, since a stub would tell."""
    keys = {
        case.id: digest("ops", Path(case.place.file).read_bytes(), case.id, base.folder.name)
        for case in request.cases
        if not case.op and not case.options.program
    }
    new = [case for case in request.cases if case.id in keys and store.recall(keys[case.id]) is None]
    for case, traced in zip(new, request.trace(new, base) if request.trace else (), strict=False):
        store.remember(keys[case.id], traced.ops)
    named = {case.op for case in request.cases if case.op}
    return named | {op for key in keys.values() for op in store.recall(key) or ()}
