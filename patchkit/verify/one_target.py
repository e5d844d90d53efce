"""The one target of a command that chooses no tests by the patches."""

from __future__ import annotations

from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.catalog import Catalog
from patchkit.difftest.target import Target
from patchkit.registry.load import Registry
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.selection import Selection


def named_target(
    pairs: Pairs, registry: Registry, catalog: Catalog, options: VerifyOptions, context: BuildContext
) -> Target:
    """The backend that the options name, on their device. Raises CannotRun if it cannot run here."""
    unpatched = Pairs(Plan(pairs.plan.upstream, []))  # so that no patch draws in another backend or device
    unpatched.sources = pairs.sources
    selection = Selection(unpatched, registry, catalog, options, context)
    for problem in selection.warnings:
        context.warn(problem)
    return selection.backends[options.backends[0]]
