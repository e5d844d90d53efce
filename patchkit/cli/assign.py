from __future__ import annotations

from collections.abc import Iterator

import click

from patchkit.cli import editing, output
from patchkit.cli.options import dry_run_option, json_option, open_project
from patchkit.core.errors import BadInput, Problem
from patchkit.core.model import Status
from patchkit.core.plan import Plan
from patchkit.core.selection import move, select
from patchkit.registry.save import save


@click.command("assign")
@click.argument("names", metavar="HUNK...", nargs=-1, required=True)
@click.option("--to", "target", required=True, metavar="PATCH", help="The patch that gets the hunks.")
@editing.subject_option
@dry_run_option
@json_option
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
    if moved.patches[target].gets_branch:
        output.report(_leaving_home(plan, {owner for owner, _ in chosen}, target), "warning")
    if not dry_run:
        save(project.registry, moved.patches.values())
    editing.show_changes(project.registry, plan, moved, dry_run)


def _leaving_home(plan: Plan, owners: set[str], target: str) -> Iterator[Problem]:
    for name in sorted(name for name in owners if plan.patches[name].status is Status.LOCAL):
        message = f"{name} is local, but {target} gets a branch and so goes upstream"
        yield Problem(message, hint=f'to keep it home, give {target} status = "local" and a `reason`')
