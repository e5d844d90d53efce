from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from patchkit.cli import editing, output, resolving
from patchkit.cli.capture_choice import edited_paths, script_changes
from patchkit.cli.options import dry_run_option, json_option, open_project
from patchkit.cli.project import Project
from patchkit.cli.syncing import fingerprints
from patchkit.core.absorb import absorb
from patchkit.core.anchors import CRLF, LF
from patchkit.core.errors import Place, Problem
from patchkit.core.files import Changes, File, Snapshot
from patchkit.core.plan import Plan
from patchkit.core.wording import count
from patchkit.registry.save import save
from patchkit.tree.disk import cache_path, short_hash, write_file
from patchkit.tree.edits import hand_edits
from patchkit.tree.sync import Survey


@click.command("capture")
@click.argument("name", metavar="PATCH")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@editing.subject_option
@click.option(
    "--run", metavar="CMD", help="Record what this shell command does to a scratch copy of the tree."
)
@click.option("--ignored", is_flag=True, help="Also take files that the tree's .gitignore covers.")
@click.option("--case", "cases", metavar="NAME", multiple=True, help="Add a case to the patch's `cases`.")
@dry_run_option
@json_option
def command(
    name: str,
    paths: tuple[Path, ...],
    subject: str | None,
    run: str | None,
    ignored: bool,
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
    if run is not None and not run.strip():
        raise click.UsageError("--run takes a command.")
    project = open_project()
    with project.writing(project.tree):
        plan = project.plan.check()
        survey = Survey(project.tree, project.upstream, plan.changes())
        unfinished = _Unfinished(project.tree, name, run)
        begun = resolving.to_finish(survey, plan, name, is_script=bool(run))
        by_hand = {*survey.changed_by_hand, *(begun.paths if begun else ())}
        edits: Changes = {}
        seen = None
        if unfinished.was_saved_as(plan):
            output.note("finishing a capture that was cut short")
            captured = plan
        else:
            patch = plan.patches[name] if begun else editing.receiving_patch(plan, name, subject)
            if new_cases := [case for case in dict.fromkeys(cases) if case not in patch.cases]:
                patch = replace(patch, cases=(*patch.cases, *new_cases))
            if run:
                edits = script_changes(project, run, paths, ignored)
                # The script, or a person while it ran, may have edited the tree itself.
                project = Project(project.registry)
                by_hand = {*Survey(project.tree, project.upstream, plan.changes()).changed_by_hand}
            elif by_hand or paths or ignored or not (new_cases and patch.hunks):  # a case may come alone
                edits, seen = hand_edits(
                    survey, plan, edited_paths(project, survey, paths, ignored, begun), name
                )
            resolving.refuse_markers(project.tree, plan.view(), edits, is_resolving=bool(begun))
            output.report(_changed_endings(project.tree, plan.view(), edits), "warning")
            captured = (resolving.finish if begun else absorb)(plan, patch, edits, seen).check()
        if not dry_run:
            unfinished.begin(captured)
            save(project.registry, captured.patches.values())
            if project.has_tree:
                # The edits are patchkit's own from here on, so they no longer stop an `apply`.
                _update_tree(project, captured, leave=by_hand if run else by_hand - edits.keys())
            unfinished.end()
    editing.show_changes(project.registry, plan, captured, dry_run)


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
        marks = fingerprints(plan.applied).items()
        return repr(sorted((name, mark, plan.patches[name].cases) for name, mark in marks)).encode()


def _changed_endings(tree: Path, before: Snapshot, edits: Changes) -> Iterator[Problem]:
    for path, new in edits.items():
        old = before.get(path)
        texts = [it.data for it in (old, new) if it and not it.is_binary and LF in it.data]
        if {CRLF in text for text in texts} == {True, False}:
            message = "its line endings were changed, and the patch takes that in"
            yield Problem(message, Place(str(tree / path)), "if an editor did it, undo it and capture again")


def _update_tree(project: Project, plan: Plan, leave: set[str]) -> None:
    Survey(project.tree, project.upstream, plan.changes()).write(fingerprints(plan.applied), leave)
    if leave:
        output.note(
            f"note: {count(len(leave), 'file')} edited by hand and not captured; see `patchkit status`"
        )
