from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import (
    FOLDER,
    PATCH,
    accept_option,
    context,
    dry_run_option,
    from_option,
    json_option,
)
from patchkit.cli.render import terminal
from patchkit.cli.render.split import text
from patchkit.ops.split import split


@click.command("split")
@click.argument("clone", metavar="[CLONE]", type=FOLDER, required=False)
@click.option("--onto", metavar="REF", help="The commit that the branches start from. Default: HEAD.")
@click.option(
    "--only", metavar="PATCH", type=PATCH, multiple=True, help="Only this patch, and what it requires."
)
@accept_option
@click.option("--run", metavar="CMD", help="Run a shell command in a scratch checkout of each branch.")
@click.option("--force", is_flag=True, help="Overwrite commits that split did not write.")
@from_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Make one git branch for each pull request.

    CLONE's checkout, index and HEAD stay as they are, and nothing is pushed.
    Without CLONE, the branches go into a repository made from upstream.

    \b
    Example:
      patchkit split ~/whisper.cpp --onto origin/master
      patchkit split --run 'cmake -B build && cmake --build build'
    """
    terminal.show(split(context(), **options), text)
