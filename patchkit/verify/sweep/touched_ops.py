"""Which ops a change to a backend's sources can reach, read from the text. In doubt, it is all of them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from patchkit.core.files import File
from patchkit.core.linediff import diff_lines
from patchkit.verify.building.includes import include_closure, included_names
from patchkit.verify.building.source_index import BRANCH, HEAD, NAME, NOT_CODE, WORD

_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\\\r?\n|[^\n])*", re.MULTILINE)
_TYPE = re.compile(r"\b(?:struct|class|enum|union)\s+(\w+)[^;(){}]*\{$")
_C_FAMILY = ".c", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".m", ".inl", ".inc"
_DISPATCHER = 4  # a function with branches for this many ops


class _Source:
    def __init__(self, file: File) -> None:
        text = file.data.decode("latin-1")
        self.code = NOT_CODE.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        heads = [*HEAD.finditer(self.code)]
        ends = [*(head.start() for head in heads[1:]), len(text)]
        self.definitions = [
            (name[1], head.start(), end, self.code[head.end() - 1 : end])
            for head, end in zip(heads, ends, strict=False)
            if (name := _TYPE.search(head[0]) or NAME.search(head[0]))
        ]
        self.definitions += [(found[1], *found.span(), found[0]) for found in _MACRO.finditer(text)]
        self.branches = [
            (found[1], found.start(), found.end(2), found[2]) for found in BRANCH.finditer(self.code)
        ]


def touched_ops(before: Mapping[str, File], after: Mapping[str, File], ops: Collection[str]) -> set[str]:
    """`before` and `after` are the files of one backend."""
    sources = {path: _Source(file) for path, file in after.items() if path.endswith(_C_FAMILY)}
    users = _users(sources.values(), ops)
    touched: set[str] = set()
    for path in [path for path in after if before.get(path) != after[path]]:
        found = [
            _ops_at(sources[path], start, end, users) & set(ops)
            for start, end in (
                _changed_spans(before.get(path), after[path], sources[path]) if path in sources else ()
            )
        ]
        if path not in sources or not all(found):
            # A helper that no branch leads to belongs with the rest of its change, as a new op's name does.
            found.append(_named_after(path, after, ops) or (set() if any(found) else set(ops)))
        touched.update(*found)
    return touched if before.keys() <= after.keys() else set(ops)


def _users(sources: Iterable[_Source], ops: Collection[str]) -> dict[str, set[str]]:
    """For each name, the ops whose branches lead to it."""
    mentions: dict[str, set[str]] = defaultdict(set)
    starts: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        for name, _, _, body in source.definitions:
            if len({op for op, _ in BRANCH.findall(body)}) < _DISPATCHER:
                mentions[name].update(WORD.findall(body))
        for op, _, _, body in source.branches:
            starts[op].update(WORD.findall(body) if op in ops else ())
    users = defaultdict(set)
    for op, names in starts.items():
        for name in include_closure(names, lambda name: mentions.get(name, ())):
            users[name].add(op)
    return users


def _changed_spans(old: File | None, new: File, source: _Source) -> list[tuple[int, int]]:
    lines = new.data.splitlines(keepends=True)
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))
    splices = diff_lines(lines, old.data.splitlines(keepends=True) if old else [])
    return [(starts[splice.start], starts[splice.end]) for splice in splices]


def _ops_at(source: _Source, start: int, end: int, users: Mapping[str, set[str]]) -> set[str]:
    in_branches = {
        op for op, first, last, _ in source.branches if first <= max(start, end - 1) and start < last
    }
    names = [
        name for name, first, last, _ in source.definitions if first <= max(start, end - 1) and start < last
    ]
    return in_branches or {op for name in names for op in users.get(name, ())}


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
