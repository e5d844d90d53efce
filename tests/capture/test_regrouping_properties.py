"""mv and squash keep the tree, and drop keeps the other lines in their order, on seeded registries."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from random_edits import random_series, write_tree
from support import Workspace, read_files

import patchkit
from patchkit.core.editing.renaming import rename, without
from patchkit.core.editing.squashing import squash
from patchkit.core.errors import Finding
from patchkit.core.files import File
from patchkit.core.model import Content, Edit, Patch
from patchkit.core.planning.options import needed_by
from patchkit.core.planning.plan import Plan
from patchkit.registry.load import load_registry
from patchkit.registry.save import save

SEEDS = range(80)


def crowded(rng):
    """Patches that all insert at two points, or beside the lines of one that they require."""
    plan = Plan({"f": File(b"one\ntwo\nthree\n")}, [])
    for name in rng.sample("bdfhkmpr", 6):
        requires, after = (tuple(it for it in plan.patches if rng.random() < 0.15) for _ in range(2))
        lines = plan.view(requires)["f"].data.splitlines(keepends=True)[1:]
        hunks = [
            Edit("f", line, f"{name}{number}\n".encode() + line)
            for number, line in enumerate(rng.sample(lines, rng.randrange(1, 3)))
        ]
        grown = plan.with_patches(Patch(name, name, tuple(hunks), requires=requires, after=after))
        plan = plan if grown.problems else grown
    return plan


def varied(rng):
    return random_series(rng)[0]


def afresh(plan):
    return Plan(plan.upstream, [replace(patch) for patch in plan.applied]).check()


def renamed(rng, plan):
    old = rng.choice(sorted(plan.patches))
    return rename(plan, old, rng.choice("acegz") + "_")


def squashed(rng, plan):
    *sources, to = rng.sample(sorted(plan.patches), rng.randrange(2, min(len(plan.patches), 3) + 1))
    if rng.random() < 0.3:
        return squash(plan, [*sources, to], Patch(rng.choice("az") + "_", "new"))
    return squash(plan, sources, plan.patches[to])


@pytest.mark.parametrize(
    ("make", "step", "least"),
    [(crowded, renamed, 0.9), (varied, renamed, 1), (crowded, squashed, 0.8), (varied, squashed, 0.95)],
)
def test_the_tree_stays_byte_for_byte(make, step, least):
    outcomes = Counter()
    for seed in SEEDS:
        plan = make(rng := random.Random(seed))
        try:
            changed = step(rng, plan)
        except Finding as error:
            outcomes["between" if ", which requires" in str(error) else "refused"] += 1
            continue
        assert afresh(changed).changes() == plan.changes(), seed
        outcomes["done"] += 1
    assert outcomes["done"] >= least * (outcomes["done"] + outcomes["refused"]) > 0


def test_drop_takes_out_one_patchs_lines_and_moves_no_other():
    refused = 0
    for seed in SEEDS:
        plan = crowded(rng := random.Random(seed))
        name = rng.choice([it for it in plan.patches if not any(it in p.requires for p in plan.applied)])
        try:
            assert afresh(without(plan, [name])).changes() == plan.changes(plan.patches.keys() - {name}), seed
        except Finding as error:
            assert "no `after` keeps" in str(error)
            refused += 1
    assert refused < len(SEEDS) / 20


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(12))
def test_on_disk_each_option_keeps_its_tree_and_no_stored_file_is_left(tmp_path, seed):
    rng = random.Random(seed)
    plan = rng.choice([crowded, varied])(rng)
    plan = plan.with_patches(replace(rng.choice(plan.applied), when="fast"))
    work = Workspace(tmp_path, {})
    write_tree(work.upstream, plan.upstream)
    save(
        load_registry(work.registry),
        [replace(it, when="".join(needed_by(plan, it.name))) for it in plan.applied],
    )
    project = patchkit.open(work.registry)

    def trees():
        return [project.apply(with_=it).ok and read_files(work.tree) for it in ([], ["fast"])]

    before = trees()
    assert all(it is not False for it in before)
    for number in range(4):
        old = load_registry(work.registry).patches
        name = rng.choice(sorted(old))
        alike = [it for it in old if it != name and old[it].when == old[name].when]
        registry = read_files(work.registry)
        done = (
            project.squash(rng.choice(alike), to=name)
            if alike and number % 2
            else project.mv(name, f"{rng.choice('az')}-{number}")
        )
        assert done.ok == (read_files(work.registry) != registry)
        assert {*project.status().states.values()} == {"applied"}
        assert trees() == before
        hunks = (hunk for patch in load_registry(work.registry).patches.values() for hunk in patch.hunks)
        stored = {f"files/{path.name}" for path in work.registry.glob("files/[!.]*")}
        assert stored == {hunk.stored_at for hunk in hunks if isinstance(hunk, Content) and hunk.stored_at}
