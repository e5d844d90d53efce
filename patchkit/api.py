"""The Python API: the operations, as methods of a project."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from patchkit.core.errors import BadInput, CannotRun, Finding, Problem  # noqa: F401 (the package offers these)
from patchkit.core.errors import PatchkitError as Error
from patchkit.core.urls import without_logins
from patchkit.ops.apply import apply
from patchkit.ops.assign import assign
from patchkit.ops.backport import backport
from patchkit.ops.bisect import bisect
from patchkit.ops.bump import bump
from patchkit.ops.cache import cache
from patchkit.ops.capture import capture
from patchkit.ops.check import check
from patchkit.ops.cmake import cmake
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context
from patchkit.ops.common.reporter import CallbackReporter, Progress
from patchkit.ops.common.result import Failure, Result
from patchkit.ops.common.system_errors import system_errors
from patchkit.ops.diff import diff
from patchkit.ops.drop import drop
from patchkit.ops.emulate import EmulateResult
from patchkit.ops.emulate import emulate as emulate_command
from patchkit.ops.export import export
from patchkit.ops.import_ import import_
from patchkit.ops.incoming import incoming
from patchkit.ops.init import InitResult
from patchkit.ops.init import init as init_registry
from patchkit.ops.mv import mv
from patchkit.ops.report import report
from patchkit.ops.resolve import resolve
from patchkit.ops.revert import revert
from patchkit.ops.split import split
from patchkit.ops.squash import squash
from patchkit.ops.status import status
from patchkit.ops.sweep import sweep
from patchkit.ops.trace import trace
from patchkit.ops.vendor import vendor
from patchkit.ops.verify import verify
from patchkit.registry.load import find_registry, load_registry

_Options = ParamSpec("_Options")
_R = TypeVar("_R", bound=Result)
_Callback = Callable[[Progress], object]


def _call(
    operation: Callable[[Context], _R], registry: str | None, progress: _Callback | None
) -> _R | Failure:
    reporter = CallbackReporter(progress)
    result: _R | Failure
    try:
        with system_errors():
            result = operation(Context(registry, reporter))
    except Finding as finding:
        result = Failure(problems=finding.problems)
    except Error as error:
        error.problems, error.args = _without_logins(error.problems), (without_logins(str(error)),)
        raise
    return replace(
        result, problems=_without_logins(result.problems), warnings=_without_logins(reporter.warnings)
    )


def _without_logins(problems: list[Problem]) -> list[Problem]:
    return [
        replace(
            it,
            message=without_logins(it.message),
            hint=without_logins(it.hint),
            detail=without_logins(it.detail),
        )
        for it in problems
    ]


def _method(
    operation: Callable[Concatenate[Context, _Options], _R],
) -> Callable[Concatenate[Project, _Options], _R | Failure]:
    @wraps(operation)
    def method(project: Project, /, *args: _Options.args, **options: _Options.kwargs) -> _R | Failure:
        return _call(lambda it: operation(it, *args, **options), project._name(), project.progress)

    return method


class Project:
    """A registry with its upstream and its tree. Every call reads them afresh."""

    def __init__(self, registry: StrPath | None = None, *, progress: _Callback | None = None) -> None:
        self._named = _named(registry)
        with system_errors():
            self.folder = load_registry(find_registry(self._named)).folder.absolute()
        self.progress = progress

    def __repr__(self) -> str:
        return f"patchkit.open({str(self.folder)!r})"

    def _name(self) -> str | None:
        """Messages name the registry as the caller did, for as long as that leads to it."""
        try:
            return self._named if find_registry(self._named).absolute() == self.folder else str(self.folder)
        except (BadInput, OSError):
            return str(self.folder)

    vendor = _method(vendor)
    apply = _method(apply)
    revert = _method(revert)
    status = _method(status)
    diff = _method(diff)
    check = _method(check)
    split = _method(split)
    capture = _method(capture)
    assign = _method(assign)
    mv = _method(mv)
    drop = _method(drop)
    squash = _method(squash)
    import_ = _method(import_)
    export = _method(export)
    incoming = _method(incoming)
    backport = _method(backport)
    bump = _method(bump)
    resolve = _method(resolve)
    verify = _method(verify)
    sweep = _method(sweep)
    trace = _method(trace)
    bisect = _method(bisect)
    report = _method(report)
    cmake = _method(cmake)
    cache = _method(cache)


def open(registry: StrPath | None = None, *, progress: _Callback | None = None) -> Project:
    """The project of a registry. The default is $PATCHKIT_REGISTRY, or else the only one under patches/."""
    return Project(registry, progress=progress)


def init(
    registry: StrPath | None = None,
    *,
    tree: StrPath,
    source: StrPath | None = None,
    subdir: StrPath = "",
    empty: bool = False,
    progress: _Callback | None = None,
) -> InitResult | Failure:
    """Start a registry, which `open` then takes."""
    return _call(
        lambda it: init_registry(it, tree=tree, source=source, subdir=subdir, empty=empty),
        _named(registry),
        progress,
    )


def emulate(
    command: Sequence[str],
    *,
    device: str = "",
    allow_unchecked: bool = False,
    progress: _Callback | None = None,
) -> EmulateResult | Failure:
    """Run a command in which nvcc builds for the emulator, and CUDA programs run on it."""
    return _call(
        lambda it: emulate_command(it, command, device=device, allow_unchecked=allow_unchecked),
        None,
        progress,
    )


def _named(registry: StrPath | None) -> str | None:
    return os.environ.get("PATCHKIT_REGISTRY") if registry is None else os.fspath(registry)
