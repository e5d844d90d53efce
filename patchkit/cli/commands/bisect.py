from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FOLDER, PATCH, accept_option, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.bisect import text
from patchkit.ops.bisect import bisect
from patchkit.ops.common.verifying import NothingRan


@click.command("bisect")
@click.argument("revisions", metavar="OLD..NEW")
@click.option(
    "--history", metavar="CLONE", type=FOLDER, required=True, help="A clone of upstream. It is only read."
)
@click.option("--case", metavar="NAME", default="", help="The case to run at each commit.")
@click.option("--test", metavar="COMMAND", default="", help="Or a shell command, to run after `build`.")
@click.option("--backend", metavar="B", default="", help="Default: the case's first, or cpu.")
@click.option("--device", metavar="D", default="", help="gpu, emulated, or emulated:sve256, as for verify.")
@click.option(
    "--without", metavar="PATCH", type=PATCH, multiple=True, help="Leave it out; `all` leaves every one out."
)
@accept_option
@json_option
def command(**options: Any) -> None:
    """Find the upstream commit at which a case or a command changes its outcome.

    Our patches are carried to each commit. One at which they conflict, or that does not build, is skipped.

    \b
    Example:
      patchkit bisect --history whisper.cpp v1.8.5..master --case softmax
    """
    try:
        terminal.show(bisect(context(), **options), text)
    except NothingRan as error:
        terminal.fail(error.result, text, error.exit_status)
