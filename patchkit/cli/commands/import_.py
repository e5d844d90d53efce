from __future__ import annotations

from typing import Any

import click

from patchkit.cli.options import context, dry_run_option, from_option, json_option
from patchkit.cli.render import terminal
from patchkit.cli.render.import_ import text
from patchkit.ops.import_ import import_


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "-p",
    "--strip",
    type=click.IntRange(min=0),
    metavar="N",
    help="Strip N parts from each path. Default: 1, or 0 where the paths are the tree's own.",
)
@click.option(
    "--name", help="Name the patch, when there is one. Default: the file's stem, or the mail's subject."
)
@click.option(
    "--fuzz",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Ignore up to N lines of context at each end of a hunk that does not fit. `patch` uses 2.",
)
@click.option(
    "--include",
    multiple=True,
    metavar="PATTERN",
    help="Take only the files that match, as in a .gitignore. May be repeated.",
)
@click.option(
    "--fork",
    nargs=2,
    metavar="CLONE BASE..TIP",
    help="Make a patch of each of a fork's own commits. BASE is the upstream commit that it last merged.",
)
@click.option(
    "--branch",
    nargs=2,
    metavar="CLONE NAME",
    help="Take review commits on a branch that `split` made back into its patch.",
)
@click.option(
    "--from-tree",
    is_flag=True,
    help="The diffs were made against the tree, after [[layout]] and [[rewrite]].",
)
@click.option(
    "--force", is_flag=True, help="Replace patches of the same names; with --branch, by what the branch has."
)
@from_option
@dry_run_option
@json_option
def command(**options: Any) -> None:
    """Make patches from diffs, mail, quilt series, edit scripts or a fork.

    FILE is a unified or git diff (also one copied from a web page), a mail or an mbox, a quilt
    `series`, a folder of patches, a Python script that sets EDITS or PRS (read, never run), or - for
    standard input. Each patch gets the least `requires` that reproduces it. If anything fails,
    nothing is imported. Run `patchkit apply` afterwards.

    \b
    Example:
      patchkit import debian/patches
      git format-patch --stdout origin/master | patchkit import -
      patchkit import --fork ../whisper.cpp v1.8.5..our-branch
      patchkit import --branch ../whisper.cpp cuda-ssm-conv-width
    """
    terminal.show(import_(context(), **options), text)
