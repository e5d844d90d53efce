"""The check of the names in carried changes: together, the two sides must misuse none that each used well."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby

from patchkit.core.carry.moves import has_moved
from patchkit.core.carry.results import CarriedChange, Doubt
from patchkit.core.carry.source_text import keys_of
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
            if trees.has_lost(old.path, name) and name not in words_in(theirs()):
                yield change, f"it uses `{printable(name)}`, which upstream does not have there"
        for name in sorted(variables_in(added) - own) if has_moved(trees, change) else ():
            if not _means_the_same(change.old, change.place, name):
                yield change, f"it has moved, and `{printable(name)}` may not mean the same there"
        for name in sorted(variables_in(added) | declared_in(old.path, removed)):
            is_global = name in declared_in(old.path, b"".join(it for it in unindented if name in it))
            verdicts = (_is_declared_first(old.path, it(), name) for it in (both, ours, theirs))
            if is_global and not next(verdicts) and all(verdicts):
                yield change, f"`{printable(name)}` {Misuse.UNDECLARED.value}"


def _means_the_same(old: LineRange, new: LineRange, name: bytes) -> bool:
    """Whether a name is upstream's own in the function, or else has the same declaration or headers."""
    around = _function(new)
    if name in variables_in(without_comments(new.path, b"".join(new.text.lines[around.start : around.stop]))):
        return True
    was, now = _declaration(old, name), _declaration(new, name)
    includes = {key for key in old.text.keys if key.startswith(b"#include")}
    return was == now and (bool(was) or includes.issubset(new.text.keys))


def _declaration(run: LineRange, name: bytes) -> list[bytes]:
    """The last one above a run, with the definition that it is part of."""
    lines = run.text.lines
    for at in reversed(range(run.start)):
        if name in lines[at] and name in declared_in(run.path, lines[at]):
            around = _function(LineRange(run.path, run.text, at, 1)) if is_c_like(run.path) else [at]
            return [run.text.keys[n] for n in around]
    return []


def _local_misuses(changes: Sequence[CarriedChange]) -> set[tuple[bytes, Misuse, bytes]]:
    """Of changes in one function."""
    old, new = changes[0].old, changes[0].place
    lines = (line for it in changes for line in (*it.ours, *it.old.lines))
    names = variables_in(without_comments(old.path, b"".join(lines)))
    merged = _lines(new, [it.new_splice for it in changes])
    both = set(misuses(old.path, merged, names))
    ours = misuses(old.path, _lines(old, [it.old_splice for it in changes]), names)
    apart = {*ours, *misuses(old.path, _lines(new, []), names)}
    outer = {it for it in apart if it[1] is Misuse.UNDECLARED}
    known = {it[:2] for it in outer}
    # One side's new line took a name from outside the function, and the other side declares it inside.
    added = _keys(old.path, merged) - _keys(old.path, _lines(old, []))
    hidden = {(name, Misuse.HIDDEN, line) for name, _, line in outer - both if line in added}
    return hidden | {it for it in both - apart if it[:2] not in known}


def _keys(path: str, lines: Sequence[bytes]) -> set[bytes]:
    return set(keys_of(without_comments(path, b"".join(lines))))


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
