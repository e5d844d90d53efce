"""Which cases run on which backends, for which patches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.core.model import Patch, Rename
from patchkit.core.plan import Plan
from patchkit.core.wording import did_you_mean
from patchkit.verify.backend_ops import ops_case
from patchkit.verify.backends.base import Backend
from patchkit.verify.backends.ggml import backend_of
from patchkit.verify.building.variants import Sources
from patchkit.verify.building.workspace import SOURCE_SUFFIXES
from patchkit.verify.cases import Case
from patchkit.verify.catalog import Catalog
from patchkit.verify.comments import is_prose

OTHER = "other"  # stands for Metal, assembly, scripts: no run can show that a change there is needless


@dataclass(frozen=True)
class Wishes:
    """The command line, as a value."""

    patches: Sequence[str] = ()
    backends: Sequence[str] = ()
    cases: Sequence[str] = ()
    each: bool = False
    hunks: bool = False
    bench: bool = False
    sanitize: bool = False
    build_only: bool = False
    full: bool = False
    seed: int = 0
    shard: tuple[int, int] = (1, 1)
    gpu_jobs: int | None = None
    device: str = ""  # "gpu", "emulated" or "emulated:sm_75"; else a GPU if there is one, or it was named

    @property
    def is_partial(self) -> bool:
        """Whether a patch may have cases that this run leaves out."""
        return bool(self.cases) or (self.shard[1] > 1 and not self.by_patch)

    @property
    def by_patch(self) -> bool:
        return self.each or self.hunks or self.build_only


@dataclass
class Assignment:
    """One backend's share of the work."""

    backend: Backend
    patches: list[Patch] = field(default_factory=list)
    cases: dict[str, Case] = field(default_factory=dict)  # by id
    owners: dict[str, list[str]] = field(default_factory=dict)  # case id -> the patches that list it
    obstacle: Problem | None = None  # why this machine cannot do it
    compiles: bool = True  # whether it is built, which it may be in spite of an obstacle

    def add(self, case: Case, patch: Patch | None) -> None:
        self.cases[case.id] = case
        owners = self.owners.setdefault(case.id, [])
        if patch and patch.name not in owners:
            owners.append(patch.name)

    def cases_of(self, patch: Patch) -> list[Case]:
        return [case for key, case in self.cases.items() if patch.name in self.owners[key]]


