"""What the backends of standalone kernels share: a build is a folder of compiled kernels."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from patchkit import __version__
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Snapshot
from patchkit.core.messages import count, did_you_mean
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.target import Builder, BuildRequest, nothing
from patchkit.difftest.targets.standalone.includes import files_of, laid_out
from patchkit.difftest.targets.standalone.kernel import Compiled, Kernel, Unusable, kernels_of
from patchkit.difftest.tools import BuildFailed, digest, excerpt
from patchkit.difftest.trees import Build, Sources, Variant


@dataclass(frozen=True)
class KernelBuilder(Builder):
    name: str  # the target's
    cases: Sequence[Case]  # all that are known
    tree: Snapshot  # the patched one
    # A kernel's files are `laid_out` in the folder. An empty entry asks only whether the file compiles.
    compile: Callable[[Kernel, Path], Compiled | Unusable]
    toolchain: Callable[[], object]  # all else that decides what `compile` gives. It raises CannotRun
    prepare: Callable[[BuildContext], object] = nothing

    @cached_property
    def _users(self) -> dict[str, tuple[Kernel, Case]]:
        """For a file of the tree, a kernel that is made of it."""
        users: dict[str, tuple[Kernel, Case]] = {}
        for case in self.cases:
            if self.name in case.options.backends and case.is_of_tree:
                with suppress(BadInput):  # it is reported if the case is run
                    kernel = kernels_of(case)[0]
                    for path in (kernel.source, *files_of(kernel, self.tree)):
                        users.setdefault(path, (kernel, case))
        return users

    def check(self, sources: Sources) -> None:
        self.toolchain()

    def owns(self, path: str, sources: Sources) -> bool:
        return path in self._users

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        self.prepare(context)
        wanted = {kernel: case for case in request.cases for kernel in kernels_of(case)}
        if not request.after:
            wanted |= self._unused_kernels(variant, wanted, request.files)
        files = {kernel: files_of(kernel, variant.tree) for kernel in wanted}
        label = f"{self.name}, {variant.label}: compiling {count(len(wanted), 'kernel')}"
        made = {}
        with ThreadPoolExecutor(context.jobs) as pool, context.progress(label, len(wanted)) as advance:
            futures = {item: pool.submit(self._stored, context, item, files[item]) for item in wanted}
            for kernel, future in futures.items():
                try:
                    made[kernel.key] = future.result()
                except BuildFailed as failure:
                    outcome = RunOutcome.CRASH if kernel.source in files[kernel] else RunOutcome.UNSUPPORTED
                    if not request.after:
                        pool.shutdown(cancel_futures=True)
                        raise _attributed(failure, kernel, wanted[kernel], variant) from None
                    detail = f"{failure}\n{excerpt(failure)}".strip()
                    made[kernel.key] = context.store.add(pickle.dumps(Unusable(outcome, detail)))
                advance(1)
        kernels = {kernel.key: frozenset(paths) for kernel, paths in files.items()}
        return Build(context.store.publish(made), read=frozenset().union(*files.values()), kernels=kernels)

    def _unused_kernels(
        self, variant: Variant, wanted: Iterable[Kernel], changed: Set[str]
    ) -> dict[Kernel, Case]:
        """A good build counts for every patch in it, so changed files that no case here reads compile too."""
        read = {path for kernel in wanted for path in files_of(kernel, variant.tree)}
        users = [self._users[path] for path in sorted(changed - read) if path in self._users]
        return {replace(kernel, entry=""): case for kernel, case in users if kernel.source in variant.tree}

    def _stored(self, context: BuildContext, kernel: Kernel, files: dict[str, bytes]) -> Path:
        if kernel.source not in files:
            raise BuildFailed(f"find {kernel.source}", "")
        sources = {laid_out(path): context.store.add(data) for path, data in files.items()}
        # The result is a pickle, which names the module of its class.
        version = __version__, Compiled.__module__
        step = digest(version, self.name, self.toolchain(), kernel, sorted(sources.items()))
        if not (stored := context.store.find(step)):
            with context.store.scratch() as scratch:
                for path, source in sources.items():
                    context.store.place(source, scratch / path)
                try:
                    (scratch / "made").write_bytes(pickle.dumps(self.compile(kernel, scratch)))
                except BuildFailed as failure:
                    output = failure.output.replace(f"{scratch}/disk", "")
                    failure.output = output.replace(str(scratch), "..")  # as `blame` knows the tree
                    raise
                stored = context.store.keep(step, scratch / "made")
            context.compiled.append(kernel.source)
        context.objects.add(stored.path)
        return stored.path


def _attributed(failure: BuildFailed, kernel: Kernel, case: Case, variant: Variant) -> Exception:
    """It stays a failed build where a patch may be to blame. Otherwise it is the case's own."""
    files, source = files_of(kernel, variant.tree), case.options.source
    if variant.sources.edited & {kernel.source, *files, *files_of(kernel, variant.sources.upstream)}:
        return failure
    if kernel.source in files:
        return Finding([Problem(f"{case.id}: {failure}", case.place, detail=excerpt(failure), kind="build")])
    if not case.is_of_tree:
        hint = "a path in the tree is written without ./"
        return BadInput(f"there is no {source} beside the case", case.place, hint)
    beside = (Path(case.place.file).parent / source).exists()
    hint = f"write ./{source} for the file beside the case" if beside else did_you_mean(source, variant.tree)
    return BadInput(f"the tree has no {source}", case.place, hint)
