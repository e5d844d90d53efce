"""Patches with `when`, which a tree holds only with their option."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from patchkit.core.errors import BadInput, Problem
from patchkit.core.messages import did_you_mean
from patchkit.core.model import Patch, Status
from patchkit.core.planning.plan import Plan


def options_of(patches: Iterable[Patch]) -> set[str]:
    return {patch.when for patch in patches if patch.when}


def check_known(patches: Iterable[Patch], options: Iterable[str]) -> None:
    known = sorted(options_of(patches))
    listed = f"the options are {', '.join(known)}" if known else "this registry has no options"
    if unknown := [option for option in options if option not in known]:
        raise BadInput(
            Problem(f"no patch has when = {option!r}", hint=did_you_mean(option, known) or listed)
            for option in unknown
        )


def needed_by(plan: Plan, name: str) -> set[str]:
    """The options of a patch and of all that it requires. Upstream has a merged patch with any option."""
    patches = (plan.patches[other] for other in plan.closure([name]))
    return options_of(patch for patch in patches if patch.status is not Status.MERGED)


def with_options(plan: Plan, options: Collection[str]) -> Plan:
    """The part of a plan that a tree holds with these options."""
    if options_of(plan.patches.values()).issubset(options):
        return plan
    return plan.part(name for name in plan.patches if needed_by(plan, name).issubset(options))


def unmet_requires(plan: Plan, options: Collection[str]) -> Iterator[Problem]:
    """Patches that these options ask for, and that require one which they leave out."""
    left_out = {patch.name for patch in plan.applied if patch.when and patch.when not in options}
    for patch in plan.applied if left_out else ():
        if patch.name not in left_out and (missing := plan.closure(patch.requires) & left_out):
            other = plan.patches[min(missing)]
            yield Problem(
                f"{patch.name} requires {other.name}, which is applied only with the option {other.when}",
                patch.place_of("requires"),
                f"add --with {other.when}, or WITH {other.when} in CMake"
                if patch.when
                else f'give {patch.name} when = "{other.when}" too, or take `when` out of {other.name}',
                kind="requires-option",
                patches=(patch.name, other.name),
            )
