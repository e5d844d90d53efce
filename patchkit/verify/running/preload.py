"""A case's `preload`: a C++ file whose functions replace those of other libraries."""

from __future__ import annotations

from pathlib import Path

from patchkit.core.errors import BadInput
from patchkit.verify.backends.standalone.includes import files_of
from patchkit.verify.backends.standalone.kernel import Kernel
from patchkit.verify.building.tools import BuildFailed, compiler, digest
from patchkit.verify.building.tools import run as run_tool
from patchkit.verify.cases.declaration import Case


def _source(case: Case) -> Path:
    return Path(case.place.file).parent / case.options.preload


def preload_library(case: Case, scratch: Path) -> str:
    """The library that a case preloads, from the folder that it works in: LD_PRELOAD cannot hold a space."""
    source = _source(case)
    library = scratch / f"{digest(source)}.so"
    if not library.exists():
        try:
            run_tool(
                [*compiler(), "-shared", "-fPIC", str(source), "-o", str(library)], f"compile {source.name}"
            )
        except BuildFailed as failure:
            raise BadInput(f"{case.id}: {failure}", case.place, detail=failure.output) from None
    return f"../../{library.name}"


def preload_sources(case: Case) -> set[str]:
    """The file, and the headers beside it that it includes."""
    return set(files_of(Kernel(str(_source(case)), ""), {}))
