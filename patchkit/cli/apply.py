from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli.applying import apply
from patchkit.cli.options import (
    FOLDER,
    dry_run_option,
    force_option,
    from_option,
    json_option,
    registry_folder,
)


@click.command("apply")
@from_option
@click.option("--into", type=FOLDER, metavar="DIR", help="Keep a patched copy in DIR; leave the tree alone.")
@force_option
@click.option("--adopt", is_flag=True, help="With no [source]: take changed files for a new upstream's.")
@click.option(
    "--list-inputs",
    "listing",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="For a build system: write there the files that the result depends on, one a line.",
)
@dry_run_option
@json_option
def command(
    from_folder: Path | None, into: Path | None, force: bool, adopt: bool, listing: Path | None, dry_run: bool
) -> None:
    """Make the tree upstream plus the patches.

    Only files whose bytes change are written. A failed anchor or a hand edit stops it before the first.

    \b
    Example:
      patchkit apply
      patchkit apply --from extern/whisper.cpp --into build/whisper.cpp
    """
    apply(registry_folder(), from_folder, into, force, adopt, listing, dry_run)
