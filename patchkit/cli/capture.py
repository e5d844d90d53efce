from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from patchkit.cli import editing, output, resolving
from patchkit.cli.project import Project, dry_run_option, open_project
from patchkit.cli.syncing import fingerprints
from patchkit.core.absorb import absorb
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.files import Changes, File, parent_folders
from patchkit.core.plan import Plan
from patchkit.core.wording import count
from patchkit.registry.save import save
from patchkit.tree.disk import cache_path, short_hash, write_file
from patchkit.tree.edits import hand_edits, script_edits
from patchkit.tree.state import state_file
from patchkit.tree.sync import Survey

_LISTED = 20


@click.command("capture")
@click.argument("name", metavar="PATCH")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@editing.subject_option
@click.option(
    "--run", metavar="CMD", help="Record what this shell command does to a scratch copy of the tree."
)
@click.option("--case", "cases", metavar="NAME", multiple=True, help="Add a case to the patch's `cases`.")
@dry_run_option
@output.json_option
def command(
    name: str,
    paths: tuple[Path, ...],
    subject: str | None,
    run: str | None,
    cases: tuple[str, ...],
    dry_run: bool,
) -> None:
    """Turn hand edits in the tree into hunks of PATCH.

    With PATH, only edits in those files and folders are taken, and the others stay in the tree.
    After `patchkit resolve PATCH`, the edits take the place of all of its hunks.

    \b
    Example:
      patchkit capture cuda-any-width -m 'cuda: run ssm_conv at any kernel width'
      patchkit capture old-fixes -m 'port the fixes' --run "python3 $PWD/patch_ggml.py"
    """
    if bad := [case for case in cases if not case.isprintable() or len(case.split()) != 1]:
        raise click.UsageError(f"--case takes the name of a case, not {bad[0]!r}.")
    project = open_project()
    with project.writing(project.tree):
        plan = project.plan.check()
        survey = Survey(project.tree, project.upstream, plan.changes())
        unfinished = _Unfinished(project.tree, name, run)
        begun = resolving.to_finish(survey, plan, name, is_script=bool(run))
        by_hand = {*survey.changed_by_hand, *(begun.paths if begun else ())}
        edits: Changes = {}
        if unfinished.was_saved_as(plan):
            output.note("finishing a capture that was cut short")
            captured = plan
        else:
            patch = plan.patches[name] if begun else editing.receiving_patch(plan, name, subject)
            if new_cases := [case for case in dict.fromkeys(cases) if case not in patch.cases]:
                patch = replace(patch, cases=(*patch.cases, *new_cases))
            if new_cases and patch.hunks and not (run or by_hand or paths):
                seen = None
            elif run:
                edits, seen = _by_script(project, run, paths), None
            else:
                edits, seen = hand_edits(survey, plan, _by_hand(project, survey, paths, begun), name)
            resolving.refuse_markers(project.tree, plan.view(), edits, is_resolving=bool(begun))
            captured = (resolving.finish if begun else absorb)(plan, patch, edits, seen).check()
        if not dry_run:
            unfinished.begin(captured)
            save(project.registry, captured.patches.values())
            if project.has_tree:
                # The edits are patchkit's own from here on, so they no longer stop an `apply`.
                _update_tree(project, captured, leave=by_hand if run else by_hand - edits.keys())
            unfinished.end()
    editing.show_changes(plan, captured, dry_run)


class _Unfinished:
    """A note of what a capture is about to save. A script that ran twice could make its change twice."""

    def __init__(self, tree: Path, name: str, run: str | None) -> None:
        self._path = cache_path("captures", short_hash(str(tree), name, run or ""))

    def begin(self, captured: Plan) -> None:
        write_file(self._path, File(self._mark(captured)))

    def was_saved_as(self, plan: Plan) -> bool:
        return self._path.exists() and self._path.read_bytes() == self._mark(plan)

    def end(self) -> None:
        self._path.unlink()

    @staticmethod
    def _mark(plan: Plan) -> bytes:
        return repr(sorted(_marks(plan).items())).encode()


def _marks(plan: Plan) -> dict[str, str]:
    return fingerprints(patch for patch in plan.applied if patch.hunks)


def _update_tree(project: Project, plan: Plan, leave: set[str]) -> None:
    Survey(project.tree, project.upstream, plan.changes()).write(_marks(plan), leave)
    if leave:
        output.note(
            f"note: {count(len(leave), 'file')} edited by hand and not captured; see `patchkit status`"
        )


def _by_hand(
    project: Project, survey: Survey, paths: tuple[Path, ...], begun: resolving.Resolution | None
) -> list[str]:
    if not project.has_tree:
        raise BadInput(f"there is no tree at {project.tree}", hint="run `patchkit apply`, then edit it")
    resolved = begun.paths if begun else []

    def is_ignored_edit(path: str) -> bool:
        return path in survey.ignored and survey.tree.get(path) != survey.wanted.get(path)

    chosen = _chosen(project, [*survey.changed_by_hand, *resolved], paths, is_ignored_edit) + resolved
    if not chosen:
        hint = "a file that the tree's .gitignore covers is taken only if you name it"
        if (
            project.is_in_place
            and not state_file(project.tree).exists()
            and not (project.tree / ".git").exists()
        ):
            hint = "patchkit learns what the tree held at the first `patchkit apply`: run that before editing"
        raise Finding("the tree has no edits to capture", hint=hint)
    return sorted(set(chosen))


def _by_script(project: Project, run: str, paths: tuple[Path, ...]) -> Changes:
    edits, ignored = script_edits(project.plan.view(), run)
    chosen = _chosen(project, [path for path in edits if path not in ignored], paths, ignored.__contains__)
    if left_out := [] if paths else ignored:
        message = f"left out {count(len(left_out), 'new file')} that the tree's .gitignore covers"
        hint = "to take one, run the command again with `.` and that file as PATHs"
        output.report([Problem(message, None, hint, "\n".join(left_out[:_LISTED]), "left-out")], "warning")
    if not chosen:
        raise Finding("the command changed nothing, so there is nothing to capture")
    return {path: edits[path] for path in chosen}


def _chosen(
    project: Project, edited: list[str], paths: tuple[Path, ...], is_ignored_edit: Callable[[str], bool]
) -> list[str]:
    """Each PATH starts at the working folder or, failing that, at the top of the tree.

    A file that a .gitignore covers is taken only if it is named itself.
    """
    chosen = [] if paths else edited
    for path in paths:
        typed = Path(
            os.path.realpath(path if path.is_dir() else path.parent), "" if path.is_dir() else path.name
        )
        inside = typed.relative_to(project.tree) if typed.is_relative_to(project.tree) else path
        name = Path(os.path.normpath(inside)).as_posix()
        found = [file for file in edited if name in (".", file, *parent_folders(file))]
        if not found and name != "." and not is_ignored_edit(name):
            raise BadInput(f"there is no edit in {path}", hint="`patchkit status` lists the edited files")
        chosen += found if found or name == "." else [name]
    return chosen
