"""From a compiler's message to the hunk that caused it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator

from patchkit.core.errors import Problem
from patchkit.core.model import Edit
from patchkit.core.planning.view import PlacedHunk, View
from patchkit.difftest.building.symbols import function_name
from patchkit.difftest.tools import BuildFailed, excerpt

# GCC and Clang write file:12:3: error, nvcc writes file(12): error, and CMake "Error at file:12".
_ERROR_AT = re.compile(r"tree/([^\s:()]+)[:(](\d+)\S* (?:fatal )?error|CMake Error at tree/([^\s:]+):(\d+)")
# Where a template was used, when the error is inside it: as nvcc says it, and as GCC does.
_USED_AT = re.compile(r"at line (\d+) of \S*tree/(\S+)|tree/([^\s:]+):(\d+):\d+: +required from")
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([^'\n]+)")


def blame(
    failure: BuildFailed, view: View, backend: str, suspects: Iterable[str], alone: bool = False
) -> Problem:
    """`suspects` are the patches to name if no hunk can be."""
    how = " alone" if alone else ""
    culprit = next(filter(None, _candidates(failure, view)), None)
    if not culprit:
        message = f"the patched tree does not build{how} for {backend}: {failure}"
        return Problem(message, detail=excerpt(failure), kind="build", patches=tuple(suspects))
    message = f"{culprit.patch}'s hunk in {culprit.hunk.file} does not build{how} for {backend}"
    hint = "if it leans on another patch, add that one to `requires`" if alone else ""
    return Problem(message, culprit.hunk.place, hint, excerpt(failure), "build", (culprit.patch,))


def _candidates(failure: BuildFailed, view: View) -> Iterator[PlacedHunk | None]:
    """The surest clue first."""
    if found := _ERROR_AT.search(failure.output):
        path, line = filter(None, found.groups())
        yield _nearest(view, posixpath.normpath(path), int(line) - 1)
    for line, path, gcc_path, gcc_line in _USED_AT.findall(failure.output):
        yield _nearest(view, posixpath.normpath(path or gcc_path), int(line or gcc_line) - 1)
    for symbol in _UNDEFINED.findall(failure.output):
        name = re.compile(rf"\b{function_name(symbol)}\b".encode())
        for item in (item for history in view.history.values() for item in history):
            if isinstance(item.hunk, Edit) and name.search(item.hunk.anchor + b" " + item.hunk.replace):
                yield item
    # ptxas names no line. The file is clue enough where one patch changes it.
    origin = view.touched.get(failure.source)
    if origin and len({item.patch for item in view.history[origin]}) == 1:
        yield view.history[origin][0]


def _nearest(view: View, path: str, line: int) -> PlacedHunk | None:
    """The hunk that wrote this line, or else the closest one in its file."""
    origin = view.touched.get(path)
    if not origin:
        return None
    numbers = {key: number for number, key in enumerate(view.woven(origin).keys)}

    def distance(item: PlacedHunk) -> float:
        written = [numbers[key] for key in item.change.added if key in numbers] if item.change else []
        return min((abs(number - line) for number in written), default=len(numbers))

    closest = min(view.history[origin], key=distance)
    return closest if not distance(closest) else view.last_content(origin) or closest
