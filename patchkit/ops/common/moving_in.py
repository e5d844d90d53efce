"""`init` on a tree that already holds a team's copy of upstream."""

from __future__ import annotations

from pathlib import Path
from posixpath import basename

from patchkit.core.editing.incremental import IncrementalPlan
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import Snapshot
from patchkit.core.infer.rules import Inferred, infer
from patchkit.core.messages import count
from patchkit.core.model import Patch, Status
from patchkit.core.planning.anchors import CRLF
from patchkit.formats.diff_import import unique_names
from patchkit.formats.patch_reader import name_from_subject
from patchkit.ops.common.context import Context
from patchkit.ops.common.editing import first_few
from patchkit.ops.common.reporter import Reporter
from patchkit.ops.common.sync import fingerprints
from patchkit.registry.save import save
from patchkit.tree.checkout import ignored_by_git
from patchkit.tree.folder import SourceFolder

_REASON = "it was in the tree when the registry was started"
_EMPTY = "--empty starts the registry without looking at the tree"


def read_tree(upstream: Snapshot, root: Path, reporter: Reporter) -> Inferred:
    tree = dict(SourceFolder(root))
    names = {*map(basename, upstream)}
    if private := sorted(ignored_by_git(root, [it for it in tree if basename(it) not in names])):
        message = f"left out {count(len(private), 'file')} that git ignores"
        hint = "to take one, run `patchkit capture PATCH FILE`"
        reporter.warn([Problem(message, None, hint, "\n".join(first_few(private)), "left-out")])
        tree = {path: file for path, file in tree.items() if path not in private}
    found = infer(upstream, tree)
    if found is None:
        raise BadInput(f"no file of {root} comes from upstream", hint=f"correct --source; or {_EMPTY}")
    pairs = ((upstream[path], file) for path, file in found.changes.items() if file and path in upstream)
    if 2 * sum((CRLF in old.data) != (CRLF in new.data) for old, new in pairs) > len(tree):
        hint = f"if git converted them, check them out with `-text` in .gitattributes; or {_EMPTY}"
        raise BadInput(f"most files of {root} have other line endings than upstream's", hint=hint)
    for path, source in found.frozen.items():
        message = f"this looks like a copy of {source}, but no rule makes it, so it will not follow upstream"
        hint = "delete it if it is stale; else write its rules, and take it out of `ours`"
        reporter.warn([Problem(message, Place(str(root / path)), hint, kind="layout")])
    for path in found.unrewritten:
        message = "it has text that a rewrite would change, so its patch does that rewrite's work"
        hint = "for a small patch, write that text as the rest of the tree does, and start again"
        reporter.warn([Problem(message, Place(str(root / path)), hint, kind="rewrite")])
    return found


def save_and_compare(context: Context, found: Inferred) -> list[str]:
    """Make a patch of each changed file. Then hold the tree against the registry, as read from disk."""
    paths, so_far = sorted(found.changes), IncrementalPlan(context.plan)
    names = unique_names(name_from_subject(basename(path)) for path in paths)
    for name, path in zip(names, paths, strict=True):
        patch = Patch(name, f"{path}: our changes", status=Status.LOCAL, reason=_REASON)
        so_far.amend(patch, {path: found.changes[path]}, None, None)
    save(context.registry, so_far.whole().check().patches.values())
    context = Context(context.named, context.reporter)
    with context.writing(context.tree):
        sync_plan = context.sync_plan(context.check_layout(context.plan.check())).check()
        unknown = {*sync_plan.untracked} - ignored_by_git(context.tree, sync_plan.untracked)
        if differing := [*(step.path for step in sync_plan.steps), *sorted(unknown)]:
            message, hint = "the new registry does not give this file", "`patchkit capture` it"
            raise Finding(Problem(message, Place(str(context.tree / it)), hint) for it in differing)
        if not sync_plan.state.in_place:  # else it has another registry's only copy of upstream
            sync_plan.write(fingerprints(context.plan.applied))
    return names
