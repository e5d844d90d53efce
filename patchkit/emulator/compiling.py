"""Compiles the emulator's own C++. Each form is compiled when a kernel first has it, and then shared."""

from __future__ import annotations

import hashlib
import os
import platform
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.emulator import fatbin
from patchkit.emulator.errors import CompilerFailed

if TYPE_CHECKING:
    from patchkit.emulator.forms import Form

NATIVE = Path(__file__).with_name("native")
RUNTIME = "libpatchkit-emulator.so"
FLAGS = (
    *("-std=c++17", "-O3", "-fPIC", "-fno-semantic-interposition", f"-I{NATIVE}"),
    *(("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ["-mcpu=native"]),
    # PTX's integers wrap, its registers have no type, and each of its float operations rounds as it says.
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math"),
)


def run_compiler(command: Sequence[str | Path], source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode < 0:
        raise OSError(f"{command[0]} was killed")  # which says nothing of its input
    if done.returncode:
        raise CompilerFailed(done.stderr)
    return done.stdout


def assemble(ptxas: str, ptx: str, architecture: int, kernel: str) -> int:
    """Runs ptxas on one kernel, as the driver would, and gives its count of registers."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        suffix = "a" if f".target sm_{architecture}a" in ptx else ""
        run_compiler([ptxas, f"-arch=sm_{architecture}{suffix}", "--entry", kernel, source, "-o", cubin])
        return fatbin.registers_in(cubin.read_bytes(), kernel)


@contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Gives a path to write to. Other processes share the cache, and must see all of a file or none."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        os.replace(Path(scratch, path.name), path)


def compile_forms(forms: Sequence[Form], compiler: Sequence[str], cache: Path) -> list[str]:
    """Each form's library, as a path from the cache. Those that it lacks are compiled together."""
    new = [form for form in forms if not (cache / "forms" / form.symbol).exists()]
    # The flag that other rounding modes need keeps loops from being vectorized.
    _compile([form for form in new if form.rounding == "rn"], compiler, cache)
    _compile([form for form in new if form.rounding != "rn"], [*compiler, "-frounding-math"], cache)
    return [f"forms/{os.readlink(cache / 'forms' / form.symbol)}" for form in forms]


def _compile(forms: Sequence[Form], compiler: Sequence[str], cache: Path) -> None:
    if not forms:
        return
    functions = "".join(form.source for form in forms)
    source = f'#include "operations.h"\n#include "wmma.h"\nnamespace emulator {{\n{functions}}}\n'
    library = cache / "forms" / f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.so"
    with appearing(library) as output:
        run_compiler(
            [*compiler, *FLAGS, "-shared", "-o", output, "-xc++", "-", "-xnone", cache / RUNTIME], source
        )
    for form in forms:
        with suppress(FileExistsError):
            library.with_name(form.symbol).symlink_to(library.name)
