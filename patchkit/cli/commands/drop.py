from __future__ import annotations

from functools import partial
from typing import Any

import click

from patchkit.cli.options import PATCH, context, dry_run_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.regrouping import text
from patchkit.ops.drop import drop


@click.command("drop")
@click.argument("patches", metavar="PATCH...", type=PATCH, nargs=-1, required=True)
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Delete patches, with their stored files and their evidence.

    It refuses while another patch requires one. The next `patchkit apply` takes them out of the tree.

    \b
    Example:
      patchkit drop cuda-any-width
    """
    terminal.show(drop(context(), **options), partial(text, verb="deleted"))
