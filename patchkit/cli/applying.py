"""What `apply` does, apart from its command line, so that the plain command can do without click."""

from __future__ import annotations

from pathlib import Path

from patchkit.cli import output, receipt, syncing
from patchkit.cli.apply_inputs import everything_read, list_inputs
from patchkit.cli.project import Project
from patchkit.core.errors import BadInput
from patchkit.core.wording import count
from patchkit.registry.load import load_registry


def apply(
    registry: Path,
    from_folder: Path | None = None,
    into: Path | None = None,
    force: bool = False,
    adopt: bool = False,
    listing: Path | None = None,
    dry_run: bool = False,
) -> None:
    project = Project(load_registry(registry), from_folder, adopt, force)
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
