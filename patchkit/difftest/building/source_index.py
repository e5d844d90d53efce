"""Which file includes which, and defines what, read from the text before anything is compiled.

It only has to guess well: the linker finds what a guess leaves out.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from patchkit.core.files import File
from patchkit.core.scopes.comments import COMMENT, LITERAL
from patchkit.difftest.building.includes import include_closure, includes_among
from patchkit.difftest.building.symbols import function_name, template_arguments

_RENAMING = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(\w+)[ \t\r]*$", re.MULTILINE)
NOT_CODE = re.compile((rb"(?m)(%s)|%s|^[ \t]*#(?:\\\r?\n|.)*" % (LITERAL, COMMENT)).decode())  # or a literal
_HEAD = re.compile(r"^[A-Za-z_][^;{}]*\{", re.MULTILINE)  # ggml starts each definition at the margin
# Not a macro, an attribute such as __launch_bounds__, or the type of a template's `float (*op)(float)`.
NAME = re.compile(r"\b(?!__|[A-Z_0-9]+\b)(\w+)\s*\((?!\s*\*)")
WORD = re.compile(r"\w+")
# `case GGML_OP_ADD: ... break;`, or a table's row {"GGML_OP_ADD", ...}. Labels may stack, so it looks ahead.
BRANCH = re.compile(r'(?:case\s+|")GGML_(?:[A-Z]+_)?OP_(\w+)(?=(.*?(?:break;|return[^;]*;|\},)))', re.DOTALL)
_ENUMERATOR = re.compile(r"\b([A-Z][A-Z_0-9]+)\s*=\s*(\d+)\s*[,}]")
_INSTANCE = re.compile(r"(?m)^(?:[A-Z_0-9]+\(|template [^<;]*<)([^()<>;]*)")  # by a macro, or plainly


class Passage(NamedTuple):
    """A definition, or an op's branch."""

    name: str
    start: int
    end: int
    body: str

    def meets(self, start: int, end: int) -> bool:
        """Whether it holds some of this text, or the place where that is empty."""
        return self.start <= max(start, end - 1) and start < self.end


@cache
def code_of(data: bytes) -> str:
    """With no comments or directives, and all else at its offset."""
    return NOT_CODE.sub(lambda found: found[1] or re.sub(".", " ", found[0]), data.decode("latin-1"))


def definitions(code: str) -> Iterator[Passage]:
    """Each goes by all that stands before its body, and ends where the next one starts."""
    heads = [*_HEAD.finditer(code)]
    for head, end in zip(heads, [*(it.start() for it in heads[1:]), len(code)], strict=False):
        yield Passage(head[0], head.start(), end, code[head.end() - 1 : end])


class SourceIndex:
    def __init__(self, files: Mapping[str, File], sources: Collection[str]) -> None:
        """`sources` are the files that get compiled, as paths among `files`."""
        self._files, self.sources = files, sorted(path for path in sources if path in files)
        includes_of = includes_among(files)
        self._reads = {source: include_closure([source], includes_of) for source in self.sources}
        self._read_by_any = sorted(set().union(*self._reads.values()))
        self._definers: dict[str, set[str]] = defaultdict(set)
        for path in self._read_by_any:
            for head in _HEAD.findall(self._code(path)):
                if (name := NAME.search(head)) and "static" not in head[: name.start()].split():
                    self._definers[name[1]].add(path)
        for path in self._read_by_any:
            for old, new in _RENAMING.findall(files[path].data.decode("latin-1")):
                self._definers[new] |= self._definers[old]

    def sources_including(self, paths: Collection[str]) -> set[str]:
        """The sources that are among these files, or include one, whatever the preprocessor decides."""
        return {source for source, read in self._reads.items() if not read.isdisjoint(paths)}

    def sources_defining(self, function: str) -> set[str]:
        return {path for path in self._definers.get(function, ()) if path in self._reads}

    def sources_instantiating(self, function: str) -> set[str]:
        """The sources that may hold instances of a template that a header defines."""
        return self.sources_including(self._definers.get(function, set()) - self._reads.keys())

    def candidates(self, name: str) -> list[str]:
        """The sources that may hold the function of this whole name, the likeliest first."""
        function, wanted = function_name(name), template_arguments(name)

        def likeness(source: str) -> int:
            """The length of the longest instance whose arguments all come among those wanted, in order."""
            instances = (
                [self._numbers.get(it, it) for it in WORD.findall(text)]
                for text in _INSTANCE.findall(self._code(source))
            )
            return max((len(words) for words in instances if _is_subsequence(words, wanted)), default=0)

        instantiating = sorted(self.sources_instantiating(function))
        return [*sorted(self.sources_defining(function)), *sorted(instantiating, key=likeness, reverse=True)]

    @cached_property
    def _numbers(self) -> dict[str, str]:
        """A symbol has an enumerator's number, where a source has its name."""
        return dict(pair for path in self._read_by_any for pair in _ENUMERATOR.findall(self._code(path)))

    def files_mentioning(self, name: str) -> set[str]:
        """The sources and headers that have this name anywhere in their code."""
        word = re.compile(rf"\b{name}\b")
        return {path for path in self._read_by_any if word.search(self._code(path))}

    def dispatcher(self) -> str | None:
        """The source that hands the most ops to functions of other sources."""

        def handed_over(source: str) -> int:
            words = {word for _, body in BRANCH.findall(self._code(source)) for word in WORD.findall(body)}
            return sum(bool(self.sources_defining(word) - {source}) for word in words)

        return max(self.sources, key=handed_over, default=None)

    def named_for(self, ops: Collection[str], source: str) -> set[str]:
        """Every name in this source's branches for these ops, and in its own functions that those call."""
        code, bodies = self._code(source), defaultdict[str, list[str]](list)
        for it in definitions(code):
            if found := NAME.search(it.name):
                bodies[found[1]] += WORD.findall(it.body)
        named = (word for op, body in BRANCH.findall(code) if op in ops for word in WORD.findall(body))
        return include_closure(named, bodies.__getitem__)

    def _code(self, path: str) -> str:
        return code_of(self._files[path].data)


def _is_subsequence(part: list[str], whole: list[str]) -> bool:
    rest = iter(whole)
    return all(word in rest for word in part)
