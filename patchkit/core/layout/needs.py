"""What the tree's sources include or use, and only upstream has. It is read from their text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from posixpath import basename, dirname, join, normpath
from typing import NamedTuple

from patchkit.core.layout.laid_out import LaidOut

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".m", ".mm", ".cu", ".hip")
_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def")
_OTHER = (".s", ".metal", ".cl", ".comp", ".glsl", ".wgsl")
_BUILD = ("CMakeLists.txt", ".cmake", "Makefile", ".mk", "meson.build")

_COMMENT = re.compile(r"(?ms)^[ \t]*/\*.*?\*/")
_DIRECTIVE = re.compile(r"[ \t]*#[ \t]*(\w+)[ \t]*(.*)")
_NAME = re.compile(r'["<]([^">\n]+)[">]')
_INCLUDE = re.compile(r"#[ \t]*(?:include|import)[ \t]*" + _NAME.pattern)
_ONE_MACRO = re.compile(r"(?:defined[ \t(]*)?(\w+)[ \t)]*(?:&&[^|]*|/[/*].*)?\s*$")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)")
_FUNCTION = re.compile(
    r'(?m)^(?=\w)([\w:<>,*&" \t]*[ *&])?([A-Za-z][\w:]*) ?\((?:[^;{}()]|\([^;{}()]*\))*\)(?: const)?\s*\{'
)
_VARIABLE = re.compile(r"(?m)^(?!static|extern|typedef|using)\w[\w:<>*& ]*[ *&](\w+)(?:\[.*\])? *=")
# A variable or a class, whose use is too hard to see. It counts as used where it is declared.
_DECLARED = re.compile(r"\bextern [^(;]*?(\w+)(?:\[.*\])? *;|^\s*(?:class|struct) (\w+) *(?:[:{]|$)")
# A call, or a name such as a table of functions has. One with no underscore is too likely a variable's.
_USE = re.compile(r"(?<![\w.>:])([\w:]+(?=\()|[^\W_]+_\w+(?=[,;) ]))")


class Need(NamedTuple):
    missing: str  # in upstream
    target: str  # the file in the tree that needs it
    line: int
    function: str  # "" for an include
    macros: frozenset[str]  # the line counts only if a build defines all of these
    is_renamed: bool = False  # an include, by a rewrite


def is_source(path: str) -> bool:
    return path.lower().endswith(_COMPILED + _INCLUDED + _OTHER)


def is_header(path: str) -> bool:
    return path.lower().endswith(_INCLUDED)


def names_in(texts: Iterable[bytes]) -> set[str]:
    """What could be a macro's name or a file's."""
    return {name.decode() for text in texts for name in re.findall(rb"\w[\w+-]*(?:\.\w+)*", text)}


class PlacedSources:
    def __init__(self, tree: LaidOut, targets: Iterable[str], ours: Collection[str]) -> None:
        """Only `targets` count as placed. `ours` are the user's own files in the tree."""
        self._tree, self._targets = tree, sorted(targets)
        self._placed = {*map(tree.source_of, self._targets)}
        self._ours = ours
        self._in_tree, self._in_upstream = _by_name([*self._targets, *ours]), _by_name(tree.files)
        self._texts = {it: _code(tree[it].data) for it in self._targets if is_source(it)}
        self._renamed = cache(self._renamed_includes)
        self._defined = {name for text in self._texts.values() for name in _DEFINE.findall(text)}
        builds = (tree[it].data for it in self._targets if it.endswith(_BUILD))
        self.named_by_build = names_in(it.replace(b"-D", b" ") for it in builds)

    def mentions(self, word: str) -> bool:
        return any(word in text and re.search(rf"\b{word}\b", text) for text in self._texts.values())

    def needs(self, libraries: Iterable[str]) -> Iterator[Need]:
        """`libraries` are the files of upstream in which to look for a function that the tree lacks."""
        functions = self._functions_only_in(libraries)
        for target, text in self._texts.items():
            for number, line, macros in self._lines(text):
                if name := _INCLUDE.match(line.lstrip()):
                    if missing := self._missing(target, name[1]):
                        yield Need(missing, target, number, "", macros, name[1] in self._renamed(target))
                elif functions:
                    code = line.partition("//")[0]
                    used = _USE.findall(code) if line[:1].isspace() else []
                    used += [f"@{variable or kind}" for variable, kind in _DECLARED.findall(code)]
                    for it in filter(functions.__contains__, used):
                        yield Need(functions[it], target, number, it.lstrip("@"), macros)

    def _lines(self, text: str) -> Iterator[tuple[int, str, frozenset[str]]]:
        """Each with the macros of the #ifdefs around it, but for the compiler's and the tree's own."""
        stack: list[str] = []
        for number, line in enumerate(text.split("\n"), 1):
            word, rest = found.groups() if (found := _DIRECTIVE.match(line)) else ("", "")
            if word.startswith(("el", "endif")):
                del stack[-1:]
            if word.startswith(("el", "if")):
                macro = found[1] if (found := _ONE_MACRO.match(rest)) and "ndef" not in word else "_"
                stack.append("" if macro[0] in "_123456789" or macro in self._defined else macro)
            if "0" not in stack:
                yield number, line, frozenset(filter(None, stack))

    def _missing(self, target: str, name: str) -> str:
        """The file of upstream that this include means, unless the tree has it under that name."""
        source = self._tree.source_of(target)
        in_tree = _found(self._in_tree, target, name)
        if any(path in self._ours for path in in_tree):
            return ""
        meant = _found(self._in_upstream, source, name) or _found(self._in_upstream, source, f"{name}.in")
        if not in_tree and (before := self._renamed(target).get(name)):  # a rewrite renames no file
            meant = meant or _found(self._in_upstream, source, before)
        return "" if not meant or (in_tree and self._placed.intersection(meant)) else meant[0]

    def _renamed_includes(self, target: str) -> dict[str, str]:
        """Upstream's name for each one that the rewrites change."""
        tree = self._tree
        lines = _INCLUDE.finditer(_code(tree.files[tree.source_of(target)].data))
        pairs = ((it, _INCLUDE.search(self._rewritten(target, it[0]))) for it in lines)
        return {new[1]: old[1] for old, new in pairs if new and new[1] != old[1]}

    def _rewritten(self, target: str, text: str) -> str:
        return _code(self._tree.layout.rewritten(target, text.encode()))

    def _functions_only_in(self, libraries: Iterable[str]) -> dict[str, str]:
        """The file that defines each, by its name in the tree. A variable or a class has @ in front."""
        tree, found = self._tree, dict[str, str]()
        caller = max(self._texts, key=lambda it: len(tree.layout.rewrites_of(it)), default="")
        for path in sorted(it for it in libraries if it.endswith(_COMPILED) and it not in self._placed):
            text = _code(tree.files[path].data)
            names = [name for kind, name in _FUNCTION.findall(text) if "static" not in kind.split()]
            owners = [name.split("::")[-2] for name in names if "::" in name]
            names += [f"@{name}" for name in (*owners, *_VARIABLE.findall(text))]
            if "main" not in names:
                found |= dict.fromkeys(self._rewritten(caller, " ".join(names)).split(), path)
        defined = {name for text in self._texts.values() if found for _, name in _FUNCTION.findall(text)}
        defined |= {f"@{name}" for text in self._texts.values() if found for name in _VARIABLE.findall(text)}
        return {name: found[name] for name in found.keys() - defined - self._defined}


def _code(data: bytes) -> str:
    text = data.decode("utf-8-sig", "replace")
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in sorted(paths):
        found[basename(path)].append(path)
    return found


def _found(by_name: dict[str, list[str]], includer: str, name: str) -> list[str]:
    """The file beside the includer, or else each that some include path would give."""
    paths, beside = by_name.get(basename(name), []), normpath(join(dirname(includer), name))
    return [beside] if beside in paths else [it for it in paths if f"/{it}".endswith(f"/{normpath(name)}")]
