"""The processors on which a change is tested."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.runs import SourceLine
from patchkit.difftest.target import DeviceChoice, Target
from patchkit.difftest.targets.ggml import GgmlBuilder
from patchkit.difftest.targets.processors.change import CpuChange, Meaning, Part
from patchkit.difftest.targets.processors.table import ONLY_BUILT, PROCESSORS, this_machine
from patchkit.difftest.targets.processors.target import emulated_processor
from patchkit.difftest.trees import Pair, Sources, Variant


def choose_processors(own: Target, context: BuildContext, pair: Pair) -> DeviceChoice:
    """What all share runs here, and is only built for others. The rest runs wherever it is compiled."""
    change, sources = CpuChange(context, pair), pair.after.sources
    if own.cannot_build(sources) or not change.paths:
        return DeviceChoice([own])
    choice, unable, variants = DeviceChoice([own]), list[Target](), list[Target]()
    if not change.is_plain:
        if (here := change.seen_by(own)) is None:
            return choice  # its own build will say what is wrong
        choice, unable, variants = _by_parts(own, here, change, sources)
    for target in unable:
        if problem := target.cannot_run():
            message = f"{target.label} has changed lines too, which were only compiled: {problem.message}"
            context.warn(replace(problem, message=message))

    def find_broken() -> Target | None:
        others = (*variants, *unable, *_oldest_and_newest(sources)) if own in choice.targets else variants
        installed = (it for it in others if it not in choice.targets and not it.cannot_build(sources))
        broken = next(filter(change.breaks, installed), None)
        return broken if broken and not change.breaks(own) else None

    return choice._replace(find_broken=find_broken)


def _by_parts(
    own: Target, here: Part, change: CpuChange, sources: Sources
) -> tuple[DeviceChoice, list[Target], list[Target]]:
    """Also gives those that cannot run a part which this machine runs, and the variants to compile for."""
    parts, chosen, unknown = {own: here}, list[Target](), dict[object, Target]()
    for target in map(emulated_processor, PROCESSORS.values()):
        if problem := target.cannot_build(sources):
            unknown.setdefault(problem, target)  # one for each missing compiler
        elif (part := change.seen_by(target)) is not None:
            parts[target] = part
        elif change.breaks(target):
            chosen.append(target)
        else:
            unknown[target] = target
    common, unable = frozenset.intersection(*parts.values()), list[Target]()
    builds: dict[Part, object] = {here: True}
    for target, part in parts.items():
        # Where no changed line is their own, the first build stands for all that have the same part.
        # Not so for callers, since ggml chooses among kernels at run time.
        options = target is own or PROCESSORS[target.device.architecture].options
        is_shared = all(isinstance(it, Meaning) for it in part - common - (change.related - change.callers))
        if is_shared and builds.setdefault(part, options) != options:
            continue
        # Shared lines may be right only with those of this machine's own that the patch brings too.
        is_less = part & change.code and (here & change.code) - part
        if part - here:
            chosen.append(target)
        elif (part - common or is_less) and target is not own:
            name = target.device.architecture
            if name != this_machine():
                (unable if target.cannot_run() else chosen).append(target)
            elif change.breaks(target, PROCESSORS[name].assembler):  # this machine may have more instructions
                chosen.append(target)
    owners = (it.device.architecture or this_machine() for it in parts if (parts[it] - common) & change.code)
    families = {PROCESSORS[name].family for name in owners if name}
    variants = [emulated_processor(it) for it in ONLY_BUILT if it.family in families]
    seen = frozenset().union(*parts.values())
    shared = change.open_to_others(parts) if unknown else frozenset()
    unasked = change.negated_conditions() if unknown else frozenset()
    unseen = change.code - seen | change.for_other_machines((*parts,))
    is_for_others = unasked or change.is_related_to_others(shared, seen)
    if is_for_others or any(map(change.may_be_for_a_processor, unseen | shared - common)):
        chosen += unknown.values()
    changed = frozenset(it for it in change.code | seen - change.related if not isinstance(it, Meaning))
    left_out = partial(_left_out, change, changed - here, unasked, parts, sources)
    return DeviceChoice([own, *chosen] if here or not chosen else chosen, left_out), unable, variants


def _left_out(
    change: CpuChange,
    rest: Part,
    unasked: Part,
    parts: Mapping[Target, Part],
    sources: Sources,
    ran: Sequence[Target],
    fails: Callable[[Target, Variant], bool],
) -> list[SourceLine]:
    """What this machine's build lacks, less what each target that `ran` a test is shown to compile."""
    rest = rest.difference(*(parts[it] for it in ran if it in parts))
    for target in (it for it in ran if it not in parts):
        paths = {it.file for it in rest if target.builder.touched_by(it.file, sources)}
        if paths and isinstance(target.builder, GgmlBuilder):
            rest -= change.seen_by(target, paths) or frozenset()
        elif paths and target.builder.is_opaque:
            rest -= change.seen_through_errors(rest, partial(fails, target))
    asked = tuple(it for it in dict.fromkeys((*parts, *ran)) if isinstance(it.builder, GgmlBuilder))
    return change.places(rest | unasked | change.for_other_machines(asked))


def _oldest_and_newest(sources: Sources) -> list[Target]:
    """Of each other family: between them they take most branches. Failing that, the oldest of this one."""
    rows = ([*it] for _, it in groupby(PROCESSORS.values(), lambda it: it.family))
    ends = {it: emulated_processor(it) for members in rows for it in (members[0], members[-1])}
    own = [ends[it] for it in ends if it.family.name == platform.machine()]
    return [it for it in ends.values() if it not in own and not it.cannot_build(sources)] or own[:1]
