"""Results go to stdout; progress, notes and errors to stderr."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from patchkit.core.errors import BadInput, CannotRun, PatchkitError, Place, Problem
from patchkit.core.urls import without_logins

as_json = ContextVar("as_json", default=False)


def result(data: dict[str, Any], text: str | Callable[[], str]) -> str:
    """Print a command's result once: `data` under --json, else `text`. Returns what it printed."""
    if as_json.get():
        return _print(json.dumps(data, indent=2))
    words = text if isinstance(text, str) else text()
    return words and _print(_inert(words))


def note(message: str) -> str:
    return _print(_inert(without_logins(message)), err=True)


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

    with click.progressbar(length=total, label=without_logins(label), file=sys.stderr) as bar:
        yield bar.update


def problem_json(problem: Problem) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "message": without_logins(problem.message),
        "file": problem.place and near(problem.place.file),
        "line": problem.place and (problem.place.line or None),
        "patches": list(problem.patches),
        "detail": without_logins(problem.detail),
        "hint": without_logins(problem.hint),
    }


def report(problems: Iterable[Problem], level: str = "error") -> None:
    """Show problems to a person and, under GitHub Actions, as annotations."""
    import textwrap

    import click

    for problem in problems:
        place = problem.place
        where = f"{near(place.file)}{f':{place.line}' if place.line else ''}: " if place else ""
        label = click.style(f"{level}:", fg="red" if level == "error" else "yellow", bold=True)
        note(f"{where}{label} {problem.message}")
        if problem.detail:
            note(textwrap.indent(problem.detail.rstrip("\n"), "    "))
        if problem.hint:
            note(f"  hint: {problem.hint}")
        if _on_github():
            # The runner reads both streams, and stdout must stay valid JSON.
            click.echo(_annotation(problem, level), err=as_json.get())


def fail(error: PatchkitError, data: dict[str, Any] | None = None, text: str = "") -> NoReturn:
    """End the command with the error's problems, beside whatever result it has."""
    report(error.problems)
    result({**(data or {}), "ok": False, "problems": [*map(problem_json, error.problems)]}, text)
    sys.exit(error.exit_status)


@contextmanager
def running_command() -> Iterator[None]:
    """Any text can be printed, and an error ends as a message and an exit status."""
    as_json.set(False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except PatchkitError as error:
        fail(error)
    except RuntimeError as error:
        if not str(error).startswith("Symlink loop"):  # how Path.resolve says it before Python 3.13
            raise
        fail(BadInput(str(error)))
    except BrokenPipeError:
        raise  # click ends quietly on this one
    except OSError as error:
        place = Place(str(error.filename)) if error.filename else None
        fail(CannotRun(error.strerror or str(error), place))


def near(path: str | os.PathLike[str]) -> str:
    """A path under the working folder is shown relative to it."""
    try:
        return os.fspath(path).removeprefix(os.getcwd() + os.sep)
    except FileNotFoundError:  # the working folder was one that a patch had made
        return os.fspath(path)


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
