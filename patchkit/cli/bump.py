from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click

from patchkit.cli import bump_report, output, resolving
from patchkit.cli.options import dry_run_option, force_option, json_option, open_project
from patchkit.cli.project import Project, require_apart
from patchkit.cli.syncing import fingerprints
from patchkit.core.carry.outcome import PatchResult
from patchkit.core.carry.patches import carry
from patchkit.core.errors import BadInput, Finding, Problem
from patchkit.core.model import Parked, Patch
from patchkit.core.plan import Plan
from patchkit.core.wording import count
from patchkit.registry.save import save
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.tree.git import Commit, Git
from patchkit.tree.originals import is_checkout, unpatched
from patchkit.tree.source import Source, parse_spec
from patchkit.tree.sync import Survey

_KEEP_IT = "`patchkit capture NAME` keeps the edit as a patch, which then moves too; --force discards it"
_COMMITS_TRIED = 50


@click.command("bump")
@click.option("--to", "to_spec", metavar="SPEC", required=True, help="The new upstream.")
@click.option(
    "--subdir", metavar="DIR", help="Its folder in SPEC; . for the top. Default: as for the old one."
)
@click.option(
    "--from", "from_spec", metavar="SPEC", help="The old upstream, if the pin no longer leads to it."
)
@click.option("--park", is_flag=True, help="Set patches in conflict aside, and move the rest.")
@force_option
@dry_run_option
@json_option
def command(
    to_spec: str, subdir: str | None, from_spec: str | None, park: bool, force: bool, dry_run: bool
) -> None:
    """Carry every hunk to a new upstream and move the pin, all or nothing.

    A hunk follows its lines, and ends kept, re-anchored, moved, merged or in conflict. SPEC is a folder,
    an archive or its URL, git+URL@REV or pypi:NAME==VERSION.

    \b
    Example:
      patchkit bump --to pypi:pywhispercpp==1.5.1
      patchkit bump --to git+https://github.com/ggml-org/whisper.cpp@master --subdir . --dry-run --json
    """
    project = open_project()
    registry = project.registry
    old = registry.source
    if from_spec:
        old, old_folder = _fetch(project, from_spec, None)
        project = Project(registry, old_folder)
    new, folder = _fetch(project, to_spec, subdir)
    upstream = unpatched(folder)
    if new.kind == "path" and folder == project.upstream_folder:
        message = f"{to_spec} is the old upstream as well, so no hunk can be followed"
        hint = "if it was updated in place, name the old version with --from SPEC"
        output.report([Problem(message, hint=hint)], "warning")
    moves_tree = bool(registry.source and project.has_tree)
    if registry.source and registry.tree:
        require_apart(registry.tree, folder, registry.folder)
    with project.writing(project.tree) if moves_tree else nullcontext():
        plan = project.plan.check()
        old = old or _source_of_own_upstream(project.tree, plan)
        if project.is_in_place:  # once the anchors have moved, an edit could no longer be captured
            resolving.require_clean(Survey(project.tree, project.upstream, plan.changes()), force, _KEEP_IT)
        results = [*carry(plan, upstream, registry.marker.encode()).values()]
        goes_ahead = park or not any(result.is_stuck for result in results)
        if goes_ahead:
            # A branch may move on before the patch is resolved.
            base = fetch(old, output.progress, stays=True)[0] if old is registry.source else old
            carried = plan.patches | {
                it.patch.name: _outcome(it, base, new, registry.folder) for it in results
            }
            moved = Plan(upstream, carried.values()).check()
            survey = _survey(project, moved, force, dry_run) if moves_tree else None
            if not dry_run:
                # The registry changes in one step. If the tree is left behind, `apply` brings it up.
                save(registry, moved.patches.values(), new if registry.source else None)
                if survey:
                    survey.write(fingerprints(moved.applied))
    _report(project, results, (old, new), goes_ahead and not dry_run, dry_run)


def _fetch(project: Project, spec: str, subdir: str | None) -> tuple[Source, Path]:
    """With no `subdir`, the pin's carries over, unless SPEC lacks it and has the patched files at its top."""
    pin = project.registry.source
    source = parse_spec(spec, subdir if subdir is not None else pin.subdir if pin else "")
    try:
        source, folder = fetch(source, output.progress)
    except BadInput as error:
        if subdir is not None or not source.subdir:
            raise
        source, folder = fetch(replace(source, subdir=""), output.progress)
        top = Folder(folder)
        if not any(hunk.file in top for patch in project.registry.patches.values() for hunk in patch.hunks):
            raise BadInput(str(error), hint="name upstream's folder with --subdir; . is the top") from error
    return source, folder.resolve()


