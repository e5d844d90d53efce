"""What must hold for any registry."""

import random
from dataclasses import replace
from functools import cache
from itertools import permutations

import pytest
from random_edits import difference, edited, random_series, repetitive_file, shuffled

from patchkit.core.editing.amend import amend
from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.editing.selection import move, name_of, select
from patchkit.core.errors import Finding
from patchkit.core.files import File
from patchkit.core.layout.rules import Layout
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.registry.load import load_registry
from patchkit.registry.save import create_registry, save
from patchkit.tree.folder import Folder
from patchkit.tree.sync import sync_tree

SEEDS = range(120)
ONCE_WRONG = [273, 485, 527, 717, 1138, 1682, 1777, 1882]


@cache
def made(seed):
    rng = random.Random(seed)
    return *random_series(rng), rng.getstate()


def series(seeds=SEEDS):
    for seed in seeds:
        print("seed", seed)
        (plan, tree, state), rng = made(seed), random.Random()
        rng.setstate(state)
        yield rng, plan, tree


def as_saved(plan):
    """Planned afresh, without the patches that have no hunks left."""
    return Plan(plan.upstream, [patch for patch in plan.applied if patch.hunks]).check()


def test_captured_edits_come_back_byte_for_byte():
    stacked = 0
    for _, plan, tree in series():
        assert dict(as_saved(plan).view()) == tree
        stacked += any(len(patch.requires) > 1 for patch in plan.applied)
    assert stacked > len(SEEDS) / 10


def shuffled_versions(seed):
    rng = random.Random(seed)
    files = [repetitive_file(rng)]
    while len(files) < 8:
        if (file := shuffled(rng, files[-1])) != files[-1]:
            files.append(file)
    return rng, [{"a.c": file} for file in files]


def test_a_new_patch_can_make_any_text_of_any_other():
    for seed in SEEDS:
        rng, (upstream, *versions) = shuffled_versions(seed)
        captured, imported = Plan(upstream, []), IncrementalPlan(Plan(upstream, []))
        for number, tree in enumerate(versions):
            patch = Patch(f"{rng.choice('amz')}{number}", "shuffle")
            captured = amend(captured, patch, tree)
            imported.amend(patch, tree, None, None)
            assert dict(as_saved(captured).view()) == dict(as_saved(imported.whole()).view()) == tree, seed


def test_a_move_past_the_lines_of_other_patches_requires_them():
    """Alone, such a move changes nothing: upstream's lines keep their order."""
    blocks = {name: f"struct {{\n    int x;\n    int y;\n}} {name};\n\n".encode() for name in "abcpq"}
    upstream = {"a.h": File(b"".join(map(blocks.get, "abc")))}
    plan = Plan(upstream, [])
    for name, order in (("p", "abpc"), ("q", "abpqc")):
        plan = amend(plan, Patch(name, name), {"a.h": File(b"".join(map(blocks.get, order)))})
    for order in permutations("abpqc"):
        tree = {"a.h": File(b"".join(map(blocks.get, order)))}
        assert dict(as_saved(amend(plan, Patch("move", "move"), tree)).view()) == tree, order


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


def amended(rng, plan, tree, _):
    wanted = edited(rng, tree)
    return amend(plan, rng.choice(plan.applied), difference(tree, wanted)), wanted


def moved(rng, plan, tree, new_name):
    owner = rng.choice(plan.applied)
    hunk = rng.choice(owner.hunks)
    assert select(plan.patches, name_of(owner, hunk)) == (owner.name, hunk)
    return move(plan, [(owner.name, hunk)], rng.choice([*plan.applied, Patch(new_name, "n")])), tree


def test_amending_a_patch_and_moving_a_hunk_give_the_tree_meant_unless_requires_would_cycle():
    done = {amended: 0, moved: 0}
    for rng, plan, tree in series([*SEEDS, *ONCE_WRONG]):
        for number in range(5):
            step = amended if rng.random() < 0.5 else moved
            try:
                changed, tree = step(rng, plan, tree, f"n{number}")
            except Finding as error:
                assert "which itself requires" in str(error)
                continue
            plan = as_saved(changed)
            assert dict(plan.view()) == tree
            done[step] += 1
    assert min(done.values()) > len(SEEDS) * 5 / 4


def test_patches_come_back_from_their_files(tmp_path):
    for number, (_, plan, _) in enumerate(series(range(30))):
        folder = tmp_path / str(number)
        create_registry(folder, tmp_path / "tree", None, Layout())
        save(load_registry(folder), plan.applied)
        assert load_registry(folder).patches == plan.patches


@pytest.mark.parametrize("seed", range(15))
def test_the_tree_depends_on_the_registry_alone_and_revert_restores_it(tmp_path, seed):
    [(rng, plan, _)] = series([seed])
    for _ in range(4):
        names = [name for name in plan.patches if rng.random() < 0.6]
        sync_tree(tmp_path, plan.upstream, plan.changes(names))
        assert dict(Folder(tmp_path)) == dict(plan.view(names))
        assert not sync_tree(tmp_path, plan.upstream, plan.changes(names)).steps
    sync_tree(tmp_path, plan.upstream, {})
    assert dict(Folder(tmp_path)) == plan.upstream
