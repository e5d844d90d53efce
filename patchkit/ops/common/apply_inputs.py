"""What the result of `apply` depends on."""

from __future__ import annotations

import os
import re
from pathlib import Path

from patchkit.core.files import File, Overlay
from patchkit.core.model import Content
from patchkit.ops.common.context import Context
from patchkit.registry.load import Registry
from patchkit.tree.disk import write_if_changed
from patchkit.tree.folder import Folder
from patchkit.tree.pinned import is_pinned
from patchkit.tree.state import state_file
from patchkit.tree.sync import SyncPlan

# CMake's lists, Ninja and make each stumble over some other characters, so such files go unwatched.
_LISTABLE = re.compile(r"(?:[\w ./+@,=~()-]|\[[\w.-]*\])*(?<! )")


def _registry_files(registry: Registry) -> list[Path]:
    hunks = (hunk for patch in registry.patches.values() for hunk in patch.hunks)
    stored = [hunk.stored_at for hunk in hunks if type(hunk) is Content]
    return [registry.folder / name for name in (*registry.files, *stored)]


def _upstream_paths(context: Context) -> list[str]:
    upstream = context.upstream
    folder = upstream.base if isinstance(upstream, Overlay) else upstream
    assert isinstance(folder, Folder)
    return folder.paths_on_disk()


def write_inputs(context: Context, listing: Path) -> None:
    paths = [path.absolute() for path in _registry_files(context.registry)]
    if not is_pinned(context.upstream_folder):
        files = (Path(path) for path in sorted(_upstream_paths(context)) if path[-1] not in ("/", os.sep))
        paths += [
            it for it in files if _LISTABLE.fullmatch(it.relative_to(context.upstream_folder).as_posix())
        ]
    write_if_changed(listing, File(os.fsencode("".join(f"{path.as_posix()}\n" for path in paths))))


def everything_read(context: Context, sync_plan: SyncPlan, named: list[Path]) -> list[str]:
    registry = context.registry
    states = [*map(state_file, (sync_plan.root, context.upstream_folder))]
    pins = context.submodule.records() if context.submodule else []
    perhaps = [path for path in (*states, *pins, *registry.named_folders) if path.exists()]
    paths = (registry.folder, *_registry_files(registry), *named, *perhaps)
    return [*map(str, paths), *dict.fromkeys([*_upstream_paths(context), *sync_plan.tree.paths_on_disk()])]
