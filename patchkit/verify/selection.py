"""Which cases run on which backends, for which patches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from patchkit.core.errors import BadInput, CannotRun, Problem
from patchkit.core.messages import did_you_mean
from patchkit.core.model import Patch
from patchkit.difftest.building.compiler import SHADER_SUFFIXES
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_lines import CMAKE_SCRIPTS, is_prose
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.cases import Case
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.driver.backend_ops import ops_case
from patchkit.difftest.target import DeviceChoice, Target
from patchkit.difftest.targets.command.scratch_tree import ScratchTree
from patchkit.difftest.targets.command.target import CommandBuilder
from patchkit.difftest.trees import backend_of
from patchkit.registry.load import Registry
from patchkit.registry.verify_tables import COMMAND
from patchkit.verify.evidence import files
from patchkit.verify.evidence.record import Record
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.targets import command_cases, load_targets, shared_files

OTHER = "other"  # stands for Metal, assembly, scripts: no run can show that a change there is needless


@dataclass
class BackendWork:
    """One backend's share of a verification."""

    backend: Target
    patches: list[Patch] = field(default_factory=list)
    cases: dict[str, Case] = field(default_factory=dict)  # by id
    owners: dict[str, list[str]] = field(default_factory=dict)  # case id -> the patches that list it
    unavailable: Problem | None = None  # why this machine cannot do it
    compiles: bool = True  # whether it is built, which it may be even where it cannot run

    def add(self, case: Case, patch: Patch | None) -> None:
        self.cases[case.id] = case
        owners = self.owners.setdefault(case.id, [])
        if patch and patch.name not in owners:
            owners.append(patch.name)

    def remove(self, patch: Patch) -> None:
        self.patches.remove(patch)
        for case in self.cases_of(patch):
            self.owners[case.id].remove(patch.name)
            if not self.owners[case.id]:
                del self.cases[case.id], self.owners[case.id]

    def cases_of(self, patch: Patch) -> list[Case]:
        return [case for key, case in self.cases.items() if patch.name in self.owners[key]]

    def cases_to_time(self) -> set[str]:
        """The ids of the sets made for timing. Where the run or a speed patch has none, of all its cases."""
        groups = [[*self.cases.values()], *(self.cases_of(patch) for patch in self.patches if patch.speed)]
        return {case.id for cases in groups for case in [it for it in cases if it.options.bench] or cases}


