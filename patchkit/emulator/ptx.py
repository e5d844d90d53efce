"""PTX's syntax. A module can be megabytes long, so only the functions that are asked for are parsed."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, field, replace
from functools import cached_property

from patchkit.emulator.errors import Unsupported
from patchkit.emulator.report import Location

CARRY = "%carry"  # the flag that add.cc sets, as a register
_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LINKAGE = r"^(?:\.(?:visible|weak|extern|common)\s+)*"
_FUNCTION = re.compile(
    rf"{_LINKAGE}\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])",
    re.MULTILINE,
)
_VARIABLE = re.compile(
    rf"{_LINKAGE}(\.(?:global|const|shared)\s[^;=]*?({_NAME})[\s\[\]\d]*[;=])", re.MULTILINE
)
_DECLARATION = re.compile(
    r"\s*\.(reg|param|local|shared|global|const)\b((?:\s*\.[\w:]+(?:\s+\d+)?)+)\s*([^=]*)(?:=(.*))?",
    re.DOTALL,
)
_DECLARED = re.compile(rf"({_NAME})\s*(?:<(\d+)>|((?:\[\d*\])*))")
_STATEMENT = re.compile(rf"\s*(?:([{{}}])|\.loc\s([^\n]*)|({_NAME})\s*:|([^;]*);)")
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{_NAME})\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,|\s][^,|]*")
_POSITION = re.compile(r"(?:^|inlined_at)\s*(\d+)\s+(\d+)\s+(\d+)")


@dataclass(eq=False)
class Symbol:
    """A register, a variable or a label."""

    name: str
    space: str  # "reg", "shared", "label", ... A "vector" has a register for each element
    element: int = 0  # bytes
    count: int = 1  # of elements; 0 for dynamic shared memory
    alignment: int = 1
    initial: str = ""
    is_predicate: bool = False
    position: int = 0  # of its declaration in the module

    @property
    def size(self) -> int:
        return self.element * self.count


@dataclass
class Scope:
    parent: Scope | None = None
    symbols: dict[str, Symbol] = field(default_factory=dict)

    def find(self, name: str) -> Symbol | None:
        return self.symbols.get(name) or (self.parent.find(name) if self.parent else None)

    def declare(self, declaration: str, position: int = 0) -> list[Symbol]:
        symbols = _symbols(declaration, position)
        self.symbols.update((symbol.name, symbol) for symbol in symbols)
        return [symbol for symbol in symbols if symbol.space != "vector"]

    def spell_out(self, operand: str) -> str:
        """With each vector register as the list of its elements."""

        def elements(name: re.Match[str]) -> str:
            symbol = self.find(name[0])
            return symbol.initial if symbol and symbol.space == "vector" else name[0]

        return re.sub(r"[\w$%.]+", elements, operand)


@dataclass(frozen=True)
class Statement:
    opcode: str  # with its modifiers
    operands: list[str]  # a vector, an address or a list of arguments is one
    guard: str
    scope: Scope
    location: Location


@dataclass(frozen=True)
class Function:
    results: list[Symbol]
    parameters: list[Symbol]
    directives: dict[str, list[int]]  # such as maxntid
    position: int
    body: list[Statement | Symbol] | None  # a symbol is a label. None where it is only declared


class Module:
    def __init__(self, text: str) -> None:
        self._text = _COMMENT.sub(r"\1", text)
        self._headers = {found[2]: found for found in _FUNCTION.finditer(self._text)}  # definitions come last
        self._functions: dict[str, Function] = {}
        self._variables = Scope()

    def function(self, name: str) -> Function:
        if name not in self._headers:
            raise Unsupported(f"a way to call {name}, which is in another module, as with -rdc=true")
        if name not in self._functions:
            self._functions[name] = self._parse(self._headers[name])
        return self._functions[name]

    def variable(self, name: str) -> Symbol | None:
        if name not in self._variables.symbols and name in self._declarations:
            start = self._declarations[name]
            self._variables.declare(self._text[start : self._text.index(";", start)], start)
        return self._variables.find(name)

    @cached_property
    def _declarations(self) -> dict[str, int]:
        return {found[2]: found.start(1) for found in _VARIABLE.finditer(self._text)}

    @cached_property
    def _files(self) -> dict[str, str]:
        return dict(re.findall(r'\.file\s+(\d+)\s+"([^"\n]*)"', self._text))

    def _parse(self, header: re.Match[str]) -> Function:
        scope = Scope()
        scope.declare(f".reg .b32 {CARRY}")
        results, parameters = (
            [
                symbol
                for text in (header[group] or "").split(",")
                if text.strip()
                for symbol in scope.declare(text)
            ]
            for group in (1, 3)
        )
        directives = {
            name: [*map(int, re.findall(r"\d+", values))]
            for name, values in re.findall(r"\.(\w+)([^.]*)", header[4])
        }
        return Function(
            results,
            parameters,
            directives,
            header.start(),
            self._body(header.end(), scope) if header[5] == "{" else None,
        )

    def _body(self, start: int, scope: Scope) -> list[Statement | Symbol]:
        body: list[Statement | Symbol] = []
        location: Location = ()
        locations: dict[tuple[str, ...], Location] = {}
        for found in _STATEMENT.finditer(self._text, start):
            brace, position, label, text = found.groups()
            if brace == "{":
                scope = Scope(scope)
            elif brace and not scope.parent:
                break
            elif brace and scope.parent:
                scope = scope.parent
            elif position:
                own, *caller = _POSITION.findall(position)
                callers = locations.get(caller[0], (self._frame(caller[0]),)) if caller else ()
                # Line 0 marks code that the compiler merged from several lines.
                locations[own] = (self._frame(own), *callers) if own[1] != "0" else callers or location
                location = locations[own]
            elif label:
                body.append(scope.symbols.setdefault(label, Symbol(label, "label")))
            elif _DECLARATION.match(text):
                scope.declare(text, found.start())
            elif not text.startswith(".pragma") and (parts := _INSTRUCTION.match(text)):
                operands = [scope.spell_out(word.strip()) for word in _OPERAND.findall(parts[3])]
                body.append(Statement(parts[2], operands, parts[1] or "", scope, location))
        return body

    def _frame(self, position: tuple[str, ...]) -> tuple[str, int]:
        return self._files.get(position[0], ""), int(position[1])


def outcomes_of(instruction: str) -> tuple[str, ...]:
    """Names for a comparison that fails, and that holds. The copies in an unrolled loop mostly share them."""
    found = re.match(r"setp\.(\S+)\s.*?(?:, *(-?\d\w*))?$", instruction)
    return tuple(f"{found[1]} {found[2] or ''} {it}" for it in ("false", "true")) if found else ()


def _symbols(declaration: str, position: int) -> list[Symbol]:
    found = _DECLARATION.match(declaration)
    kind = found and re.search(r"\.(?:pred|b?[busf](8|16|32|64)(x2)?)\b", found[2])
    vector = found and re.search(r"\.v([24])", found[2])
    if not found or not kind or (vector and found[1] != "reg"):
        raise Unsupported(f"the declaration {' '.join(declaration.split())[:80]}")
    element = int(kind[1] or 32) // (4 if kind[2] else 8)
    aligned = re.search(r"\.align\s+(\d+)", found[2].partition(".ptr")[0])  # after .ptr, it is the pointee's
    symbols = [
        Symbol(
            f"{name}{number}",
            found[1],
            element,
            math.prod(int(size or 0) for size in re.findall(r"\[(\d*)\]", sizes)),
            int(aligned[1]) if aligned else element,
            found[4] or "",
            not kind[1],
            position,
        )
        for name, numbers, sizes in _DECLARED.findall(found[3])
        for number in (range(int(numbers)) if numbers else [""])
    ]
    for whole in symbols[:] if vector else ():
        parts = [
            replace(whole, name=f"{whole.name}.{axis}") for axis in "xyzw"[: int(vector[1]) if vector else 0]
        ]
        whole.space, whole.initial = "vector", f"{{{', '.join(part.name for part in parts)}}}"
        symbols += parts
    return symbols


def literal(text: str, size: int) -> int:
    """The bits of a number, in an operand of this many bytes."""
    if re.fullmatch(r"[-+]?(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?", text):
        return int(re.sub(r"^([-+]?)0(?=\d)", r"\g<1>0o", text.rstrip("U")), 0) % (1 << 8 * size)
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        raw = bytes.fromhex(text[2:])
        if len(raw) == size:
            return int.from_bytes(raw, "big")
        (value,) = struct.unpack(">f" if len(raw) == 4 else ">d", raw)
    elif re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", text):
        value = float(text)
    else:
        raise Unsupported(f"the operand {text}")
    return int.from_bytes(struct.pack(">d" if size == 8 else ">f", value), "big")
