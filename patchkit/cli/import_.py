"""patchkit import"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from patchkit.cli import output
from patchkit.cli.import_inputs import Inputs, gather
from patchkit.cli.options import dry_run_option, from_option, json_option, open_project
from patchkit.core.errors import BadInput
from patchkit.core.model import UNASSIGNED, Patch, name_fault
from patchkit.core.plan import Plan
from patchkit.core.wording import count
from patchkit.formats.edit_scripts import read_scripts
from patchkit.formats.script_import import import_edits
from patchkit.formats.stacking import import_diffs, make_room, with_own_names
from patchkit.registry.save import save


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "-p",
    "--strip",
    "level",
    type=click.IntRange(min=0),
    metavar="N",
    help="Strip N parts from each path. Default: 1, or 0 where the paths are the tree's own.",
)
@click.option(
    "--name", help="Name the patch, when there is one. Default: the file's stem, or the mail's subject."
)
@click.option(
    "--branch",
    nargs=2,
    metavar="CLONE NAME",
    help="Take review commits on a branch that `split` made back into its patch.",
)
@click.option(
    "--force", is_flag=True, help="Replace patches of the same names; with --branch, by what the branch has."
)
@from_option
@dry_run_option
@json_option
def command(
    files: tuple[str, ...],
    level: int | None,
    name: str | None,
    branch: tuple[str, str] | None,
    force: bool,
    from_folder: Path | None,
    dry_run: bool,
) -> None:
    """Make patches from diffs, mail, quilt series and edit scripts.

    FILE is a unified or git diff (also one copied from a web page), a mail or an mbox, a quilt
    `series`, a folder of patches, a Python script that sets EDITS or PRS (read, never run), or - for
    standard input. Each patch gets the least `requires` that reproduces it. If anything fails,
    nothing is imported. Run `patchkit apply` afterwards.

    \b
    Example:
      patchkit import debian/patches
      git format-patch --stdout origin/master | patchkit import -
      patchkit import --branch ../whisper.cpp cuda-ssm-conv-width
    """
    if branch and (files or name or level is not None):
        raise click.UsageError("--branch goes without FILE, -p and --name.")
    if not branch and not files:
        raise click.UsageError("Give a FILE, or - for standard input.")
    project = open_project(from_folder)
    if branch:
        from patchkit.cli.import_branch import take_back

        take_back(project, Path(branch[0]), branch[1], force, dry_run)
        return
    inputs = gather(files, level)
    plan, names = _import(project.plan, inputs, level, name, force)
    output.report(inputs.notes, "warning")
    if not dry_run:
        save(project.registry, plan.patches.values())
    _report([plan.patches[name] for name in names], project.plan, dry_run)


def _import(
    plan: Plan, inputs: Inputs, level: int | None, name: str | None, force: bool
) -> tuple[Plan, list[str]]:
    diffs = with_own_names(inputs.diffs)
    if name is not None:
        if len(diffs) != 1 or inputs.scripts:
            raise click.UsageError("--name goes with exactly one diff or mail.")
        if fault := name_fault(name):
            raise BadInput(f"a patch cannot be named {name!r}: {fault}")
        patch = diffs[0].patch
        subject = name if patch.subject == patch.name else patch.subject
        diffs = [replace(diffs[0], patch=replace(patch, name=name, subject=subject))]
    script = read_scripts(inputs.scripts, level or 0) if inputs.scripts else None
    patches = [*(item.patch for item in diffs), *(script.patches if script else ())]
    names = [patch.name for patch in patches]
    if len(set(names)) < len(names):
        raise BadInput("a diff and a pull request in PRS have the same name", hint="rename one of them")
    plan, set_aside = make_room(plan, patches, force)
    plan = import_diffs(plan.check(), diffs, inputs.notes)
    if script:
        plan = import_edits(plan, script, inputs.notes)
    return plan.with_patches(*set_aside).check(), names


def _report(patches: list[Patch], before: Plan, dry_run: bool) -> None:
    def as_json(patch: Patch) -> dict[str, Any]:
        return {
            "name": patch.name,
            "subject": patch.subject,
            "status": patch.status.value,
            "hunks": len(patch.hunks),
            "files": sorted({hunk.file for hunk in patch.hunks}),
            "requires": list(patch.requires),
            "replaced": patch.name in before.patches and patch.name != UNASSIGNED,
        }

    def as_row(row: dict[str, Any]) -> tuple[str, ...]:
        files = row["files"][0] if len(row["files"]) == 1 else count(len(row["files"]), "file")
        remarks = ["replaced"] * row["replaced"] + [row["status"]] * (row["status"] != "pending")
        remarks += [f"requires {', '.join(row['requires'])}"] * bool(row["requires"])
        return row["name"], f"{count(row['hunks'], 'hunk')} in {files}", "; ".join(remarks)

    rows = [as_json(patch) for patch in patches]
    named = [patch for patch in patches if patch.name != UNASSIGNED]
    summary = f"{'would import' if dry_run else 'imported'} {count(sum(len(p.hunks) for p in named), 'hunk')}"
    summary += f" in {count(len(named), 'patch')}"
    if waiting := sum(len(patch.hunks) for patch in patches if patch.name == UNASSIGNED):
        summary += f"; unassigned.toml has {count(waiting, 'hunk')} for `patchkit assign`"
    output.result(
        {"ok": True, "dry_run": dry_run, "patches": rows},
        lambda: f"{output.table(map(as_row, rows))}\n{summary}",
    )
