"""Scopes in any other text: by indentation, and by the conditions of CMake, make and shell scripts."""

from __future__ import annotations

import re
from typing import NamedTuple

from patchkit.core.scopes.blocks import Block, BlockKind, Scope, next_branch

_TOKEN = re.compile(rb"\w+|\S")
_COMMENT = re.compile(rb"(?:^|\s)(?:#|//)[^\"']*$")
_QUOTE, _BRACKET = re.compile(rb'"""'), re.compile(rb"\[=*\[|\]=*\]")  # around text of many lines
_DEFINITION = re.compile(rb"(?:\w+\s+)*?(?:def|class|func|fn|function|macro)\b\W*(\w+)")
_BRANCH = re.compile(rb"\}?\s*(?:else\s*if|elif|else|except|finally|catch)\b")

# These need no indentation. Each pattern has the groups `start`, `branch`, `end` and `rest`.
CMAKE = re.compile(
    rb"(?:(?P<start>if|foreach|while|function|macro|block)|(?P<branch>elseif|else)"
    rb"|(?P<end>end(?:if|foreach|while|function|macro|block)))\s*\((?P<rest>.*?)\)?",
    re.I,
)
MAKE = re.compile(rb"(?:(?P<start>(?=ifn?(?:eq|def)\b))|(?P<branch>else\b)|(?P<end>endif\b))(?P<rest>.*)")
SHELL = re.compile(
    rb"(?:(?:(?P<start>if(?!.*\bfi\b)|case(?!.*\besac\b))|(?P<branch>elif|else)|(?P<end>fi|esac))\b"
    rb"|(?P<label>(?=[\w*|.-]+\)$)))(?P<rest>.*)"
)


class _Header(NamedTuple):
    indent: int
    blocks: Scope


class IndentScanner(NamedTuple):
    keywords: re.Pattern[bytes] | None = None
    headers: tuple[_Header, ...] = ()  # with the last line, which the next may be indented under
    branches: tuple[Scope, ...] = ()
    unfinished: bytes = b""  # a condition that goes on in the next line
    is_in_string: bool = False

    @property
    def scope(self) -> Scope:
        return (Block(BlockKind.STRING),) if self.is_in_string else self._scope(self.headers[:-1])

    def read(self, line: bytes) -> tuple[Scope, IndentScanner]:
        is_quote = (
            len(_QUOTE.findall(line) if self.keywords is not CMAKE else _BRACKET.findall(line)) % 2 == 1
        )
        if self.is_in_string or is_quote:
            return self.scope, self._replace(is_in_string=self.is_in_string != is_quote)
        code = b"" if line.lstrip().startswith((b"#", b"//")) else _COMMENT.sub(b"", line).strip()
        indent = len(line.expandtabs()) - len(line.expandtabs().lstrip())
        outer = tuple(it for it in self.headers if it.indent < indent)
        if not code:
            return self._scope(outer), self
        if self.keywords and (found := self.keywords.fullmatch(self.unfinished + code)):
            return self._scope(outer), self._replace(headers=outer, unfinished=b"")._read_keyword(found)
        closed = next((it.blocks for it in self.headers if it.indent == indent), ())
        name = _DEFINITION.match(code)
        header = (
            Block(BlockKind.NAMED, name[1]) if name else Block.of(BlockKind.INDENTED, _TOKEN.findall(code))
        )
        partner = closed if _BRANCH.match(code) or code.startswith(b"}") else ()
        after = self._replace(headers=(*outer, _Header(indent, (*partner, header))))
        return (*self._scope(outer), *partner), after

    def _read_keyword(self, found: re.Match[bytes]) -> IndentScanner:
        if found[0].count(b"(") > found[0].count(b")") or found[0].endswith(b"\\"):
            return self._replace(unfinished=found[0] + b" ")
        tokens, start = _TOKEN.findall(found["rest"]), found["start"]
        if start is not None:
            is_named = start.lower() in (b"function", b"macro")
            kind = BlockKind.LOOP if start.lower() in (b"foreach", b"while") else BlockKind.IF
            block = Block.of(BlockKind.NAMED, tokens[:1]) if is_named else Block.of(kind, tokens)
            return self._replace(branches=(*self.branches, (block,)))
        if found.groupdict().get("label") is not None and self.branches:
            branch: Scope = (self.branches[-1][0], Block.of(BlockKind.LABEL, tokens[:-1]))
            return self._replace(branches=(*self.branches[:-1], branch))
        if found["branch"] and self.branches:
            branch = next_branch(self.branches[-1], Block.of(BlockKind.IF, tokens) if tokens else None)
            return self._replace(branches=(*self.branches[:-1], branch))
        return self._replace(branches=self.branches[:-1])

    def _scope(self, headers: tuple[_Header, ...]) -> Scope:
        return tuple(it for blocks in (*self.branches, *(it.blocks for it in headers)) for it in blocks)
