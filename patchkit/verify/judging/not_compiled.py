"""Which of a patch's sources a build did not read."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator

from patchkit.core.model import Chmod, Patch, Rename
from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.source_lines import is_prose
from patchkit.difftest.target import Target
from patchkit.difftest.trees import Sources, Variant
from patchkit.verify.results import BuildResult

# What is not a source is listed, so that a language which nobody thought of is one.
_SCRIPTS_AND_DATA = (
    *("", ".py", ".sh", ".bat", ".ps1", ".js", ".rb", ".pl", ".nix", ".html", ".css", ".svg"),
    *(".json", ".yml", ".yaml", ".toml", ".ini", ".cfg", ".lock", ".xml", ".csv", ".jinja", ".gbnf"),
)


def changed_sources(patch: Patch, plan: Plan, sources: Sources) -> list[str]:
    """CMake's files are among them, and so is a source that it deletes."""
    changes = plan.changes([patch.name]) if patch.is_applied else {}
    paths = {hunk.new_path for hunk in patch.hunks if not isinstance(hunk, Chmod)}
    paths -= {hunk.file for hunk in patch.hunks if isinstance(hunk, Rename) and not changes.get(hunk.file)}
    files = {path: changes[path] or sources.upstream.get(path) for path in paths & changes.keys()}
    return sorted(path for path, file in files.items() if file and _is_source(path, file.data, sources))


def _is_source(path: str, data: bytes, sources: Sources) -> bool:
    name = posixpath.basename(path)
    suffix = posixpath.splitext(name)[1].lower()
    if is_prose(path) or name.startswith(".") or (suffix == ".txt" and name != "CMakeLists.txt"):
        return False
    if sources.ggml is not None and path.startswith(f"{sources.ggml}src/"):
        return bool(suffix)  # a script here generates code
    return suffix not in _SCRIPTS_AND_DATA and b"\0" not in data


def names_of(path: str, patches: Iterable[Patch]) -> Iterator[str]:
    """A file's name, and those that these patches move it to."""
    yield path
    for patch in patches:
        for hunk in patch.hunks:
            if isinstance(hunk, Rename) and hunk.file == path:
                yield (path := hunk.to)


def missed_by_all(builds: Collection[BuildResult]) -> list[str]:
    """The sources that none of a patch's good builds read. Empty if it has none."""
    lists = [set(build.not_compiled) for build in builds if build.built]
    return sorted(set.intersection(*lists)) if lists else []


def not_read(
    patch: Patch, plan: Plan, variant: Variant, read: Collection[str], target: Target
) -> tuple[str, ...]:
    def is_covered(path: str) -> bool:
        if names := [item for item in names_of(path, plan.applied) if item in variant.tree]:
            return any(item in read for item in names)
        return target.builder.touched_by(path, variant.sources)  # it is deleted, and builds without it

    return tuple(path for path in changed_sources(patch, plan, variant.sources) if not is_covered(path))
