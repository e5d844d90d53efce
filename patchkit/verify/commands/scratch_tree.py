"""The folder where the project's own commands run, on one variant at a time.

Every variant is built at one path, since build tools remember it. A variant starts from a checkpoint of
upstream's build, and never from what another variant or a test left there.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import locket

from patchkit.core.files import Changes, File, Mode
from patchkit.core.ignore import Ignored
from patchkit.registry.verify_tables import COMMAND, CommandSettings
from patchkit.tree.disk import create_file
from patchkit.verify.building.context import BuildContext
from patchkit.verify.building.tools import BuildFailed, digest
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.building.workspace import READ_BY_CMAKE, SOURCE_SUFFIXES
from patchkit.verify.commands.build_scripts import can_build_on, is_build_script
from patchkit.verify.commands.checkpoints import Checkpoint, Checkpoints
from patchkit.verify.commands.outcomes import check_build
from patchkit.verify.commands.shell import run_shell
from patchkit.verify.running.processes import ProcessExit

_MINUTE = 60


class ScratchTree:
    def __init__(
        self, sources: Sources, settings: CommandSettings, context: BuildContext, always_clean: bool
    ) -> None:
        self.sources, self.settings, self.context = sources, settings, context
        self.always_clean = always_clean
        self._built: set[str] = set()  # in this verification
        self._failed: dict[str, BuildFailed] = {}
        self._outputs: dict[str, set[str]] = {}

    @cached_property
    def _upstream(self) -> dict[str, File]:
        """Less the CMake build folders of a working copy, whose rules would build in that copy."""
        upstream, cache = self.sources.upstream, "/CMakeCache.txt"
        builds = tuple(f"{path.removesuffix(cache)}/" for path in upstream if path.endswith(cache))
        return {path: upstream[path] for path in upstream if not path.startswith((*builds, cache[1:]))}

    @cached_property
    def _folder(self) -> Path:
        files = sorted((path, _mark(file)) for path, file in self._upstream.items())
        environment = [os.environ.get(name) for name in ("PATH", *READ_BY_CMAKE)]
        return (
            self.context.store.root / "work" / digest(COMMAND, files, self.settings.build, environment)[:16]
        )

    def build(self, variant: Variant) -> None:
        """Raises BuildFailed."""
        with self._locked() as checkpoints:
            self._checkpoint(checkpoints, variant)

    def run(self, variant: Variant, command: str) -> tuple[ProcessExit, float]:
        """On the variant, exactly as its build left it. Gives the seconds that it took too."""
        with self._locked() as checkpoints:
            checkpoints.restore(self._checkpoint(checkpoints, variant).paths)
            with self.context.progress(f"{COMMAND}, {variant.label}: testing", 1) as advance:
                start = time.monotonic()
                ended = run_shell(command, checkpoints.tree, self.settings.timeout, self.context.jobs)
                seconds = time.monotonic() - start
                advance(1)
            self._note_outputs(checkpoints.tree, variant)
            return ended, seconds

    def outputs(self, variant: Variant) -> set[str]:
        """The files that the variant's build and tests have made."""
        return self._outputs.get(name_of(variant), set())

    @contextmanager
    def _locked(self) -> Iterator[Checkpoints]:
        with locket.lock_file(f"{self._folder}.lock"):
            checkpoints = Checkpoints(self._folder)
            self._folder.touch()  # in use, so the store keeps it
            yield checkpoints

    def _checkpoint(self, checkpoints: Checkpoints, variant: Variant) -> Checkpoint:
        name = name_of(variant)
        if name in self._failed:
            raise self._failed[name]
        if name in self._built and (saved := checkpoints.get(name)):
            return saved
        try:
            start = self._start(checkpoints, variant)
            built = start and self._build_on(checkpoints, start, variant)
            if not built:
                built = self._build_clean(checkpoints, variant)
        except BuildFailed as failure:
            self._failed[name] = failure
            raise
        checkpoints.keep(name, built)
        checkpoints.trim()
        self._built.add(name)
        self._note_outputs(checkpoints.tree, variant)
        return built

    def _start(self, checkpoints: Checkpoints, variant: Variant) -> Checkpoint | None:
        """The variant's own last build, else upstream's, else one with the same files and build scripts."""
        if self.always_clean:
            return None
        if (own := checkpoints.get(name_of(variant))) or not _changes(variant):
            return own
        if can_build_on(self.sources.upstream, _changes(variant), self.settings.build):
            with suppress(BuildFailed):  # the command may need a file that only patches have
                return self._checkpoint(checkpoints, Variant("upstream", self.sources, {}))
        return checkpoints.get(self._family(variant))

    def _family(self, variant: Variant) -> str:
        shape = [
            (path, _mark(file) if is_build_script(path, self.settings.build) else bool(file))
            for path, file in _changes(variant).items()
            if not file or path not in self.sources.upstream or is_build_script(path, self.settings.build)
        ]
        return digest("family", sorted(shape))

    def _build_clean(self, checkpoints: Checkpoints, variant: Variant) -> Checkpoint:
        checkpoints.restore({})
        changes = _changes(variant)
        _lay_out(
            checkpoints.tree, {path: file for path, file in self._upstream.items() if path not in changes}
        )
        _write(checkpoints.tree, {path: file for path, file in changes.items() if file})
        self._run_build(checkpoints.tree, variant)
        built = checkpoints.take(_edits(variant))
        checkpoints.keep(self._family(variant), built)
        return built

    def _build_on(self, checkpoints: Checkpoints, start: Checkpoint, variant: Variant) -> Checkpoint | None:
        """None where the build command shows that it cannot be trusted to go on from an earlier build."""
        edits = _edits(variant)
        changed = {path for path in {*edits, *start.edits} if edits.get(path) != start.edits.get(path)}
        had_outputs = any(
            stat.S_ISREG(item.mode) and path not in variant.tree for path, item in start.paths.items()
        )
        checkpoints.restore(start.paths)
        if changed and had_outputs:
            _wait_until_after(start)
        _write(checkpoints.tree, {path: variant.tree[path] for path in changed})
        try:
            self._run_build(checkpoints.tree, variant)
        except BuildFailed:
            if changed and self._builds_again(checkpoints, start, variant):
                raise
            return None
        built = checkpoints.take(edits)
        wrote = any(
            item != start.paths.get(path) for path, item in built.paths.items() if path not in changed
        )
        # As with a Makefile that does not know of a header.
        is_deaf = had_outputs and not wrote and any(path.endswith(SOURCE_SUFFIXES) for path in changed)
        return None if is_deaf else built

    def _builds_again(self, checkpoints: Checkpoints, start: Checkpoint, variant: Variant) -> bool:
        """A command such as `mkdir build && ...` fails the second time, whatever the sources are."""
        checkpoints.restore(start.paths)
        with suppress(BuildFailed):
            self._run_build(checkpoints.tree, variant)
            return True
        return False

    def _run_build(self, tree: Path, variant: Variant) -> None:
        settings = self.settings
        if settings.build:
            with self.context.progress(f"{COMMAND}, {variant.label}: building", 1) as advance:
                ended = run_shell(settings.build, tree, settings.build_timeout, self.context.jobs)
                advance(1)
            check_build(ended, settings, tree, variant)

    def _note_outputs(self, tree: Path, variant: Variant) -> None:
        found = (os.path.join(parent, name) for parent, _, names in os.walk(tree) for name in names)
        paths = (path.removeprefix(f"{tree}/") for path in found)
        self._outputs.setdefault(name_of(variant), set()).update({*paths} - {*variant.tree})


def _changes(variant: Variant) -> Changes:
    upstream = variant.sources.upstream
    return {path: file for path, file in variant.changes.items() if file != upstream.get(path)}


def _mark(file: File | None) -> str:
    return f"{file.mode.value} {file.sha256}" if file else ""


def _edits(variant: Variant) -> dict[str, str]:
    return {path: _mark(file) for path, file in _changes(variant).items()}


def name_of(variant: Variant) -> str:
    return digest(sorted(_edits(variant).items()))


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
