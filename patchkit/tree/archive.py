"""Unpacking an archive that may be hostile."""

from __future__ import annotations

import lzma
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from patchkit.core.errors import BadInput
from patchkit.core.files import STATE_FOLDER, File, Mode, parent_folders, path_fault
from patchkit.tree.disk import create_file
from patchkit.tree.folder import MAX_FILE_BYTES

MAX_MEMBERS = 1_000_000
MAX_UNPACKED_BYTES = 8 << 30
MAX_EXPANSION = 200  # times the archive's size, once past _SMALL; source code expands about 5 times
_SMALL = 256 << 20
# zipfile raises RuntimeError for a password and for a method that it lacks.
_UNREADABLE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    RuntimeError,
)


class Member(NamedTuple):
    name: str
    size: int
    mode: Mode
    read: Callable[[], bytes]


def unpack_archive(archive: Path, label: str, into: Path) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL, archive.stat().st_size * MAX_EXPANSION))
    try:
        unpack(
            _tar_members(archive) if tarfile.is_tarfile(archive) else _zip_members(archive),
            label,
            into,
            limit,
        )
    except _UNREADABLE as error:
        raise BadInput(f"{label} is not a whole tar or zip archive that Python can read: {error}") from error


def unpack(members: Iterable[Member], label: str, into: Path, limit: int = MAX_UNPACKED_BYTES) -> None:
    into.mkdir()
    links: dict[str, File] = {}
    total = 0
    for number, member in enumerate(members):
        name = posixpath.normpath(member.name)
        total += member.size
        if number >= MAX_MEMBERS or total > limit or member.size > MAX_FILE_BYTES:
            raise BadInput(
                f"{label} is too large to unpack",
                hint=f"the limits are {MAX_MEMBERS:,} files, 2 GiB each and, here, {limit >> 20} MiB in all",
            )
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(member.name).parts:
            raise BadInput(f"{label} holds {member.name!r}, which leads outside the tree")
        if fault := path_fault(name.replace("\\", "_")):
            if STATE_FOLDER in fault:
                continue  # a .git folder, which is no part of the source
            raise BadInput(f"{label} holds {member.name!r}, which {fault}")
        if member.mode is Mode.SYMLINK:
            links[name] = File(member.read(), member.mode)  # made last, so nothing is written through one
        else:
            _create(into, name, File(member.read(), member.mode), label)
    for name, link in links.items():
        if any(folder in links for folder in parent_folders(name)):
            raise BadInput(f"{label} holds {name!r} behind a symlink")
        _create(into, name, link, label)
    for name in links:
        if not Path(os.path.realpath(into / name)).is_relative_to(into.resolve()):
            raise BadInput(f"{label} holds the symlink {name!r}, which leads outside the tree")


def _create(into: Path, name: str, file: File, label: str) -> None:
    path = into / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            path.unlink()  # as with tar, the later member wins
        create_file(path, file)
    except (FileExistsError, NotADirectoryError) as error:
        raise BadInput(
            f"{label} uses a part of {name!r} both as a folder and as a file or symlink"
        ) from error


def _mode(bits: int) -> Mode:
    return Mode.SYMLINK if stat.S_ISLNK(bits) else Mode.EXECUTABLE if bits & 0o100 else Mode.REGULAR


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as tar:
        for info in tar:
            if info.issym():
                yield Member(info.name, 0, Mode.SYMLINK, partial(os.fsencode, info.linkname))
            elif info.isfile() or info.islnk():
                data = tar.getmember(info.linkname) if info.islnk() else info
                if stream := tar.extractfile(data):
                    yield Member(info.name, data.size, _mode(info.mode), stream.read)


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            name = info.filename.replace("\\", "/")  # as old PowerShell writes them
            if not name.endswith("/") and not name.startswith("__MACOSX/"):
                mode = _mode(info.external_attr >> 16)
                yield Member(name, info.file_size, mode, partial(zipped.read, info))
