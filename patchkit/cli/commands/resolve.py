from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import PATCH, context, dry_run_option, force_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.resolve import text
from patchkit.ops.resolve import resolve


@click.command("resolve")
@click.argument("patch", metavar="[PATCH]", type=PATCH, required=False)
@click.option(
    "--continue",
    "continue_",
    is_flag=True,
    help="Finish the patch in the tree and those that only waited, and write the next.",
)
@click.option("--merged", is_flag=True, help="Upstream has made the patch needless: mark it merged.")
@click.option("--accept", is_flag=True, help="Take its proposals, and mark only its conflicts.")
@force_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Write a parked patch into the tree, with markers around its conflicts and proposals.

    Edit each conflict into what the patch should now do; `patchkit capture PATCH` then finishes it.
    So does --continue, which exits with 1 while a conflict is left.

    \b
    Example:
      patchkit resolve cuda-ssm-conv-width
      patchkit resolve --continue
    """
    terminal.show(resolve(context(), **options), text)
