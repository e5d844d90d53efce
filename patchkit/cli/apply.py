from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli import output, receipt, syncing
from patchkit.cli.apply_inputs import everything_read, list_inputs
from patchkit.cli.project import FOLDER, Project, dry_run_option, force_option, from_option, open_project
from patchkit.core.errors import BadInput
from patchkit.core.wording import count


@click.command("apply")
@from_option
@click.option("--into", type=FOLDER, metavar="DIR", help="Keep a patched copy in DIR; leave the tree alone.")
@force_option
@click.option("--adopt", is_flag=True, help="With no [source]: take changed files for a new upstream's.")
@click.option(
    "--list-inputs",
    "listing",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="For a build system: write there the files that the result depends on, one a line.",
)
@dry_run_option
@output.json_option
def command(
    from_folder: Path | None, into: Path | None, force: bool, adopt: bool, listing: Path | None, dry_run: bool
) -> None:
    """Make the tree upstream plus the patches.

    Only files whose bytes change are written. A failed anchor or a hand edit stops it before the first.

    \b
    Example:
      patchkit apply
      patchkit apply --from extern/whisper.cpp --into build/whisper.cpp
    """
    project = open_project(from_folder, adopt, force)
    if adopt and not project.is_in_place:
        raise BadInput("--adopt is for a tree that is its own upstream", hint="`patchkit bump` moves a pin")
    folder = into.resolve() if into else project.tree
    if project.is_in_place and folder != project.tree:
        project = Project(project.registry, from_folder=project.tree)  # the tree is only read, as it is
    survey = syncing.sync(project, folder, patched=True, force=force, dry_run=dry_run)
    patches = project.plan.applied
    hunks = sum(len(patch.hunks) for patch in patches)
    notes = [f"note: {name} is parked, so it is not applied" for name in project.parked]
    if survey.strays:
        notes.append(
            f"note: left {count(len(survey.strays), 'file')} added by hand, such as {survey.strays[0]}"
        )
    noted = "".join(map(output.note, notes))
    data = {"patches": [patch.name for patch in patches], "hunks": hunks, "parked": project.parked}
    if listing and not dry_run:
        list_inputs(project, listing)
    answer = syncing.show(survey, f"{count(hunks, 'hunk')} of {count(len(patches), 'patch')}", dry_run, data)
    if not survey.steps:
        named = [path for path in (from_folder, into, listing) if path]
        receipt.record(everything_read(project, survey, named), noted, answer)
