from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, history_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.backport import text
from patchkit.ops.backport import backport


@click.command("backport")
@click.argument("commits", metavar="COMMIT...", nargs=-1, required=True)
@history_option
@click.option("--name", metavar="NAME", help="The patch's name. Default: from the commit's subject.")
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Make a patch of each of these commits of upstream, oldest first, all or nothing.

    It has the commit's author and message, and the status backport. A bump past the commit retires it.

    \b
    Example:
      patchkit backport --history ~/whisper.cpp 0a58b4b54 --name cpu-concat-quantized
    """
    terminal.show(backport(context(), **options), text)
