"""Whose code a change is. Each processor's preprocessor says which of the changed lines it compiles."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from patchkit.core.files import split_lines
from patchkit.core.linediff import diff_lines
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_lines import code_lines, conditions_of_lines
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.target import Target
from patchkit.difftest.targets.ggml import GgmlBuilder
from patchkit.difftest.tools import BuildFailed
from patchkit.difftest.trees import Pair, Variant

_Lines = dict[str, set[int]]  # by file
_Change = set[tuple[str, bool, int]]  # a file or a flag, whether it is added, and the line on that side
_SCRIPTS = "CMakeLists.txt", ".cmake"
_FAILS = "", False, 0
_PREDEFINED = re.compile(rb"\b__(?!has_)")  # a compiler's own macros have reserved names


def whose_code(own: Target, others: Sequence[Target], context: BuildContext, pair: Pair) -> list[Target]:
    """This machine, if it compiles any of the change, and each processor that compiles another part.

    A part that is left over may be for a processor whose compiler is missing, so those come too.
    """
    sources, sides = pair.after.sources, (pair.before, pair.after)
    paths = sorted(
        path
        for path in pair.after.changes
        if path.endswith(SOURCE_SUFFIXES) and path.startswith(sources.ggml or "")
        if own.builder.touched_by(path, sources) and pair.before.tree.get(path) != pair.after.tree.get(path)
    )
    conditions = [{path: conditions_of_lines(_data(side, path)) for path in paths} for side in sides]
    whole = _change(pair, *({path: {*lines} for path, lines in side.items()} for side in conditions))
    optional = {path for path in paths if f"{sources.ggml}src/ggml-cpu/" in posixpath.dirname(path)}
    sets_flags = any(_is_cpus_script(path, pair) for path in pair.after.changes)
    is_plain = not (optional or sets_flags or any(conditions[it[1]][it[0]][it[2]] for it in whole))
    if is_plain or own.cannot_build(sources):
        return [own]

    def change_on(target: Target) -> _Change:
        builder = target.builder
        assert isinstance(builder, GgmlBuilder)
        try:
            old, new = (builder.compile_flags(context, side) if sets_flags else set() for side in sides)
            flags = {(word, word in new, 0) for word in old ^ new}
            return flags | _change(pair, *(builder.compiled_lines(context, side, paths) for side in sides))
        except BuildFailed:
            return {_FAILS}  # so it is chosen, and its build tells who is to blame

    code = [{path: code_lines(_data(side, path)) for path in paths} for side in sides]
    whole = {it for it in whole if b"0" not in conditions[it[1]][it[0]][it[2]]}
    has_directives = any(number not in code[is_added][path] for path, is_added, number in whole)
    whole = {it for it in whole if it[2] in code[it[1]][it[0]]}
    if _FAILS in (here := change_on(own)) or (here >= whole and not (has_directives or sets_flags)):
        return [own]
    missing = {it.cannot_build(sources): it for it in others[::-1]}
    changes = {it: change_on(it) for it in others if not it.cannot_build(sources)}
    chosen = [it for it, change in changes.items() if change - here]
    if any(
        path in optional or any(map(_PREDEFINED.search, conditions[is_added][path][line]))
        for path, is_added, line in whole.difference(here, *changes.values())
    ):
        chosen += [it for problem, it in reversed(missing.items()) if problem]
    return [own, *chosen] if here or not chosen else chosen


def _is_cpus_script(path: str, pair: Pair) -> bool:
    is_script = path.startswith(f"{pair.after.sources.ggml}src/ggml-cpu/") and path.endswith(_SCRIPTS)
    return is_script and pair.before.tree.get(path) != pair.after.tree.get(path)


def _change(pair: Pair, before: _Lines, after: _Lines) -> _Change:
    """The difference between the two sides, were these their only lines."""
    return {
        it for path in before for it in _difference(path, pair, sorted(before[path]), sorted(after[path]))
    }


def _difference(path: str, pair: Pair, old: list[int], new: list[int]) -> Iterator[tuple[str, bool, int]]:
    old_text, new_text = split_lines(_data(pair.before, path)), split_lines(_data(pair.after, path))
    moved = 0
    for splice in diff_lines([old_text[it - 1] for it in old], [new_text[it - 1] for it in new]):
        yield from ((path, False, it) for it in old[splice.start : splice.end])
        yield from ((path, True, it) for it in new[splice.start + moved :][: len(splice.lines)])
        moved += len(splice.lines) - (splice.end - splice.start)


def _data(variant: Variant, path: str) -> bytes:
    return file.data if (file := variant.tree.get(path)) else b""
