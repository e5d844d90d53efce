"""The names that code declares and uses. Patterns find them, so an unusual declaration may go unseen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum

from patchkit.core.scopes.blocks import Block, BlockKind
from patchkit.core.scopes.comments import without_comments
from patchkit.core.scopes.outline import Outline, is_c_like, scanner_for

_NOT_IN_A_NAME = bytes(n if bytes([n]).isalnum() or n == ord("_") else ord(" ") for n in range(256))
_KEYWORD = (
    rb"auto|bool|break|case|char|const|continue|default|do|double|else|enum|false|float|for|if|int|long"
    rb"|return|short|sizeof|static|struct|switch|true|unsigned|void|while"
)
_VARIABLE = re.compile(rb"(?<![\w.])(?<!->)(?<!::)(?!(?:%s)\b)[A-Za-z_]\w*" % _KEYWORD)
_TYPE = rb"(?!(?:return|else|goto|new|delete|throw|do|using|template)\b)[A-Za-z_][\w:]*(?:<[^;()]*>)?[ \t*&]+"
_NAME = rb"(?!(?:%s|final|decltype|__\w+)\b)([A-Za-z_]\w*)" % _KEYWORD
_DECLARATION = re.compile(
    rb"^[ \t]*(?:(?:%s)+?%s[ \t]*(?:[;,()\[{]|=(?!=)|:(?!:)|\r?$)" % (_TYPE, _NAME)
    + rb"|\#[ \t]*define[ \t]+(\w+)|([A-Z]\w*)[ \t]*(?:=[^;\n]*)?,)",
    re.M,
)
_PARAMETER = re.compile(rb"[(,]\s*(?:%s)+(?<!&& )%s\s*(?=[,):\[]|=(?!=))" % (_TYPE, _NAME))
_UNTYPED_PARAMETERS = re.compile(rb"^\s*(?:#\s*define|def)\s+\w+\(([^)]*)")
_ASSIGNMENT = re.compile(
    rb"^[ \t]*(\w+)[ \t]*(?::[^=\n]*)?=(?!=)|\b(?:def|class|for|as|import)[ \t]+(\w+)"
    rb"|\b(?i:set|option|foreach|function|macro|add_library|add_executable)[ \t]*\(\s*(\w+)",
    re.M,
)
_INDENTED_LINE = re.compile(rb"^[ \t].*", re.M)
_NO_BLOCKS = BlockKind.LABEL, BlockKind.STATEMENT, BlockKind.PARENTHESES


class Misuse(Enum):
    UNDECLARED = "would be used where it is not declared"
    REDECLARED = "would be declared twice"
    HIDDEN = "would mean another variable"


def words_in(code: bytes) -> set[bytes]:
    return set(code.translate(_NOT_IN_A_NAME).split())


def variables_in(code: bytes) -> set[bytes]:
    """The names that are neither keywords nor those of members."""
    return set(_VARIABLE.findall(code))


def declared_in(path: str, code: bytes) -> set[bytes]:
    """What lines begin by declaring. A `case` and a member of an enumeration count."""
    return {b"".join(it) for it in (_DECLARATION if is_c_like(path) else _ASSIGNMENT).findall(code)}


def globals_in(path: str, code: bytes) -> set[bytes]:
    """What unindented lines declare."""
    return declared_in(path, _INDENTED_LINE.sub(b"", code))


def locals_in(path: str, line: bytes) -> set[bytes]:
    """What a line declares, with parameters and the variables of loops."""
    untyped = _UNTYPED_PARAMETERS.match(line)
    return declared_in(path, line).union(_PARAMETER.findall(line), words_in(untyped[1] if untyped else b""))


def misuses(path: str, lines: Sequence[bytes], names: set[bytes]) -> Iterator[tuple[bytes, Misuse, bytes]]:
    """Of these names, in one function, with the line where that matters.

    A name from outside the function counts as undeclared.
    """
    outline, has_blocks = Outline(scanner_for(path), lines), is_c_like(path)
    declarations: list[tuple[bytes, frozenset[Block]]] = []
    for index, code in enumerate(without_comments(path, b"".join(lines)).split(b"\n")[: len(lines)]):
        used = variables_in(code) & names if any(name in code for name in names) else set()
        declared = locals_in(path, code) & used if used else used
        # Taken after the line, so that a parameter or a loop's variable is in the block that it opens.
        scope = outline.scope_above(index + 1) if has_blocks and (declared or declarations) else ()
        after = frozenset(it for it in scope if it.kind not in _NO_BLOCKS)
        for name in used:
            earlier = [blocks for other, blocks in declarations if other == name]
            if name in declared:
                declarations.append((name, after))
                if has_blocks and after in earlier:
                    yield name, Misuse.REDECLARED, b""
            elif not earlier:
                yield name, Misuse.UNDECLARED, b"".join(code.split())
            elif has_blocks and len(set(earlier)) > 1:
                yield name, Misuse.HIDDEN, b"".join(code.split())
        declarations = [it for it in declarations if it[1] <= after]
