"""Which files a source includes, read from its text, whatever the #ifs say."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

# A byte order mark or a comment may stand before the directive.
_INCLUDE = re.compile(rb'(?m)(?:^(?:\xef\xbb\xbf)?|\*/)[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n]+)[">]')


def included_names(data: bytes) -> list[str]:
    """As the directives spell them."""
    return [*map(os.fsdecode, _INCLUDE.findall(data))]


def include_closure(sources: Iterable[str], includes_of: Callable[[str], Iterable[str]]) -> set[str]:
    """These files, and all that they include, directly or not."""
    found = set(sources)
    waiting = [*found]
    while waiting:
        new = set(includes_of(waiting.pop())) - found
        found |= new
        waiting += new
    return found
