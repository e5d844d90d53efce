"""Scopes in C and its relatives.

This is no parser, since parsers fail on sources with much preprocessing. It reads brackets, control
statements and directives, and takes any text. Each branch of an `#if` starts where the first one did.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from patchkit.core.scopes.blocks import Block, BlockKind, Scope, next_branch

_TOKEN = re.compile(
    rb"""//.* | /\*.*?(?:\*/|$) | R"(\w*)\(.*?(?:\)\1"|$) | "(?:\\.|[^"\\])*" | '(?:\\.\w*|[^'\\])'"""
    rb"| \w+ | ::|->|&&|\|\||\+\+|--|[<>=!]= | \S",
    re.X,
)
# Most lines are one of these, which change nothing between two statements.
_PLAIN = re.compile(
    rb"""(?:(?!(?:if|else|for|while|do|switch|case|default)\b)(?:[^{}#"'/]|"[^"()\\]*"|/(?![/*]))*;)?"""
    rb"\s*(?://.*[^\\])?"
)
_STRUCTURE = re.compile(rb"[{}]|^#\s*(?:if|el|endif)|\b(?:if|else)\b")
_MACRO_LINE = re.compile(rb"[A-Z][A-Z0-9_]+(?:\(.*\))?|@[^{]*")  # a statement without a semicolon
_NOT_A_NAME = re.compile(rb"__\w+|decltype|alignas|noexcept|final|\W.*")
_TEMPLATE = re.compile(rb"\b(\w+) (?=(<[^()]*>)(?: [(:]|$))")
_CONTROL = {
    b"if": BlockKind.IF,
    b"catch": BlockKind.CATCH,
    b"switch": BlockKind.SWITCH,
    b"while": BlockKind.LOOP,
    b"for": BlockKind.LOOP,
}
_LABELS = (b"case", b"default")
_LOOP_PRAGMAS = (b"unroll",), (b"omp",)  # they belong to the statement below
_LONGEST = 256  # tokens of a statement that are kept, so that a long table takes linear time

Tokens = tuple[bytes, ...]


class _Frame(NamedTuple):
    block: Block
    closer: bytes  # a bracket, or `;` for a body without braces, or `:` for a label
    before: Tokens = ()  # the statement that it interrupts


class _Code(NamedTuple):
    frames: tuple[_Frame, ...] = ()
    statement: Tokens = ()  # so far
    last_if: tuple[_Frame, ...] = ()  # the frames of the `if` that an `else` here would belong to
    is_after_label: bool = False


class _Branch(NamedTuple):
    conditions: Scope
    start: _Code
    last_end: _Code | None = None  # of the branch before


