"""Generated histories, whose true result is known."""

from collections import Counter

import pytest
from carry.tally import GENERATORS, gits_verdict, verdict


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize(
    "seeds",
    [
        range(60),
        pytest.param(range(60, 300), marks=pytest.mark.thorough),
        pytest.param(range(300, 1000), marks=[pytest.mark.thorough, pytest.mark.long]),
    ],
)
def test_a_bump_ends_with_the_true_tree_or_stops(generator, seeds):
    histories = {seed: GENERATORS[generator](seed) for seed in seeds}
    verdicts = {seed: verdict(it) for seed, it in histories.items()}
    assert [seed for seed, it in verdicts.items() if it == "wrong"] == []
    # To stop every time is no answer.
    assert Counter(verdicts.values())["right"] >= Counter(map(gits_verdict, histories.values()))["right"]
