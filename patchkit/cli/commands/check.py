from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.check import text
from patchkit.ops.check import check


@click.command("check")
@click.option("--applied", is_flag=True, help="Also demand that the tree is up to date.")
@click.option("--strict", is_flag=True, help="Also fail on warnings.")
@click.option("--allow-parked", is_flag=True, help="Only warn of a parked patch.")
@from_option
@json_option
def command(**options: Any) -> None:
    """The CI gate: every patch fits and is applied, every hunk has a patch.

    If the tree is there, it must lack no file and hold no edit that no hunk explains.
    Nothing is changed.

    \b
    Example:
      patchkit check --applied
    """
    terminal.show(check(context(), **options), text)