def _source_of_own_upstream(tree: Path, plan: Plan) -> Source:
    """HEAD or, if the patched tree is committed, the newest commit without the patches."""
    git = Git(tree)
    head = git.commit_id("HEAD") if is_checkout(tree) else None
    if head is None:
        return Source("path", str(tree))
    paths = [*plan.changes()]

    def is_unpatched(commit: Commit) -> bool:
        return all(commit.holds(path, plan.upstream.get(path)) for path in paths)

    history = git.text("rev-list", "--first-parent", f"-n{_COMMITS_TRIED}", head).split()
    return Source("git", str(tree), next((it for it in history if is_unpatched(Commit(git, it))), head))


def _outcome(result: PatchResult, old: Source, new: Source, registry: Path) -> Patch:
    if result.is_stuck:
        files = ", ".join(dict.fromkeys(hunk.hunk.file for hunk in result.conflicts))
        reason = f"{resolving.CONFLICT_WITH} {new.spec(registry)} in {files}"
        reason = reason if files else f"waits for {', '.join(result.waits_for)}"
        return replace(result.patch, parked=Parked(reason, old.spec(registry), old.subdir, old.sha256))
    return result.carried


def _survey(project: Project, moved: Plan, force: bool, dry_run: bool) -> Survey:
    """What it takes to bring the tree along, if nobody's edit is in the way."""
    before = Survey(project.tree, project.upstream, project.plan.changes())
    resolving.require_clean(before, force, _KEEP_IT)
    if not before.state.files:
        if dry_run:
            return before
        before.write(fingerprints(project.plan.applied))  # a record, to tell the old release's files by
    after = Survey(project.tree, moved.upstream, moved.changes())
    resolving.require_clean(after, force, _KEEP_IT)
    return after


def _report(
    project: Project,
    results: Sequence[PatchResult],
    pins: tuple[Source, Source],
    is_written: bool,
    dry_run: bool,
) -> None:
    old, new = (source.spec(Path()) for source in pins)
    hunks = [hunk for result in results for hunk in result.hunks]
    stuck = [result.patch.name for result in results if result.is_stuck]
    data = {
        "from": old,
        "to": new,
        "dry_run": dry_run,
        "written": is_written,
        "totals": bump_report.tally(hunks),
        "parked": [*project.parked, *(stuck if is_written else ())],
        "patches": [
            {"name": it.patch.name, "outcome": bump_report.patch_outcome(it), "waits_for": it.waits_for}
            for it in results
        ],
        "hunks": [bump_report.hunk_json(it.patch.name, hunk) for it in results for hunk in it.hunks],
    }
    summary = f"{count(len(hunks), 'hunk')} from {old} to {new}: {bump_report.tally_text(hunks) or 'none'}"
    ending = "\n".join([summary, *_next_steps(project, pins[1], stuck, is_written, dry_run)])
    text = "\n\n".join([*bump_report.sections(results, project.parked), ending])
    if stuck:
        output.fail(Finding(_problems(results, is_written)), data, text)
    output.result({"ok": True, **data, "problems": []}, text)


def _next_steps(
    project: Project, new: Source, stuck: list[str], is_written: bool, dry_run: bool
) -> Iterator[str]:
    is_own = project.registry.source is None
    if dry_run:
        yield "Dry run: nothing was written."
    elif not is_written:
        yield f"Nothing was written. --park sets {count(len(stuck), 'patch')} aside and moves the rest."
    elif is_own and new.kind == "path" and Path(new.location).resolve() == project.tree:
        yield "Next: `patchkit apply --adopt`."
    elif is_own:
        yield "Next: `patchkit revert`, move the tree to the new upstream, then `patchkit apply --adopt`."
    else:
        yield "The pin has moved, and the tree with it." if project.has_tree else "The pin has moved."
    if is_written and stuck:
        when = "Then" if is_own else "Next"
        yield f"Parked {count(len(stuck), 'patch')}. {when}: `patchkit resolve {stuck[0]}`."


def _problems(results: Sequence[PatchResult], is_parked: bool) -> Iterator[Problem]:
    for result in results:
        name = result.patch.name
        hint = f"run `patchkit resolve {name}`"
        hint = hint if is_parked else f"bump with --park, then {hint}"
        yield from (bump_report.conflict_problem(name, hunk, hint) for hunk in result.conflicts)
