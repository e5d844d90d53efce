from __future__ import annotations

from functools import partial
from typing import Any

import click

from patchkit.cli.options import PATCH, context, dry_run_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.regrouping import text
from patchkit.ops.mv import mv


@click.command("mv")
@click.argument("old", type=PATCH)
@click.argument("new")
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Rename a patch. The patched tree stays the same.

    Other patches, the evidence and the tree's state follow the name.

    \b
    Example:
      patchkit mv fix-2 cuda-any-width
    """
    terminal.show(mv(context(), **options), partial(text, verb="renamed to"))