class CScanner(NamedTuple):
    code: _Code = _Code()
    branches: tuple[_Branch, ...] = ()
    closer: bytes = b""  # what ends the comment or raw string that is open
    quoted: int = 0  # a raw string often holds a kernel, so this sums up its blocks so far
    directive: Tokens = ()  # one that goes on in the next line
    around_macro: _Code | None = None

    @property
    def scope(self) -> Scope:
        conditions = (it for branch in self.branches for it in branch.conditions)
        scope = (*conditions, *(frame.block for frame in self.code.frames))
        if self.closer:
            string = Block(BlockKind.STRING, b"%x" % self.quoted)
            return (*scope, Block(BlockKind.COMMENT) if self.closer == b"*/" else string)
        is_continued = self.directive or (self.code.statement and _closer(self.code.frames) != b")")
        return (*scope, Block(BlockKind.STATEMENT)) if is_continued else scope

    @lru_cache(16384)  # noqa: B019, as the versions of a function share most of their lines
    def read(self, line: bytes) -> tuple[Scope, CScanner]:
        line = line.strip()
        if self._is_at_rest and _PLAIN.fullmatch(line) and line.count(b"(") == line.count(b")"):
            return self.scope, self
        tokens, closer = _tokens(line, self.closer)
        quoted = crc32(line, self.quoted) if _STRUCTURE.search(line) else self.quoted
        goes_on = tokens[-1:] == (b"\\",)
        after = self._replace(closer=closer, quoted=quoted if self.closer and closer else 0)
        tokens = tokens[: len(tokens) - goes_on]
        if self.directive or (tokens[:1] == (b"#",) and not self.around_macro):
            return self.scope, after._read_directive(self.directive + tokens, goes_on)
        code, scope = self.code, None
        if not code.statement and tokens and _MACRO_LINE.fullmatch(b"".join(tokens)):
            tokens += (b";",) * (_closer(code.frames) != b")")
        # A line that begins a branch or a body is in it.
        start = b":" if tokens[:1] and tokens[0] in _LABELS else b"".join(tokens[:1])
        for token in tokens:
            code = _read_token(code, token)
            if scope is None and token == start and start in (b":", b"{", b"else"):
                scope = self._replace(code=code).scope
        if self.around_macro and not goes_on:
            code, after = self.around_macro, after._replace(around_macro=None)
        return self.scope if scope is None else scope, after._replace(code=code)

    @property
    def _is_at_rest(self) -> bool:
        """Whether a plain statement would leave everything as it is."""
        is_open = self.closer or self.directive or self.around_macro or any(self.code[1:])
        return not is_open and _closer(self.code.frames) in (b"}", b":")

    def _read_directive(self, tokens: Tokens, goes_on: bool) -> CScanner:
        name, rest = b"".join(tokens[1:2]), tokens[2:]
        if name == b"define" and goes_on:
            macro = _Frame(Block.of(BlockKind.NAMED, rest[:1]), b"}")
            return self._replace(code=_Code((*self.code.frames, macro)), around_macro=self.code, directive=())
        if goes_on:
            return self._replace(directive=tokens)
        done = self._replace(directive=())
        if name == b"pragma" and rest[:1] in _LOOP_PRAGMAS and b"barrier" not in rest:
            return done._replace(code=self.code._replace(statement=(b"#",)))
        if name.startswith(b"if"):
            return done._replace(branches=(*self.branches, _Branch((_condition(name, rest),), self.code)))
        if not self.branches or not name.startswith((b"el", b"endif")):
            return done
        *outer, (conditions, start, last_end) = self.branches
        end = _joined(last_end, self.code) if last_end else self.code
        if name == b"endif":
            return done._replace(code=end, branches=(*outer,))
        conditions = next_branch(conditions, _condition(name, rest) if rest else None)
        return done._replace(code=start, branches=(*outer, _Branch(conditions, start, end)))


def _joined(first: _Code, second: _Code) -> _Code:
    """Where two branches each open a block in their own way, the lines below are under both conditions."""
    a, b = (it.frames[-1] if it.frames else None for it in (first, second))
    if not (a and b) or len(first.frames) != len(second.frames) or a.block == b.block:
        return second
    both = b._replace(block=b.block._replace(text=a.block.text + b" or " + b.block.text))
    return second._replace(frames=(*second.frames[:-1], both))


def _tokens(line: bytes, closer: bytes) -> tuple[Tokens, bytes]:
    """A line's tokens less its comments, and what ends the comment or raw string that it leaves open."""
    if closer:
        _, found, line = line.partition(closer)
        if not found:
            return (), closer
    tokens, closer = [], b""
    for match in _TOKEN.finditer(line):
        token = match[0]
        if token[:2] == b"/*":
            closer = b"" if token[2:].endswith(b"*/") else b"*/"
        elif token[:2] != b"//":
            tokens.append(token)
            if match[1] is not None and not token.endswith(end := b')%s"' % match[1]):
                closer = end
    return (*tokens,), closer


def _condition(directive: bytes, tokens: Tokens) -> Block:
    prefix = b"!defined " if directive.endswith(b"ndef") else b"defined " if b"def" in directive else b""
    text = prefix + Block.of(BlockKind.DIRECTIVE_IF, tokens).text
    return Block(BlockKind.DIRECTIVE_IF, re.sub(rb"\bdefined (\w+)", rb"defined(\1)", text))


def _closer(frames: tuple[_Frame, ...]) -> bytes:
    return frames[-1].closer if frames else b"}"


