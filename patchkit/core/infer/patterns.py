"""Short lists of patterns that take some files and leave others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from posixpath import basename
from typing import NamedTuple

from patchkit.core.files import all_folders
from patchkit.core.ignore import pattern_for

_FEWEST_OF_A_TYPE = 3  # files, for a wildcard


class Filter(NamedTuple):
    include: list[str]
    exclude: list[str]

    @property
    def size(self) -> int:
        return len(self.include) + len(self.exclude)


def type_pattern(path: str) -> str:
    """Such as *.c, or "" if the file has no plain extension."""
    _, dot, extension = basename(path).rpartition(".")
    return f"*.{extension}" if dot and extension.isalnum() else ""


def covering(wanted: Collection[str], others: Collection[str]) -> list[str]:
    """Patterns that match all of `wanted`, and none of `others`."""
    taken = {*map(type_pattern, {*others, *all_folders(others)}), ""}
    types = _grouped(wanted, type_pattern)
    anywhere = [it for it, paths in types.items() if it not in taken and len(paths) >= _FEWEST_OF_A_TYPE]
    rest = [path for path in wanted if type_pattern(path) not in anywhere]
    by_type = [*anywhere, *_choose(rest, others, "", may_exclude=False).include]
    by_name = _choose(wanted, others, "", may_exclude=False).include
    return sorted(by_type if len(by_type) < len(by_name) else by_name)


def all_but(spared: Collection[str], paths: Collection[str]) -> list[str]:
    """By type if it can, so that upstream's new files match too."""
    rest = {*paths}.difference(spared)
    types = {type_pattern(it) or pattern_for(it) for it in rest}
    if types & {*map(type_pattern, all_folders(spared))}:
        return covering(rest, spared)
    return [*sorted(types), *(f"!{pattern_for(it)}" for it in sorted(spared) if type_pattern(it) in types)]


def filter_for(wanted: Collection[str], others: Collection[str]) -> Filter:
    """The `include` and `exclude` that take `wanted`, and none of `others`."""
    by_name = _choose(wanted, others, "", may_exclude=True)
    return min(by_name, Filter([], covering(others, wanted)), key=lambda it: it.size)


def _choose(wanted: Collection[str], others: Collection[str], folder: str, may_exclude: bool) -> Filter:
    """Part by part of a folder: by name, or whole with exceptions, whichever is shorter."""

    def part_of(path: str) -> str:
        name, slash, _ = path.removeprefix(folder).partition("/")
        return name + slash if slash else type_pattern(name)

    found, unwanted = Filter([], []), _grouped(others, part_of)
    parts = _grouped(wanted, part_of)
    # *.cpp would take in a folder such as llama.cpp.
    no_wildcard = {"", *(type_pattern(it[:-1]) for it in (*parts, *unwanted) if it.endswith("/"))}
    for part, paths in parts.items():
        left = unwanted.get(part, [])
        if part.endswith("/"):
            inner = folder + part
            best = _choose(paths, left, inner, may_exclude)
            whole = Filter([pattern_for(inner)], _choose(left, paths, inner, may_exclude=False).include)
            is_worth_it = not left or whole.size < best.size
        else:
            best = Filter([*map(pattern_for, paths)], [])
            whole = Filter([pattern_for(folder) + part], [*map(pattern_for, left)])
            is_worth_it = part not in no_wildcard and len(paths) >= _FEWEST_OF_A_TYPE + len(left)
        best = whole if is_worth_it and (may_exclude or not left) else best
        found = Filter(found.include + best.include, found.exclude + best.exclude)
    return found


def _grouped(paths: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[key(path)].append(path)
    return groups
