"""Conditions in a form that does not depend on how they were written."""

from __future__ import annotations

import re

from patchkit.core.scopes.blocks import Block, BlockKind, Scope

# Around a whole condition, or around an operand of `&&` or `||` that binds at least as tightly.
_NEEDLESS_PARENTHESES = re.compile(
    rb"^\(((?:[^()]|\([^()]*\))*)\)$"
    rb"|(?:^|(?<=&& )|(?<=\|\| ))\(((?:[=!<>]=|[^()?,=|]|\([^()]*\))+)\)(?=$| &&| \|\|)"
)
# Two names may stand for one value, but not in these enumerations of ggml's.
_COMPARISON = re.compile(rb"([\w.>\[\]-]+) == (?:0|[1-9]\d*|(GGML_(?:TYPE|OP|UNARY_OP|GLU_OP)_)\w+)")
_CONDITIONS = BlockKind.IF, BlockKind.ELSE, BlockKind.DIRECTIVE_IF, BlockKind.DIRECTIVE_ELSE, BlockKind.LOOP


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
