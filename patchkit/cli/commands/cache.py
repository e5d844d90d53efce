from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.cache import text
from patchkit.ops.cache import cache


@click.command("cache")
@click.option("--prune", is_flag=True, help="Delete all that can be fetched or built again.")
@json_option
def command(**options: Any) -> None:
    """Show what the cache holds.

    \b
    Example:
      patchkit cache --prune
    """
    terminal.show(cache(context(), **options), text)
