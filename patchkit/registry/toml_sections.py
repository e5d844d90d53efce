"""Finding the lines of a TOML text's tables and keys, which tomli does not report."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
    ^[ \t]* \[\[? [ \t]* ["']? (?P<table> [\w-]+ ) ["']? [ \t]* (?P<inner> \. [^\n\]]+ )? \]
  | ^[ \t]* ["']? (?P<key> [\w-]+ ) ["']? [ \t]* [=.]
  | '{3} .*? '{3,5}  |  "{3} (?: \\. | [^\\] )*? "{3,5}  |  '[^'\n]*'  |  " (?: \\. | [^\\"\n] )* "
  | \# [^\n]*
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclass
class Section:
    """One table's place in the text."""

    name: str  # "" for the keys above the first table, and with its dots for one like [split.map]
    offset: int
    line: int
    key_lines: dict[str, int] = field(default_factory=dict)
    end: int = 0  # the offset after its last key or string


def sections(text: str) -> list[Section]:
    """The text is valid TOML."""
    found = [Section("", 0, 1)]
    dotted: list[Section] = []
    line, counted = 1, 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup:
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if token.lastgroup == "key":
                found[-1].key_lines.setdefault(token["key"], line)
            elif token.lastgroup == "table":
                found.append(Section(token["table"], token.start(), line))
            else:
                found.append(Section(token["table"] + token["inner"], token.start(), line))
                dotted.append(found[-1])
        if not token[0].startswith("#"):
            found[-1].end = token.end()
    for section in dotted:
        _note_as_key(section, found)
    return found


def _note_as_key(dotted: Section, found: list[Section]) -> None:
    """[split.map] is the key `map` of [split], whose own header may be above it, below it or absent."""
    outer, key = dotted.name.split(".")[:2]
    owners = [section for section in found if section.name == outer]
    if not owners:
        found[0].key_lines.setdefault(outer, dotted.line)
        return
    owner = next((section for section in reversed(owners) if section.line < dotted.line), owners[0])
    owner.key_lines.setdefault(key.strip(" \t\"'"), dotted.line)


def comments(text: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(text) if token[0].startswith("#")]
