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
from patchkit.core.files import STATE_FOLDER, File, Mode, parent_folders, path_error
from patchkit.core.messages import did_you_mean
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


def unpack_archive(archive: Path, label: str, scratch: Path, subdir: str = "") -> Path:
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL, archive.stat().st_size * MAX_EXPANSION))
    try:
        members = _tar_members(archive) if tarfile.is_tarfile(archive) else _zip_members(archive)
        return unpack(members, label, scratch, subdir, limit, may_be_wrapped=True)
    except _UNREADABLE as error:
        raise BadInput(f"{label} is not a whole tar or zip archive that Python can read: {error}") from error


def unpack(
    members: Iterable[Member],
    label: str,
    scratch: Path,
    subdir: str = "",
    limit: int = MAX_UNPACKED_BYTES,
    may_be_wrapped: bool = False,
) -> Path:
    """A new folder under `scratch` that holds `subdir`.

    Windows ends a path at 260 characters, so the names of the folders above `subdir` are never written.
    """
    files, links = _staged(members, label, scratch, limit)
    prefix = _prefix([*files, *links], label, subdir, may_be_wrapped)
    top = scratch / "_"
    into = top.joinpath(*"_" * prefix.count("/"))  # as deep as it was, for links that climb
    into.mkdir(parents=True)
    # Links come last, so nothing is written through one.
    entries: list[tuple[str, Path | File]] = [*files.items(), *links.items()]
    for name, staged in entries:
        if name in links and any(folder in links for folder in parent_folders(name)):
            raise BadInput(f"{label} holds {name!r} behind a symlink")
        if name.startswith(prefix):
            _place(staged, into, name.removeprefix(prefix), label)
    for name in (name for name in links if name.startswith(prefix)):
        if not Path(os.path.realpath(into / name.removeprefix(prefix))).is_relative_to(top.resolve()):
            raise BadInput(f"{label} holds the symlink {name!r}, which leads outside the tree")
    return into


def _staged(
    members: Iterable[Member], label: str, scratch: Path, limit: int
) -> tuple[dict[str, Path], dict[str, File]]:
    """The files, each written under a number, and the symlinks. As with tar, the later member wins."""
    files: dict[str, Path] = {}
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
        if fault := path_error(name.replace("\\", "_")):
            if STATE_FOLDER in fault:
                continue  # a .git folder, which is no part of the source
            raise BadInput(f"{label} holds {member.name!r}, which {fault}")
        if member.mode is Mode.SYMLINK:
            links[name] = File(member.read(), member.mode)
        else:
            files[name] = scratch / str(number)
            create_file(files[name], File(member.read(), member.mode))
    return files, links


def _prefix(names: list[str], label: str, subdir: str, may_be_wrapped: bool) -> str:
    """What to take off each name: `subdir`, and the one folder that wraps a release."""
    folders = {folder for name in names for folder in parent_folders(name)}
    tops = {name.partition("/")[0] for name in names}
    wrappers = tops.difference(names) if may_be_wrapped and len(tops) == 1 else ()
    for folder in (*(posixpath.join(top, subdir).rstrip("/") for top in wrappers), subdir):
        if not folder or folder in folders:
            return folder and f"{folder}/"
    near = {"/".join(folder.split("/")[len(wrappers) :]) for folder in folders if folder.count("/") < 3}
    raise BadInput(f"{label} has no folder {subdir!r}", hint=did_you_mean(subdir, near))


def _place(staged: Path | File, into: Path, name: str, label: str) -> None:
    path = into / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            path.unlink()
        if isinstance(staged, File):
            create_file(path, staged)
        else:
            staged.rename(path)
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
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
