"""The values of a Python script's names, worked out from its syntax tree. Nothing in it is run."""

from __future__ import annotations

import ast
import operator
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string import Formatter
from typing import Any

from patchkit.core.errors import BadInput, Place
from patchkit.formats.limits import MOST_SCRIPT_STEPS, MOST_SCRIPT_TEXT

HINT = (
    "write it with constants, +, % and f-strings, or record the script with `patchkit capture NAME --run CMD`"
)
_STRING_METHODS = (
    *("join", "replace", "strip", "lstrip", "rstrip"),
    *("lower", "upper", "removeprefix", "removesuffix"),
)
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class LocatedTuple(tuple[Any, ...]):
    """A tuple that knows where it was written."""

    place: Place


def type_name(value: object) -> str:
    return "tuple" if isinstance(value, tuple) else type(value).__name__


@dataclass(frozen=True)
class HunkKey:
    """A call `H(path, key)`, or such a pair. The key is a piece of text, or an index."""

    path: Any
    key: Any
    place: Place


@dataclass(frozen=True)
class Unknown:
    """In place of a value that only running the script would give. It is an error once it is used."""

    error: BadInput
    taken_from: tuple[Any, ...] = ()  # the values that it may be a part of


class Evaluator:
    def __init__(self, file: str) -> None:
        self.file = file
        self.names: dict[str, Any] = {}
        self._steps = self._text = 0

    def place(self, node: ast.AST) -> Place:
        return Place(self.file, getattr(node, "lineno", 0))

    def refusal(self, node: ast.AST, message: str = "") -> BadInput:
        message = message or f"cannot work out `{textwrap.shorten(ast.unparse(node), 60)}` without running it"
        return BadInput(message, self.place(node), HINT)

    def value(self, node: ast.expr) -> Any:
        self.spend(node, steps=1)
        try:
            value = self._value(node)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise self.refusal(node, f"{type(error).__name__}: {error}") from None
        if isinstance(value, Unknown):
            raise value.error
        return value

    def spend(self, node: ast.AST, steps: int = 0, text: int = 0) -> None:
        """Call before building a value, so that one past the limits is never built."""
        self._steps += steps
        self._text += text
        if self._steps > MOST_SCRIPT_STEPS:
            raise self.refusal(node, f"the script takes more than the limit of {MOST_SCRIPT_STEPS:,} steps")
        if self._text > MOST_SCRIPT_TEXT:
            raise self.refusal(
                node, f"the script builds more text than the limit of {MOST_SCRIPT_TEXT >> 20} MiB"
            )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                if name not in self.names:
                    raise self.refusal(node, f"{name} is not a constant that is set above this line")
                return self.names[name]
            case ast.Attribute(owner, name) if isinstance(module := self.value(owner), Evaluator):
                return module.names[name]
            case ast.List(items):
                return list(self._items(items))
            case ast.Tuple(items):
                row = LocatedTuple(self._items(items))
                row.place = self.place(node)
                return row
            case ast.Dict():
                return self._dict(node)
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                whole = self._known(node, self.value(owner))
                self.spend(node, text=len(whole))
                return whole[slice(*(part and self.value(part) for part in (lower, upper, step)))]
            case ast.Subscript(owner, index):
                return self._known(node, self.value(owner))[self.scalar(index)]
            case ast.JoinedStr(parts):
                return self._join(node, "", [self.value(part) for part in parts])
            case ast.FormattedValue(inner, conversion, spec):
                value, form = self.scalar(inner), self.value(spec) if spec else ""
                self.spend(node, text=len(str(value)) + sum(map(int, re.findall(r"\d+", form))))
                return format(_CONVERSIONS[conversion](value) if conversion > 0 else value, form)
            case ast.BinOp(left, sign, right):
                return self._binary(node, self.value(left), sign, self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.scalar(operand)
            case ast.Call(ast.Attribute(owner, "format"), arguments, keywords):
                keys: list[ast.expr | None] = [ast.Constant(it.arg) if it.arg else None for it in keywords]
                named = ast.Dict(keys, [it.value for it in keywords])
                return self._format(node, self.value(owner), [*self._items(arguments)], self._dict(named))
            case ast.Call(function, arguments, []):
                return self._call(node, function, arguments)
        raise self.refusal(node)

    def scalar(self, node: ast.expr) -> Any:
        if not isinstance(value := self.value(node), str | int | float):
            raise self.refusal(node, f"expected text or a number, not a {type_name(value).lower()}")
        return value

    def _items(self, nodes: list[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                self.spend(node, steps=len(items := self.value(node.value)))
                yield from items
            else:
                yield self.value(node)

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        table: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            more = {self.scalar(key): self.value(value)} if key else {**self.value(value)}
            self.spend(node, steps=len(more))
            if twice := more.keys() & table.keys():
                message = f"{twice.pop()!r} is a key twice, and Python drops the first one's value"
                raise BadInput(message, self.place(key or value), "join the two")
            table.update(more)
        return table

    def _binary(self, node: ast.expr, left: Any, sign: ast.operator, right: Any) -> Any:
        match left, sign, right:
            case int() | float(), _, int() | float() if type(sign) in _ARITHMETIC:
                self.spend(node, text=len(str(left)) + len(str(right)))
                return _ARITHMETIC[type(sign)](left, right)
            case (str(), ast.Add(), str()) | (bytes(), ast.Add(), bytes()):
                self.spend(node, text=len(left) + len(right))
                return operator.add(left, right)
            case (list(), ast.Add(), list()) | (tuple(), ast.Add(), tuple()):
                self.spend(node, steps=len(left) + len(right))
                return operator.add(left, right)
            case int(), ast.Mult(), str() | bytes() | list() | tuple():
                return self._binary(node, right, sign, left)
            case str() | bytes(), ast.Mult(), int():
                self.spend(node, text=len(left) * max(right, 0))
                return left * right
            case list() | tuple(), ast.Mult(), int():
                self.spend(node, steps=len(left) * max(right, 0))
                return left * right
            case str(), ast.Mod(), _:
                return self._percent(node, left, right)
        raise self.refusal(node)

    def _percent(self, node: ast.expr, form: str, given: Any) -> str:
        values = given.values() if isinstance(given, dict) else given if isinstance(given, tuple) else [given]
        widths = re.findall(r"%(?:%|(?:\(.*?\))?([-#+ *.\d]*))", form)
        if not all(isinstance(value, str | int | float) for value in values) or "*" in "".join(widths):
            raise self.refusal(node)
        lengths = [len(str(value)) for value in values]
        filling = max(lengths, default=0) * len(widths) if isinstance(given, dict) else sum(lengths)
        self.spend(node, text=len(form) + filling + sum(map(int, re.findall(r"\d+", " ".join(widths)))))
        return str(form % given)

    def _format(self, node: ast.expr, form: Any, listed: list[Any], named: dict[str, Any]) -> str:
        """Only plain fields: one such as {0.x} reads an attribute, and a nested one hides its width."""
        values = [*listed, *named.values()]
        if not isinstance(form, str) or not all(isinstance(value, str | int | float) for value in values):
            raise self.refusal(node)
        longest = max((len(ascii(value)) for value in values), default=0)
        for text, name, spec, _ in Formatter().parse(form):
            if re.search(r"\W", name or "") or "{" in (spec or ""):
                raise self.refusal(node)
            self.spend(node, text=len(text) + longest + sum(map(int, re.findall(r"\d+", spec or ""))))
        return form.format(*listed, **named)

    def _known(self, node: ast.expr, whole: Any) -> Any:
        """A part of a list or a dict would lack the mark which says that the script changes it."""
        marks = [whole.get(None)] if isinstance(whole, dict) else whole if isinstance(whole, list) else []
        self.spend(node, text=len(marks))
        for item in marks:
            if isinstance(item, Unknown):
                raise item.error
        return whole

    def _call(self, node: ast.expr, function: ast.expr, arguments: list[ast.expr]) -> Any:
        match function, arguments:
            case ast.Name("H"), [path, key]:
                return HunkKey(self.value(path), self.value(key), self.place(node))
            case ast.Name("dedent") | ast.Attribute(ast.Name("textwrap"), "dedent"), [text]:
                self.spend(node, text=len(value := self.value(text)))
                return textwrap.dedent(value)
            case ast.Attribute(owner, method), _ if method in _STRING_METHODS:
                if isinstance(value := self.value(owner), str):
                    return self._string_method(node, value, method, list(self._items(arguments)))
        raise self.refusal(node)

    def _string_method(self, node: ast.expr, text: str, method: str, arguments: list[Any]) -> Any:
        if method == "join":
            return self._join(node, text, *arguments)
        growth = text.count(arguments[0]) * len(arguments[1]) if method == "replace" else 0
        self.spend(node, text=len(text) + growth)
        return getattr(text, method)(*arguments)

    def _join(self, node: ast.expr, glue: str, parts: list[str]) -> str:
        self.spend(node, steps=len(parts), text=sum(len(part) + len(glue) for part in parts))
        return glue.join(parts)
