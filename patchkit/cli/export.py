"""patchkit export"""

from __future__ import annotations

from pathlib import Path

import click

from patchkit.cli import output
from patchkit.cli.options import FOLDER, dry_run_option, force_option, from_option, json_option, open_project
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import File
from patchkit.core.model import Patch, Status
from patchkit.core.wording import count
from patchkit.formats.export_series import series_of
from patchkit.formats.exported import is_unedited
from patchkit.tree.disk import write_file


@click.command("export")
@click.argument("folder", metavar="DIR", type=FOLDER)
@from_option
@force_option
@dry_run_option
@json_option
def command(folder: Path, from_folder: Path | None, force: bool, dry_run: bool) -> None:
    """Write the patches as a series for git am and quilt.

    DIR gets one numbered mail for each applied patch, and a `series`. An earlier export in DIR is
    replaced, unless it has been edited.

    \b
    Example:
      patchkit export out
      git am out/*.patch
    """
    project = open_project(from_folder)
    if not project.is_in_place and folder.resolve().is_relative_to(project.upstream_folder):
        hint = "upstream is never written to: choose a folder outside it"
        raise BadInput(f"{folder} is inside upstream's folder", hint=hint)
    plan = project.plan.check()
    mails = series_of(plan)
    exported = {patch.name for patch, _ in mails.values()}
    left_out = [p for p in plan.patches.values() if p.name not in exported and p.status is not Status.MERGED]
    output.report(map(_left_out, left_out), "warning")
    if not mails:
        raise Finding("there is no patch to export", hint="start one with `patchkit capture NAME -m SUBJECT`")
    files = {name: mail for name, (_, mail) in mails.items()}
    files["series"] = "".join(f"{name}\n" for name in mails).encode()
    there = {path.name: path.read_bytes() for path in _earlier_files(folder)}
    if not force:
        _refuse_to_lose(folder, there, files)
    stale = [name for name, data in there.items() if name not in files and is_unedited(data)]
    for name in sorted(there.keys() - files.keys() - set(stale)):
        message = "this file is not in the series, but `git am *.patch` would take it"
        output.report([Problem(message, Place(str(folder / name)))], "warning")
    if not dry_run:
        for name, mail in files.items():
            if there.get(name) != mail:
                write_file(folder / name, File(mail))
        for name in stale:
            (folder / name).unlink()
    rows = [{"patch": patch.name, "file": name} for name, (patch, _) in mails.items()]
    summary = f"{'would export' if dry_run else 'exported'} {count(len(mails), 'patch')} to {folder}"
    data = {"ok": True, "folder": str(folder), "patches": rows, "left_out": [p.name for p in left_out]}
    output.result(data, "\n".join([*mails, summary]))


def _left_out(patch: Patch) -> Problem:
    return Problem(
        f"left out {patch.name}, which {'is parked' if patch.parked else 'changes nothing'}", patch.place
    )


def _earlier_files(folder: Path) -> list[Path]:
    return [path for path in (*folder.glob("*.patch"), folder / "series") if path.is_file()]


def _refuse_to_lose(folder: Path, there: dict[str, bytes], files: dict[str, bytes]) -> None:
    """Only what `export` itself wrote may be overwritten."""
    ours = {name for name, data in there.items() if is_unedited(data)}
    listed = there.get("series", b"").decode(errors="replace").split()
    if all(name in ours or (name in files and name not in there) for name in listed):
        ours.add("series")
    if edited := sorted(name for name in there.keys() & files.keys() - ours if there[name] != files[name]):
        message = "this file was not written by `export`, or has been edited since"
        hint = "choose another folder, or overwrite it with --force"
        raise Finding(Problem(message, Place(str(folder / name)), hint, kind="hand-edit") for name in edited)
