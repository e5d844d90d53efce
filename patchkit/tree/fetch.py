"""Getting a source onto this machine, once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import BadInput, CannotRun, Place
from patchkit.core.files import File
from patchkit.core.messages import did_you_mean
from patchkit.core.urls import without_logins
from patchkit.tree.disk import cache_path, locked, remove_folder, short_hash, write_file
from patchkit.tree.pinned import pin
from patchkit.tree.source import Source

if TYPE_CHECKING:
    from patchkit.tree.download import Progress


def fetch(
    source: Source, progress: Progress, place: Place | None = None, stays: bool = False
) -> tuple[Source, Path]:
    """The source with its hash or commit filled in, and the folder that holds it: never write there.

    `place` is where the source is written down, for messages. With `stays`, a tag or a branch keeps the
    commit that it first gave, so it works offline and no `bump` moves it unseen.
    """
    try:
        if source.kind == "path":
            return source, _subfolder(Path(source.location), source)
        if stays := stays or source.kind == "pypi":  # an index never changes a release's file
            source = _with_cached_hash(source)
        if not _cached_folder(source).is_dir():
            asked, source = source, _fetch_once(source, progress)
            if stays and asked != source:
                write_file(_hash_file(asked), File((source.rev or source.sha256).encode()))
        return source, _cached_folder(source)
    except (BadInput, CannotRun) as error:
        error.problems = [replace(problem, place=problem.place or place) for problem in error.problems]
        raise


def _hash_file(source: Source) -> Path:
    from patchkit.tree.pip_config import indexes

    asked = indexes() if source.kind == "pypi" else [source.rev]
    return cache_path("sources", f"{short_hash(source.location, *asked)}.pin")


def _with_cached_hash(source: Source) -> Source:
    if source.sha256 or _cached_folder(source).is_dir() or not _hash_file(source).is_file():
        return source
    noted = _hash_file(source).read_text()
    if source.kind == "git":
        return replace(source, rev=noted)
    known = replace(source, sha256=noted)
    return known if _cached_folder(known).is_dir() else source


def _cached_folder(source: Source) -> Path:
    # The location is part of the key, so that a new version beside an old hash is noticed.
    key = [without_logins(source.location), source.rev, source.sha256, source.subdir]
    return cache_path("sources", short_hash(*key, *["with submodules"] * (source.kind == "git")))


def _fetch_once(source: Source, progress: Progress) -> Source:
    with _scratch(source) as scratch:
        if _cached_folder(source).is_dir():
            return source  # another process fetched it meanwhile
        if source.kind == "git":
            from patchkit.tree.git_source import export_commit

            rev, unpacked = export_commit(source, scratch, progress)
            pinned = replace(source, rev=rev)
        else:
            sha256, unpacked = _unpack_archive(source, scratch, progress)
            pinned = replace(source, sha256=sha256)
        if not _cached_folder(pinned).is_dir():
            pin(unpacked, _cached_folder(pinned))
        return pinned


@contextmanager
def _scratch(source: Source) -> Iterator[Path]:
    folder = cache_path("sources", f"{short_hash(source.location)[:12]}.tmp")
    with locked(folder):
        remove_folder(folder)
        folder.mkdir()
        try:
            yield folder
        finally:
            remove_folder(folder)


def _subfolder(root: Path, source: Source) -> Path:
    if not root.is_dir():
        raise BadInput(f"upstream's folder {root} does not exist", hint="correct `path` under [source]")
    folder = root / source.subdir
    if not folder.is_dir():
        near = did_you_mean(
            source.subdir, (path.name for pattern in ("*/", "*/*/") for path in root.glob(pattern))
        )
        raise BadInput(f"{source.spec()} has no folder {source.subdir!r}", hint=near)
    return folder


def _unpack_archive(source: Source, scratch: Path, progress: Progress) -> tuple[str, Path]:
    from patchkit.tree.archive import unpack_archive
    from patchkit.tree.download import Client
    from patchkit.tree.package_index import find_sdist

    archive = Path(source.location) if source.is_local else scratch / "archive"
    if not source.is_local:
        where = source.location
        client, url = find_sdist(where) if source.kind == "pypi" else (Client(where), where)
        client.download(url, archive, progress)
    elif not archive.is_file():
        raise BadInput(f"there is no archive {archive}")
    digest = hashlib.sha256()
    with archive.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    if source.sha256 and digest.hexdigest() != source.sha256:
        raise BadInput(
            f"{source.spec()} does not have the pinned sha256",
            detail=f"pinned  {source.sha256}\nfound   {digest.hexdigest()}",
            hint="to move the pin, put the old one back and run `patchkit bump --to SPEC`",
        )
    return digest.hexdigest(), unpack_archive(archive, source.spec(), scratch, source.subdir)
