from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from patchkit.cli import bump_report, output, resolving
from patchkit.cli.project import PATCH, Project, force_option, open_project
from patchkit.cli.syncing import fingerprints
from patchkit.core.carry.outcome import HunkResult, Outcome
from patchkit.core.carry.parked import carry_parked, leftover_marker, with_markers
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Changes, Snapshot, parent_folders
from patchkit.core.model import Parked, Patch, Status
from patchkit.registry.save import save
from patchkit.tree.fetch import fetch
from patchkit.tree.originals import unpatched
from patchkit.tree.source import Source, parse_spec
from patchkit.tree.sync import Survey


@click.command("resolve")
@click.argument("name", metavar="PATCH", type=PATCH)
@click.option("--merged", is_flag=True, help="Upstream has made the patch needless: mark it merged.")
@force_option
@output.json_option
def command(name: str, merged: bool, force: bool) -> None:
    """Write a parked patch into the tree, with markers around its conflicts.

    Edit each conflict into what the patch should now do; `patchkit capture PATCH` then finishes it.

    \b
    Example:
      patchkit resolve cuda-ssm-conv-width
      patchkit capture cuda-ssm-conv-width
    """
    project = open_project()
    patch = _parked_patch(project, name, merged)
    with project.writing(project.tree):
        plan = project.plan.check()
        survey = Survey(project.tree, project.upstream, plan.changes())
        _require_clean(survey, force)
        results = []
        if not merged:
            results = carry_parked(plan, patch, _base(project, patch), project.registry.marker.encode())
        if all(result.outcome is Outcome.MERGED for result in results):
            save(project.registry, [replace(patch, hunks=(), status=Status.MERGED, parked=None)])
            if project.has_tree:
                survey.write(fingerprints(plan.applied))
            data = {"ok": True, "patch": name, "merged": True, "markers": [], "hunks": []}
            output.result(data, f"{name} is now merged; its cases stay.")
            return
        changes = with_markers(plan.view(), name, results)
        _require_room(survey, changes)
        survey.write(fingerprints(plan.applied))
        resolving.begin(survey, name, changes)
    _report(project, name, results, changes)


def _parked_patch(project: Project, name: str, merged: bool) -> Patch:
    patch = project.registry.patch(name)
    if not patch.parked:
        hint = f"these are: {', '.join(project.parked)}" if project.parked else "no patch is"
        raise BadInput(f"{name} is not parked", patch.place, hint)
    below = project.plan.closure(patch.requires)
    first = next((it for it in project.plan.patches if it in below and it in project.parked), None)
    if first and not merged:
        hint = f"run `patchkit resolve {first}` first"
        raise Finding(f"{name} requires {first}, which is parked", patch.place_of("requires"), hint)
    return patch


def _require_clean(survey: Survey, force: bool) -> None:
    if force or not survey.hand_edits:
        return
    if begun := resolving.under_way(survey):
        hint = f"`patchkit capture {begun.name}` finishes it; --force discards its edits"
        raise Finding(f"{begun.name} is being resolved in the tree", hint=hint)
    raise Finding(survey.problems())


def _require_room(survey: Survey, changes: Changes) -> None:
    made = {place for path, file in changes.items() if file for place in (path, *parent_folders(path))}
    if in_the_way := [it for it in survey.unknown if it in made or changes.keys() & parent_folders(it)]:
        hint = "move it aside, and resolve again"
        raise Finding(
            Problem("added by hand, and in the way", Place(str(survey.root / path)), hint, kind="hand-edit")
            for path in in_the_way
        )


def _base(project: Project, patch: Patch) -> Snapshot | None:
    """The upstream that the patch was parked on, or None if its folder is gone or holds the new one."""
    assert patch.parked
    registry = project.registry
    try:
        source = _source(patch.parked, registry.folder)
        folder = fetch(source, output.progress, patch.place_of("parked"))[1].resolve()
    except BadInput as error:
        output.note(f"note: the old upstream is not to be had ({error}), so hunks go by their anchors")
        return None
    is_at_top = patch.parked.subdir or any((folder / hunk.file).exists() for hunk in patch.hunks)
    if not is_at_top and registry.source and (folder / registry.source.subdir).is_dir():
        folder /= registry.source.subdir
    return None if folder == project.upstream_folder else unpatched(folder)


def _source(parked: Parked, registry: Path) -> Source:
    if parked.sha256 and not parked.base.startswith("pypi:"):
        # An archive that has since been deleted may still be in the cache.
        return Source("url", parked.base, "", parked.sha256, parked.subdir).rooted_at(registry)
    return replace(parse_spec(parked.base, parked.subdir, registry), sha256=parked.sha256)


def _report(project: Project, name: str, results: list[HunkResult], changes: Changes) -> None:
    tree = project.plan.view()
    firsts = {path: leftover_marker(tree.get(path), file, False) for path, file in changes.items()}
    markers = [f"{output.near(project.tree / path)}:{line}" for path, line in firsts.items() if line]
    conflicts = [result for result in results if result.outcome is Outcome.CONFLICT]
    rows = [
        *bump_report.review_rows(name, results),
        *(f"conflict: {bump_report.new_place(it)}: {it.note}{_unmarked(it)}" for it in conflicts),
        *(f"markers from {place}" for place in markers),
        f"{name} is in the tree: {bump_report.tally_text(results)}",
        f"Next: {'edit each conflict, then ' * bool(conflicts)}`patchkit capture {name}`.",
    ]
    hunks = [bump_report.hunk_json(name, result) for result in results]
    data = {"ok": True, "patch": name, "merged": False, "markers": markers, "hunks": hunks}
    output.result(data, "\n".join(rows))


def _unmarked(result: HunkResult) -> str:
    return "" if result.clashes else " (markers cannot show this: leave the file as the patch should)"
