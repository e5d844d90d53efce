"""`--hunks`: leave out one hunk at a time, and see whether anything notices."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from patchkit.core.model import Patch
from patchkit.difftest.building.source_lines import is_prose, only_comments_differ
from patchkit.difftest.cases import Case
from patchkit.difftest.engine import Engine
from patchkit.difftest.runs import CaseVerdict, Comparison, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import project_targets
from patchkit.difftest.trees import Pair, Variant
from patchkit.verify.pairs import PatchedTree
from patchkit.verify.results import HunkVerdict


def judge_hunks(
    patch: Patch,
    alone: PatchedTree,
    engine: Engine,
    tests: Mapping[Target, Sequence[Case]],
    is_broken: bool,
    touched: Collection[Target],
) -> Iterator[HunkVerdict]:
    """`tests` has the patch's cases on each target that can run here."""
    plan, whole, sources = alone.plan, alone.pair.after, alone.pair.after.sources
    for number, hunk in enumerate(patch.hunks):
        if patch.test and any(all(map(it.builder.is_test, hunk.paths)) for it in touched):
            yield HunkVerdict(patch.name, hunk, None, "it goes to both sides", is_test=True)
            continue
        if is_prose(hunk.file):
            yield HunkVerdict(patch.name, hunk, False, "it changes only documentation", comment_only=True)
            continue
        rest = plan.with_patches(replace(patch, hunks=patch.hunks[:number] + patch.hunks[number + 1 :]))
        if any(patch.name in problem.patches for problem in rest.placement_errors()):
            yield HunkVerdict(patch.name, hunk, True, "the patch's other hunks do not apply without it")
            continue
        without = Variant(f"{patch.name} less hunk {number + 1}", sources, rest.changes([patch.name]))
        one, other = whole.tree.get(hunk.file), without.tree.get(hunk.file)
        if one and other and only_comments_differ(hunk.file, one.data, other.data):
            yield HunkVerdict(patch.name, hunk, False, "it changes only comments", comment_only=True)
        elif is_broken:
            yield HunkVerdict(patch.name, hunk, None, "the patch does not build alone")
        else:
            own = {it: cases for it, cases in tests.items() if it.builder.touched_by(hunk.file, sources)}
            yield HunkVerdict(patch.name, hunk, *_judge(Pair(whole, without, alone.pair.files), engine, own))


def _judge(pair: Pair, engine: Engine, tests: Mapping[Target, Sequence[Case]]) -> tuple[bool | None, str]:
    """The whole patch is the pair's stock side, so a hunk is needed if something regresses."""
    answer: tuple[bool | None, str] = None, "no backend that it touches was run"
    doubt = ""
    for target, cases in tests.items():
        programs = project_targets(pair.files, pair.after.sources) if target.is_default else ()
        compared = engine.compare(pair, target, [*filter(target.accepts, cases)], programs=programs)
        if compared.failure:
            return True, f"without it, {compared.failure}"
        for it in compared.results:
            if it.verdict is CaseVerdict.REGRESSED:
                return True, f"without it, {it.case.title} on {target.label} does not pass"
            if it.verdict is CaseVerdict.FLAKY:
                doubt = f"{it.case.id} is flaky on {target.label}"
            elif RunOutcome.NOT_RUN in (it.stock.outcome, it.patched.outcome) and not it.part:
                doubt = doubt or f"{it.case.id} did not run on {target.label}"
        if any(_holds(it) for it in compared.results) or not compared.results:
            passes = "every case passes without it" + (f" on {target.label}" if target.is_emulated else "")
            answer = False, passes if compared.results else "it builds without it, and no case ran"
        elif answer[0] is None:
            answer = None, "no case passes with the patch alone"
    return (None, doubt) if doubt else answer


def _holds(result: Comparison) -> bool:
    """With the whole patch."""
    outcome = result.stock.outcome
    return outcome is RunOutcome.PASS or (
        outcome is RunOutcome.UNSUPPORTED and result.case.options.may_decline
    )
