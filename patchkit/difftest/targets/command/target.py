"""The target of shell commands: one builds the tree, and each test starts where that one left off."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.driver.job import Job
from patchkit.difftest.runs import CaseRun, Cause
from patchkit.difftest.target import Builder, BuildRequest, Device, Target
from patchkit.difftest.targets.command.outcomes import judge_test
from patchkit.difftest.targets.command.runners import make_recipes, read_reports
from patchkit.difftest.targets.command.scratch_tree import ScratchTree, name_of
from patchkit.difftest.targets.command.shared_files import SharedFiles
from patchkit.difftest.targets.cuda.commands import check_emulated
from patchkit.difftest.trees import Build, Pair, Sources, Variant, backend_of
from patchkit.emulator.report import REPORT_FILE, read_report


@dataclass
class CommandBuilder(Builder):
    is_opaque = True

    shared: SharedFiles
    scratch: ScratchTree
    _variants: dict[Build, tuple[Variant, set[str]]] = field(default_factory=dict)  # with what each compiled

    def target(self, name: str) -> Target:
        return Target(name, self, Device(jobs=lambda: 1), self.launch)

    def owns(self, path: str, sources: Sources) -> bool:
        return False

    def touched_by(self, path: str, sources: Sources) -> bool:
        return True  # a command may read any file

    def is_test(self, path: str) -> bool:
        return path in self.shared

    def may_be_test(self, path: str) -> bool:
        return not (self.is_test(path) or self.shared.is_code(path))

    def may_be_harness(self, path: str, pair: Pair) -> bool:
        return self.shared.may_be_harness(path, pair.before.tree, pair.after.tree)

    def check(self, sources: Sources) -> None:
        """Any machine has a shell."""

    def build(self, context: BuildContext, variant: Variant, request: BuildRequest) -> Build:
        if request.after:
            code = {path: file for path, file in variant.changes.items() if path not in self.shared}
            tests = {path: file for path, file in request.after.changes.items() if path in self.shared}
            variant = replace(variant, changes=code | tests)
        with self.scratch.holding(variant, request.full) as (_, built):
            read = _compiled(variant, built.paths) if self.scratch.command else set()
        build = Build(Path(name_of(variant)))
        return replace(build, read=self._variants.setdefault(build, (variant, read))[1])

    def launch(self, target: Target, jobs: Sequence[Job], *_: object) -> Iterator[tuple[int, CaseRun]]:
        for number, job in enumerate(jobs):
            (variant, compiled), case = self._variants[job.build], job.case
            with (
                self.scratch.holding(variant) as (saved, built),
                self.scratch.context.store.scratch() as folder,
            ):
                saved.restore(built.paths)
                ended = self.scratch.run(case.name, case.options.timeout, folder)
                paths = [Path(parent, name) for parent, _, names in os.walk(saved.tree) for name in names]
                scripts = sorted(it for it in paths if it.name == "CTestTestfile.cmake")
                definitions = "\n".join(it.read_text("utf-8", "replace") for it in scripts)
                parts = read_reports(folder, ended, definitions.replace(str(saved.tree), ""))
                emulated = read_report(folder / REPORT_FILE) if (folder / REPORT_FILE).exists() else None
            edited = sorted(variant.sources.edited)
            absent = [it for it in edited if it not in variant.tree and not self.shared.is_code(it)]
            found = judge_test(ended, case, variant, parts, absent)
            found = check_emulated(found, emulated, saved.tree)
            recipes = dict.fromkeys(make_recipes(case.name, variant.tree), found.outcome)
            if found.cause is not Cause.NO_TEST:  # a test may compile too
                compiled |= _compiled(variant, (path.relative_to(saved.tree).as_posix() for path in paths))
            yield number, replace(found, parts={**parts, **recipes}, seconds=ended.seconds)


def _compiled(variant: Variant, paths: Iterable[str]) -> set[str]:
    """What a command compiles cannot be seen, but a backend of ggml leaves its name on its outputs."""
    tree = variant.tree
    outputs = "\n".join(path for path in paths if path not in tree)
    owners = {path: backend_of(path, variant.sources) for path in tree}
    absent = {name for name in set(owners.values()) if name and f"ggml-{name}" not in outputs}
    return {path for path, name in owners.items() if name not in absent}
