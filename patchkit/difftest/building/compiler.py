"""Compiling and linking through the store."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from patchkit.core.errors import CannotRun
from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import OBJECTS, CMakeTarget, Unit, cmake_inputs
from patchkit.difftest.building.context import BuildContext, silent
from patchkit.difftest.building.mirror import mirror
from patchkit.difftest.building.store import StoredFile
from patchkit.difftest.building.symbols import interface
from patchkit.difftest.tools import BuildFailed, compiler, digest, file_digest, run

LAUNCHERS = {
    suffix: f"CMAKE_{name}_COMPILER_LAUNCHER" for suffix, name in ((".c", "C"), (".cu", "CUDA"), ("", "CXX"))
}
SHADER_SUFFIXES = ".comp", ".glsl"
# No dependency file lists a header that is only asked about, or what the assembler reads, as Metal's shaders.
_EMBEDDED = re.compile(rb'\.inc(?:bin|lude)\s+\\?"([^"\\]+)')
_PROBE = re.compile(rb'__has_include\w*\s*\(\s*["<]([^">]+)')
_IN_THE_WORKSPACE = re.compile(r"\.\./tree/[^,]*|(?<![\w.])\./[^,]+")  # a path, as in -Wl,--script=PATH
_READ_BY_COMPILERS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
)


class Compiler:
    """Works in one build folder, on sources that stay as they are while it lives."""

    def __init__(
        self, context: BuildContext, folder: Path, files: Iterable[str], env: Mapping[str, str], label: str
    ):
        self.context, self.folder, self.env, self.label = context, folder, env, label
        self.left_out: set[str] = set()  # files that were read, but not all of their changed lines
        self._found: dict[Unit, StoredFile] = {}
        self._jobs: dict[Unit, Future[StoredFile]] = {}
        self._others: list[Compiler] = []
        self._cleanup = ExitStack()
        self._states: dict[str, str] = {}
        self._by_basename = defaultdict(list)
        for path in sorted(files):
            self._by_basename[os.path.basename(path)].append(path)

    def generate(self, name: str, text: str) -> str:
        """Write a source of our own, and give its path for a Unit."""
        path = f"generated/{digest(text)}/{name}"
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text, encoding="utf-8")
        return path

    def for_variant(self, files: Mapping[str, File], label: str) -> Compiler:
        """A compiler for another variant's files, to `start` what that variant's build will ask for."""
        scratch = self._cleanup.enter_context(self.context.store.scratch())
        mirror(files, scratch / "tree")
        (scratch / "build").mkdir()  # no link, since paths climb out of it to the tree
        for path in (*self.folder.parent.iterdir(), *self.folder.iterdir()):
            if path.name not in ("tree", "build"):
                (scratch / path.relative_to(self.folder.parent)).symlink_to(path)
        self.wait_for(other := Compiler(self.context, scratch / "build", files, self.env, label))
        return other

    def wait_for(self, other: Compiler) -> None:
        """What that one has started is finished before this one lets go of its folder."""
        self._others.append(other)

    def start(self, units: Sequence[Unit]) -> None:
        """Begin compiling those that the store lacks, without waiting."""
        new = [unit for unit in units if unit not in self._found and unit not in self._jobs]
        new.sort(key=lambda unit: -(self.folder / unit.source).stat().st_size)  # no long one last
        for unit in new:
            if stored := self._stored(unit):
                self._found[unit] = stored
            else:
                self._jobs[unit] = self.context.pool.submit(self._compile, unit)

    def compile(self, units: Sequence[Unit], counted: bool = True) -> dict[Unit, StoredFile]:
        """What is not `counted` is too small a file of our own to be shown among those compiled."""
        self.start(units)
        jobs = {self._jobs[unit]: unit for unit in units if unit in self._jobs}
        if jobs:
            self.context.has_begun.set()
            what = (
                os.path.basename(next(iter(jobs.values())).source) if len(jobs) == 1 else f"{len(jobs)} files"
            )
            progress = self.context.progress if counted else silent
            with progress(f"{self.label}: compiling {what}", len(jobs)) as advance:
                for job in as_completed(jobs):
                    self._found[jobs[job]] = job.result()
                    del self._jobs[jobs[job]]
                    advance(1)
        if counted:
            self.context.compiled += [unit.source for unit in jobs.values()]
            self.context.objects.update(self._found[unit].path for unit in units)
        return {unit: self._found[unit] for unit in units}

    def paths(self, units: Sequence[Unit], counted: bool = True) -> list[Path]:
        return [stored.path for stored in self.compile(units, counted).values()]

    def files_read(self) -> frozenset[str]:
        """The tree's files that CMake read, and that the objects so far were made of."""
        inputs = {path for stored in self._found.values() for path in stored.inputs}
        return self.in_tree(inputs.union(cmake_inputs(self.folder))) - self.left_out

    def in_tree(self, inputs: Iterable[str]) -> frozenset[str]:
        """Those of a tool's inputs that are the tree's, by their paths there."""
        folder, tree = str(self.folder), f"{self.folder.parent}/tree/"
        paths = (os.path.normpath(os.path.join(folder, path)) for path in inputs if "tree/" in path)
        return frozenset(path.removeprefix(tree) for path in paths if path.startswith(tree))

    def __enter__(self) -> Compiler:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """No compiler outlives the folder that it reads."""
        with self._cleanup:
            try:
                for other in self._others if kind is None else ():
                    with suppress(BuildFailed):  # that variant's own build will meet it again, and report it
                        other.compile([*other._jobs])
            finally:
                jobs = [job for item in (self, *self._others) for job in item._jobs.values()]
                wait([job for job in jobs if not job.cancel()])

    def _stored(self, unit: Unit) -> StoredFile | None:
        return self.context.store.find(self.step(unit), self._state)

    def _compile(self, unit: Unit) -> StoredFile:
        name = digest(self.step(unit), file_digest(self.folder / unit.source))
        what = f"is compiling {os.path.basename(unit.source)}"
        with self.context.locked(name, what), self.context.store.scratch() as scratch:
            if stored := self._stored(unit):
                return stored
            made, listing = scratch / "made.o", scratch / "made.d"
            self._run_compiler(unit, made, listing)
            # Plain assembly is not preprocessed, so it gets no list.
            inputs = prerequisites(os.fsdecode(listing.read_bytes())) if listing.exists() else [unit.source]
            return self.context.store.keep(self.step(unit), made, inputs, self._state(inputs))

    def _run_compiler(self, unit: Unit, made: Path, listing: Path) -> None:
        variable = LAUNCHERS.get(Path(unit.source).suffix, LAUNCHERS[""])
        launcher = [*filter(None, os.environ.get(variable, "").split(";"))]  # a CMake list
        launcher = [] if unit.source.endswith(SHADER_SUFFIXES) else launcher
        files = ["-MD", "-MT", "made", "-MF", str(listing), "-o", str(made), "-c", unit.source]
        step = f"compile {unit.path}"
        try:
            run([*launcher, *unit.command, *files], step, self.folder, self.env, source=unit.path)
        except BuildFailed as failure:
            if not launcher:
                raise
            # This raises if the source is at fault.
            run([*unit.command, *files], step, self.folder, self.env, source=unit.path)
            message = f"{failure} with {launcher[0]}"
            raise CannotRun(message, hint=f"unset {variable}", detail=failure.output) from None

    def link(self, target: CMakeTarget, objects: Sequence[Path], linked: Mapping[str, Path]) -> Path:
        """`linked` has the outputs of the targets before this one."""
        step = digest(target.link, [path.name for path in objects], [*self._read_by_linker(target, linked)])
        if stored := self.context.store.find(step):
            return stored.path
        for name, path in linked.items():
            self.context.store.place(path, self.folder / name)
        output = self.folder / target.output
        output.parent.mkdir(parents=True, exist_ok=True)
        output.unlink(missing_ok=True)  # it may be a hard link into the store
        for command in target.link:
            filled = [item for word in command for item in (map(str, objects) if word == OBJECTS else [word])]
            run(filled, f"link {target.name}", self.folder, {**self.env, "LC_ALL": "C"})
        return self.context.store.keep(step, output).path

    def _read_by_linker(self, target: CMakeTarget, linked: Mapping[str, Path]) -> Iterator[object]:
        """The state of each library or script that its commands name."""
        words = [word for command in target.link for word in command]
        for word in words:
            if word in linked:
                is_dynamic = word.endswith(".so") and "-shared" in words
                yield interface(linked[word], self.context.store) if is_dynamic else linked[word].name
            elif os.path.isabs(word):
                yield _stamp(word)
            elif word.startswith("-l"):
                folders = [self.folder / it[2:] for it in words if it.startswith("-L")]
                archive = word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a"
                yield [_stamp(str(it / archive)) for it in (*folders, *_library_folders(tuple(compiler())))]
            for path in (self.folder / it for it in _IN_THE_WORKSPACE.findall(word)):
                yield [*map(file_digest, (path, *sorted(path.glob("lib*.a"))))]

    def step(self, unit: Unit) -> str:
        """A digest of all that decides its object, but for the files that its source reads."""
        program = tuple(itertools.takewhile(lambda word: not word.startswith("-"), unit.command))
        native = tuple(word for word in unit.command if re.fullmatch(r"-m\w+=native.*", word))
        variables = [self.env.get(name, os.environ.get(name)) for name in _READ_BY_COMPILERS]
        if unit.source.endswith(".cu"):
            variables.append(identity(tuple(compiler())))  # nvcc hands the host's code on
        # No dependency file lists one that only a flag names, such as a response file.
        flags = (word for word in unit.command if not word.startswith("-I"))
        named = (file_digest(self.folder / it) for word in flags for it in _IN_THE_WORKSPACE.findall(word))
        return digest(unit, identity(program, native), variables, *filter(None, named))

    def _state(self, inputs: Sequence[str]) -> str:
        for path in inputs:
            if path not in self._states:
                self._states[path] = self._state_of(path)
        return digest([(path, self._states[path]) for path in inputs])

    def _state_of(self, path: str, embedders: Sequence[str] = ()) -> str:
        names = [path]  # a new file of the same name may come earlier in the include path
        if os.path.isabs(path):
            content = _system_digest(path, _stamp(path))
        elif (self.folder / path).is_file():
            content = digest(data := (self.folder / path).read_bytes())
            names += map(os.fsdecode, _PROBE.findall(data))
            embedded = (it for name in _EMBEDDED.findall(data) for it in self._places(os.fsdecode(name)))
            content += "".join(
                self._state_of(it, [*embedders, path]) for it in embedded if it not in embedders
            )
        else:
            content = ""
        return content + "".join(str(self._by_basename.get(os.path.basename(it))) for it in names)

    def _places(self, name: str) -> list[str]:
        """The assembler looks in the build folder, and then along the include path."""
        return [name, *(f"../tree/{path}" for path in self._by_basename.get(os.path.basename(name), ()))]


@cache
def identity(program: tuple[str, ...], native: tuple[str, ...] = ()) -> str:
    """A compiler's version, and what `native` means to it on this machine."""
    if native:
        return identity(program, ()) + run([*program, *native, "-dM", "-E", "-xc", "-"], f"run {program[0]}")
    return run([*program, "--version"], f"run {program[0]}")


@cache
def _library_folders(program: tuple[str, ...]) -> list[Path]:
    listing = run([*program, "-print-search-dirs"], f"run {program[0]}", env={"LC_ALL": "C"})
    return [
        Path(it) for line in re.findall(r"(?m)^libraries: =(.*)", listing) for it in line.split(os.pathsep)
    ]


@cache
def _system_digest(path: str, stamp: object) -> str:
    """A program that uses the API may live while a header changes."""
    return file_digest(path)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def prerequisites(rule: str) -> list[str]:
    """The files that a Make rule depends on."""
    words = re.findall(r"(?:\\.|[^\s\\])+", rule.partition(":")[2])
    return sorted({re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words})
