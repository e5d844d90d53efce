"""Where symlinks lead."""

from __future__ import annotations

from collections.abc import Mapping

from patchkit.core.files import STATE_FOLDER, Mode, Overlay, Snapshot

_MOST_HOPS = 64  # more than any system follows


def links_in(files: Snapshot) -> dict[str, str]:
    """The text of each link, by its path. A folder lists its `links`, so that no other file is read."""
    if isinstance(files, Overlay) and not hasattr(files, "links"):
        below = {path: text for path, text in links_in(files.base).items() if path not in files.changes}
        return below | links_in({path: file for path, file in files.changes.items() if file})
    found = ((path, files[path]) for path in getattr(files, "links", files))
    return {
        path: file.data.decode(errors="surrogateescape") for path, file in found if file.mode is Mode.SYMLINK
    }


def follow(path: str, links: Mapping[str, str]) -> str | None:
    """The path with every link in it followed, or None if the way leaves the tree. A loop leads to itself."""
    done: list[str] = []
    left, hops = path.split("/"), 0
    while left:
        part = left.pop(0)
        if (part == ".." and not done) or part in (".git", STATE_FOLDER):
            return None
        if part == "..":
            done.pop()
        elif (text := links.get("/".join([*done, part]))) is not None:
            if text.startswith(("/", "\\")) or text[1:2] == ":":
                return None
            if (hops := hops + 1) > _MOST_HOPS:
                return path
            left[:0] = text.replace("\\", "/").split("/")
        elif part not in ("", "."):
            done.append(part)
    return "/".join(done)


def leading_out(files: Snapshot) -> set[str]:
    links = links_in(files)
    return {path for path in links if follow(path, links) is None}
