"""The definition, the block and the statement that each line of a C-like file is in. Lines count from 1."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.core.files import split_lines
from patchkit.core.scopes.blocks import BlockKind, Scope
from patchkit.core.scopes.c_like import CScanner
from patchkit.core.scopes.outline import Outline
from patchkit.difftest.building.source_index import NAME, NOT_CODE

MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\\\r?\n|[^\n])*", re.MULTILINE)
_WRAPPER = re.compile(r'^ *(?:(?:namespace|extern "")[^{;\n]*\{|(?:public|private|protected):)', re.MULTILINE)
# ggml ends a definition under its start.
_DEFINITION = re.compile(
    r"^( *)([A-Za-z_][^;{}]*)(?:;|\{(?:[^\n]*\}|(.*?)^\1\})[ \t]*(\w*)[ ;\r]*$)", re.MULTILINE | re.DOTALL
)
_DECLARED = re.compile(
    r"(\w+)\s*(?:\[[^=]*\]\s*)?=|\b(?:struct|class|enum|union)\s+(\w+)[^()]*$"
    r"|^(?![^(]*\b(?:struct|class|enum|union)\s+\w)[^(=]*\b(\w+)\s*(?:\[.*\]\s*)?$"
)
_ATTRIBUTE = re.compile(r"template\s*<[^>]*>|\b(?:alignas|__align__|layout) ?\((?:[^()]|\([^()]*\))*\)")
_DIAGNOSTIC = re.compile(
    r"\b(?:GGML_ABORT|throw)\b[^;]*;(?:[\s}]*break;)?|\b(?:NO_DEVICE_CODE|(?:std::)?cerr)\b[^;]*;"
    r"|\b(?:\w*(?:ASSERT|UNREACHABLE|UNUSED|LOG_|PRINT)\w*|\w*assert|abort|f?printf|__trap) *\([^;]*;"
)
_FILLING = re.compile(r"(?:case [^;]*?:|default *:|else|[{};\s])*")
_ENUMERATOR = re.compile(r"(?:^|\{)\s*(\w+)\s*(?:[=,}]|$)")
LABEL = re.compile(r"\b(?:case\b(?:::|[^:;\n])+|default *):(?!:)")
_LEFT = re.compile(r"(?:\{|\b(?:break|continue|return)\b[^;]*;[\s}]*)\s*$")
_INITIALIZED = re.compile(
    r"GGML_TABLE_BEGIN.*?GGML_TABLE_END"
    r"|^([^;{}=\n]*(?:\]\s*=|=(?=\s*\{[^}])|std::[^;(){}\n]*> *\w+ *(?=\{)))([^;]*);",
    re.MULTILINE | re.DOTALL,
)
# Not a constant such as GGML_TYPE_F16, nor a constructor such as vec2( or float[](.
_VARIABLE = re.compile(r"(?<![\w.])(?![A-Z0-9]+_[A-Z0-9_]+\b)[A-Za-z_]\w*\b(?!(?:\[\w*\] *)?\()")
_WITHIN_A_STATEMENT = BlockKind.STATEMENT, BlockKind.PARENTHESES, BlockKind.COMMENT, BlockKind.STRING


class SourceDefinition(NamedTuple):
    name: str = ""  # by which others use it. A function has none, since its own lines are counted
    lines: range = range(0)
    is_function: bool = False
    is_enumerator: bool = False


class Statements:
    def __init__(self, data: bytes) -> None:
        self._text = data.decode("latin-1")
        self._outline = Outline(CScanner(), split_lines(data))
        code = NOT_CODE.sub(lambda found: '""' * bool(found[1]) + "\n" * found[0].count("\n"), self._text)
        self._code = _WRAPPER.sub("", code)
        self.code = ["", *self._code.split("\n"), ""]  # with no comments, directives or strings

    def definition(self, line: int) -> SourceDefinition:
        return self._definitions.get(line, SourceDefinition())

    def statement(self, line: int) -> range:
        def is_end(number: int) -> bool:
            return self.code[number].rstrip().endswith((*";{}:",))

        whole = self.definition(line).lines
        start = next((it + 1 for it in range(line - 1, whole.start - 1, -1) if is_end(it)), whole.start)
        return range(start, next(filter(is_end, range(line, whole.stop)), whole.stop - 1) + 1)

    def scope(self, line: int) -> Scope:
        return self._outline.scope(line - 1)

    def block(self, line: int) -> range:
        """The lines that are under all the conditions that this one is under."""
        blocks = {it for it in self.scope(line) if it.kind not in _WITHIN_A_STATEMENT}
        whole, start, stop = self.definition(line).lines, line, line + 1
        while start - 1 in whole and blocks.issubset(self.scope(start - 1)):
            start -= 1
        while stop in whole and blocks.issubset(self.scope(stop)):
            stop += 1
        return range(start, stop)

    def is_diagnostic(self, line: int) -> bool:
        """Whether its statement, or all of its block, only aborts, asserts or logs."""
        texts = (
            " ".join(self.code[it] for it in lines) for lines in (self.statement(line), self.block(line))
        )
        return any(_DIAGNOSTIC.search(it) and _FILLING.fullmatch(_DIAGNOSTIC.sub("", it)) for it in texts)

    def holds_a_branch(self, line: int) -> bool:
        """As `if (n == 0) return;` does."""
        return bool(re.search(r"\bif *\(.*;", _DIAGNOSTIC.sub("", self.code[line])))

    def only_checks(self, line: int) -> bool:
        """Whether all that its condition leads to is an abort, an assertion or a log message."""
        lines = self.statement(line)
        has_block = self.code[lines[-1]].rstrip().endswith("{") or self.code[lines.stop].strip() == "{"
        text = " ".join(self.code[lines.start : self.block(lines.stop).stop if has_block else lines.stop])
        return bool(_DIAGNOSTIC.search(text)) and ";" not in _DIAGNOSTIC.sub("", text)

    def labels(self, line: int) -> list[str]:
        return LABEL.findall(self.code[line])

    def falls_into(self, line: int) -> bool:
        """Whether the code of a label on this line can be reached through another label."""
        before = " ".join(self.code[self.definition(line).lines.start : line])
        return len(self.labels(line)) > 1 or not _LEFT.search(before)

    @cached_property
    def table_lines(self) -> set[int]:
        """Those that give the values of an array or a structure, unless a function computes them."""

        def is_table(found: re.Match[str]) -> bool:
            if not (found[1] and self.definition(_lines(found).start).is_function):
                return True
            words = set(found[1].split())
            return bool(words & {"static", "constexpr"}) or (
                "const" in words and not _VARIABLE.search(found[2])
            )

        return {line for it in _INITIALIZED.finditer(self._code) if is_table(it) for line in _lines(it)}

    def default_of(self, line: int) -> str:
        """The function, if this line gives one of its arguments a default."""
        lines = self.definition(line).lines
        head = _ATTRIBUTE.sub("", " ".join(self.code[lines.start : lines.stop]).partition("{")[0])
        is_in_head = "{" not in "".join(self.code[lines.start : line])
        found = NAME.search(head) if is_in_head and "=" in self.code[line].partition("{")[0] else None
        return found[1] if found and "=" not in head[: found.start()] and "operator" not in head else ""

    @cached_property
    def _definitions(self) -> dict[int, SourceDefinition]:
        macros = (SourceDefinition(it[1], _lines(it)) for it in MACRO.finditer(self._text))
        return {line: it for it in (*self._defined(0, len(self._code)), *macros) for line in it.lines}

    def _defined(self, start: int, end: int) -> Iterator[SourceDefinition]:
        """A type comes before its methods or its enumerators."""
        for found in _DEFINITION.finditer(self._code, start, end):
            head, lines = _ATTRIBUTE.sub("", found[2]), _lines(found)
            declared, function = _DECLARED.search(head), NAME.search(head)
            if declared and "operator" not in head and not (function and function.start() < declared.start()):
                is_only_a_tag = re.fullmatch(r"enum[\w\s]*", head) and "{" in found[0]
                own = "" if is_only_a_tag else declared[declared.lastindex or 0]  # its enumerators count
                yield SourceDefinition(found[4] or own, lines)
                if re.search(r"\benum\b[^=]*$", head):
                    members = ((range(it, it + 1), _ENUMERATOR.search(self.code[it])) for it in lines)
                    yield from (
                        SourceDefinition(name[1], it, is_enumerator=True) for it, name in members if name
                    )
                elif found[3]:
                    yield from (it for it in self._defined(*found.span(3)) if it.is_function)
            elif function and "constexpr" in head:
                yield SourceDefinition(function[1], lines)
            else:
                yield SourceDefinition("", lines, is_function="{" in found[0])


statements = cache(Statements)


def _lines(found: re.Match[str]) -> range:
    first = found.string.count("\n", 0, found.start()) + 1
    return range(first, first + found[0].count("\n") + 1)
