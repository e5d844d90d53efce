import numpy as np
import pytest

from patchkit.difftest.driver.compare import compare

NAN, INF = np.nan, np.inf


def fault(actual, reference, atol=1e-6, rtol=1e-5):
    return compare(np.array(actual), np.array(reference), atol, rtol).fault


@pytest.mark.parametrize(
    ("actual", "reference", "passes"),
    [
        (1.000009, 1.0, True),
        (1.00002, 1.0, False),
        (9e-7, 0.0, True),
        (NAN, 0.0, False),
        (NAN, INF, False),
        (INF, 1e300, False),
        (1e300, INF, False),
        (INF, -INF, False),
        (-INF, -INF, True),
    ],
)
def test_one_value(actual, reference, passes):
    assert (not fault([actual], [reference])) is passes


def test_no_tolerance_lets_nan_through():
    assert fault([1, NAN], [1, 2], atol=1e308, rtol=1e308)
    for bad in (INF, NAN, -1):
        with pytest.raises(ValueError, match="finite"):
            fault([1], [1], atol=bad)


def test_a_reference_with_nan_is_the_cases_fault():
    with pytest.raises(ValueError, match="reference has NaN"):
        fault([NAN], [NAN])


def test_large_integers_are_not_rounded_into_agreement():
    assert fault([2**60], [2**60 + 1], atol=0, rtol=0)


def test_shapes_do_not_broadcast():
    assert fault(np.ones((3, 4)), np.ones(4)) == "its shape is [4, 3] and the reference's [4]"
    assert fault(np.ones((3, 4)), np.ones((4, 3)))
    assert not fault(np.ones((1, 1, 3, 4)), np.ones((3, 4)))


def test_an_unwritten_output_is_said_to_be():
    assert "was it ever written?" in fault([NAN, NAN], [1, 2])


@pytest.mark.parametrize("seed", range(20))
def test_one_wrong_element_is_found_wherever_it_is(seed):
    rng = np.random.default_rng(seed)
    reference = rng.uniform(1, 2, rng.integers(2, 40, rng.integers(1, 4)))
    actual = reference.astype(np.float32)
    index = tuple(int(rng.integers(size)) for size in reference.shape)
    actual[index] *= 1.001
    found = compare(actual, reference, 0, 1e-5)
    assert f"1 of {actual.size} values are wrong; the worst, at {list(index[::-1])}," in found.fault
    assert found.error == pytest.approx(reference[index] * 1e-3, rel=1e-3)
    assert (np.array(found.error_map.cells) > 1).sum() == 1
