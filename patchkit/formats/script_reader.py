"""Following a script's top-level statements. One that cannot be followed makes values unknown."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from patchkit.core.errors import BadInput, Place
from patchkit.formats.limits import MOST_SCRIPT_BYTES, check_size
from patchkit.formats.script_values import HINT, Evaluator, Unknown

_MUTATORS = {
    *("append", "extend", "insert", "remove", "reverse", "sort"),
    *("update", "setdefault", "pop", "popitem", "clear"),
}


class Scripts:
    """Some scripts, by file name, which may import from each other."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources
        self._modules: dict[str, _Module] = {}

    def module(self, file: str) -> _Module:
        if file not in self._modules:
            check_size(len(self._sources[file]), Place(file), MOST_SCRIPT_BYTES)
            self._modules[file] = module = _Module(file, self)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # about the script's escape sequences
                    module.follow(ast.parse(self._sources[file]).body)
            except (SyntaxError, ValueError) as error:
                place = Place(file, getattr(error, "lineno", 0) or 0)
                raise BadInput(f"this is not valid Python: {error.args[0]}", place) from None
            except (RecursionError, MemoryError):
                raise BadInput("an expression is nested too deeply", Place(file), HINT) from None
        return self._modules[file]

    def named(self, dotted: str | None) -> _Module | None:
        stem = (dotted or "").rpartition(".")[2]
        return next((self.module(file) for file in self._sources if PurePath(file).stem == stem), None)


