"""The check of the names in carried changes: together, the two sides must misuse none that each used well."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby

from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.surroundings import LineRange
from patchkit.core.carry.tree_pair import TreePair
from patchkit.core.linediff import Splice, apply_splices
from patchkit.core.messages import printable
from patchkit.core.scopes.comments import without_comments
from patchkit.core.scopes.names import Misuse, declared_in, misuses, variables_in, words_in
from patchkit.core.scopes.outline import is_c_like


def name_doubts(trees: TreePair, changes: Sequence[CarriedChange]) -> Iterator[Doubt]:
    """`changes` are all that one patch makes to one file, in order."""
    for _, some in groupby(changes, key=lambda it: (_function(it.old), _function(it.place))):
        together = [*some]
        if found := min(_local_misuses(together), key=lambda it: it[0], default=None):
            change = next((it for it in together if found[0] in words_in(b"".join(it.ours))), together[0])
            yield change, f"`{printable(found[0])}` {found[1].value}"
    old, new = changes[0].old, changes[0].place
    own = declared_in(old.path, without_comments(old.path, b"".join(it for c in changes for it in c.ours)))
    unindented = [line for line in old.text.lines if not line[:1].isspace()]
    # Few changes need these, and a large file takes long to read.
    both = cache(partial(_code, new, [it.new_splice for it in changes]))
    ours = cache(partial(_code, old, [it.old_splice for it in changes]))
    theirs = cache(partial(_code, new, []))
    for change in changes:
        added, removed = (without_comments(old.path, b"".join(it)) for it in (change.ours, change.old.lines))
        for name in sorted(words_in(added) - own):
            may_lack = trees.has_lost(old.path, name) or _is_left_behind(trees, change, name)
            if may_lack and name not in words_in(theirs()):
                yield change, f"it uses `{printable(name)}`, which upstream does not have there"
        for name in sorted(variables_in(added) | declared_in(old.path, removed)):
            is_global = name in declared_in(old.path, b"".join(it for it in unindented if name in it))
            verdicts = (_is_declared_first(old.path, it(), name) for it in (both, ours, theirs))
            if is_global and not next(verdicts) and all(verdicts):
                yield change, f"`{printable(name)}` {Misuse.UNDECLARED.value}"


def _is_left_behind(trees: TreePair, change: CarriedChange, name: bytes) -> bool:
    """Whether the change went to another file, away from what may have declared a name that it uses."""
    old, new = change.old, change.place
    if new.path == trees.new_path_of(old.path) or name not in variables_in(b"".join(change.ours)):
        return False
    includes = {key for key in old.text.keys if key.startswith(b"#include")}
    return name in words_in(old.text.data) or not includes.issubset(new.text.keys)


def _local_misuses(changes: Sequence[CarriedChange]) -> set[tuple[bytes, Misuse, bytes]]:
    """Of changes in one function."""
    old, new = changes[0].old, changes[0].place
    lines = (line for it in changes for line in (*it.ours, *it.old.lines))
    names = variables_in(without_comments(old.path, b"".join(lines)))
    both = set(misuses(old.path, _lines(new, [it.new_splice for it in changes]), names))
    ours = misuses(old.path, _lines(old, [it.old_splice for it in changes]), names)
    return both.difference(ours, misuses(old.path, _lines(new, []), names))


def _function(run: LineRange) -> range:
    """The definition or macro around a run. Outside those it is the run in C, and the file in a script."""
    lines, start, end = run.text.lines, run.start, run.end
    if run.definition:
        return range(run.definition.start, run.definition.end)
    while start and lines[start - 1].rstrip().endswith(b"\\"):
        start -= 1
    return range(start, end) if is_c_like(run.path) else range(len(lines))


def _lines(run: LineRange, splices: Sequence[Splice]) -> list[bytes]:
    around = _function(run)
    start = min((around.start, *(it.start for it in splices)))
    end = max((around.stop, *(it.end for it in splices)))
    return apply_splices(run.text.lines[start:end], (it.moved(-start) for it in splices))


def _code(file: LineRange, splices: Sequence[Splice]) -> bytes:
    return without_comments(file.path, b"".join(apply_splices(file.text.lines, splices)))


def _is_declared_first(path: str, code: bytes, name: bytes) -> bool:
    """Whether the first line that has this name declares it, if any line has."""
    found = re.search(rb"%s\b(?<![\w.>]%s)" % (name, name), code)
    if not found:
        return True
    start = code.rfind(b"\n", 0, found.start()) + 1
    return name in declared_in(path, code[start : found.end()] + code[found.end() :].partition(b"\n")[0])
