"""What one operation works on: the registry, its upstream and their plan, each read when first used."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Snapshot
from patchkit.core.layout.laid_out import LaidOut
from patchkit.core.layout.unmatched import unmatched_rules
from patchkit.core.model import UNASSIGNED
from patchkit.core.planning.options import options_of, with_options
from patchkit.core.planning.plan import Plan
from patchkit.core.urls import split_login
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.reporter import Reporter
from patchkit.registry.load import CONFIG, Registry, find_registry, load_registry
from patchkit.tree.disk import locked
from patchkit.tree.fetch import fetch
from patchkit.tree.originals import InPlaceUpstream, is_checkout, unpatched
from patchkit.tree.source import Source
from patchkit.tree.state import digest, read_state, state_file
from patchkit.tree.sync import SyncPlan

if TYPE_CHECKING:
    from patchkit.tree.submodule import Submodule


class Context:
    def __init__(self, named: str | None, reporter: Reporter) -> None:
        self.named = named  # the registry as the user named it, if they did
        self.reporter = reporter
        self._from_folder: Path | None = None
        self._adopt = self._force = False

    @cached_property
    def registry(self) -> Registry:
        return load_registry(find_registry(self.named))

    def with_upstream(self, folder: StrPath | None, adopt: bool = False, force: bool = False) -> Context:
        """The same registry, with upstream read afresh: from `folder` if there is one."""
        other = Context(self.named, self.reporter)
        other.registry = self.registry
        other._from_folder = None if folder is None else Path(folder).resolve()
        other._adopt, other._force = adopt, force
        return other

    def afresh(self) -> Context:
        """With the registry read again too, as after it was saved."""
        return Context(self.named, self.reporter)

    def command_line(self, *words: str) -> str:
        """A command to type next, on this registry."""
        return shlex.join(["patchkit", *(["-r", self.named] if self.named else []), *words])

    @property
    def tree(self) -> Path:
        if self.registry.tree is None:
            place = Place(str(self.registry.folder / CONFIG))
            raise BadInput("the registry names no `tree`", place, 'add tree = "DIR"')
        return self.registry.tree

    @cached_property
    def upstream_folder(self) -> Path:
        if self._from_folder:
            return self._from_folder
        if source := self.registry.source:
            return fetch(source, self.reporter.task, self.registry.source_place, stays=True)[1].resolve()
        return self.tree

    @property
    def is_in_place(self) -> bool:
        """Whether the tree is its own upstream."""
        return self.registry.source is None and self._from_folder is None

    @cached_property
    def upstream(self) -> Snapshot:
        if not self.is_in_place:
            return unpatched(self.upstream_folder)
        self.require_plain_copy()
        if not self.tree.is_dir() or not any(self.tree.iterdir()):
            raise BadInput(
                f"the registry has no [source], and its tree {self.tree} is missing or empty",
                Place(str(self.registry.folder / CONFIG)),
                "if it is a submodule, run `git submodule update --init`; else name upstream with --from DIR",
            )
        registry = self.registry
        return InPlaceUpstream(
            self.tree, registry.layout, self._adopt, registry.folder.resolve(), self._force
        )

    @cached_property
    def submodule(self) -> Submodule | None:
        """Upstream's folder, if it is one."""
        if not is_checkout(self.upstream_folder):
            return None
        from patchkit.tree.submodule import find_submodule

        return find_submodule(self.upstream_folder)

    def require_plain_copy(self) -> None:
        """For a tree that is its own upstream."""
        if rules := self.registry.layout.entries or self.registry.layout.rewrites:
            message = "a tree with a [[layout]] or a [[rewrite]] cannot be its own upstream"
            raise BadInput(message, rules[0].place, "add a [source], or name upstream with --from DIR")

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.upstream, self.registry.patches.values())

    @cached_property
    def options(self) -> set[str]:
        """Those that the tree was last applied with."""
        known = options_of(self.registry.patches.values())
        state = read_state(self.tree) if known and self.has_tree else None
        return known.intersection(state.options if state else ())

    def in_tree(self, plan: Plan) -> Plan:
        """The part of a plan that the tree is meant to hold."""
        return with_options(plan, self.options)

    def sync_plan(self, plan: Plan | None = None) -> SyncPlan:
        """How the tree differs from a plan, by default from what it is meant to hold."""
        plan = plan or self.in_tree(self.plan)
        return SyncPlan(self.tree, self.upstream, plan.changes(), self.registry.layout)

    def outdated(self) -> list[Problem]:
        """The files of a tree that is its own upstream, and has not yet followed a bump."""
        state = read_state(self.tree) if self.is_in_place else None
        message = "this is still the old upstream's, which lacks a hunk that `bump` took for merged"
        hint = "run `patchkit revert`, move the tree to the new upstream, and run `patchkit apply --adopt`"
        return [
            Problem(message, Place(str(self.tree / path)), hint, kind="pin")
            for path, old in (state.outdated.items() if state else ())
            if digest(self.upstream.get(path)) == old
        ]

    def layout_problems(self, plan: Plan) -> list[Problem]:
        layout = self.registry.layout
        return LaidOut(layout, plan.view()).problems() + unmatched_rules(layout, plan)

    def check_layout(self, plan: Plan) -> Plan:
        if problems := self.layout_problems(plan):
            raise Finding(problems)
        return plan

    @property
    def has_tree(self) -> bool:
        tree = self.registry.tree
        return tree is not None and tree != self._from_folder and tree.is_dir() and any(tree.iterdir())

    @property
    def parked(self) -> list[str]:
        return [name for name, patch in self.registry.patches.items() if patch.parked]

    def being_resolved(self, sync_plan: SyncPlan | None) -> str | None:
        """The parked patch that `resolve` wrote into the tree, where it counts as hand edits."""
        names = sync_plan.state.resolving if sync_plan and sync_plan.hand_edits else ()
        return next((name for name in names if name in self.parked), None)

    def resolving_hint(self, sync_plan: SyncPlan | None) -> str:
        """Empty unless a patch is being resolved."""
        if name := self.being_resolved(sync_plan):
            ways = f"`patchkit capture {name}` finishes it; `patchkit apply --force` discards its edits"
            return f"{name} is being resolved in the tree: {ways}"
        return ""

    def parked_problem(self, name: str) -> Problem:
        place, hint = self.registry.patches[name].place_of("parked"), f"run `patchkit resolve {name}`"
        return Problem(f"{name} is parked, so it is not applied", place, hint, kind="parked", patches=(name,))

    def unassigned_problems(self) -> list[Problem]:
        patch = self.registry.patches.get(UNASSIGNED)
        if patch is None:
            return []
        from patchkit.core.editing.selection import name_of

        return [
            Problem(
                f"a hunk in {hunk.file} belongs to no patch",
                hunk.place,
                f"patchkit assign {shlex.quote(name_of(patch, hunk))} --to PATCH",
                kind="unassigned",
            )
            for hunk in patch.hunks
        ]

    @contextmanager
    def writing(self, folder: Path) -> Iterator[None]:
        """Enter this before `upstream` is first read, since a tree patched in place is both."""
        folder = folder.resolve()
        if not (self.is_in_place and folder == self.tree):
            require_apart(folder, self.upstream_folder, self.registry.folder)
        if (tree := self.registry.tree) in folder.parents and state_file(self.tree).exists():
            raise BadInput(f"{folder} is inside the tree {tree}", hint="choose a folder outside it")
        with locked(folder):
            yield


def require_apart(folder: Path, upstream: Path, registry: Path) -> None:
    """A folder that patchkit fills must not overlap what it is made from."""
    if folder.is_relative_to(upstream) or upstream.is_relative_to(folder):
        hint = "upstream is never written to: choose a folder outside it"
        raise BadInput(f"{folder} overlaps upstream's folder {upstream}", hint=hint)
    if registry.resolve().is_relative_to(folder):
        raise BadInput(f"{folder} holds the registry itself", hint="choose another folder")


def to_store(source: Source, pin: Source | None, reporter: Reporter) -> Source:
    """Without its login, unless the registry has that one already."""
    location, login = split_login(source.location)
    if not login or (pin and split_login(pin.location)[1] == login):
        return source
    hint = "for a later download, put it in .netrc or in a credential helper of git"
    reporter.warn([Problem("the URL's login is not stored in the registry", hint=hint, kind="login")])
    return replace(source, location=location)
