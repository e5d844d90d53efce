"""Hands tests to a target's launcher, and remembers how they ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from patchkit.core.messages import count
from patchkit.difftest.building.context import Progress, silent
from patchkit.difftest.cases import Case
from patchkit.difftest.driver.job import Job
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.tools import cores
from patchkit.difftest.trees import Build

Task = tuple[Case, Build]
_Key = tuple[str, str, Build, int]  # a target, a test, its build and the attempt


@dataclass
class Runner:
    kernels: Path  # the folder of cases
    seed: int = 0
    sanitize: bool = False
    progress: Progress = silent
    gpu_jobs: int | None = None
    counts: bool = False  # as in Job
    _done: dict[_Key, CaseRun] = field(default_factory=dict)

    def run(self, target: Target, tasks: Sequence[Task], attempt: int = 0) -> list[CaseRun]:
        """Each attempt at a test is made once on equal builds, unless it stopped for want of something."""
        keys = [(target.label, case.id, build, attempt) for case, build in tasks]
        done = {key for key in keys if key in self._done and not self._done[key].needs}
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in done}
        watched = [key for key, (case, _) in new.items() if self.is_sanitized(target, case)]
        doing = "repeating" if attempt else "running"

        def launch(chosen: Sequence[_Key], prefix: Sequence[str] = ()) -> None:
            runs = self.launch(target, [new[it] for it in chosen], doing, prefix)
            self._done.update(zip(chosen, runs, strict=True))

        launch([key for key in new if key not in watched])
        for prefix in target.sanitizer.prefixes() if watched and target.sanitizer else ():
            launch(watched, prefix)
            watched = [key for key in watched if self._done[key].outcome is RunOutcome.PASS]
        return [self._done[key] for key in keys]

    def is_sanitized(self, target: Target, case: Case) -> bool:
        return bool(target.sanitizer) and (self.sanitize or case.options.sanitize)

    def job(self, target: Target, case: Case, build: Build) -> Job:
        names = target.name, target.device.session, target.device.ggml_name
        return Job(case, self.kernels, *names, build, self.seed, counts=self.counts)

    def launch(
        self, target: Target, tasks: Sequence[Task], doing: str, prefix: Sequence[str] = (), **mode: Any
    ) -> list[CaseRun]:
        """`mode` has fields of Job."""
        if not tasks:
            return []
        jobs = [replace(self.job(target, *task), sanitized=bool(prefix), **mode) for task in tasks]
        # To list a graph's ops takes no device, and --build-only may have none.
        most = cores if jobs[0].trace else target.device.jobs
        at_once = (target.device.is_gpu and self.gpu_jobs) or most()
        tests, runs = count(len({case.id for case, _ in tasks}), "case"), {}
        label = f"{target.device.architecture or target.name}: {doing} {tests}"
        with self.progress(label, len(jobs)) as advance:
            for number, ended in target.launcher(target, jobs, 1 if jobs[0].bench else at_once, prefix):
                runs[number] = ended
                advance(1)
        return [runs[number] for number in range(len(jobs))]
