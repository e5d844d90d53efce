"""The folder where the project's own commands run, on one variant at a time.

Every variant is built at one path, since build tools remember it. A build's own list of dependencies is not
trusted. A variant starts from another's build only if they differ in nothing but sources that no file
includes, and then all that those could have gone into is removed first.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
import sysconfig
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from patchkit.core.errors import Place
from patchkit.core.files import File, Mode
from patchkit.core.ignore import Ignored
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.includes import included_names
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES, UNIT_SUFFIXES
from patchkit.difftest.processes import Launch, ProcessExit, run_all
from patchkit.difftest.targets.command.checkpoints import Checkpoint, Checkpoints
from patchkit.difftest.targets.command.outcomes import check_build
from patchkit.difftest.targets.command.outside import outside_inputs
from patchkit.difftest.targets.command.runners import ask_for_reports
from patchkit.difftest.targets.command.shared_files import is_build_file, mentions
from patchkit.difftest.tools import BuildFailed, digest
from patchkit.difftest.trees import Sources, Variant
from patchkit.tree.disk import create_file

_MINUTE = 60
_INCLUDES_A_MACRO = re.compile(rb"(?m)^[ \t]*#[ \t]*include[ \t]+[A-Z_]\w*[ \t\r]*(?:$|[(/])")
_ANY = "*"  # the file that such a macro names
_OF_THE_CALLERS_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set in a git hook
_OF_A_GENERATOR = "CMakeCache.txt", "build.ninja"  # in a folder whose rules know what is linked of what


@dataclass
class ScratchTree:
    sources: Sources
    context: BuildContext
    command: str  # that builds
    timeout: float
    place: Place | None
    _built: dict[str, Checkpoint | BuildFailed] = field(default_factory=dict)  # in this run

    @cached_property
    def _upstream(self) -> dict[str, File]:
        """Less the CMake build folders of a working copy, whose rules would build in that copy."""
        upstream, cache = self.sources.upstream, "/CMakeCache.txt"
        builds = tuple(f"{path.removesuffix(cache)}/" for path in upstream if path.endswith(cache))
        return {path: upstream[path] for path in upstream if not path.startswith((*builds, cache[1:]))}

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        files = sorted((path, _mark(file)) for path, file in self._upstream.items())
        scripts = (
            file.data.decode("latin-1")
            for path, file in self._upstream.items()
            if is_build_file(path) or mentions(self.command, path)
        )
        outside = outside_inputs([self.command, *scripts], self._included_upstream) if self.command else ""
        return Checkpoints(self.context.store.root / "work" / digest(files, self.command, outside)[:16])

    @contextmanager
    def holding(self, variant: Variant, is_clean: bool = False) -> Iterator[tuple[Checkpoints, Checkpoint]]:
        """The variant's build, while no other run uses the folder. Raises BuildFailed."""
        folder, name = self._checkpoints.tree.parent, name_of(variant)
        with self.context.locked(folder.name, "is building or testing in the same scratch tree"):
            folder.touch()  # in use, so the store keeps it
            if isinstance(built := self._built.get(name), BuildFailed):
                raise built
            if not (built and (built := self._checkpoints.get(name))):
                try:
                    built = self._built[name] = self._build(variant, is_clean)
                except BuildFailed as failure:
                    self._built[name] = failure
                    raise
            yield self._checkpoints, built

    def run(self, command: str, timeout: float, folder: Path, is_test: bool = True) -> ProcessExit:
        """Its log and any reports go to the folder."""
        tree = self._checkpoints.tree
        env = {key: value for key, value in os.environ.items() if key not in _OF_THE_CALLERS_REPOSITORY}
        env.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(self.context.jobs))
        # Last, so that the CMake and ninja of patchkit's extras serve only where the machine has none.
        path = os.pathsep.join((os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")))
        env |= {"PATH": path, "PWD": str(tree), "GIT_CEILING_DIRECTORIES": str(tree.parent)}
        env = ask_for_reports(env, folder) if is_test else env
        launch = Launch(folder, env, timeout, ["/bin/sh", "-c", command], cwd=tree)
        ((_, ended),) = run_all([launch], 1)
        # A shell reports a child's signal as 128 plus its number.
        return replace(ended, status=128 - ended.status if 128 < ended.status < 160 else ended.status)

    def _build(self, variant: Variant, is_clean: bool) -> Checkpoint:
        saved, edits = self._checkpoints, _edits(variant)
        family = digest(
            "family", sorted(it for it in edits.items() if not self._is_lone_source(it[0], variant))
        )
        start = None if is_clean else saved.get(name_of(variant)) or saved.get(family)
        if not (built := start and self._build_on(start, variant)):
            saved.restore({})
            _lay_out(saved.tree, {path: file for path, file in self._upstream.items() if path not in edits})
            _write(saved.tree, {path: variant.tree[path] for path in edits if edits[path]})
            self._run_build(variant)
            saved.keep(family, built := saved.take(edits))
        saved.keep(name_of(variant), built)
        saved.trim()
        return built

    def _is_lone_source(self, path: str, variant: Variant) -> bool:
        is_edit = path in self._upstream and path in variant.tree
        included = self._included_upstream | _included(filter(None, variant.changes.values()))
        name = posixpath.basename(path)
        is_included = any(it == _ANY or posixpath.basename(it) == name for it in included)
        return is_edit and path.endswith(UNIT_SUFFIXES) and not is_included

    @cached_property
    def _included_upstream(self) -> set[str]:
        return _included(self._upstream.values())

    def _build_on(self, start: Checkpoint, variant: Variant) -> Checkpoint | None:
        """None where the result could differ from that of a clean build."""
        saved, edits = self._checkpoints, _edits(variant)
        changed = {path for path in {*edits, *start.edits} if edits.get(path) != start.edits.get(path)}
        saved.restore(start.paths)
        stale = {
            path for path in _outputs(start, variant) if changed and _may_hold(saved.tree, path, changed)
        }
        for path in stale:
            (saved.tree / path).unlink()
        if stale:
            _wait_until_after(start)
        _write(saved.tree, {path: variant.tree[path] for path in changed})
        try:
            self._run_build(variant)
        except BuildFailed:
            return None  # the command may not bear running twice, as `mkdir build && ...` does not
        built = saved.take(edits)
        # What did not come back was made by a rule that did not run. A generated source has users of its own.
        if changed:
            steady = [path for path in stale if path.endswith(SOURCE_SUFFIXES)]
        else:
            steady = [path for path in _outputs(built, variant) if _may_hold(saved.tree, path, ())]
        old, new = ({path: item.content for path, item in it.paths.items()} for it in (start, built))
        is_whole = stale <= new.keys() and all(old.get(path) == new[path] for path in steady)
        return built if is_whole and (stale or not changed) else None

    def _run_build(self, variant: Variant) -> None:
        if self.command:
            with (
                self.context.step(f"command, {variant.label}: building"),
                self.context.store.scratch() as folder,
            ):
                ended = self.run(self.command, self.timeout, folder, is_test=False)
            check_build(ended, self.place, self._checkpoints.tree, variant)


def name_of(variant: Variant) -> str:
    return digest(sorted(_edits(variant).items()))


def _edits(variant: Variant) -> dict[str, str]:
    upstream = variant.sources.upstream
    return {path: _mark(file) for path, file in variant.changes.items() if file != upstream.get(path)}


def _included(files: Iterable[File]) -> set[str]:
    texts = [file.data for file in files if not file.is_binary]
    by_macro = {_ANY} if any(map(_INCLUDES_A_MACRO.search, texts)) else set()
    return by_macro.union(*map(included_names, texts))


def _outputs(built: Checkpoint, variant: Variant) -> list[str]:
    return [
        path for path, item in built.paths.items() if stat.S_ISREG(item.mode) and path not in variant.tree
    ]


def _may_hold(tree: Path, output: str, sources: Collection[str]) -> bool:
    """Whether anything of these sources can be in an output. An object has the name of its own in it."""
    if output.endswith((".o", ".obj")):
        data = (tree / output).read_bytes()
        names = [posixpath.basename(path) for path in sources]
        is_named = re.search(rb"\w\.(c|cc|cpp|cxx|cu)\0", data)
        return not is_named or any(os.fsencode(name) in data for name in names)
    return not any(
        (tree / folder / name).exists() for folder in Path(output).parents for name in _OF_A_GENERATOR
    )


def _mark(file: File | None) -> str:
    return f"{file.mode.value} {file.sha256}" if file else ""


def _write(tree: Path, files: dict[str, File]) -> None:
    for path, file in files.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).unlink(missing_ok=True)
        create_file(tree / path, file)


def _lay_out(tree: Path, files: dict[str, File]) -> None:
    """What may be the output of someone's own build is made to look older than every source."""
    _write(tree, files)
    ignored, now = Ignored(files), time.time()
    for path, file in files.items():
        if file.mode is not Mode.SYMLINK:
            then = now - (2 if file.is_binary or path in ignored else 1) * _MINUTE
            os.utime(tree / path, (then, then))


def _wait_until_after(checkpoint: Checkpoint) -> None:
    """An edit must look newer than every output, even to a tool that counts in whole seconds."""
    newest = max(item.mtime for item in checkpoint.paths.values()) // 10**9
    time.sleep(min(1, max(0, newest + 1 - time.time() + 0.02)) + 0.02)  # files' clock lags a little
