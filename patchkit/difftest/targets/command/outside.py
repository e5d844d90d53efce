"""What a project's build may read outside its tree. A saved build holds only while that stays the same."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from patchkit.difftest.building.includes import include_closure, included_names
from patchkit.difftest.building.workspace import READ_BY_CMAKE
from patchkit.difftest.tools import digest, file_digest

_ALWAYS_READ = "PATH", "CPPFLAGS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "MAKEFLAGS"
_OF_THE_SHELL = {"PWD", "OLDPWD", "SHLVL", "_"}
_SYSTEM = "/usr/include", "/usr/local/include"


def outside_inputs(scripts: Iterable[str], included: Collection[str]) -> str:
    """A digest of the variables that the scripts name, and of the headers in the folders that either name."""
    text = "\n".join(scripts)
    names = {*_ALWAYS_READ, *READ_BY_CMAKE, *re.findall(r"\w+", text)} & os.environ.keys() - _OF_THE_SHELL
    variables = {name: os.environ[name] for name in sorted(names)}
    named = re.findall(r"(?:(?<![\w./$)}])|(?<=-I))/[^\s:;'\"()]+", " ".join((text, *variables.values())))
    folders = [it for it in dict.fromkeys((*named, *_SYSTEM)) if os.path.isdir(it)]

    def found(names: Iterable[str], *beside: str) -> Iterator[str]:
        paths = (
            os.path.normpath(os.path.join(folder, name)) for name in names for folder in (*beside, *folders)
        )
        return filter(os.path.isfile, paths)

    def includes_of(path: str) -> Iterator[str]:
        return found(included_names(Path(path).read_bytes()), os.path.dirname(path))

    headers = sorted(include_closure(found(included), includes_of))
    return digest(variables, [(it, file_digest(it)) for it in headers])
