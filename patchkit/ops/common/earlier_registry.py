"""The registry as a commit of the user's own repository has it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from patchkit.core.errors import BadInput
from patchkit.core.files import Mode, path_error
from patchkit.core.planning.plan import Plan
from patchkit.ops.common.context import Context
from patchkit.registry.load import CONFIG, load_registry
from patchkit.tree.disk import write_file
from patchkit.tree.fetch import fetch
from patchkit.tree.git import Commit, Git
from patchkit.tree.originals import unpatched
from patchkit.tree.source import Source


def plan_at(context: Context, revision: str) -> tuple[Plan, Source | None, bytes]:
    """Its patches on the upstream that it pinned, that pin, and its `upstream.toml`."""
    folder = context.registry.folder.resolve()
    git = Git(folder)
    if not (id := git.commit_id(revision)):
        raise BadInput(f"{context.registry.folder} is in no git repository that has a commit {revision!r}")
    commit = Commit(git, id, git.text("rev-parse", "--show-prefix"))
    if CONFIG not in commit:
        return Plan(context.upstream, []), None, b""
    with TemporaryDirectory(prefix="patchkit-") as scratch:
        copy = Path(scratch, *folder.parts[1:]).resolve()  # as deep, for the paths that lead out of it
        commit.preload(commit)
        for path in commit:
            if commit[path].mode is not Mode.SYMLINK and not path_error(path):
                write_file(copy / path, commit[path])
        registry = load_registry(copy)
        source = registry.source
        if source and source.is_local and Path(source.location).is_relative_to(Path(scratch).resolve()):
            source = replace(source, location=os.path.relpath(source.location, copy)).rooted_at(folder)
    upstream = context.upstream
    if source and source != context.registry.source:
        try:
            upstream = unpatched(fetch(source, context.reporter.task, stays=True)[1])
        except BadInput as error:
            context.reporter.note(f"note: the old upstream is not to be had ({error}), so the new stands in")
    return Plan(upstream, registry.patches.values()), source, commit[CONFIG].data
