"""Element by element, against float64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from patchkit.difftest.runs import ErrorMap
from patchkit.graphs.evaluation import Array
from patchkit.graphs.graph import trimmed

_CHUNK = 1 << 13  # elements at a time, so that the copies of a large tensor stay in the cache
_MAP_ROWS, _MAP_COLUMNS = 32, 64
_FLOAT = np.finfo(np.float64)


@dataclass(frozen=True)
class Difference:
    error: float | None  # the largest absolute one
    fault: str = ""
    error_map: ErrorMap | None = None


def compare(
    actual: Array, reference: Array, atol: Array | float, rtol: float, ggml_order: bool = True
) -> Difference:
    """An element passes if |actual - reference| <= atol + rtol * |reference|. An infinity must be exact."""
    if not (0 <= np.min(atol) <= np.max(atol) < np.inf and 0 <= rtol < np.inf):
        raise ValueError("atol and rtol must be finite and not negative")
    if np.isnan(reference).any():
        raise ValueError("the reference has NaN in it, which no result can be held against")
    shape, expected = trimmed(actual.shape[::-1]), trimmed(reference.shape[::-1])
    if shape != expected:
        found, wanted = (shape, expected) if ggml_order else (actual.shape, reference.shape)
        return Difference(None, f"its shape is {[*found]} and the reference's {[*wanted]}")
    numpy_shape = actual.shape or (1,)
    atols = np.broadcast_to(atol, reference.shape).reshape(-1)
    actual, reference = actual.reshape(-1), reference.reshape(-1)
    excess = np.empty(actual.size, np.float32)
    error, wrong = 0.0, 0
    for start in range(0, actual.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        difference, allowed = _errors(actual[part], reference[part], atols[part], rtol)
        error, wrong = max(error, float(difference.max())), wrong + int((difference > allowed).sum())
        with np.errstate(all="ignore"):
            excess[part] = np.where(difference == 0, 0, difference / allowed)
    if not wrong:
        return Difference(error)
    worst = int(excess.argmax())
    index = np.unravel_index(worst, shape, "F") if ggml_order else np.unravel_index(worst, numpy_shape)
    fault = (
        f"{wrong} of {actual.size} values are wrong; the worst, at {[*map(int, index)]}, "
        f"is {actual[worst]:.9g} and should be {reference[worst]:.9g} (atol {atols[worst]:g}, rtol {rtol:g})"
    )
    if np.isnan(actual).all():
        fault = f"all {actual.size} values are NaN, as they were before the run: was it ever written?"
    return Difference(error, fault, _pooled(excess, shape))


def first_wrong(actual: Array, reference: Array, atol: Array | float, rtol: float) -> tuple[int, int]:
    """The flat index of the first element that does not pass, and how many do not."""
    wrong = np.flatnonzero(np.greater(*_errors(actual, reference, atol, rtol)))
    return int(wrong[0]), wrong.size


def _errors(actual: Array, reference: Array, atol: Array | float, rtol: float) -> tuple[Array, Array]:
    """Each element's error, which is infinite for NaN, and its tolerance, which never is."""
    equal = actual == reference  # before large integers are rounded
    with np.errstate(all="ignore"):
        actual, reference = actual.astype(np.float64), reference.astype(np.float64)
        difference = np.where(equal, 0, np.maximum(np.abs(actual - reference), _FLOAT.tiny))
        allowed = np.where(np.isfinite(reference), atol + rtol * np.abs(reference), 0)
    difference[np.isnan(difference)] = np.inf
    return difference, np.minimum(allowed, _FLOAT.max)


def _pooled(excess: Array, shape: tuple[int, ...]) -> ErrorMap:
    grid = excess.reshape(-1, shape[0])
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        starts = np.linspace(0, grid.shape[axis], min(most, grid.shape[axis]), endpoint=False).astype(int)
        grid = np.maximum.reduceat(grid, starts, axis)
    return ErrorMap(shape, tuple(map(tuple, grid.tolist())))
