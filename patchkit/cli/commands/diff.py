from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import PATCH, context, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.diff import text
from patchkit.ops.diff import RangeDiffResult, diff


@click.command("diff")
@click.argument("patches", metavar="[PATCH]...", type=PATCH, nargs=-1)
@click.option("--tree", is_flag=True, help="Use the tree's paths and text, after [[layout]] and [[rewrite]].")
@click.option("--since", metavar="REV", help="Show how the patches changed since this commit of yours.")
@from_option
@json_option
def command(**options: Any) -> None:
    """Print the patches as a diff that `git apply` takes.

    The diff of some patches is against upstream plus the other patches that they require.

    \b
    Example:
      patchkit diff cuda-ssm-conv-width | git -C ~/whisper.cpp apply
      patchkit diff --since origin/main
    """
    result = diff(context(), **options)
    if isinstance(result, RangeDiffResult):
        terminal.show(result, text)
    elif terminal.as_json.get():
        terminal.print_result(result)
    else:
        click.echo(result.diff, nl=False)
