from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FILE, PATCH, context, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.report import text
from patchkit.ops.report import report


@click.command("report")
@click.argument("patch", metavar="[PATCH]", required=False, type=PATCH)
@click.option("--write", type=FILE, help="Keep the table in this Markdown file, between markers.")
@click.option("--check", type=FILE, help="Fail if the table in this file is out of date.")
@click.option(
    "--merge",
    type=FILE,
    multiple=True,
    help="First record the evidence in this output of `verify --json`, from a shard or another machine.",
)
@json_option
def command(**options: Any) -> None:
    """Print the table of pull requests, or one patch's evidence, as Markdown.

    It shows what `verify` recorded, and builds, runs and downloads nothing.

    \b
    Example:
      patchkit report openvino-gelu-modes
      patchkit report --write docs/UPSTREAMING.md
      patchkit report --merge shard-1.json --merge shard-2.json
    """
    terminal.show(report(context(), **options), text)
