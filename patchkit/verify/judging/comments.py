"""Whether two versions of a source file differ only in comments."""

from __future__ import annotations

import re

from patchkit.core.files import Snapshot

_STRING = rb""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])*'"""
_C = re.compile(rb'(R"(\w*)\(.*?\)\2"|%s)|//(?:\\\r?\n|[^\n])*|/\*.*?\*/' % _STRING, re.DOTALL)
_CMAKE = re.compile(rb"(%s)|#\[(=*)\[.*?\]\2\]|#[^\n]*" % _STRING, re.DOTALL)
_SYNTAX = {
    _C: (
        ".c",
        ".cc",
        ".cpp",
        ".cxx",
        ".h",
        ".hpp",
        ".inc",
        ".cu",
        ".cuh",
        ".cl",
        ".m",
        ".metal",
        ".comp",
        ".glsl",
        ".wgsl",
    ),
    _CMAKE: (".cmake", "CMakeLists.txt"),
}


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".rst"))


def only_comments_differ(path: str, one: Snapshot, other: Snapshot) -> bool:
    syntax = next((pattern for pattern, endings in _SYNTAX.items() if path.endswith(endings)), None)
    if not syntax or path not in one or path not in other or one[path].data == other[path].data:
        return False
    return _code(syntax, one[path].data) == _code(syntax, other[path].data)


def _code(syntax: re.Pattern[bytes], data: bytes) -> list[bytes]:
    bare = syntax.sub(lambda found: found[1] or b" ", data)
    return [line.strip() for line in bare.splitlines() if line.strip()]
