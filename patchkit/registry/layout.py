"""Where a TOML text's tables and keys are, which tomli does not say."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
    ^[ \t]* \[\[? [ \t]* ["']? (?P<table> [\w-]+ ) ["']? [ \t]* \]
  | ^[ \t]* ["']? (?P<key> [\w-]+ ) ["']? [ \t]* [=.]
  | '{3} .*? '{3,5}  |  "{3} (?: \\. | [^\\] )*? "{3,5}  |  '[^'\n]*'  |  " (?: \\. | [^\\"\n] )* "
  | \# [^\n]*
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclass
class Section:
    """One table's place in the text."""

    name: str  # "" for the keys above the first table
    offset: int
    line: int
    key_lines: dict[str, int] = field(default_factory=dict)
    end: int = 0  # the offset after its last key or string


def sections(text: str) -> list[Section]:
    """The text is valid TOML."""
    found = [Section("", 0, 1)]
    line, counted = 1, 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup:
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            if token.lastgroup == "table":
                found.append(Section(token["table"], token.start(), line))
            else:
                found[-1].key_lines.setdefault(token["key"], line)
        if not token[0].startswith("#"):
            found[-1].end = token.end()
    return found


def comments(text: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(text) if token[0].startswith("#")]