class _Module(Evaluator):
    def __init__(self, file: str, scripts: Scripts) -> None:
        super().__init__(file)
        self._scripts = scripts
        self._functions: dict[str, ast.AST] = {}
        self._imported: set[_Module] = set()

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._follow(statement)
            except BadInput as error:
                self.spend(statement)  # past a limit, stop here
                self._invalidate(statement, error)

    def _follow(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.value(value))
            case ast.AugAssign(target, ast.Add(), value) if isinstance(items := self.value(target), list):
                self._grow(node, items, "extend", self.value(value))
            case ast.AugAssign(target, operator, value) if isinstance(items := self.value(target), list):
                items[:] = self.value(ast.copy_location(ast.BinOp(target, operator, value), node))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self.value(ast.copy_location(ast.BinOp(target, operator, value), node)))
            case ast.Expr(ast.Call(ast.Attribute(owner, "append" | "extend" as method), [value], [])):
                self._grow(node, self.value(owner), method, self.value(value))
            case ast.FunctionDef(name, decorator_list=[]):
                self._functions[name] = node
                self.names.pop(name, None)
            case ast.Import(aliases):
                for alias in aliases:
                    self._import(node, alias, self._scripts.named(alias.name), alias.name)
            case ast.ImportFrom(source, aliases):
                module = self._scripts.named(source)
                for alias in aliases:
                    self.names.update(module.names if module and alias.name == "*" else {})
                    self._import(node, alias, module and module.names.get(alias.name), source or alias.name)
            case ast.If(test, _, []) if ast.unparse(test) == "__name__ == '__main__'":
                pass
            case _:
                raise self.refusal(node)

    def _import(self, node: ast.stmt, alias: ast.alias, value: Any, source: str) -> None:
        message = f"{alias.name} comes from {source}, which was not given"
        if module := self._scripts.named(source):
            self._imported |= {module, *module._imported}
            self._functions = module._functions | self._functions
            if alias.name in module._functions:
                self._functions[alias.asname or alias.name] = module._functions[alias.name]
            message = f"{alias.name} comes from {source}, which does not set it"
        missing = Unknown(BadInput(message, self.place(node), "give the file that sets it too"))
        self.names[alias.asname or alias.name] = missing if value is None else value

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Tuple(parts) if isinstance(value, tuple | list) and len(parts) == len(value):
                for part, item in zip(parts, value, strict=True):
                    self._assign(part, item)
            case ast.Subscript(owner, index) if isinstance(table := self.value(owner), dict):
                key = self.scalar(index)
                if key in table and not (isinstance(value, list) and value[: len(table[key])] == table[key]):
                    raise BadInput(f"{key!r} is set twice, which drops its first value", self.place(target))
                table[key] = value
            case _:
                raise self.refusal(target)

    def _grow(self, node: ast.stmt, items: Any, method: str, value: Any) -> None:
        more = value if method == "extend" else [value]
        if not isinstance(items, list) or not isinstance(more, list | tuple):
            raise self.refusal(node)
        self.spend(node, steps=len(more))
        items.extend(more)

    def _invalidate(self, statement: ast.stmt, error: BadInput) -> None:
        """Mark as unknown whatever the statement, or a function that it calls, may set or change.

        Aliases are not traced: a name that the statement sets may stand for any value that it mentions.
        """
        nodes = list(self._reachable_nodes(statement))
        mentioned = {node.id for node in nodes if isinstance(node, ast.Name)}
        grown = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        new = {node.targets[0] for node in nodes if isinstance(node, ast.Assign) and self._is_new(node.value)}
        aliases = {*_stored({*nodes} - grown - new), *(it.arg for it in nodes if isinstance(it, ast.arg))}
        traceable = {*self.names, *_stored(new)} - aliases - self._functions.keys()
        changed = set(map(_root, _changed_in_place(nodes)))
        changed = changed | set(map(_root, grown)) if changed <= traceable else mentioned
        # A name that is set again no longer stands for what an earlier loop left in it.
        reset = {name for name in _stored({*nodes} - grown) if isinstance(self.names.get(name), Unknown)}
        self._invalidate_values(statement, self._values(changed - reset), Unknown(error))
        stored = {*_stored(ast.walk(statement))}
        stored.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        alias = Unknown(error, tuple(self._values(mentioned)))
        self.names |= {name: alias if name in aliases else Unknown(error) for name in stored}

    def _is_new(self, value: ast.expr) -> bool:
        """Whether this list or dict shares nothing with another value."""
        match value:
            case ast.Call(ast.Name("sorted" | "list"), [ast.Name(name)]):
                return isinstance(self.names.get(name), dict)  # then it holds only keys
            case ast.List([]) | ast.Dict([]):
                return True
        return False

    def _values(self, names: set[str]) -> list[Any]:
        return [module.names.get(name) for module in (self, *self._imported) for name in names]

    def _invalidate_values(self, statement: ast.stmt, values: list[Any], unknown: Unknown) -> None:
        """With all that they hold, since EDITS may share a list with any of them."""
        seen = set()
        while values:
            self.spend(statement, steps=1)
            if id(value := values.pop()) in seen:
                continue
            seen.add(id(value))
            match value:
                case list():
                    values += value
                    value.append(unknown)
                case dict():
                    values += value.values()
                    value[None] = unknown
                case tuple():
                    values += value
                case Unknown():
                    values += value.taken_from
                case Evaluator():
                    values += value.names.values()

    def _reachable_nodes(self, statement: ast.stmt) -> Iterator[ast.AST]:
        waiting: list[ast.AST] = [statement]
        uncalled = dict(self._functions)
        while waiting:
            for node in ast.walk(waiting.pop()):
                self.spend(statement, steps=1)
                yield node
                match node:
                    case ast.Name(name) if name in uncalled:
                        waiting.append(uncalled.pop(name))
                    case ast.Attribute(ast.Name(owner), name) if name in uncalled:
                        if isinstance(self.names.get(owner), Evaluator):
                            waiting.append(uncalled.pop(name))


def _is_load(node: ast.Name | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Load)


def _stored(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (node.id for node in nodes if isinstance(node, ast.Name) and not _is_load(node))


def _changed_in_place(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    for node in nodes:
        match node:
            case ast.Attribute(owner, method) if method in _MUTATORS:
                yield owner
            case ast.Subscript(owner) if not _is_load(node):
                yield owner
            case ast.AugAssign(target, _, ast.List() | ast.ListComp() | ast.Dict()):
                yield target


def _root(node: ast.expr) -> str:
    """For EDITS.get(path)[0]: EDITS."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
