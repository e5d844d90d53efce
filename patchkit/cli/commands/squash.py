from __future__ import annotations

from functools import partial
from typing import Any

import click

from patchkit.cli.options import PATCH, context, dry_run_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.regrouping import text
from patchkit.ops.squash import squash


@click.command("squash")
@click.argument("patches", metavar="PATCH...", type=PATCH, nargs=-1, required=True)
@click.option("--to", required=True, metavar="PATCH", type=PATCH, help="The patch that takes them in.")
@click.option("-m", "--message", metavar="SUBJECT", help="Its subject, if it is new.")
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Fold patches into one. The patched tree stays the same.

    It gets their hunks, messages, authors, cases and `requires`.

    \b
    Example:
      patchkit squash fix-typo fix-build --to cuda-any-width
    """
    terminal.show(squash(context(), **options), partial(text, verb="squashed into"))
