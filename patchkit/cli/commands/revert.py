from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, force_option, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.sync import text
from patchkit.ops.revert import revert


@click.command("revert")
@from_option
@force_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Take the patches out of the tree.

    \b
    Example:
      patchkit revert
    """
    terminal.show(revert(context(), **options), lambda result: text(result, "no patches applied"))
