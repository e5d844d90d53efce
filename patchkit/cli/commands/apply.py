from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FILE, FOLDER, context, dry_run_option, force_option, from_option, json_option
from patchkit.cli.render.apply import show
from patchkit.ops.apply import apply


@click.command("apply")
@from_option
@click.option("--into", type=FOLDER, metavar="DIR", help="Keep a patched copy in DIR; leave the tree alone.")
@click.option(
    "--with", "with_", metavar="OPTION", multiple=True, help="Also apply the patches with this `when`."
)
@force_option
@click.option("--adopt", is_flag=True, help="With no [source]: take changed files for a new upstream's.")
@click.option(
    "--list-inputs",
    type=FILE,
    metavar="FILE",
    help="For a build system: write there the files that the result depends on, one a line.",
)
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Make the tree upstream plus the patches.

    Only files whose bytes change are written. A failed anchor or a hand edit stops it before the first.

    \b
    Example:
      patchkit apply
      patchkit apply --with flash
      patchkit apply --from extern/whisper.cpp --into build/whisper.cpp
    """
    show(apply(context(), **options))
