"""The `@case` decorator, and the parameter sets that it declares."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypeVar

from patchkit.core.errors import Place
from patchkit.graphs.graph import Graph

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DECLARED = "patchkit_cases"
_RENAME = "give a parameter another name"


@dataclass(frozen=True)
class CaseOptions:
    backends: tuple[str, ...] = ()
    device: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    program: str = ""
    files: tuple[str, ...] = ()
    sanitize: bool = False
    separate: bool = False
    bench: bool = False
    force: bool = False
    timeout: float = 120
    preload: str = ""
    source: str = ""
    entry: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    may_decline: bool = False


_OPTIONS = {item.name for item in fields(CaseOptions)}


@dataclass(frozen=True)
class Case:
    """A test: one parameter set of a case function, some graphs, or a command, which is then its name.

    It holds no code, so it can be sent to another process.
    """

    name: str
    labels: Mapping[str, str]  # each parameter's value, as text
    options: CaseOptions
    place: Place
    index: int  # among the function's parameter sets
    op: str = ""  # the one that it is a test of, if that is known without running it
    graphs: Sequence[Graph] = ()  # which it runs in the place of a function
    listed_at: Place | None = field(default=None, compare=False)  # for messages, where `place` is our own

    @property
    def is_of_tree(self) -> bool:
        """A kernel that lies beside its case has no stock side."""
        return not self.options.source.startswith(("./", "../"))

    @property
    def is_ops_test(self) -> bool:
        """Whether it is the tree's own tests of an op."""
        return bool(self.op and self.options.program)

    @property
    def id(self) -> str:
        settings = ",".join(f"{key}={label}" for key, label in self.labels.items())
        return f"{self.name}[{settings}]" if settings else self.name

    @property
    def title(self) -> str:
        """The id on one line: a command may have several."""
        return re.sub(r"\s*\n\s*", " ", self.id)


def case(
    function: Callable[..., Any] | None = None,
    /,
    *,
    backends: str | Sequence[str] = (),
    device: str = "",
    env: Mapping[str, object] | None = None,
    program: str = "",
    files: str | Sequence[str] = (),
    sanitize: bool = False,
    separate: bool = False,
    bench: bool = False,
    force: bool = False,
    timeout: float = CaseOptions.timeout,
    preload: str = "",
    source: str = "",
    entry: str | Sequence[str] = (),
    flags: str | Sequence[str] = (),
    may_decline: bool = False,
    **parameters: object,
) -> Callable[..., Any]:
    """Declare a case. Each list is an axis of a grid of parameter sets; stack `@case` for more sets.

    backends: where it can run. Elsewhere it is `not run`.
    device:   the device that it needs within a backend, such as OpenVINO's "GPU".
    env:      environment variables for its process.
    program:  a CMake target of the whole tree to build, for `g.execute`.
    files:    files of the tree that it reads, with `g.file`.
    sanitize: run under the backend's sanitizer, if it has one.
    separate: give each tensor an allocation of its own, with no guards.
    bench:    run only under `--bench`.
    force:    judge by running, even where `supports_op` says no.
    timeout:  seconds.
    preload:  a C++ file beside the case, whose functions replace those of any library in its process.
    source:   a standalone .cu or .wgsl file: beside the case if it starts with ./ or ../, else in the tree.
    entry:    the kernels in that file to compile.
    flags:    for its compiler.
    may_decline: a patch may cure its fault by making `supports_op` refuse the graph.
    """
    _check("text", _is_text, device=device, program=program, preload=preload, source=source)
    _check("text, or a list of it", _is_texts, backends=backends, files=files, entry=entry, flags=flags)
    _check(
        "True or False",
        _is_switch,
        sanitize=sanitize,
        separate=separate,
        bench=bench,
        force=force,
        may_decline=may_decline,
    )
    _check("a number of seconds", lambda value: isinstance(value, Real), timeout=timeout)
    _check("a dict", lambda value: isinstance(value, Mapping | None), env=env)
    names = _several(backends or (source and ("wgsl" if source.endswith(".wgsl") else "cupy")))
    variables = {key: str(value) for key, value in (env or {}).items()}
    options = CaseOptions(
        names,
        device,
        variables,
        program,
        _several(files),
        sanitize,
        separate,
        bench,
        force,
        float(timeout),
        preload,
        source,
        _several(entry),
        _several(flags),
        may_decline,
    )
    axes = [value if isinstance(value, list) else [value] for value in parameters.values()]
    if not all(axes):
        raise ValueError("a parameter's list is empty, so the case would never run")
    sets = [(dict(zip(parameters, values, strict=True)), options) for values in itertools.product(*axes)]

    def declare(function: _Function) -> _Function:
        for name in [*inspect.signature(function).parameters][1:]:
            if name in _OPTIONS:
                raise TypeError(
                    f"`{name}` is an option of @case, so it is not passed to {function.__name__}; {_RENAME}"
                )
        setattr(function, _DECLARED, sets + parameter_sets(function))  # decorators apply from the bottom up
        return function

    return declare(function) if function else declare


def _check(takes: str, fits: Callable[[object], bool], **options: object) -> None:
    for name, value in options.items():
        if not fits(value):
            raise TypeError(f"`{name}` is an option of @case and takes {takes}; {_RENAME}")


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_texts(value: object) -> bool:
    return isinstance(value, Collection) and all(map(_is_text, value))


def _is_switch(value: object) -> bool:
    return not isinstance(value, Collection) and value in (True, False, None)


def _several(words: str | Sequence[str]) -> tuple[str, ...]:
    return (words,) if words and isinstance(words, str) else tuple(words)


def parameter_sets(function: object) -> list[tuple[dict[str, object], CaseOptions]]:
    return list(getattr(function, _DECLARED, ()))


def label(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(label, value))
    if isinstance(value, Mapping):
        return "+".join(f"{key}:{label(item)}" for key, item in value.items())
    return str(getattr(value, "__name__", value))
