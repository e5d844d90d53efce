from __future__ import annotations

import click

from patchkit.cli import syncing
from patchkit.cli.options import dry_run_option, force_option, json_option, open_project


@click.command("vendor")
@force_option
@dry_run_option
@json_option
def command(force: bool, dry_run: bool) -> None:
    """Fetch upstream and lay it out as the tree, unpatched.

    The download is checked against its hash and cached, so later runs need no network.

    \b
    Example:
      patchkit vendor
    """
    project = open_project()
    survey = syncing.sync(project, project.tree, patched=False, force=force, dry_run=dry_run)
    syncing.show(survey, f"upstream's {project.registry.name}", dry_run)
