"""From a compiler's message to the hunk that caused it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from patchkit.core.errors import Problem
from patchkit.core.view import Placed, View
from patchkit.verify.building.tools import BuildFailed

# GCC and Clang write file:12:3: error, nvcc writes file(12): error, and CMake "Error at file:12".
_ERROR_AT = re.compile(r"tree/([^\s:()]+)[:(](\d+)\S* (?:fatal )?error|CMake Error at tree/([^\s:]+):(\d+)")
_SHOWN_LINES = 25


def excerpt(failure: BuildFailed) -> str:
    """The output from its first error on, with paths as they are in the tree."""
    lines = re.sub(
        r"(?:\./generated/\w+/(?:\.\./)*|generated/\w+/(?:\.\./)*|\.\./)tree/", "", failure.output
    ).splitlines()
    first = next(
        (number for number, line in enumerate(lines) if re.search(r"\b[Ee]rror\b|undefined", line)), 0
    )
    return "\n".join(line[:240] for line in lines[max(0, first - 1) :][:_SHOWN_LINES])


def blame(failure: BuildFailed, view: View, backend: str, suspects: Iterable[str], how: str = "") -> Problem:
    """`suspects` are the patches to name if no hunk can be."""
    found = _ERROR_AT.search(failure.output)
    culprit = None
    if found:
        path, line = filter(None, found.groups())
        culprit = _nearest(view, posixpath.normpath(path), int(line) - 1)
    if not culprit:
        message = f"the patched tree does not build{how} for {backend}: {failure}"
        return Problem(message, detail=excerpt(failure), kind="build", patches=tuple(suspects))
    message = f"{culprit.patch}'s hunk in {culprit.hunk.file} does not build{how} for {backend}"
    hint = "if it leans on another patch, add that one to `requires`" if how else ""
    return Problem(message, culprit.hunk.place, hint, excerpt(failure), "build", (culprit.patch,))


def _nearest(view: View, path: str, line: int) -> Placed | None:
    """The hunk that wrote this line, or else the closest one in its file."""
    origin = view.touched.get(path)
    if not origin:
        return None
    numbers = {key: number for number, key in enumerate(view.woven(origin).keys)}

    def distance(item: Placed) -> float:
        written = [numbers[key] for key in item.change.added if key in numbers] if item.change else []
        return min((abs(number - line) for number in written), default=len(numbers))

    closest = min(view.history[origin], key=distance)
    return closest if not distance(closest) else view.last_content(origin) or closest
