from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, json_option, message_option
from patchkit.cli.render import terminal
from patchkit.cli.render.editing import text
from patchkit.ops.assign import assign


@click.command("assign")
@click.argument("hunks", metavar="HUNK...", nargs=-1, required=True)
@click.option("--to", required=True, metavar="PATCH", help="The patch that gets the hunks.")
@message_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Move hunks to another patch. The patched tree stays the same.

    A HUNK is [PATCH:]FILE:KEY, where KEY is a piece of its anchor, or else of its replacement.
    `patchkit status PATCH` shows one for each hunk. A patch's name stands for all of its hunks.

    \b
    Example:
      patchkit assign 'src/scale.c:* 2.0f' --to scale-by-three -m 'scale: multiply by three'
    """
    terminal.show(assign(context(), **options), text)