def _read_token(code: _Code, token: bytes) -> _Code:
    frames, statement = code.frames, code.statement
    closer = _closer(frames)
    if len(statement) > _LONGEST:
        statement = (statement[0], b"%x" % crc32(b" ".join(statement)), statement[-1])
    if token == b"(":
        frame = _Frame(Block.of(BlockKind.PARENTHESES, statement[-1:]), b")", statement)
        return _Code((*frames, frame))
    if token == b"{":
        if closer == b";" and not statement:
            return _Code((*frames[:-1], frames[-1]._replace(closer=b"}")))
        if statement == (b"extern", b'"C"'):
            return _Code(frames)  # it is often under `#ifdef __cplusplus`, and changes no line's meaning
        return _Code((*frames, _Frame(_block(statement), b"}", statement)))
    if token == b"}":
        return _close_braces(frames)
    if closer == b")":
        return _close_parentheses(frames, statement) if token == b")" else _Code(frames, (*statement, token))
    if token == b";" or (token == b"," and closer == b"}" and _is_list(frames)):
        return _end_statement(frames)
    if token == b"else":
        if not code.last_if:
            return _Code((*frames, _Frame(Block(BlockKind.STRAY_ELSE), b";")))
        *outer, partner = code.last_if
        return _Code((*outer, _Frame(Block(BlockKind.ELSE, partner.block.text), b";")))
    if token == b"do":
        return _Code((*frames, _Frame(Block(BlockKind.LOOP, b"do"), b";")))
    if token == b":" and statement and statement[0] in _LABELS:
        while _closer(frames) == b":" and not code.is_after_label:
            frames = frames[:-1]
        return _Code((*frames, _Frame(Block.of(BlockKind.LABEL, statement), b":")), is_after_label=True)
    if token == b":" and len(statement) == 1:  # `public:`, or the target of a `goto`
        return _Code(frames)
    if token in _CONTROL or token == b"case":  # whatever went before was a macro
        statement = ()
    is_label = (statement or (token,))[0] in _LABELS
    return _Code(frames, (*statement, token), is_after_label=code.is_after_label and is_label)


def _close_parentheses(frames: tuple[_Frame, ...], inside: Tokens) -> _Code:
    outer, before = frames[:-1], frames[-1].before
    if before[:1] and before[0] in _CONTROL and before[1:] in ((), (b"constexpr",)):
        return _Code((*outer, _Frame(Block.of(_CONTROL[before[0]], inside), b";")))
    return _Code(outer, (*before, b"(", *inside, b")"))


def _close_braces(frames: tuple[_Frame, ...]) -> _Code:
    while _closer(frames) != b"}":
        frames = frames[:-1]
    if not frames:
        return _Code()
    outer, last = frames[:-1], frames[-1]
    if last.block.kind not in (BlockKind.NAMED, BlockKind.ENTRY, BlockKind.BRACES):
        return _end_statement((*outer, last._replace(closer=b";")))
    return _Code(outer, (*last.before, b"{}")) if _closer(outer) in (b")", b";") else _Code(outer)


def _end_statement(frames: tuple[_Frame, ...]) -> _Code:
    last_if: tuple[_Frame, ...] = ()
    while _closer(frames) == b";":
        if not last_if and frames[-1].block.kind is BlockKind.IF:
            last_if = frames
        frames = frames[:-1]
    return _Code(frames, last_if=last_if)


def _is_list(frames: tuple[_Frame, ...]) -> bool:
    """Whether the innermost braces hold an enumeration or initial values."""
    for frame in reversed(frames):
        if frame.before or frame.block.kind is not BlockKind.BRACES:
            return frame.before[-1:] in ((b"=",), (b"return",)) or b"enum" in frame.before[:2]
    return False


def _block(header: Tokens) -> Block:
    if header[:1] in ((b"[",), (b".",)) and b"=" in header:
        return Block.of(BlockKind.ENTRY, header[: header.index(b"=")])
    if header and header[0] in _CONTROL:  # WGSL needs no parentheses
        return Block.of(_CONTROL[header[0]], header[1:])
    if not (name := _name(header)):
        return Block(BlockKind.BRACES)
    # Each specialization of a template is a function of its own.
    arguments = (it[2] for it in _TEMPLATE.finditer(b" ".join(header)) if it[1] == name)
    return Block(BlockKind.NAMED, name + next(arguments, b"").replace(b" ", b""))


def _name(header: Tokens) -> bytes:
    """What the tokens before a brace call the function, type or table that it opens."""
    words, parentheses, angles = [], 0, 0
    for token, following in zip(header, (*header[1:], b""), strict=False):
        parentheses += (token in (b"(", b"[")) - (token in (b")", b"]"))
        angles += 0 if parentheses else (token == b"<") - (token == b">")
        if parentheses or angles > 0:
            continue
        if token in (b"=", b":"):
            break
        if not _NOT_A_NAME.fullmatch(token):
            words.append(token)
            if following == b"(":
                break
    return b"".join(words[-1:])
