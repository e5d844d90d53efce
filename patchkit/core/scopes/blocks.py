"""A scope is the blocks and conditions around a line, as values that can be compared between files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from enum import Enum
from typing import NamedTuple, Protocol

from patchkit.core.messages import printable

_NEEDLESS_SPACE = re.compile(rb"(?<=[(\[.!~]) | (?=[)\[\].,;])|(?<=\w) (?=\()| (?=->|::)|(?<=->|::) ")


class BlockKind(str, Enum):
    """Each value says where a line in such a block stands."""

    IF = "under `if ({})`"
    ELSE = "in the `else` of `if ({})`"
    STRAY_ELSE = "after an `else` that has no `if`"
    DIRECTIVE_IF = "under `#if {}`"
    DIRECTIVE_ELSE = "in the `#else` of `#if {}`"
    SWITCH = "in `switch ({})`"
    CATCH = "in `catch ({})`"
    LABEL = "under `{}:`"
    LOOP = "in the loop on `{}`"
    NAMED = "in `{}`"  # a function, a type, a table or a macro
    ENTRY = "in the entry `{}`"
    BRACES = "in a pair of braces"
    PARENTHESES = "in `{}(...)`"
    STATEMENT = "in the middle of a statement"
    INDENTED = "under `{}`"
    COMMENT = "in a comment"
    STRING = "in a string"

    __hash__ = str.__hash__  # Enum's own is written in Python, and scanners are hashed by the line


class Block(NamedTuple):
    kind: BlockKind
    text: bytes = b""  # its name or condition

    @classmethod
    def of(cls, kind: BlockKind, tokens: Iterable[bytes]) -> Block:
        return cls(kind, _NEEDLESS_SPACE.sub(b"", b" ".join(tokens)))

    def __str__(self) -> str:
        return self.kind.value.format(printable(self.text))


# The outermost first. `else if (b)` is two blocks, and so are two labels of one statement.
Scope = tuple[Block, ...]


class Scanner(Hashable, Protocol):
    """What is open between two lines. It is a value, so a scan can go on from any line."""

    @property
    def scope(self) -> Scope: ...

    def read(self, line: bytes) -> tuple[Scope, Scanner]:
        """The line's scope, and what is open after it. A line that ends a block is in that block."""


def next_branch(branch: Scope, condition: Block | None) -> Scope:
    """The conditions of the `elif` or `else` that follows a branch."""
    negations = {BlockKind.IF: BlockKind.ELSE, BlockKind.DIRECTIVE_IF: BlockKind.DIRECTIVE_ELSE}
    earlier = [Block(negations.get(it.kind, it.kind), it.text) for it in branch]
    if earlier == [*branch]:  # it follows an `else`, and so has no partner
        earlier.append(Block(BlockKind.STRAY_ELSE))
    return (*earlier, condition) if condition else (*earlier,)
