"""Which files a source includes, read from its text, whatever the #ifs say."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from patchkit.core.files import File
from patchkit.difftest.building.mirror import resolve_link

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\r\n]+)[">]')  # a leading ^ would make it far slower
_T = TypeVar("_T")


def included_names(data: bytes) -> list[str]:
    """As the directives spell them."""
    return [os.fsdecode(it[1]) for it in _INCLUDE.finditer(data) if _starts_line(data, it.start())]


def _starts_line(data: bytes, at: int) -> bool:
    """A byte order mark or a comment may stand before a directive."""
    before = data[data.rfind(b"\n", 0, at) + 1 : at].rstrip(b" \t")
    return before in (b"", codecs.BOM_UTF8) or before.endswith(b"*/")


def included_on_disk(path: str) -> Iterator[str]:
    """The files that one includes by a path from its own folder."""
    names = included_names(Path(path).read_bytes())
    return filter(os.path.isfile, (os.path.normpath(Path(path).parent / name) for name in names))


def includes_among(
    files: Mapping[str, File], names_in: Callable[[bytes], list[str]] = included_names
) -> Callable[[str], list[str]]:
    """Gives the files that one includes: that beside it, or else any whose path ends in the name."""
    by_basename = defaultdict(list)
    for path in files:
        by_basename[posixpath.basename(path)].append(path)

    def find(path: str, name: str) -> list[str]:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        tail = f"/{name.rpartition('../')[2].removeprefix('./')}"
        named = by_basename[posixpath.basename(name)]
        return [beside] if beside in files else [it for it in named if f"/{it}".endswith(tail)]

    @cache
    def includes_of(path: str) -> list[str]:
        names = names_in(file.data) if (file := resolve_link(files, path)) else []
        return [found for name in names for found in find(path, name)]

    return includes_of


def include_closure(sources: Iterable[_T], includes_of: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """These files, and all that they include, directly or not."""
    found = set(sources)
    waiting = [*found]
    while waiting:
        new = set(includes_of(waiting.pop())) - found
        found |= new
        waiting += new
    return found
