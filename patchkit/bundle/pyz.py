"""patchkit.pyz: this package's own `apply` and `check`, and the libraries that they import."""

from __future__ import annotations

import ast
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

from patchkit import __version__
from patchkit.tree.public_index import PUBLIC_INDEX

LIBRARIES = ("click", "locket", "pathspec", "tomli")
_ROOT = Path(__file__).parents[2]
_STARTS = ("patchkit.cli.entry", "patchkit.cli.apply", "patchkit.cli.check")

_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.stderr.write("error: patchkit needs Python 3.10 or later, not %d.%d\\n" % sys.version_info[:2])
    sys.exit(3)

from patchkit.cli.entry import main

main()
"""


def build_pyz() -> bytes:
    """The same versions give the same bytes on every system: no dates, and no compression."""
    files = dict(_own_files()) | dict(_library_files())
    files["patchkit/tree/public_index.py"] = f"PUBLIC_INDEX = {PUBLIC_INDEX!r}\n".encode()
    files["__main__.py"] = _MAIN.encode()
    versions = [f"ggml-patchkit {__version__}", *(f"{it} {distribution(it).version}" for it in LIBRARIES)]
    files["VERSIONS"] = "".join(f"{line}\n" for line in versions).encode()
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n\0")  # with the NUL, git sees a binary file and converts nothing
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, data.replace(b"\r\n", b"\n"))
    return buffer.getvalue()


def _own_files() -> Iterator[tuple[str, bytes]]:
    todo, seen = list(_STARTS), set(_STARTS)
    while todo:
        module = todo.pop()
        stem = module.replace(".", "/")
        for name in (name for name in (f"{stem}.py", f"{stem}/__init__.py") if (_ROOT / name).is_file()):
            source = (_ROOT / name).read_bytes()
            yield name, source
            needed = {
                it for it in (*_imports(source), module.rpartition(".")[0]) if it.startswith("patchkit")
            }
            todo += needed - seen
            seen |= needed


def _imports(source: bytes) -> Iterator[str]:
    """The package writes every import of its own as `from patchkit... import`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names if alias.name.islower())


def _library_files() -> Iterator[tuple[str, bytes]]:
    for library in (*LIBRARIES, "ggml-patchkit"):
        for path in distribution(library).files or ():
            if path.parts[0] == library and path.suffix == ".py":
                yield path.as_posix(), path.read_binary()
            elif path.name.startswith("LICENSE") and path.parts[0].endswith(".dist-info"):
                yield f"licenses/{library}/{path.name}", path.read_binary()
