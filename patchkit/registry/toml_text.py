"""Writing TOML that is pleasant to review, and changing it without losing comments."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from patchkit.registry.toml_sections import Section, sections

_WIDTH = 100
_NOT_LITERAL = re.compile(r"'''|[\x00-\x08\x0b-\x1f\x7f]")
_NEEDS_ESCAPE = re.compile(r'\\|"(?="|\Z)|[\x00-\x08\x0b-\x1f\x7f]')
_ONE_PLAIN_LINE = re.compile(r"[^'\x00-\x1f\x7f]*")


def format_value(value: Any) -> str:
    """Source text is written as it looks in the source wherever TOML can hold it so."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_basic(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list) and len(_basic(value)) > _WIDTH:
        rows = [""]
        for item in map(_basic, value):
            rows += [""] * (len(rows[-1] + item) > _WIDTH)
            rows[-1] += f" {item},"
        return "[\n" + "".join(f"   {row}\n" for row in rows if row) + "]"
    if not isinstance(value, str) or "\n" not in value:
        would_escape = isinstance(value, str) and ('"' in value or "\\" in value)
        return f"'{value}'" if would_escape and _ONE_PLAIN_LINE.fullmatch(value) else _basic(value)
    if not _NOT_LITERAL.search(value) and not value.endswith("'"):
        return f"'''\n{value}'''"
    escaped = _NEEDS_ESCAPE.sub(lambda char: _basic(char[0])[1:-1], value)
    return f'"""\n{escaped}"""'


def _basic(value: Any) -> str:
    # JSON's strings, numbers and lists are also those of TOML 1.0, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def format_table(values: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {format_value(value)}\n" for key, value in values.items())


def split_tables(text: str) -> list[tuple[Section, str, str]]:
    """For each table: its section, its header with the comments above it, and the rest. The text uses LF."""
    found = sections(text)
    starts = [0, *(_start_of_comments(text, *pair) for pair in pairwise(found))]
    parts = []
    for section, start, end in zip(found, starts, [*starts[1:], len(text)], strict=True):
        body = text.index("\n", section.offset) + 1 if section.name else 0
        parts.append((section, text[start:body], text[body:end]))
    return parts


def _start_of_comments(text: str, previous: Section, section: Section) -> int:
    """Where the comments and blank lines above a table's header begin.

    Comments right under the previous table, with a blank line after them, belong to that one.
    """
    start, blank = section.offset, None
    while start > 0:
        above = text.rfind("\n", 0, start - 1) + 1
        line = text[above:start].strip()
        if above < previous.end or line[:1] not in ("", "#"):
            break
        start, blank = above, blank if line else above
    return start if blank is None else blank


def update_table(text: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Change the keys of one table's text whose values differ between `old` and `new`."""
    if old == new:
        return text
    import tomlkit

    table = tomlkit.parse(text)
    for key in {**old, **new}:
        if key not in new:
            table.pop(key, None)
        elif key not in table or old.get(key) != new[key]:
            table[key] = tomlkit.value(format_value(new[key]))
    return table.as_string()
