from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, history_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.incoming import text
from patchkit.ops.common.verifying import NothingRan
from patchkit.ops.incoming import incoming


@click.command("incoming")
@click.argument("commits", metavar="[COMMIT]...", nargs=-1)
@history_option
@click.option("--to", metavar="REV", default="HEAD", help="The newest commit to look at. Default: HEAD.")
@click.option("--sweep", is_flag=True, help="Sweep each fix, or each COMMIT, to see whether its fault shows.")
@click.option(
    "--backend", metavar="B", multiple=True, help="Sweep only this. Default: those that a fix touches."
)
@click.option("--device", metavar="D", default="", help="gpu, emulated, or emulated:sm_75, as for verify.")
@click.option("--budget", metavar="SECONDS", type=float, help="For each fix, as for sweep.")
@json_option
def command(**options: Any) -> None:
    """List upstream's commits since the pin that touch the tree, with the fixes first.

    Each is carried, applies, needs earlier commits, or conflicts with a patch. With --sweep, a fault that
    shows in the patched tree gives exit status 1.

    \b
    Example:
      patchkit incoming --history ~/whisper.cpp --to v1.9.3
      patchkit incoming --history ~/whisper.cpp --sweep --backend cpu
    """
    try:
        terminal.show(incoming(context(), **options), text)
    except NothingRan as error:
        terminal.fail(error.result, text, error.exit_status)
