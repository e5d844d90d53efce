"""One backend's share of a verification."""

from __future__ import annotations

from dataclasses import dataclass, field

from patchkit.core.errors import Problem
from patchkit.core.model import Patch
from patchkit.verify.backends.base import Backend
from patchkit.verify.cases.declaration import Case


@dataclass
class BackendWork:
    backend: Backend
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

    def cases_of(self, patch: Patch) -> list[Case]:
        return [case for key, case in self.cases.items() if patch.name in self.owners[key]]

    def cases_to_time(self) -> set[str]:
        """The ids of the sets made for timing. Where the run or a speed patch has none, of all its cases."""
        groups = [[*self.cases.values()], *(self.cases_of(patch) for patch in self.patches if patch.speed)]
        return {case.id for cases in groups for case in [it for it in cases if it.options.bench] or cases}
