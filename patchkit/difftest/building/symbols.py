"""What objects leave undefined, and stubs that stand for it and say so when they are called."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from patchkit.difftest.building.store import Store
from patchkit.difftest.tools import BuildFailed, digest, run

_SIGN = "patchkit: outside the slice: "
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([\w.$]+)")  # as GNU ld, and lld, put it
_STUBS = f"""\
#include <stdio.h>
#include <stdlib.h>
[[maybe_unused]] static void outside(const char * name) {{
    fprintf(stderr, "\\n{_SIGN}%s\\n", name);
    abort();
}}
"""


def undefined(stored: Path, store: Store) -> dict[str, str]:
    """Each symbol that an object needs, with its name as a person would write it."""

    def listed(*flags: str) -> list[str]:
        lines = run(["nm", "-up", *flags, str(stored)], "list symbols").splitlines()
        return [line.split(None, 1)[1] for line in lines]

    return dict(
        store.memo(digest("undefined", stored.name), lambda: [*zip(listed(), listed("-C"), strict=True)])
    )


def external(stored: Path, store: Store) -> set[str]:
    """Each symbol that an object defines for others or needs of them, with its kind."""
    lines = store.memo(
        digest("external", stored.name), lambda: run(["nm", "-gP", str(stored)], "list symbols").splitlines()
    )
    return {" ".join(line.split()[:2]) for line in lines}


def interface(library: Path, store: Store) -> list[str]:
    """All that the link of another shared library learns of a stored one. No address or size is among it."""

    def read() -> list[str]:
        with suppress(BuildFailed, OSError):  # it is no ELF file, or the machine has no such tool
            listing = run(["readelf", "-dW", "--dyn-syms", str(library)], "list symbols", env={"LC_ALL": "C"})
            return sorted(re.findall(r"(?m)(?:^ *\d+: \w+ +\w+ |\((?:SONAME|NEEDED)\))(.*)", listing))
        return []

    return store.memo(digest("interface", library.name), read) or [library.name]


def unresolved(linker_output: str) -> list[str]:
    return sorted(set(_UNDEFINED.findall(linker_output)))


def function_name(name: str) -> str:
    """`run` of `void ns::run<1, (type)2>(int)`."""
    while (shorter := re.sub(r"<[^<>]*>|\[abi:\w+\]", "", name)) != name:
        name = shorter
    return re.findall(r"\w+", f"_ {name.partition('(')[0]}")[-1]  # type: ignore[no-any-return]


def template_arguments(name: str) -> list[str]:
    """`1` and `2` of `void ns::run<1, (type)2>(int)`."""
    found = re.search(r"<(.*?)>\(", name)
    return re.findall(r"\w+", re.sub(r"\(\w+\)", "", found[1])) if found else []


def is_data(symbol: str, name: str) -> bool:
    """As far as a name shows it: C's names do not."""
    return symbol.startswith("_Z") and "(" not in name


def stubs_source(names: Mapping[str, str]) -> str:
    return _STUBS + "".join(
        f'void stub{number}() __asm__("{symbol}");\nvoid stub{number}() {{ outside({json.dumps(name)}); }}\n'
        for number, (symbol, name) in enumerate(sorted(names.items()))
    )


def reached_stub(log: str) -> str:
    """The function whose stub ended a run, or "" if none did."""
    return log.partition(_SIGN)[2].partition("\n")[0]
