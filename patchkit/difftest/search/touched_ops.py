"""Which ops a change to a backend's sources can reach, read from the text. In doubt, it is all of them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from patchkit.core.files import File
from patchkit.core.linediff import diff_lines
from patchkit.difftest.building.includes import include_closure, included_names
from patchkit.difftest.building.source_index import BRANCH, NAME, WORD, Passage, code_of, definitions
from patchkit.difftest.building.statements import MACRO
from patchkit.difftest.building.workspace import UNIT_SUFFIXES

_TYPE = re.compile(r"\b(?:struct|class|enum|union)\s+(\w+)[^;(){}]*\{$")
_TABLE = re.compile(r"(\w+)\s*(?:\[.*\]\s*)?=\s*\{$")
_OP = re.compile(r"GGML_(?:[A-Z]+_)?OP_(\w+)")
_C_FAMILY = ".c", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".m", ".inl", ".inc"
_DISPATCHER = 4  # a function with branches for this many ops


class Users(NamedTuple):
    """What leads to a change, at any remove."""

    names: frozenset[str] = frozenset()  # of functions, types, tables and macros
    files: frozenset[str] = frozenset()


class _Source:
    def __init__(self, file: File) -> None:
        self.code = code_of(file.data)
        self.definitions = [
            it._replace(name=name[1])
            for it in definitions(self.code)
            if (name := _TABLE.search(it.name) or _TYPE.search(it.name) or NAME.search(it.name))
        ]
        macros = MACRO.finditer(file.data.decode("latin-1"))
        self.definitions += [Passage(found[1], *found.span(), found[0]) for found in macros]
        self.branches = [self._branch(found) for found in BRANCH.finditer(self.code)]

    def _branch(self, found: re.Match[str]) -> Passage:
        """Past its first `break` or `return`, it goes on for as long as lines are indented under it."""
        indent = found.start() - self.code.rfind("\n", 0, found.start()) - 1
        after = re.compile(rf"\n {{0,{indent}}}\S").search(self.code, found.end(2))
        end = after.start() if after and found[0].startswith("case") else found.end(2)
        return Passage(found[1], found.start(), end, self.code[found.end() : end])


def touched_ops(before: Mapping[str, File], after: Mapping[str, File], ops: Collection[str]) -> set[str]:
    """`before` and `after` are the files of one backend."""
    sources = {path: _Source(file) for path, file in after.items() if path.endswith(_C_FAMILY)}
    users = _users(sources.values())
    touched: set[str] = set()
    for path in [path for path in after if before.get(path) != after[path]]:
        changes = _changes(before.get(path), after[path]) if path in sources else []
        found = [
            (_ops_at(sources[path], start, end, users) | named) & set(ops) for start, end, named in changes
        ]
        if path not in sources or not all(found):
            # A helper that no branch leads to belongs with the rest of its change, as a new op's name does.
            found.append(_named_after(path, after, ops) or (set() if any(found) else set(ops)))
        touched.update(*found)
    return touched if before.keys() <= after.keys() else set(ops)


def users_of_change(before: Mapping[str, File], after: Mapping[str, File]) -> Users:
    """It ends at a dispatcher, which all ops go through."""
    sources = {path: _Source(file) for path, file in after.items() if path.endswith(_C_FAMILY)}
    words = {
        path: set(WORD.findall(it.code)).union(*(WORD.findall(body) for *_, body in it.definitions))
        for path, it in sources.items()
    }
    waiting = [
        (path, it)
        for path in sources
        if before.get(path) != after[path]
        for start, end, _ in _changes(before.get(path), after[path])
        for it in sources[path].definitions
        if it.meets(start, end)
    ]
    seen, files = set[tuple[str, str]](), set[str]()
    for path, (name, start, end, body) in waiting:
        if (path, name) not in seen and not _is_dispatcher(body):
            seen.add((path, name))
            head = sources[path].code[start:end].partition("{")[0]
            is_private = path.endswith(UNIT_SUFFIXES) and "static" in head
            for other in (it for it in ([path] if is_private else sources) if name in words[it]):
                files.add(other)
                waiting += [(other, it) for it in sources[other].definitions if name in WORD.findall(it.body)]
    return Users(frozenset(name for _, name in seen), frozenset(files))


def _is_dispatcher(body: str) -> bool:
    return len({op for op, _ in BRANCH.findall(body)}) >= _DISPATCHER


def _users(sources: Iterable[_Source]) -> Callable[[Iterable[str]], set[str]]:
    """Gives the ops whose branches lead to any of some names."""
    callers: dict[str, list[str]] = defaultdict(list)
    starts: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        for name, _, _, body in source.definitions:
            for word in () if _is_dispatcher(body) else set(WORD.findall(body)):
                callers[word].append(name)
        for op, _, _, body in source.branches:
            starts[op].update(WORD.findall(body))

    def users(names: Iterable[str]) -> set[str]:
        leading = include_closure(names, callers.__getitem__)
        return {op for op, words in starts.items() if not words.isdisjoint(leading)}

    return users


def _changes(old: File | None, new: File) -> Iterator[tuple[int, int, set[str]]]:
    """Where each starts and ends in the new file, and the ops that its old or new text names."""
    lines = new.data.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, lines))]
    for start, end, removed in diff_lines(lines, old.data.splitlines(keepends=True) if old else []):
        text = b"".join([*lines[start:end], *removed]).decode("latin-1")
        yield starts[start], starts[end], set(_OP.findall(text))


def _ops_at(source: _Source, start: int, end: int, users: Callable[[Iterable[str]], set[str]]) -> set[str]:
    in_branches = {it.name for it in source.branches if it.meets(start, end)}
    return in_branches or users(it.name for it in source.definitions if it.meets(start, end))


def _named_after(path: str, files: Mapping[str, File], ops: Collection[str]) -> set[str]:
    """The ops that this file is named after, or else all that include it, as shaders are."""
    includers = defaultdict(list)
    for other, file in files.items():
        for name in included_names(file.data):
            includers[posixpath.basename(name)].append(other)

    def named(path: str) -> set[str]:
        stem = posixpath.basename(path).partition(".")[0].upper().replace("-", "_")
        fitting = [op for op in ops if f"{stem}_".startswith(f"{op}_") or stem == op.replace("_", "")]
        return {max(fitting, key=len)} if fitting else set()

    readers = include_closure([path], lambda path: includers[posixpath.basename(path)])
    found = [named(reader) for reader in readers if not includers[posixpath.basename(reader)]]
    return named(path) or (set().union(*found) if all(found) else set())
