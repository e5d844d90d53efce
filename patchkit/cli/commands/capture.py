from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, json_option, message_option
from patchkit.cli.render import terminal
from patchkit.cli.render.editing import text
from patchkit.ops.capture import capture


@click.command("capture")
@click.argument("patch", metavar="PATCH")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@message_option
@click.option("--when", metavar="OPTION", help="The new patch is applied only with this option.")
@click.option(
    "--run", metavar="CMD", help="Record what this shell command does to a scratch copy of the tree."
)
@click.option("--ignored", is_flag=True, help="Also take files that the tree's .gitignore covers.")
@click.option("--case", metavar="NAME", multiple=True, help="Add a case to the patch's `cases`.")
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Turn hand edits in the tree into hunks of PATCH.

    With PATH, only edits in those files and folders are taken, and the others stay in the tree.
    After `patchkit resolve PATCH`, the edits take the place of all of its hunks.

    \b
    Example:
      patchkit capture cuda-any-width -m 'cuda: run ssm_conv at any kernel width'
      patchkit capture old-fixes -m 'port the fixes' --run "python3 $PWD/patch_ggml.py"
    """
    terminal.show(capture(context(), **options), text)
