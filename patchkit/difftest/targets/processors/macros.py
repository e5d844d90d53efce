"""What the macros of a tree may expand to, whichever way each #if goes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from patchkit.difftest.building.includes import include_closure
from patchkit.difftest.building.source_lines import directives

PREDEFINED = rb"\b__(?!has_|cplusplus)"  # a compiler's own macros have reserved names
_TOKEN, _TESTED = re.compile(r"\w+|##"), "#if"


def macro_tokens(texts: Iterable[bytes]) -> dict[str, list[str]]:
    """For each macro, those of all its definitions, and of the #ifs around them."""
    found, conditions = defaultdict[str, set[str]](set), list[list[str]]()
    for _, name, text in (it for data in texts for it in directives(data)):
        tokens = _TOKEN.findall(text.decode("latin-1"))[1:]
        if name in (b"define", b"undef") and tokens:
            found[tokens[0]].update(tokens[1:], *conditions)
        elif name.startswith((b"if", b"el", b"endif")):
            earlier = conditions.pop() if conditions and not name.startswith(b"if") else []
            conditions += [] if name == b"endif" else [earlier + tokens]
            found[_TESTED].update(tokens)
    return {name: sorted(tokens) for name, tokens in found.items()}


class Macros:
    def __init__(self, tokens: Mapping[str, list[str]]) -> None:
        self._tokens = defaultdict(list, tokens)

    @cached_property
    def of_processors(self) -> bytes:
        """A pattern for a compiler's own macros, and those that depend on them, such as GGML_SIMD."""
        tested = (it for it in self._tokens[_TESTED] if not it.startswith("__"))
        own = PREDEFINED.decode() + "(?!GNUC|clang|STDC)"  # those only tell compilers apart
        names = (it for it in tested if re.search(own, " ".join(self._expanded(it))))
        return "|".join((own, *(rf"\b{it}\b" for it in names))).encode("latin-1")

    @cached_property
    def pasting(self) -> re.Pattern[str]:
        """Finds a macro that uses ##, or expands to one that does."""
        names = (it for it in [*self._tokens] if "##" in self._expanded(it))
        return re.compile(rf"\b(?:{'|'.join(names) or '##'})\b")

    def pasted_names(self, text: str) -> re.Pattern[str] | None:
        """Those that ## could make of its tokens, and of the tokens of the macros that it uses."""
        tokens = self._expanded(text)
        return re.compile(f"(?:{'|'.join(sorted(tokens))}){{2,}}") if "##" in tokens else None

    def _expanded(self, text: str) -> set[str]:
        return include_closure(_TOKEN.findall(text), self._tokens.__getitem__)
