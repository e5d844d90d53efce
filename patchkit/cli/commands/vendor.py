from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, force_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.sync import text
from patchkit.ops.vendor import vendor


@click.command("vendor")
@force_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Fetch upstream and lay it out as the tree, unpatched.

    The download is checked against its hash and cached, so later runs need no network.

    \b
    Example:
      patchkit vendor
    """
    terminal.show(vendor(context(), **options), lambda result: text(result, f"upstream's {result.name}"))
