"""Results go to stdout; progress, notes and errors to stderr."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeVar

from patchkit.core.errors import Finding, PatchkitError, Problem
from patchkit.core.urls import without_logins
from patchkit.ops.common.paths import from_cwd
from patchkit.ops.common.reporter import as_warning
from patchkit.ops.common.result import Failure, Result
from patchkit.ops.common.system_errors import system_errors

DRY_RUN = "Dry run: nothing was written."
as_json = ContextVar("as_json", default=False)
_warnings: list[Problem] = []  # those of the running command, for its JSON
_R = TypeVar("_R", bound=Result)


def show(result: _R, text: Callable[[_R], str]) -> str:
    """Print a result, and return what went to stdout. One that is not ok ends the command."""
    if not result.ok:
        fail(result, text, Finding.exit_status)
    return print_result(result, text)


def lead(text: str) -> None:
    """Print a summary above a result and its problems."""
    if not as_json.get():
        _print(_inert(f"{text}\n"))


def fail(result: _R, text: Callable[[_R], str], status: int) -> NoReturn:
    report(result.problems)
    print_result(result, text)
    sys.exit(status)


def print_result(result: _R, text: Callable[[_R], str] = lambda result: "") -> str:
    if as_json.get():
        return _print(json.dumps(replace(result, warnings=_warnings).to_json(), indent=2))
    words = text(result)
    return words and _print(_inert(words))


class TerminalReporter:
    def note(self, message: str) -> None:
        note(message)

    def warn(self, problems: Iterable[Problem]) -> None:
        warnings = [*map(as_warning, problems)]
        _warnings.extend(warnings)
        report(warnings, "warning")

    def task(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return progress(label, total)

    def shell(self, command: str, folder: Path, env: Mapping[str, str]) -> int:
        import subprocess

        return subprocess.call(command, shell=True, cwd=folder, env=env, stdout=2)


def note(message: str) -> None:
    _print(note_text(message), err=True)


def note_text(message: str) -> str:
    return _inert(without_logins(message))


def _print(text: str, err: bool = False) -> str:
    if text.isascii() and "\x1b" not in text:
        print(text, file=sys.stderr if err else sys.stdout, flush=True)
    else:
        import click

        click.echo(text, err=err)  # it knows terminals' colours and encodings
    return f"{text}\n"


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> str:
    from tabulate import tabulate

    return tabulate(list(rows), headers, tablefmt="plain", disable_numparse=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, one line elsewhere. Call what it yields with each step's size."""
    import click

    is_count = 1 < total < 10_000  # and no number of bytes
    with click.progressbar(
        length=total, label=without_logins(label), show_pos=is_count, file=sys.stderr
    ) as bar:
        yield bar.update


def report(problems: Iterable[Problem], level: str = "error") -> None:
    """Show problems to a person and, under GitHub Actions, as annotations."""
    import textwrap

    import click

    for problem in problems:
        place = problem.place
        where = f"{from_cwd(place.file)}{f':{place.line}' if place.line else ''}: " if place else ""
        label = click.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
        note(f"{where}{label} {problem.message}")
        if problem.detail:
            note(textwrap.indent(problem.detail.rstrip("\n"), "    "))
        if problem.hint:
            note(f"  hint: {problem.hint}")
        if _on_github():
            # The runner reads both streams, and stdout must stay valid JSON.
            click.echo(_annotation(problem, level), err=as_json.get())


@contextmanager
def running_command() -> Iterator[None]:
    """Any text can be printed, and an error ends as a message and an exit status."""
    as_json.set(False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with system_errors():
            yield
    except PatchkitError as error:
        fail(Failure(problems=error.problems), lambda failure: "", error.exit_status)
    finally:
        _warnings.clear()


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS", "false") not in ("", "false")


def _inert(text: str) -> str:
    """Keep users' text from being read as a workflow command: a line that starts with ::, or ##[ anywhere."""
    if not _on_github():
        return text
    lines = text.replace("##[", "## [").splitlines()
    return "\n".join(f"| {line}" if line.lstrip().startswith("::") else line for line in lines)


def _annotation(problem: Problem, level: str) -> str:
    def escape(text: str, special: str) -> str:
        return "".join(f"%{ord(char):02X}" if char in special else char for char in text)

    where = ""
    if problem.place:
        file = os.path.abspath(problem.place.file)
        file = file.removeprefix((os.environ.get("GITHUB_WORKSPACE") or os.getcwd()) + os.sep)
        file = escape(file.replace(os.sep, "/"), "%\r\n:,")
        where = f" file={file},line={problem.place.line or 1}"
    text = "\n".join(filter(None, (problem.message, problem.detail.rstrip("\n"), problem.hint)))
    return f"::{level}{where}::" + escape(without_logins(text), "%\r\n")
