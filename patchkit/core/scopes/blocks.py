"""A scope is the blocks and conditions around a line, as values that can be compared between files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from enum import Enum
from typing import NamedTuple, Protocol

from patchkit.core.messages import printable

_NEEDLESS_SPACE = re.compile(rb"(?<=[(\[.!~]) | (?=[)\[\].,;])|(?<=\w) (?=\()| (?=->|::)|(?<=->|::) ")
# Around a whole condition, or around an operand of `&&` or `||` that binds at least as tightly.
_NEEDLESS_PARENTHESES = re.compile(
    rb"^\(((?:[^()]|\([^()]*\))*)\)$"
    rb"|(?:^|(?<=&& )|(?<=\|\| ))\(((?:[=!<>]=|[^()?,=|]|\([^()]*\))+)\)(?=$| &&| \|\|)"
)
# Two names may stand for one value, but not in these enumerations of ggml's.
_COMPARISON = re.compile(
    rb"([\w.>\[\]-]+) == (?:0|[1-9]\d*|(GGML_(?:TYPE|OP|UNARY_OP|GLU_OP)_)\w+)"
    rb'|([" ${]*\w+[" }]*) STREQUAL " \w+ "'
)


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


_CONDITIONS = BlockKind.IF, BlockKind.ELSE, BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE, BlockKind.LOOP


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


def simplified(scope: Scope) -> Scope:
    """Less needless parentheses, and less each `else` that the `if` after it implies."""
    blocks: list[Block] = []
    for kind, text in scope:
        if kind in _CONDITIONS:
            text = re.sub(rb"\bNULL\b", b"nullptr", _NEEDLESS_PARENTHESES.sub(rb"\1\2", text))
        while kind is BlockKind.IF and blocks and _excludes(text, blocks[-1]):
            blocks.pop()
        blocks.append(Block(kind, text))
    return (*blocks,)


def _excludes(condition: bytes, earlier: Block) -> bool:
    """Whether the two compare one variable with different constants."""
    ours, other = _COMPARISON.fullmatch(condition), _COMPARISON.fullmatch(earlier.text)
    is_alike = ours and other and ours.groups() == other.groups() and b"--" not in condition
    return bool(is_alike) and earlier.kind is BlockKind.ELSE and condition != earlier.text
