"""`patchkit export`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import File
from patchkit.core.model import Patch, Status
from patchkit.formats.export_mail import is_unedited
from patchkit.formats.export_series import series_of
from patchkit.ops.common.arguments import StrPath
from patchkit.ops.common.context import Context
from patchkit.ops.common.result import Result
from patchkit.tree.disk import write_file


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    folder: Path
    files: Mapping[str, str]  # patch -> the name of its mail, in the order of the series
    left_out: Sequence[str]
    dry_run: bool

    def _json(self) -> dict[str, Any]:
        patches = [{"patch": patch, "file": file} for patch, file in self.files.items()]
        return {
            "folder": str(self.folder),
            "patches": patches,
            "left_out": [*self.left_out],
            "dry_run": self.dry_run,
        }


def export(
    context: Context,
    folder: StrPath,
    *,
    from_: StrPath | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> ExportResult:
    """Write the patches as a series for `git am` and quilt."""
    context, folder = context.with_upstream(from_), Path(folder)
    if not context.is_in_place and folder.resolve().is_relative_to(context.upstream_folder):
        hint = "upstream is never written to: choose a folder outside it"
        raise BadInput(f"{folder} is inside upstream's folder", hint=hint)
    tree, target = context.registry.tree, folder.resolve()
    # A tree that is its own upstream may be the user's whole project, with a folder for patches.
    if target == tree or (context.registry.source and tree in target.parents):
        raise BadInput(f"the series would be written into the tree {tree}", hint="choose a folder outside it")
    plan = context.plan.check()
    mails = series_of(plan)
    exported = {patch.name for patch, _ in mails.values()}
    left_out = [p for p in plan.patches.values() if p.name not in exported and p.status is not Status.MERGED]
    context.reporter.warn(map(_left_out, left_out))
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
        context.reporter.warn([Problem(message, Place(str(folder / name)))])
    if not dry_run:
        for name, mail in files.items():
            if there.get(name) != mail:
                write_file(folder / name, File(mail))
        for name in stale:
            (folder / name).unlink()
    return ExportResult(
        folder=folder,
        files={patch.name: name for name, (patch, _) in mails.items()},
        left_out=[patch.name for patch in left_out],
        dry_run=dry_run,
    )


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
