from __future__ import annotations

import click

from patchkit.cli import editing, output
from patchkit.cli.project import dry_run_option, open_project
from patchkit.core.errors import BadInput
from patchkit.core.selection import move, select
from patchkit.registry.save import save


@click.command("assign")
@click.argument("names", metavar="HUNK...", nargs=-1, required=True)
@click.option("--to", "target", required=True, metavar="PATCH", help="The patch that gets the hunks.")
@editing.subject_option
@dry_run_option
@output.json_option
def command(names: tuple[str, ...], target: str, subject: str | None, dry_run: bool) -> None:
    """Move hunks to another patch. The patched tree stays the same.

    A HUNK is [PATCH:]FILE:KEY, where KEY is a piece of its anchor, or else of its replacement.
    `patchkit status PATCH` shows one for each hunk.

    \b
    Example:
      patchkit assign 'src/scale.c:* 2.0f' --to scale-by-three -m 'scale: multiply by three'
    """
    project = open_project()
    chosen = [select(project.registry.patches, name) for name in names]
    plan = project.plan.check()
    if parked := [owner for owner, _ in chosen if owner in project.parked]:
        raise BadInput(f"{parked[0]} is parked", hint=f"run `patchkit resolve {parked[0]}` first")
    moved = move(plan, chosen, editing.receiving_patch(plan, target, subject))
    if not dry_run:
        save(project.registry, moved.patches.values())
    editing.show_changes(plan, moved, dry_run)
