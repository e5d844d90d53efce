"""Tiny files of awkward lines, changed at random by us and by upstream."""

import random
from dataclasses import replace

import pytest
from carry.bumping import Bump, patch

from patchkit.core.carry.parked import carry_parked
from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File, split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.model import Parked
from patchkit.core.planning.anchors import Text
from patchkit.core.planning.plan import Plan

SCRAPS = [
    "",
    "}",
    "    }",
    "    if (x) {",
    "void f() {",
    "#if A",
    "#endif",
    "    a();",
    "    case 1:",
    "// é",
]
SEEDS = [*range(300), 1113, 1423, 1446, 5306]  # the last ones each found a fault


def scrap(chance):
    return chance.choice(SCRAPS) if chance.random() < 0.6 else f"    v{chance.randrange(99)}();"


def changed(chance, lines):
    lines = list(lines)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, 2)] = [scrap(chance) for _ in range(chance.randint(0, 2))]
    return lines


def versions(seed):
    """The old file, ours, upstream's, and our patch."""
    chance = random.Random(seed)
    start, ending = chance.choice(["", "", "\ufeff"]), chance.choice(["\n", "\n", "\r\n"])
    end = chance.choice(["", ending, ending])
    lines = ["int first;", *(scrap(chance) for _ in range(chance.randint(0, 12)))]
    texts = lines, changed(chance, lines), changed(chance, lines)
    old, ours, new = (File((start + ending.join(it) + end).encode()) for it in texts)
    splices = diff_lines(split_lines(old.data), split_lines(ours.data))
    return {"a.c": old}, {"a.c": ours}, {"a.c": new}, patch("fix", *edits_for("a.c", Text(old.data), splices))


@pytest.fixture(scope="module")
def trials():
    return {seed: it for seed in SEEDS if (it := versions(seed))[-1].hunks}


def test_a_patch_either_applies_or_can_be_shown_with_markers(trials):
    for seed, (old, _, new, fix) in trials.items():
        bump = Bump(old, new, fix)
        if not bump.stops:
            assert "a.c" in bump.tree, seed
            continue
        parked = replace(fix, parked=Parked("conflict", "old"))
        _, changes = carry_parked(Plan(new, [parked]), parked, old, b"")
        assert b">>>>>>> fix" in changes["a.c"].data, seed


def test_an_upstream_that_is_our_patched_tree_is_left_alone(trials):
    for seed, (old, ours, _, fix) in trials.items():
        assert set(Bump(old, ours, fix).outcomes) == {"merged"}, seed
