"""A backend of which only a slice is built: the files that the cases and the patches need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.verify.backends.base import BuildRequest, RebuildNeeded
from patchkit.verify.backends.ggml import OPS_PROGRAM, GgmlBackend, published
from patchkit.verify.building.cmake_targets import CMakeTarget
from patchkit.verify.building.compiler import Compiler
from patchkit.verify.building.slices import Slice
from patchkit.verify.building.store import Store
from patchkit.verify.building.symbols import function_name, reached_stub
from patchkit.verify.building.tools import digest
from patchkit.verify.building.variants import Build, Variant
from patchkit.verify.cases.declaration import Case
from patchkit.verify.results import CaseRun
from patchkit.verify.running.processes import ProcessExit


class SlicedBackend(GgmlBackend):
    def assemble(
        self, compiler: Compiler, targets: Sequence[CMakeTarget], variant: Variant, request: BuildRequest
    ) -> dict[str, Path]:
        if request.full or request.program not in ("", OPS_PROGRAM):  # another program may use any op
            return super().assemble(compiler, targets, variant, request)
        store, own = (
            compiler.context.store,
            next(item for item in targets if item.name == self.library.target),
        )
        # All that is known to be needed starts now, side by side, and for the next variant too.
        part = Slice(compiler, own, variant, request.next_variant, self.library.entry_point)
        part.add_files(request.files)
        part.add_functions(name for case in request.cases for name in store.recall(self._reached(case)) or ())
        compiler.start([unit for target in targets if target is not own for unit in target.units])
        linked: dict[str, Path] = {}
        for target in targets:
            if target is own:
                base = {name: path for name, path in linked.items() if "ggml-base" in name}
                if request.trace:
                    part.add_ops(
                        _ops(request.cases, published(compiler, variant, base), request.trace, store)
                    )
                linked[target.output] = part.link(linked)
            else:
                linked[target.output] = compiler.link(target, compiler.paths(target.units), linked)
        return linked

    def interpret(self, case: Case, run: CaseRun, ended: ProcessExit) -> CaseRun:
        """Reaching a stub is no outcome. It is remembered, so that this case's slices hold that code."""
        if not (function := reached_stub(ended.log)):
            return run
        store, key = Store(), self._reached(case)
        known = store.recall(key) or []
        message = f"{case.id} calls {function}, which is outside the slice that was built for {self.name}"
        hint = "--full builds all of the backend"
        if function_name(function) in known:
            raise CannotRun(message, case.place, hint)
        store.remember(key, [*known, function_name(function)])
        raise RebuildNeeded(message, case.place, hint)

    def _reached(self, case: Case) -> str:
        return digest("reached", self.name, case.id)


def _ops(
    cases: Sequence[Case], base: Build, trace: Callable[[Sequence[Case], Build], list[CaseRun]], store: Store
) -> set[str]:
    """The ops in the cases' graphs. A stale answer costs only time, since a stub would tell."""
    keys = {
        case.id: digest("ops", Path(case.place.file).read_bytes(), case.id, base.folder.name)
        for case in cases
        if not case.options.program
    }
    new = [case for case in cases if case.id in keys and store.recall(keys[case.id]) is None]
    for case, run in zip(new, trace(new, base), strict=True):
        store.remember(keys[case.id], run.ops)
    named = {case.op for case in cases if case.op}
    return named | {op for key in keys.values() for op in store.recall(key) or ()}
