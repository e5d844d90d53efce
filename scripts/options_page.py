"""Writes docs/reference/options.md from the commands' own help. `make options` runs it."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from patchkit.cli.main import patchkit

INTRODUCTION = """\
<!-- `make options` writes this page from the help in patchkit/cli/commands/. Edit that instead. -->

# Options

This is each command's `--help`. Every command also takes [`--json`](commands.md#output).
[Commands](commands.md) links to the page that explains each one.
"""


def escaped(text: str) -> str:
    """One line of Markdown. What the help puts in backticks stays code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*_\[\]|])", r"\\\1", it).replace("<", "&lt;") for it in parts[::2]]
    return "`".join(parts)


def spelling(option: click.Option, context: click.Context) -> str:
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    return f"`{', '.join(option.opts + option.secondary_opts)}{value}`"


def effect(option: click.Option) -> str:
    text = option.help or ""
    notes = {"Required.": option.required, "May be repeated.": option.multiple}
    return escaped(" ".join((text, *(it for it, holds in notes.items() if holds and it not in text))))


def section(command: click.Command, context: click.Context) -> Iterator[str]:
    yield f"## {context.info_name}"
    yield f"`{' '.join((context.command_path, *command.collect_usage_pieces(context)))}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):  # click's mark for lines that must not be wrapped
            lines = textwrap.dedent(paragraph.removeprefix("\b\n").removeprefix("Example:\n"))
            yield f"```text\n{lines}\n```"
        else:
            yield escaped(paragraph)
    options = [it for it in command.params if isinstance(it, click.Option) and "--json" not in it.opts]
    if rows := [f"| {spelling(it, context)} | {effect(it)} |" for it in options if not it.hidden]:
        yield "\n".join(("| option | effect |", "| --- | --- |", *rows))


def page() -> str:
    top = click.Context(patchkit, info_name="patchkit")
    blocks = [*section(patchkit, top)]
    for name in patchkit.list_commands(top):
        if command := patchkit.get_command(top, name):
            blocks += section(command, click.Context(command, top, name))
    return "\n\n".join((INTRODUCTION.rstrip(), *blocks)) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