class Selection:
    def __init__(
        self,
        pairs: Pairs,
        registry: Registry,
        catalog: Catalog,
        options: VerifyOptions,
        context: BuildContext,
    ) -> None:
        plan, sources, settings = pairs.plan, pairs.sources, registry.commands
        self._registry, self._context, self.shared = registry, context, shared_files(settings, plan)
        scratch = ScratchTree(sources, context, settings.build, settings.build_timeout, settings.place)
        self.command = CommandBuilder(self.shared, scratch).target(COMMAND)
        backends = {**load_targets(registry, catalog.cases, plan.view()), COMMAND: self.command}
        self.sources, self.catalog, self.options = sources, catalog, options
        self.warnings: list[Problem] = []
        for name in options.backends:
            self._known(name, backends, "backend")
        self.backends = _on_device(backends, options)
        self._default = next(item for item in self.backends.values() if item.is_default)
        for name in options.patches:
            self._known(name, plan.patches, "patch")
        names = dict.fromkeys(options.patches) or sorted(plan.patches)
        self.patches = [plan.patches[name] for name in names]
        named = [self.backends[name] for name in dict.fromkeys(options.backends)]
        self._named = [self._or_emulator(item) if item.falls_back_to_emulator else item for item in named]
        self.is_only_commands = self._named == [self.command]
        self._asked = {case.id: case for selector in options.cases for case in catalog.select(selector)}
        if self._asked and not any(map(self._is_enabled, self._asked.values())):
            raise BadInput(f"{next(iter(self._asked))} is only for timing", hint="add --bench")
        for backend in self._named:
            if problem := self._why_unavailable(backend):
                raise CannotRun([problem])
        self._work = {backend.label: BackendWork(backend) for backend in self._named}
        tested = [patch for patch in self.patches if options.parked or not patch.parked]
        self._assign(tested)
        self._assign_commands(tested)
        self.choices: dict[str, DeviceChoice] = {}  # of processors, by patch
        for work in [*self._work.values()]:
            if options.device != "gpu" and work.backend.is_default and not work.backend.is_emulated:
                self._move_to_devices(work, pairs, context)
        busy = [item for item in self._work.values() if item.cases and not options.by_patch]
        self._keep_shard(*options.shard)
        self.left_to_other_shards = {item.backend.name for item in busy if not item.cases}
        self.work = [item for item in self._work.values() if item.cases or self._builds(item)]
        for work in self.work:
            if work.backend not in self._named:
                backend = work.backend = self._or_emulator(work.backend)
                work.unavailable = self._why_unavailable(backend)
                work.compiles = not work.unavailable or (
                    backend.compiles_without_device and not backend.cannot_build(sources)
                )

    def _move_to_devices(self, work: BackendWork, pairs: Pairs, context: BuildContext) -> None:
        """Each patch goes to the devices whose code it changes, and those on which it has mattered."""
        own = work.backend
        for patch in [it for it in work.patches if self.touches(it, own) and it.is_applied]:
            cases = work.cases_of(patch)
            if cases or self.options.by_patch or (patch.has_checks and not self.options.cases):
                self.choices[patch.name] = own.devices_for(own, context, pairs.alone(patch.name).pair)
                targets = self.choices[patch.name].targets
                others = {it.label: it for it in (*targets, *self._mattered_on(patch, own)) if it is not own}
                for target in others.values():
                    self._work_of(target).patches.append(patch)
                    for case in cases:
                        self._work_of(target).add(case, patch)
                if own not in targets:
                    work.remove(patch)

    @contextmanager
    def broken_elsewhere(self) -> Iterator[Iterator[tuple[str, Target]]]:
        """Patches, each with a device whose build it breaks. They are looked for while the caller goes on."""
        names, pool = {patch.name for patch in self.patches}, ThreadPoolExecutor(1)
        pool.submit(self._context.has_begun.wait)  # the caller's own build goes first
        jobs = [(name, pool.submit(it.find_broken)) for name, it in self.choices.items() if name in names]

        def broken() -> Iterator[tuple[str, Target]]:
            self._context.has_begun.set()
            yield from ((name, target) for name, job in jobs if (target := job.result()))

        try:
            yield iter([*broken()]) if self.options.bench else broken()  # nothing may run beside a timing
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._context.has_begun.set()
            pool.shutdown()

    def able_to_test(self, patch: Patch) -> list[Target]:
        """The targets that have a test of it and can run here, be that in another shard."""
        works = (it for it in self._work.values() if any(patch.name in names for names in it.owners.values()))
        return [it.backend for it in works if not (it.unavailable or self._why_unavailable(it.backend))]

    def _mattered_on(self, patch: Patch, own: Target) -> list[Target]:
        """The processors on which its evidence has a fix or a failure, be that stale."""
        record = self._evidence(patch)
        rows = (it for it in record.rows if it.result.verdict.is_fix or it.result.verdict.is_bad)
        names = {it.device.removeprefix("emulated ") for it in rows if it.backend == own.name}
        names |= {it.architecture for it in record.builds if it.backend == own.name and not it.built}
        return [make() for name, make in own.emulated.items() if name in names]

    def _evidence(self, patch: Patch) -> Record:
        with suppress(BadInput):  # `report` says what is wrong with the file
            return files.read(self._registry.folder, patch.name)
        return Record()

    def _or_emulator(self, backend: Target) -> Target:
        is_fixed = self.options.device == "gpu" or self.options.build_only or backend.is_emulated
        if is_fixed or "" not in backend.emulated or backend.cannot_build(self.sources):
            return backend
        emulator = backend.emulated[""]()
        if (missing := backend.cannot_run()) and not emulator.cannot_build(self.sources):
            if not emulator.cannot_run():  # else that says what to install
                message = f"{missing.message}, so {backend.name} runs on {emulator.device.emulator}"
                self.warnings.append(Problem(message, hint="`--device gpu` demands a real one"))
            self.backends[backend.name] = emulator
        return self.backends[backend.name]

    def touches(self, patch: Patch, target: Target) -> bool:
        return any(it.name == target.name for it in self.touched(patch))

    @staticmethod
    def _known(name: str, known: Mapping[str, object], what: str) -> None:
        if name not in known:
            hint = did_you_mean(name, known) or (f"choose from {', '.join(known)}" if known else "")
            raise BadInput(f"there is no {what} named {name!r}", hint=hint)

    def touched(self, patch: Patch) -> list[Target]:
        backends = self._touched_by_code(patch)
        if patch.test and not patch.cases and not patch.ops:  # then shared code is for the project to build
            backends = [
                it for it in backends if any(it.builder.owns(path, self.sources) for path in patch.paths)
            ]
        is_only_build = self._registry.commands.build and self.sources.ggml is None and _code_paths(patch)
        return [*backends, self.command] if patch.test or is_only_build else backends

    def _compiling(self, patch: Patch) -> list[Target]:
        """The touched ones that patchkit builds itself."""
        return [it for it in self.touched(patch) if it is not self.command]

    def _touched_by_code(self, patch: Patch) -> list[Target]:
        # Merged: its cases stay as regression tests, where its evidence says that they ran.
        if not patch.hunks:
            named = {name for case in self._cases_of(patch) for name in case.options.backends}
            named = {*self._evidence(patch).backends} - {COMMAND, OTHER} or named
            names = sorted(named & self.backends.keys() - {COMMAND})
            return [self.backends[name] for name in names or [self._default.name]]
        paths = _code_paths(patch)
        return [
            item
            for item in self.backends.values()
            if item is not self.command and any(item.builder.touched_by(path, self.sources) for path in paths)
        ]

    def changes_only_tests(self, patch: Patch) -> bool:
        """Then stock and patched are the same tree to its command."""
        return bool(patch.test and patch.hunks) and all(path in self.shared for path in patch.paths)

    def missing_backends(self, patch: Patch) -> list[str]:
        """ggml's backends, such as metal, if it changes only those that verify cannot build."""
        names = {backend_of(hunk.file, self.sources) for hunk in patch.hunks if not is_prose(hunk.file)}
        return [] if self.touched(patch) else sorted(filter(None, names))

    def affected_backends(self, patch: Patch) -> list[str]:
        """The names of the backends that it touches, and OTHER if it changes what none of them compiles."""
        touched, compiling = self.touched(patch), self._compiling(patch)

        def is_seen(path: str) -> bool:
            is_for_ggml = path.endswith((*SOURCE_SUFFIXES, *SHADER_SUFFIXES, *CMAKE_SCRIPTS))
            is_tested = bool(patch.test) and not backend_of(path, self.sources)
            able = (it for it in compiling if is_for_ggml or not it.device.ggml_name)
            is_compiled = any(it.builder.touched_by(path, self.sources) for it in able)
            return is_prose(path) or is_tested or is_compiled

        names = sorted(backend.name for backend in touched)
        sees_all = all(is_seen(it.file) for it in patch.hunks) and not self.changes_only_tests(patch)
        return names if sees_all else [*names, OTHER]

    def _assign(self, patches: list[Patch]) -> None:
        named = [item for item in self._named if item is not self.command]
        if self.is_only_commands:
            if self._asked:
                raise BadInput(
                    f"the {COMMAND} backend runs no case", hint="name a patch to run only its `test`"
                )
            return
        chosen = {patch.name: self._compiling(patch) for patch in patches}
        if not self._named:
            chosen = self._without_unused_backends(patches, chosen)
        reached = {backend.name: backend for backends in chosen.values() for backend in backends}
        # A patch to the CPU's code may break a case that only another backend's patch lists.
        listed, also_on_default = set(), self._asked and not self._named and self._default.name in reached
        for patch in patches:
            touched = chosen[patch.name]
            # The default backend checks any case's reference. Others keep to their own patches, if any.
            untouched = [
                item for item in named if self.options.patches or item.is_default or item.name not in reached
            ]
            backends = [it for it in self._named or touched if it in touched or it in untouched]
            for backend in backends:
                self._work_of(backend).patches.append(patch)
            for case in filter(self._is_wanted, self._cases_of(patch)):
                if backends:
                    listed.add(case.id)
                    self._place(case, backends, patch)
                if also_on_default and self._default.accepts(case):
                    self._work_of(self._default).add(case, None)
        for case in self._asked.values():
            if case.id not in listed and self._is_enabled(case):
                fitting = [item for item in reached.values() if item.accepts(case)]
                names = case.options.backends or [self._default.name]
                default = [self.backends[name] for name in names if name in self.backends]
                self._place(case, named or fitting or default, None)

    def _assign_commands(self, patches: list[Patch]) -> None:
        if self._asked or (self._named and self.command not in self._named):
            return
        for patch in patches:
            if self.command in self.touched(patch):
                self._work_of(self.command).patches.append(patch)
                for case in command_cases(patch, self._registry.commands):
                    self._work_of(self.command).add(case, patch)

    def _without_unused_backends(
        self, patches: Sequence[Patch], touched: Mapping[str, list[Target]]
    ) -> dict[str, list[Target]]:
        """Shared code touches every backend, but that alone is no reason to spend minutes building one."""
        used = {item.name for patch in patches for item in touched[patch.name] if self._uses(patch, item)}
        for patch in patches:
            unused = (it for it in touched[patch.name] if it.name not in used)
            skipped = [it.name for it in unused if it.builder.is_in(self.sources)]
            if skipped and (self.options.by_patch or any(map(self._is_wanted, self._cases_of(patch)))):
                message = f"{patch.name} changes code that all of ggml's backends share"
                message += f", and is not verified on {' or '.join(skipped)}"
                self.warnings.append(Problem(message, hint=f"`--backend {skipped[0]}` builds that one"))
        return {name: [item for item in backends if item.name in used] for name, backends in touched.items()}

    def _uses(self, patch: Patch, backend: Target) -> bool:
        """Whether there is more reason to build this touched backend than the code that it shares."""
        cases = [*self.listed_by(patch), *self._asked.values()]
        return (
            backend.is_default
            or not patch.hunks
            or any(backend.builder.owns(path, self.sources) for path in _code_paths(patch))
            or any(backend.name in case.options.backends for case in cases)
            or (bool(self.options.device) and self._takes_device(backend))
        )

    def _takes_device(self, backend: Target) -> bool:
        """--device is seldom meant for a backend that falls back by itself, so that one may be missing."""
        if backend.falls_back_to_emulator:
            return not self._why_unavailable(backend)
        return backend.device.is_gpu or backend.is_emulated

    def tests_on(self, target: Target, patches: Iterable[Patch]) -> list[Case]:
        """Those that the patches list, whichever were asked for."""
        cases = (case for patch in patches if self.touches(patch, target) for case in self.listed_by(patch))
        return [*{it.id: it for it in cases if target.accepts(it) and not it.options.bench}.values()]

    def listed_by(self, patch: Patch) -> list[Case]:
        return [*self._cases_of(patch), *command_cases(patch, self._registry.commands)]

    def _cases_of(self, patch: Patch) -> list[Case]:
        cases = [case for name in patch.cases for case in self.catalog.select(name, patch.place_of("cases"))]
        return [*cases, *(ops_case(op, patch.place_of("ops")) for op in patch.ops)]

    def _is_wanted(self, case: Case) -> bool:
        return self._is_enabled(case) and (not self._asked or case.id in self._asked)

    def _is_enabled(self, case: Case) -> bool:
        return self.options.bench or not case.options.bench

    def _place(self, case: Case, backends: Sequence[Target], patch: Patch | None) -> None:
        """On the backends that accept it. If none does, the first one reports it as not run."""
        for name in case.options.backends:
            if name == COMMAND:
                raise BadInput(f"the {COMMAND} backend runs no case", case.place, "give the patch a `test`")
            if name not in self.backends:
                raise BadInput(
                    f"there is no backend named {name!r}", case.place, did_you_mean(name, self.backends)
                )
        for backend in [item for item in backends if item.accepts(case)] or backends[:1]:
            self._work_of(backend).add(case, patch)

    def _work_of(self, backend: Target) -> BackendWork:
        return self._work.setdefault(backend.label, BackendWork(backend))

    def _keep_shard(self, index: int, total: int) -> None:
        """Deal out patches where each has builds of its own, and otherwise cases."""
        work = [self._work[name] for name in sorted(self._work)]
        if self.options.by_patch:
            self.patches = self.patches[index - 1 :: total]
            names = {patch.name for patch in self.patches}
            for item in work:
                item.patches = [patch for patch in item.patches if patch.name in names]
            mine = {
                (item.backend.label, key)
                for item in work
                for key, owners in item.owners.items()
                if names.intersection(owners) or (index == 1 and not owners)
            }
        else:
            every = [(item.backend.label, key) for item in work for key in sorted(item.cases)]
            mine = set(every[index - 1 :: total])
        for item in work:
            item.cases = {key: case for key, case in item.cases.items() if (item.backend.label, key) in mine}

    def _builds(self, work: BackendWork) -> bool:
        """Whether it has work even without a case."""
        asked_to_build = self.options.build_only and work.backend in self._named
        return asked_to_build or (self.options.by_patch and bool(work.patches))

    def _why_unavailable(self, backend: Target) -> Problem | None:
        problem = backend.cannot_build(self.sources) or (
            None if self.options.build_only else backend.cannot_run()
        )
        if backend is self.command and self.options.build_only and not self._registry.commands.build:
            problem = Problem("upstream.toml has no command to build with", hint="set `build` under [verify]")
        if not problem and self.options.sanitize and not (backend.sanitizer or backend.is_emulated):
            problem = Problem(f"the {backend.name} backend has no sanitizer", hint="leave out --sanitize")
        return problem


