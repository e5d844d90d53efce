"""One side of a comparison: a variant of the tree, built for some tests."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from patchkit.core.errors import CannotRun
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case
from patchkit.difftest.running.runner import Runner, Task
from patchkit.difftest.runs import CaseRun
from patchkit.difftest.target import BuildRequest, Target
from patchkit.difftest.tools import digest
from patchkit.difftest.trees import Build, Variant


@dataclass(eq=False)
class Side:
    target: Target
    variant: Variant
    request: BuildRequest
    context: BuildContext
    runner: Runner
    programs: Collection[str] = ()  # to build besides those that the tests run
    builds: dict[str, Build] = field(default_factory=dict)  # by program: "" is ggml alone
    _grown: frozenset[str] = frozenset()  # what it was built again for

    def build(self) -> Side:
        """Raises BuildFailed."""
        cases, store = self.request.cases, self.context.store
        needs = frozenset(name for case in cases for name in store.recall(self._needs_of(case)) or ())
        for program in sorted({*({case.options.program for case in cases} or {""}), *self.programs}):
            served = [case for case in cases if case.options.program == program]
            request = replace(self.request, cases=served, program=program, needs=needs, trace=self._trace)
            self.builds[program] = self.target.builder.build(self.context, self.variant, request)
        return self

    def with_request(self, **fields: Any) -> Side:
        """With other fields of its BuildRequest. It is not built yet."""
        return replace(self, request=replace(self.request, **fields), builds={})

    def task(self, case: Case) -> Task:
        return case, self.builds[case.options.program]

    def grow(self, stopped: Sequence[tuple[Case, CaseRun]]) -> None:
        """Build what these runs found missing. Later builds for their tests hold it from the start."""
        for case, ended in stopped:
            if ended.needs in self._grown:
                raise CannotRun(ended.reason, case.place, detail=ended.detail.partition("\n")[2])
            key, store = self._needs_of(case), self.context.store
            store.remember(key, sorted({*(store.recall(key) or ()), ended.needs}))
        self._grown |= {ended.needs for _, ended in stopped}
        self.build()

    def _needs_of(self, case: Case) -> str:
        return digest("needs", self.target.name, case.op or case.id)

    def _trace(self, cases: Sequence[Case], build: Build) -> list[CaseRun]:
        return self.runner.launch(self.target, [(case, build) for case in cases], "tracing", trace=True)
