from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli import syncing
from patchkit.cli.options import dry_run_option, force_option, from_option, json_option, open_project


@click.command("revert")
@from_option
@force_option
@dry_run_option
@json_option
def command(from_folder: Path | None, force: bool, dry_run: bool) -> None:
    """Take the patches out of the tree.

    \b
    Example:
      patchkit revert
    """
    project = open_project(from_folder)
    survey = syncing.sync(project, project.tree, patched=False, force=force, dry_run=dry_run)
    syncing.show(survey, "no patches applied", dry_run)
