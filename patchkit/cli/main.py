"""The `patchkit` group. Each command is the `command` of the module of its name, imported when it is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from keyword import iskeyword

import click

from patchkit import __version__
from patchkit.cli import commands
from patchkit.cli.render import terminal
from patchkit.core.errors import Problem
from patchkit.core.messages import did_you_mean
from patchkit.ops.common.arguments import UsageError
from patchkit.ops.common.result import Failure

COMMANDS = (
    *("init", "vendor", "apply", "revert", "status", "diff", "check", "split"),
    *("capture", "assign", "mv", "drop", "squash"),
    *("import", "export", "incoming", "backport", "bump", "resolve"),
    *("verify", "sweep", "trace", "bisect", "emulate", "report", "cmake", "cache"),
)


def _module(command: str) -> str:
    return f"{commands.__name__}.{command}{'_' if iskeyword(command) else ''}"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if find_spec(_module(name))]  # the pyz leaves most out

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS and find_spec(_module(cmd_name)):
            command: click.Command = import_module(_module(cmd_name)).command
            return command
        if ctx.resilient_parsing:
            return None
        if cmd_name in COMMANDS:
            raise click.UsageError(f"patchkit.pyz has no {cmd_name!r}; the ggml-patchkit package does.")
        near = did_you_mean(cmd_name, COMMANDS).capitalize()
        raise click.UsageError(f"No such command {cmd_name!r}. {near}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click would cut each summary off at the end of its line."""
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl([(name, it.get_short_help_str(200)) for name, it in found.items() if it])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Parsing may stop before it reaches the option.
        ctx.meta["json"] = "--json" in takewhile("--".__ne__, args) and not ctx.resilient_parsing
        name = next((it for it in args if it in COMMANDS), None)
        with _usage_errors(ctx):
            try:
                return super().parse_args(ctx, args)
            except click.NoSuchOption as error:
                option = error.option_name
                if name and _has_option(self.get_command(ctx, name), option):
                    message = f"{option} goes after the command, as in `patchkit {name} {option}`."
                    raise click.UsageError(message, ctx) from error
                raise

    def invoke(self, ctx: click.Context) -> None:
        with _usage_errors(ctx), terminal.running_command():
            try:
                super().invoke(ctx)
            except click.NoSuchOption as error:
                if not _has_option(self, option := error.option_name):
                    raise
                example = option if option == "--version" else f"{option} DIR {ctx.invoked_subcommand}"
                message = f"{option} goes before the command, as in `patchkit {example}`."
                raise click.UsageError(message, error.ctx) from error
            except UsageError as error:
                name = ctx.invoked_subcommand or ""
                used = click.Context(self.get_command(ctx, name) or self, ctx, name)
                raise click.UsageError(str(error), used) from error


def _has_option(command: click.Command | None, option: str) -> bool:
    return command is not None and any(option in (*it.opts, *it.secondary_opts) for it in command.params)


@contextmanager
def _usage_errors(ctx: click.Context) -> Iterator[None]:
    """Click tells a person. Under --json, a script is told too."""
    try:
        yield
    except click.UsageError as error:
        if ctx.meta["json"]:
            hint = f"see `{(error.ctx or ctx).command_path} --help`"
            problem = Problem(error.format_message().strip(), hint=hint, kind="usage")
            terminal.as_json.set(True)
            terminal.print_result(Failure(problems=[problem]))
        raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-r",
    "--registry",
    metavar="DIR",
    type=click.Path(),
    envvar="PATCHKIT_REGISTRY",
    help="The folder of patches. Default: $PATCHKIT_REGISTRY, else the one registry under patches/.",
)
@click.version_option(__version__, message="patchkit %(version)s")
@click.pass_context
def patchkit(ctx: click.Context, registry: str | None) -> None:
    """Carry patches on a vendored source tree.

    Exit status: 0 fine, 1 a finding, 2 wrong usage or unreadable input, 3 could not run.

    \b
    Example:
      patchkit -r patches/whisper.cpp apply
    """
    ctx.obj = registry