def _code_paths(patch: Patch) -> list[str]:
    """The files that it changes or moves a file to, less documentation."""
    return [path for path in patch.paths if not is_prose(path)]


def _on_device(backends: Mapping[str, Target], options: VerifyOptions) -> dict[str, Target]:
    """The same names, with an emulator in the place of each backend that is to run on one."""
    kind, colon, architecture = options.device.partition(":")
    if options.device in ("", "gpu"):
        return dict(backends)
    emulators = {
        name: it.emulated[architecture]() for name, it in backends.items() if architecture in it.emulated
    }
    if kind != "emulated" or (colon and not architecture) or not emulators:
        known = dict.fromkeys(name for it in backends.values() for name in it.emulated if name)
        hint = f"choose from gpu, emulated, and emulated:NAME with one of {', '.join(known)}"
        raise BadInput(f"there is no device named {options.device!r}", hint=hint)
    for name in options.backends:
        backend = backends[name]
        is_meant = backend.device.is_gpu and not backend.falls_back_to_emulator
        if name not in emulators and (is_meant or emulators.keys().isdisjoint(options.backends)):
            own = ", ".join(filter(None, backend.emulated))
            hint = f"give emulated:NAME with one of {own}" if own else "leave out --device"
            raise BadInput(f"the {name} backend has no emulated device {architecture}".strip(), hint=hint)
    return {**backends, **emulators}
