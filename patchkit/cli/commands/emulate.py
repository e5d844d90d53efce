from __future__ import annotations

import click

from patchkit.cli.options import context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.emulate import text
from patchkit.core.errors import CannotRun
from patchkit.ops.emulate import emulate


@click.command("emulate", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--device", metavar="D", default="", help="As in emulated:sm_75. Default: emulated:sm_90.")
@click.option("--allow-unchecked", is_flag=True, help="Accept locks and threads that could hide a race.")
@json_option
def command(command: tuple[str, ...], device: str, allow_unchecked: bool) -> None:
    """Build and run CUDA programs with no GPU, and check them.

    \b
    Example:
      patchkit emulate -- make test
    """
    result = emulate(
        context(), command, device=device, allow_unchecked=allow_unchecked, to_stderr=terminal.as_json.get()
    )
    terminal.note(text(result))  # stdout is the command's
    if not (result.is_complete or result.faults):
        terminal.fail(result, lambda _: "", CannotRun.exit_status)
    terminal.show(result, lambda _: "")
