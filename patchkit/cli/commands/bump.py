from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import FILE, accept_option, context, dry_run_option, force_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.bump import summary, text
from patchkit.ops.bump import bump


@click.command("bump")
@click.option("--to", metavar="SPEC", required=True, help="The new upstream.")
@click.option(
    "--subdir", metavar="DIR", help="Its folder in SPEC; . for the top. Default: as for the old one."
)
@click.option("--from", "from_", metavar="SPEC", help="The old upstream, if the pin no longer leads to it.")
@click.option(
    "--history",
    metavar="CLONE",
    help="Name the upstream commit behind each conflict and merge. Default: SPEC, if it is git.",
)
@accept_option
@click.option("--park", is_flag=True, help="Set aside the patches that stop the bump, and move the rest.")
@click.option(
    "--verify", is_flag=True, help="Run the cases on the new upstream first. A regression stops it."
)
@click.option(
    "--allow-unreached", is_flag=True, help="With --verify, go on if no processor runs a changed line."
)
@click.option("--furthest", is_flag=True, help="Go to the newest commit on the way that carries cleanly.")
@click.option("--report", metavar="FILE", type=FILE, help="Write a description of the update, in Markdown.")
@force_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Carry every hunk to a new upstream and move the pin, all or nothing.

    A hunk follows its lines, and ends kept (it fits as it is), re-anchored, moved or merged (upstream has
    the change). A conflict stops the bump, and so does a review: a proposal that cannot be proved.
    SPEC is a folder, an archive or its URL, git+URL@REV or pypi:NAME==VERSION.

    \b
    Example:
      patchkit bump --to pypi:pywhispercpp==1.5.1
      patchkit bump --to git+https://github.com/ggml-org/whisper.cpp@master --subdir . --dry-run --json
    """
    result = bump(context(), **options)
    terminal.lead(summary(result))
    terminal.show(result, text)
