"""The upstream that a parked patch's anchors refer to."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from pathlib import Path

from patchkit.core.errors import BadInput, PatchkitError
from patchkit.core.files import Snapshot, files_near
from patchkit.core.model import Parked, Patch
from patchkit.ops.common.context import Context
from patchkit.tree.fetch import fetch
from patchkit.tree.originals import unpatched
from patchkit.tree.source import Source, parse_spec


def parked_base(context: Context, patch: Patch, is_needed: bool = True) -> Snapshot | None:
    """The upstream that the patch was parked on, or None if its folder is gone or holds the new one."""
    assert patch.parked
    registry = context.registry
    try:
        source = _source(patch.parked, registry.folder)
        folder = fetch(source, context.reporter.task, patch.place_of("parked"))[1].resolve()
    except PatchkitError as error:
        if is_needed and not isinstance(error, BadInput):
            raise
        so = "hunks go by their anchors" if is_needed else "the patch's lines are not recorded"
        context.reporter.note(f"note: the old upstream is not to be had ({error}), so {so}")
        return None
    is_at_top = patch.parked.subdir or any((folder / hunk.file).exists() for hunk in patch.hunks)
    if not is_at_top and registry.source and (folder / registry.source.subdir).is_dir():
        folder /= registry.source.subdir
    if folder == context.upstream_folder:
        return None
    base = unpatched(folder)
    # No digest pins a folder. If the patch's files are as in the new upstream, it was updated in place.
    is_updated = source.kind == "path" and not context.is_in_place and is_unmoved(context, base, patch)
    return None if is_updated else base


def is_unmoved(context: Context, base: Snapshot, patch: Patch) -> bool:
    """Whether the two upstreams agree on each file that the patch can have been parked for."""
    stack = [context.plan.patches[name] for name in context.plan.closure([patch.name])]
    # A patch that has been merged since no longer names its files.
    paths = {hunk.file for it in stack for hunk in it.hunks} if all(it.hunks for it in stack) else base
    beside_new = files_near((posixpath.dirname(path) for path in paths if path not in base), base)
    is_same = all(context.upstream.get(path) == base.get(path) for path in paths)
    return is_same and all(path in context.upstream for path in beside_new)


def _source(parked: Parked, registry: Path) -> Source:
    if parked.sha256 and not parked.base.startswith("pypi:"):
        # An archive that has since been deleted may still be in the cache.
        return Source("url", parked.base, "", parked.sha256, parked.subdir).rooted_at(registry)
    return replace(parse_spec(parked.base, parked.subdir, registry), sha256=parked.sha256)
