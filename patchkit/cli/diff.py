from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli import output
from patchkit.cli.options import PATCH, from_option, json_option, open_project
from patchkit.core.errors import BadInput
from patchkit.core.wording import shown
from patchkit.formats.diff_writer import write_diff


@click.command("diff")
@click.argument("names", metavar="[PATCH]...", type=PATCH, nargs=-1)
@from_option
@json_option
def command(names: tuple[str, ...], from_folder: Path | None) -> None:
    """Print the patches as a diff that `git apply` takes.

    The diff of some patches is against upstream plus the other patches that they require.

    \b
    Example:
      patchkit diff cuda-ssm-conv-width | git -C ~/whisper.cpp apply
    """
    project = open_project(from_folder)
    for patch in map(project.registry.patch, names):
        if not patch.is_applied:
            raise BadInput(f"{patch.name} is {'parked' if patch.parked else 'merged'}, so it has no diff")
    plan = project.plan.check()
    chosen = set(names or plan.patches)
    below = [name for name in plan.closure(chosen) if plan.closure([name]).isdisjoint(chosen)]
    if below := sorted(name for name in below if plan.patches[name].is_applied):
        output.note(f"note: this applies on top of {', '.join(below)}")
    if between := sorted(
        name for name in plan.closure(chosen) - {*chosen, *below} if plan.patches[name].hunks
    ):
        output.note(f"note: this includes {', '.join(between)}, on which the named patches build")
    before, after = plan.view(below), plan.view(chosen)
    changes, renames = after.since(before)
    diff = write_diff(before, changes, renames)
    if output.as_json.get():
        output.result({"ok": True, "on_top_of": below, "files": sorted(changes), "diff": shown(diff)}, "")
    else:
        click.echo(diff, nl=False)
