"""Which changes a build tool follows when it builds on top of an earlier build."""

from __future__ import annotations

import posixpath
import re
from collections import Counter

from patchkit.core.files import Changes, File, Snapshot

# These tools notice new flags, but keep a cached option, and the output of a rule that is gone.
_TRACKS_FLAGS = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build")
_CACHED = re.compile(rb"(?i:option\s*\(|_options\b|\bfind_\w+\s*\()|\bCACHE\b")
_OTHER_SCRIPT = re.compile(r"(GNU)?[Mm]akefile.*|.*\.mk|configure(\.ac)?|CMakePresets\.json|meson.*options.*")


def is_build_script(path: str, build: str) -> bool:
    """`build` is the command, which may name a script of its own."""
    name = posixpath.basename(path)
    is_named = name in build and posixpath.splitext(name)[1] in (".sh", ".bash", ".py", "")
    return is_named or bool(_TRACKS_FLAGS.fullmatch(name) or _OTHER_SCRIPT.fullmatch(name))


def can_build_on(upstream: Snapshot, changes: Changes, build: str) -> bool:
    """Whether nothing that upstream's build made or cached would be out of place after these changes."""
    return all(
        file and (not is_build_script(path, build) or _only_adds_rules(path, upstream.get(path), file))
        for path, file in changes.items()
    )


def _only_adds_rules(path: str, old: File | None, new: File) -> bool:
    if not _TRACKS_FLAGS.fullmatch(posixpath.basename(path)):
        return False
    before, after = old.data.splitlines() if old else [], new.data.splitlines()
    remaining = iter(after)
    keeps_all = all(line in remaining for line in before)  # and in their order
    return keeps_all and not any(map(_CACHED.search, Counter(after) - Counter(before)))
