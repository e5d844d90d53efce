"""Locks and writes that survive a kill or a second process."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import locket

from patchkit.core.errors import CannotRun, Finding, Place
from patchkit.core.files import File, Mode, all_folders
from patchkit.tree.cache import cache_folder

_ENTRIES = {
    "files": "[0-9a-f]{64}",
    "histories": "[0-9a-f]{24}",
    # Not a .pin: which commit a tag or a branch once was cannot be fetched again.
    "sources": r"[0-9a-f]{24}(\.json)?|[0-9a-f]{12}\.tmp",
    "stamps": "[0-9a-f]{8}",
    "trees": "[0-9a-f]{24}",
    "verify": "builds|emulator|leftovers|locks|notes|objects|pruned|scratch|shaders|steps|toolkits|work",
}


def short_hash(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:24]


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotRun(
            f"cannot write to the cache at {cache_folder()}: {error.strerror}",
            hint="set PATCHKIT_CACHE to a folder that you can write to",
        ) from error


def cache_path(*parts: str) -> Path:
    """A path in the user's cache, whose folder exists."""
    path = Path(cache_folder(*parts))
    with writing_to_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for other patchkit processes that work on the folder. The lock is kept elsewhere."""
    lock = locket.lock_file(str(cache_path("locks", short_hash(os.path.normcase(folder.resolve())))))
    with writing_to_cache():
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_file(path: Path, file: File, scratch: Path | None = None) -> None:
    """Write beside, then rename: a reader sees the old file or the new, and no link is written through.

    `scratch` is a folder on the same disk for the unfinished file. The default is the file's own folder.
    """
    temporary = (scratch or path.parent) / f".patchkit-{os.getpid()}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.unlink(missing_ok=True)
        create_file(temporary, file)
        if file.mode is not Mode.SYMLINK and path.is_file() and not path.is_symlink():
            temporary.chmod(_kept_permissions(path.stat().st_mode, file.mode))
        os.replace(temporary, path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error


def require_no_link_above(root: Path, paths: Iterable[str]) -> None:
    for folder in sorted(all_folders(paths)):
        if (root / folder).is_symlink():
            raise Finding("a folder must go here, and this link is in the way", Place(str(root / folder)))


def write_if_changed(path: Path, file: File) -> bool:
    """Whether it wrote. A file that is already right keeps its timestamp."""
    if is_stale := not path.is_file() or path.read_bytes() != file.data:
        write_file(path, file)
    return is_stale


def create_file(path: Path | str, file: File) -> None:
    """Fails if the path exists."""
    if file.mode is Mode.SYMLINK:
        os.symlink(os.fsdecode(file.data), path)
        return
    permissions = 0o777 if file.mode is Mode.EXECUTABLE else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as stream:
        stream.write(file.data)


def remove_file(path: Path, root: Path) -> None:
    """Also removes the folders under `root` that this leaves empty."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in path.relative_to(root).parents[:-1]:
            (root / folder).rmdir()


def cached_entries(part: str) -> list[Path]:
    """Only those that patchkit names, since PATCHKIT_CACHE may be a folder that holds other things."""
    return [path for path in Path(cache_folder(part)).glob("*") if re.fullmatch(_ENTRIES[part], path.name)]


def remove_folder(path: Path) -> None:
    import shutil  # it loads three compressors

    if path.exists():
        for file in path.rglob("*") if os.name == "nt" else ():
            file.chmod(0o777)  # git makes its objects read-only, and Windows will not delete such files
        shutil.rmtree(path)


def _kept_permissions(old: int, mode: Mode) -> int:
    old &= 0o777
    if bool(old & 0o100) == (mode is Mode.EXECUTABLE):
        return old
    return old | (old & 0o444) >> 2 if mode is Mode.EXECUTABLE else old & ~0o111