class Selection:
    def __init__(
        self, plan: Plan, sources: Sources, catalog: Catalog, backends: Mapping[str, Backend], wishes: Wishes
    ) -> None:
        self.sources, self.catalog, self.wishes = sources, catalog, wishes
        self.warnings: list[Problem] = []
        for name in wishes.backends:
            self._known(name, backends, "backend")
        self.backends = _on_device(backends, wishes)
        for name in wishes.patches:
            self._known(name, plan.patches, "patch")
        names = dict.fromkeys(wishes.patches) or sorted(plan.patches)
        self.patches = [plan.patches[name] for name in names]
        self._named = [self.backends[name] for name in dict.fromkeys(wishes.backends)]
        self._asked = {case.id: case for selector in wishes.cases for case in catalog.select(selector)}
        if self._asked and not any(map(self._is_due, self._asked.values())):
            raise BadInput(f"{next(iter(self._asked))} is only for timing", hint="add --bench")
        for backend in self._named:
            if problem := self._obstacle(backend):
                raise CannotRun([problem])
        self._assignments = {backend.name: Assignment(backend) for backend in self._named}
        self._assign([patch for patch in self.patches if not patch.parked])
        busy = {name for name, item in self._assignments.items() if item.cases and not wishes.by_patch}
        self._keep_shard(*wishes.shard)
        self.left_to_other_shards = {name for name in busy if not self._assignments[name].cases}
        self.assignments = [item for item in self._assignments.values() if item.cases or self._builds(item)]
        for assignment in self.assignments:
            if assignment.backend not in self._named:
                backend = assignment.backend = self._or_emulator(assignment.backend)
                assignment.obstacle = self._obstacle(backend)
                assignment.compiles = not assignment.obstacle or (
                    backend.compiles_without_device and not backend.cannot_build(sources)
                )

    def _or_emulator(self, backend: Backend) -> Backend:
        if self.wishes.device or self.wishes.build_only or backend.cannot_build(self.sources):
            return backend
        if (emulator := backend.emulator()) and (missing := backend.cannot_run()):
            hint = "`--device gpu` demands a real one"
            self.warnings.append(
                Problem(f"{missing.message}, so {backend.name} runs on the emulator", hint=hint)
            )
            self.backends[backend.name] = emulator
        return self.backends[backend.name]

    @staticmethod
    def _known(name: str, known: Mapping[str, object], what: str) -> None:
        if name not in known:
            hint = did_you_mean(name, known) or (f"choose from {', '.join(known)}" if known else "")
            raise BadInput(f"there is no {what} named {name!r}", hint=hint)

    def touched(self, patch: Patch) -> list[Backend]:
        if not patch.hunks:  # merged: its cases stay as regression tests
            named = {name for case in self.listed_by(patch) for name in case.options.backends}
            prefix = patch.name.partition("-")[0]
            names = {prefix} & self.backends.keys() or named & self.backends.keys() or {"cpu"}
            return [self.backends[name] for name in sorted(names)]
        paths = {hunk.file for hunk in patch.hunks} | {
            hunk.to for hunk in patch.hunks if isinstance(hunk, Rename)
        }
        return [
            item
            for item in self.backends.values()
            if any(item.touched_by(path, self.sources) for path in paths if not is_prose(path))
        ]

    def lacking(self, patch: Patch) -> list[str]:
        """ggml's backends, such as metal, if it changes only those that verify cannot build."""
        names = {backend_of(hunk.file, self.sources) for hunk in patch.hunks if not is_prose(hunk.file)}
        return [] if self.touched(patch) else sorted(filter(None, names))

    def reach(self, patch: Patch) -> list[str]:
        """The names of the backends that it touches, and OTHER if it changes what none of them compiles."""
        touched = self.touched(patch)

        def is_seen(path: str) -> bool:
            is_for_ggml = path.endswith((*SOURCE_SUFFIXES, "CMakeLists.txt", ".cmake"))
            return is_prose(path) or any(
                item.touched_by(path, self.sources) and (is_for_ggml or not item.ggml_device)
                for item in touched
            )

        names = sorted(backend.name for backend in touched)
        return names if all(is_seen(hunk.file) for hunk in patch.hunks) else [*names, OTHER]

    def _assign(self, patches: list[Patch]) -> None:
        reached = {backend.name: backend for patch in patches for backend in self.touched(patch)}
        listed = set()
        for patch in patches:
            touched = self.touched(patch)
            # cpu checks any case's reference. Another backend keeps to its own patches, if it has any.
            guests = [
                item
                for item in self._named
                if self.wishes.patches or item.name == "cpu" or item.name not in reached
            ]
            backends = (
                [item for item in self._named if item in touched or item in guests]
                if self._named
                else touched
            )
            for backend in backends:
                self._assignment(backend).patches.append(patch)
            for case in filter(self._is_wanted, self.listed_by(patch)):
                if backends:
                    listed.add(case.id)
                    self._place(case, backends, patch)
                # A patch to the CPU's code may break a case that only another backend's patch lists.
                if self._asked and not self._named and "cpu" in reached and reached["cpu"].takes(case):
                    self._assignment(reached["cpu"]).add(case, None)
        for case in self._asked.values():
            if case.id not in listed and self._is_due(case):
                fitting = [item for item in reached.values() if item.takes(case)]
                default = [
                    self.backends[name] for name in case.options.backends or ["cpu"] if name in self.backends
                ]
                self._place(case, self._named or fitting or default, None)

    def listed_by(self, patch: Patch) -> list[Case]:
        cases = [case for name in patch.cases for case in self.catalog.select(name, patch.place_of("cases"))]
        return [*cases, *map(ops_case, patch.ops)]

    def _is_wanted(self, case: Case) -> bool:
        return self._is_due(case) and (not self._asked or case.id in self._asked)

    def _is_due(self, case: Case) -> bool:
        return self.wishes.bench or not case.options.bench

    def _place(self, case: Case, backends: Sequence[Backend], patch: Patch | None) -> None:
        """On the backends that take it. If none does, the first one reports it as not run."""
        for name in case.options.backends:
            if name not in self.backends:
                raise BadInput(
                    f"there is no backend named {name!r}", case.place, did_you_mean(name, self.backends)
                )
        for backend in [item for item in backends if item.takes(case)] or backends[:1]:
            self._assignment(backend).add(case, patch)

    def _assignment(self, backend: Backend) -> Assignment:
        return self._assignments.setdefault(backend.name, Assignment(backend))

    def _keep_shard(self, index: int, total: int) -> None:
        """Deal out patches where each has builds of its own, and otherwise cases."""
        assignments = [self._assignments[name] for name in sorted(self._assignments)]
        if self.wishes.by_patch:
            self.patches = self.patches[index - 1 :: total]
            names = {patch.name for patch in self.patches}
            for item in assignments:
                item.patches = [patch for patch in item.patches if patch.name in names]
            mine = {
                (item.backend.name, key)
                for item in assignments
                for key, owners in item.owners.items()
                if names.intersection(owners) or (index == 1 and not owners)
            }
        else:
            every = [(item.backend.name, key) for item in assignments for key in sorted(item.cases)]
            mine = set(every[index - 1 :: total])
        for item in assignments:
            item.cases = {key: case for key, case in item.cases.items() if (item.backend.name, key) in mine}

    def _builds(self, assignment: Assignment) -> bool:
        """Whether it has work even without a case."""
        asked_to_build = self.wishes.build_only and assignment.backend in self._named
        return asked_to_build or (self.wishes.by_patch and bool(assignment.patches))

    def _obstacle(self, backend: Backend) -> Problem | None:
        problem = backend.cannot_build(self.sources) or (
            None if self.wishes.build_only else backend.cannot_run()
        )
        if not problem and self.wishes.sanitize and not (backend.has_sanitizer or backend.is_emulated):
            problem = Problem(f"the {backend.name} backend has no sanitizer", hint="leave out --sanitize")
        return problem


def _on_device(backends: Mapping[str, Backend], wishes: Wishes) -> dict[str, Backend]:
    kind, colon, architecture = wishes.device.partition(":")
    if wishes.device in ("", "gpu"):
        return dict(backends)
    if kind != "emulated" or (colon and not architecture):
        hint = "choose from gpu, emulated, and emulated:ARCHITECTURE, as in emulated:sm_75"
        raise BadInput(f"there is no device named {wishes.device!r}", hint=hint)
    emulators = {name: found for name, item in backends.items() if (found := item.emulator(architecture))}
    for name in wishes.backends:
        if name not in emulators and (
            backends[name].uses_gpu or emulators.keys().isdisjoint(wishes.backends)
        ):
            raise BadInput(f"the {name} backend has no emulated device", hint="leave out --device")
    return {**backends, **emulators}
