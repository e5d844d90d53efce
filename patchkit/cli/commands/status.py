from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import PATCH, context, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.status import hunks, overview
from patchkit.ops.status import status


@click.command("status")
@click.argument("patches", metavar="[PATCH]...", type=PATCH, nargs=-1)
@from_option
@json_option
def command(**options: Any) -> None:
    """Show each patch's state; with PATCH, its hunks and the keys that name them.

    \b
    Example:
      patchkit status
      patchkit status cuda-ssm-conv-width
    """
    result = status(context(), **options)
    terminal.report(result.problems)  # `show` reports only those that fail a command
    terminal.show(result, hunks if options["patches"] else overview)
