"""The `@case` decorator, and the parameter sets that it declares."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeVar

from patchkit.core.errors import Place
from patchkit.graphs.graph import Graph

_Function = TypeVar("_Function", bound=Callable[..., Any])
_DECLARED = "patchkit_cases"
_RENAME = "give a parameter another name"
_TAKES = {
    str: "text",
    tuple: "text, or a list of it",
    bool: "True or False",
    float: "seconds",
    dict: "a dict",
}


@dataclass(frozen=True)
class CaseOptions:
    """The keywords of @case that are not passed to the function."""

    backends: tuple[str, ...] = ()  # where it can run. Elsewhere it is `not run`
    device: str = ""  # the one that it needs within a backend, such as OpenVINO's "GPU"
    env: Mapping[str, str] = field(default_factory=dict)  # for its process
    program: str = ""  # a CMake target of the whole tree to build, for `g.execute`
    files: tuple[str, ...] = ()  # of the tree, which it reads with `g.file`
    sanitize: bool = False  # run under the backend's sanitizer, if it has one
    separate: bool = False  # give each tensor an allocation of its own, with no guards
    bench: bool = False  # run only under `--bench`
    force: bool = False  # judge by running, even where `supports_op` says no
    timeout: float = 120.0  # seconds
    preload: str = ""  # a C++ file beside the case, whose functions replace those of any library
    source: str = ""  # a .cu or .wgsl file: beside the case if it starts with ./ or ../, else in the tree
    entry: tuple[str, ...] = ()  # the kernels in that file to compile
    flags: tuple[str, ...] = ()  # for its compiler
    may_decline: bool = False  # a patch may cure its fault by making `supports_op` refuse the graph


_DEFAULTS = vars(CaseOptions())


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
    is_command: bool = False

    @property
    def has_function(self) -> bool:
        """Then --case can name it, and --seed decides its inputs."""
        return not self.op and not self.is_command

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


def case(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Callable[..., Any]:
    """Declare a case. Keywords are the fields of CaseOptions, or else parameters of the function.

    Each list is an axis of a grid of parameter sets; stack `@case` for more sets.
    """
    parameters = {name: value for name, value in keywords.items() if name not in _DEFAULTS}
    options = CaseOptions(**{name: _option(name, it) for name, it in keywords.items() if name in _DEFAULTS})
    if options.source and not options.backends:
        options = replace(options, backends=("wgsl" if options.source.endswith(".wgsl") else "cupy",))
    axes = [value if isinstance(value, list) else [value] for value in parameters.values()]
    if not all(axes):
        raise ValueError("a parameter's list is empty, so the case would never run")
    sets = [(dict(zip(parameters, values, strict=True)), options) for values in itertools.product(*axes)]

    def declare(function: _Function) -> _Function:
        for name in [*inspect.signature(function).parameters][1:]:
            if name in _DEFAULTS:
                raise TypeError(
                    f"`{name}` is an option of @case, so it is not passed to {function.__name__}; {_RENAME}"
                )
        setattr(function, _DECLARED, sets + parameter_sets(function))  # decorators apply from the bottom up
        return function

    return declare(function) if function else declare


def _option(name: str, value: Any) -> Any:
    """As the type of its default."""
    match _DEFAULTS[name], value:
        case str(), str():
            return value
        case tuple(), str():
            return (value,) if value else ()
        case tuple(), Collection() if all(isinstance(it, str) for it in value):
            return tuple(value)
        case bool(), _ if not isinstance(value, Collection) and value in (True, False, None):
            return bool(value)
        case float(), Real():
            return float(value)
        case dict(), Mapping() | None:
            return {key: str(it) for key, it in (value or {}).items()}
    raise TypeError(f"`{name}` is an option of @case and takes {_TAKES[type(_DEFAULTS[name])]}; {_RENAME}")


def parameter_sets(function: object) -> list[tuple[dict[str, object], CaseOptions]]:
    return list(getattr(function, _DECLARED, ()))


def label(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(label, value))
    if isinstance(value, Mapping):
        return "+".join(f"{key}:{label(item)}" for key, item in value.items())
    return str(getattr(value, "__name__", value))


def graph_case(name: str, op: str, *graphs: Graph) -> Case:
    """One that runs these graphs. With none, it says which op a build is for."""
    options = CaseOptions(may_decline=True, timeout=CaseOptions.timeout + len(graphs))
    return Case(name, {}, options, Place(__file__), 0, op, graphs)
