from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from patchkit.cli import bump_report, output, resolving
from patchkit.cli.options import PATCH, dry_run_option, force_option, json_option, open_project
from patchkit.cli.project import Project
from patchkit.cli.syncing import fingerprints
from patchkit.core.carry.outcome import HunkResult, Outcome
from patchkit.core.carry.parked import carry_parked, leftover_marker, with_markers
from patchkit.core.carry.patches import as_merged
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Changes, Snapshot, parent_folders
from patchkit.core.model import Parked, Patch
from patchkit.registry.save import save
from patchkit.tree.fetch import fetch
from patchkit.tree.originals import unpatched
from patchkit.tree.source import Source, parse_spec
from patchkit.tree.sync import Survey


@click.command("resolve")
@click.argument("name", metavar="PATCH", type=PATCH)
@click.option("--merged", is_flag=True, help="Upstream has made the patch needless: mark it merged.")
@force_option
@dry_run_option
@json_option
def command(name: str, merged: bool, force: bool, dry_run: bool) -> None:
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
        base = None if merged else _base(project, patch)
        if base is not None and project.is_in_place and not force:
            _require_moved(project.upstream, base, patch)
        plan = project.plan.check()
        survey = Survey(project.tree, project.upstream, plan.changes())
        resolving.require_clean(survey, force)
        results = [] if merged else carry_parked(plan, patch, base, project.registry.marker.encode())
        if all(result.outcome is Outcome.MERGED for result in results):
            _require_upstream_has_it(name, results)
            if not dry_run:
                save(project.registry, [as_merged(patch)])
                if project.has_tree:
                    survey.write(fingerprints(plan.applied))
            data = {"patch": name, "merged": True, "markers": [], "hunks": []}
            _show(data, [f"{name} is now merged; its cases stay."], dry_run)
            return
        changes = with_markers(plan.view(), name, results)
        _require_room(survey, changes)
        if not dry_run:
            survey.write(fingerprints(plan.applied))
            resolving.begin(survey, name, changes)
    _report(project, name, results, changes, dry_run)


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


def _require_moved(upstream: Snapshot, base: Snapshot, patch: Patch) -> None:
    """On the old upstream the patch would fit, and come back with its conflicts unseen."""
    assert patch.parked
    is_unmoved = all(upstream.get(hunk.file) == base.get(hunk.file) for hunk in patch.hunks)
    if is_unmoved and patch.parked.reason.startswith(resolving.CONFLICT_WITH):
        message = f"the tree still holds the upstream that {patch.name} was parked on"
        hint = "move the tree to the new upstream first; --force brings the patch back on this one"
        raise Finding(message, patch.place_of("parked"), hint)


def _require_upstream_has_it(name: str, results: list[HunkResult]) -> None:
    if note := next((result.note for result in results if result.note), ""):
        hint = f"delete its file, or keep its cases with `patchkit resolve {name} --merged`"
        raise Finding(f"nothing is left of {name}: {note}", hint=hint)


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


def _report(project: Project, name: str, results: list[HunkResult], changes: Changes, dry_run: bool) -> None:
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
    _show({"patch": name, "merged": False, "markers": markers, "hunks": hunks}, rows, dry_run)


def _show(data: dict[str, object], rows: list[str], dry_run: bool) -> None:
    text = "\n".join([*rows, *["Dry run: nothing was written."] * dry_run])
    output.result({"ok": True, "dry_run": dry_run, **data}, text)


def _unmarked(result: HunkResult) -> str:
    return "" if result.clashes else " (markers cannot show this: leave the file as the patch should)"
