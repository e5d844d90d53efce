from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FOLDER, context, dry_run_option, force_option, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.export import text
from patchkit.ops.export import export


@click.command("export")
@click.argument("folder", metavar="DIR", type=FOLDER)
@from_option
@force_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Write the patches as a series for git am and quilt.

    DIR gets one numbered mail for each applied patch, and a `series`. An earlier export in DIR is
    replaced, unless it has been edited.

    \b
    Example:
      patchkit export out
      git am out/*.patch
    """
    terminal.show(export(context(), **options), text)
