"""What must hold for any registry."""

import random
from dataclasses import replace

import pytest
from random_edits import difference, edited, random_series

from patchkit.core.absorb import absorb
from patchkit.core.errors import Finding
from patchkit.core.model import Patch
from patchkit.core.plan import Plan
from patchkit.core.selection import move, name_of, select
from patchkit.registry.load import load_registry
from patchkit.registry.save import create_registry, save
from patchkit.tree.folder import Folder
from patchkit.tree.sync import sync_tree

SEEDS = range(200)


def series(seeds=SEEDS):
    for seed in seeds:
        print("seed", seed)
        rng = random.Random(seed)
        yield rng, *random_series(rng)


def afresh(plan):
    return dict(Plan(plan.upstream, plan.patches.values()).check().view())


def test_captured_edits_come_back_byte_for_byte():
    stacked = 0
    for _, plan, tree in series():
        assert afresh(plan) == tree
        stacked += any(len(patch.requires) > 1 for patch in plan.applied)
    assert stacked > len(SEEDS) / 10


def test_the_order_of_patches_and_hunks_never_matters():
    for rng, plan, tree in series():
        patches = [replace(p, hunks=tuple(rng.sample(p.hunks, len(p.hunks)))) for p in plan.applied]
        rng.shuffle(patches)
        assert dict(Plan(plan.upstream, patches).check().view()) == tree


def test_any_subset_closed_under_requires_applies():
    for rng, plan, _ in series():
        names = plan.closure(name for name in plan.patches if rng.random() < 0.4)
        alone = Plan(plan.upstream, [plan.patches[name] for name in names]).check()
        assert dict(alone.view()) == dict(plan.view(names))


def test_edits_go_into_an_old_patch_unless_they_build_on_a_later_one():
    refused = 0
    for rng, plan, tree in series():
        wanted = edited(rng, tree)
        try:
            amended = absorb(plan, rng.choice(plan.applied), difference(tree, wanted))
        except Finding as error:
            assert "which itself requires" in str(error)
            refused += 1
        else:
            assert afresh(amended) == wanted
    assert refused < len(SEEDS) / 2


def test_moving_a_hunk_leaves_the_tree_as_it_is():
    refused = 0
    for rng, plan, tree in series():
        owner = rng.choice(plan.applied)
        hunk = rng.choice(owner.hunks)
        assert select(plan.patches, name_of(owner, hunk)) == (owner.name, hunk)
        try:
            moved = move(plan, [(owner.name, hunk)], rng.choice([*plan.applied, Patch("new", "new")]))
        except Finding as error:
            assert "which itself requires" in str(error)
            refused += 1
        else:
            assert afresh(moved) == tree
    assert refused < len(SEEDS) / 2


def test_patches_come_back_from_their_files(tmp_path):
    for number, (_, plan, _) in enumerate(series(range(60))):
        folder = tmp_path / str(number)
        create_registry(folder, tmp_path / "tree", None)
        save(load_registry(folder), plan.applied)
        assert load_registry(folder).patches == plan.patches


@pytest.mark.parametrize("seed", range(30))
def test_the_tree_depends_on_the_registry_alone_and_revert_restores_it(tmp_path, seed):
    rng = random.Random(seed)
    plan, _ = random_series(rng)
    for _ in range(4):
        names = [name for name in plan.patches if rng.random() < 0.6]
        sync_tree(tmp_path, plan.upstream, plan.changes(names))
        assert dict(Folder(tmp_path)) == dict(plan.view(names))
        assert not sync_tree(tmp_path, plan.upstream, plan.changes(names)).steps
    sync_tree(tmp_path, plan.upstream, {})
    assert dict(Folder(tmp_path)) == plan.upstream
