"""patchkit.pyz: this package's own `apply` and `check`, and the libraries that they import."""

from __future__ import annotations

import ast
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType

import patchkit
from patchkit import __version__
from patchkit.bundle import pyz_main

LIBRARIES = ("click", "locket", "pathspec", "tomli")
_ROOT = Path(__file__).parents[2]


def build_pyz() -> bytes:
    """The same versions give the same bytes on every system: no dates, and no compression."""
    files = {
        "__main__.py": Path(pyz_main.__file__).read_bytes(),
        _name(patchkit): f"__version__ = {__version__!r}\n".encode(),  # without the API, which imports all
    }
    _add_imports(files, files["__main__.py"])
    files.update(_library_files())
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


def _name(module: ModuleType) -> str:
    return Path(module.__file__ or "").relative_to(_ROOT).as_posix()


def _add_imports(files: dict[str, bytes], source: bytes) -> None:
    for name in _imported_files(source):
        if name not in files and (_ROOT / name).is_file():
            files[name] = (_ROOT / name).read_bytes()
            _add_imports(files, files[name])


def _imported_files(source: bytes) -> Iterator[str]:
    """Where each import may be. The package writes every import of its own as `from patchkit... import`."""
    for node in ast.walk(ast.parse(source)):
        if (
            isinstance(node, ast.ImportFrom)
            and (parts := (node.module or "").split("."))[0] == patchkit.__name__
        ):
            modules = [parts[: end + 1] for end in range(len(parts))]
            modules += [[*parts, alias.name] for alias in node.names if alias.name.islower()]
            for stem in map("/".join, modules):
                yield from (f"{stem}.py", f"{stem}/__init__.py")


def _library_files() -> Iterator[tuple[str, bytes]]:
    for library in (*LIBRARIES, "ggml-patchkit"):
        for path in distribution(library).files or ():
            if path.parts[0] == library and path.suffix == ".py":
                yield path.as_posix(), path.read_binary()
            elif path.name.startswith("LICENSE") and path.parts[0].endswith(".dist-info"):
                yield f"licenses/{library}/{path.name}", path.read_binary()
