from __future__ import annotations

import os
from pathlib import Path

import click

from patchkit.cli import editing, output, resolving
from patchkit.cli.project import Project, dry_run_option, open_project
from patchkit.cli.syncing import fingerprints
from patchkit.core.absorb import absorb
from patchkit.core.errors import BadInput, Finding
from patchkit.core.files import parent_folders
from patchkit.registry.save import save
from patchkit.tree.edits import hand_edits, script_edits
from patchkit.tree.sync import Survey


@click.command("capture")
@click.argument("name", metavar="PATCH")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@editing.subject_option
@click.option(
    "--run", metavar="CMD", help="Record what this shell command does to a scratch copy of the tree."
)
@dry_run_option
@output.json_option
def command(name: str, paths: tuple[Path, ...], subject: str | None, run: str | None, dry_run: bool) -> None:
    """Turn hand edits in the tree into hunks of PATCH.

    With PATH, only edits in those files and folders are taken, and the others stay in the tree.
    After `patchkit resolve PATCH`, the edits take the place of all of its hunks.

    \b
    Example:
      patchkit capture cuda-any-width -m 'cuda: run ssm_conv at any kernel width'
      patchkit capture old-fixes -m 'port the fixes' --run "python3 $PWD/patch_ggml.py"
    """
    project = open_project()
    with project.writing(project.tree):
        plan = project.plan.check()
        survey = Survey(project.tree, project.upstream, plan.changes())
        begun = resolving.to_finish(survey, plan, name, is_script=bool(run))
        patch = plan.patches[name] if begun else editing.receiving_patch(plan, name, subject)
        if not run and not project.has_tree:
            raise BadInput(f"there is no tree at {project.tree}", hint="run `patchkit apply`, then edit it")
        by_hand = sorted({*survey.changed_by_hand, *(begun.paths if begun else ())})
        if run:
            edits, seen = script_edits(plan.view(), run), None
            edits = {path: edits[path] for path in _chosen(project, list(edits), paths)}
        else:
            chosen = [*_chosen(project, by_hand, paths), *(begun.paths if begun else ())]
            edits, seen = hand_edits(survey, plan, chosen, patch.name)
        if not edits:
            raise Finding(f"{'the command changed nothing' if run else 'the tree has no edits'} to capture")
        resolving.refuse_markers(project.tree, plan.view(), edits, is_resolving=bool(begun))
        captured = (resolving.finish if begun else absorb)(plan, patch, edits, seen).check()
        patches = editing.without_emptied(captured)
        if not dry_run:
            save(project.registry, patches)
            if project.has_tree:
                # The edits are patchkit's own from here on, so they no longer stop an `apply`.
                after = Survey(project.tree, project.upstream, captured.changes())
                left = by_hand if run else set(by_hand) - edits.keys()
                after.write(
                    fingerprints(patch for patch in patches if patch.is_applied and patch.hunks), left
                )
    editing.show_changes(plan, patches, dry_run)


def _chosen(project: Project, edited: list[str], paths: tuple[Path, ...]) -> list[str]:
    """Each PATH starts at the working folder or, failing that, at the top of the tree."""
    chosen = [] if paths else edited
    for path in paths:
        typed = Path(os.path.realpath(path.absolute().parent), path.name)
        inside = typed.relative_to(project.tree) if typed.is_relative_to(project.tree) else path
        name = Path(os.path.normpath(inside)).as_posix()
        if not (found := [file for file in edited if name in (".", file, *parent_folders(file))]):
            raise BadInput(f"there is no edit in {path}", hint="`patchkit status` lists the edited files")
        chosen += found
    return chosen
