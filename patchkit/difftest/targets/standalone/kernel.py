"""The kernels that a case names, and what compiling one gives."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from patchkit.core.errors import BadInput
from patchkit.core.files import path_error
from patchkit.core.messages import did_you_mean
from patchkit.difftest.cases import Case
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.tools import digest


@dataclass(frozen=True)
class Kernel:
    """Its paths are relative in the tree under test, and absolute beside the case."""

    source: str
    entry: str
    flags: tuple[str, ...] = ()
    include: tuple[str, ...] = ()  # the folders of its -I flags
    files: tuple[str, ...] = ()  # of the tree, which it reads though no #include spells them out
    device: str = ""

    @property
    def key(self) -> str:
        """Its file's name in a build."""
        return digest(self)


@dataclass(frozen=True)
class KernelParameter:
    """What a kernel takes at one position."""

    kind: str  # CUDA: integer (a pointer is one), float, bytes; WGSL: uniform, read-only-storage, storage
    size: int = 0
    group: int = 0
    binding: int = 0


@dataclass(frozen=True)
class Compiled:
    code: bytes  # a cubin, a fat binary for the emulator, or WGSL that was found valid
    symbol: str
    parameters: tuple[KernelParameter, ...]


@dataclass(frozen=True)
class Unusable:
    """A kernel that cannot be launched, and what that makes of a run."""

    outcome: RunOutcome
    detail: str


def kernels_of(case: Case) -> list[Kernel]:
    """One for each entry point, with the case's parameters filled in."""
    options = case.options
    if not options.source or not options.entry:
        hint = 'name both, as in @case(source="./scale.cu", entry="scale")'
        raise BadInput(f"{case.name} needs a source file and an entry point", case.place, hint)
    if case.is_of_tree and (fault := path_error(options.source)):
        hint = "a file beside the case starts with ./"
        raise BadInput(f"the source {options.source!r} {fault}", case.place, hint)
    top = "" if case.is_of_tree else Path(case.place.file).parent.as_posix()

    def placed(path: str) -> str:
        return posixpath.normpath(posixpath.join(top, path))

    flags = [_filled(flag, case) for flag in options.flags]
    include = tuple(placed(flag[2:]) for flag in flags if flag.startswith("-I"))
    others = tuple(flag for flag in flags if not flag.startswith("-I"))
    return [
        Kernel(placed(options.source), _filled(entry, case), others, include, options.files, options.device)
        for entry in options.entry
    ]


def _filled(text: str, case: Case) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in case.labels:
            message = f"{text!r} names {found[0]}, which is no parameter of {case.name}"
            raise BadInput(message, case.place, did_you_mean(found[1], case.labels))
        return case.labels[found[1]]

    return re.sub(r"\{([A-Za-z_]\w*)\}", value, text)
