"""Generated histories in which all of our patches are one `content` hunk."""

import pytest
from carry.bumping import Bump, patch
from carry.histories import PATH, History

from patchkit.core.files import File
from patchkit.core.model import Content


def bump_whole(old, ours, new, **options):
    whole = patch("fix", Content(PATH, ours.data, old.sha256))
    return Bump({PATH: old}, {PATH: new}, whole, **options)


def bump_history(history, **options):
    return bump_whole(history.old[PATH], history.plan.view()[PATH], history.new[PATH], **options)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(606, id="both add a brace"),
        pytest.param(2280, id="both add an #endif"),
        pytest.param(5011, id="both add a break"),
        pytest.param(5050, id="both add a blank among other lines"),
        pytest.param(6920, id="both add a blank to a run of them"),
        pytest.param(6556, id="both remove a blank"),
        pytest.param(1645, id="upstream inserts between two braces, of which we remove one"),
    ],
)
def test_changes_that_may_overlap_need_a_review(seed):
    history = History(seed)
    bump = bump_history(history)
    assert bump.outcomes == ["review"]
    assert bump.results["fix"].hunks[0].regions
    assert not bump_history(history, accept=["fix"]).stops


def cancels_out(history):
    """One file does not show a line that one hunk adds and another removes, so it is another history."""
    changes = [it.change for it in history.plan.placed()]
    added = {line for it in changes for line in it.added_lines}
    return any(line in added for it in changes for line in it.removed_lines)


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 2500), marks=pytest.mark.thorough)])
def test_a_bump_ends_with_the_true_tree_or_stops(seeds):
    carried = 0
    for seed in seeds:
        history = History(seed)
        bump = bump_history(history)
        if not bump.stops and not (bump.outcomes == ["merged"] and cancels_out(history)):
            assert bump.tree[PATH].data in history.true_results(), seed
            carried += 1
    assert carried > len(seeds) / 10


def test_both_sides_may_add_a_blank_in_different_places():
    old, ours, new, both = (
        File(b"int a;\n%sint b;\nint c;\nint d;\n%sint e;\n" % blanks)
        for blanks in [(b"", b""), (b"\n", b""), (b"", b"\n"), (b"\n", b"\n")]
    )
    assert bump_whole(old, ours, new).tree[PATH].data == both.data
