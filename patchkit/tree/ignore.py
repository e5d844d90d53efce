"""What a tree's own .gitignore files ignore."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from patchkit.core.files import Snapshot, parent_folders

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignored:
    """Ask it `path in ignored`; a folder's path ends in a slash."""

    def __init__(self, tree: Snapshot) -> None:
        self._tree = tree
        self._rules = cache(self._read_rules)
        self._folder = cache(lambda folder: self._matches(folder, "/"))

    def __contains__(self, path: str) -> bool:
        if any(map(self._folder, reversed([*parent_folders(path)]))):
            return True
        return not path.endswith("/") and self._matches(path, "")

    def _matches(self, path: str, slash: str) -> bool:
        for prefix in (*(f"{folder}/" for folder in parent_folders(path)), ""):  # the nearest file decides
            rules = self._rules(prefix)
            verdict = rules.check_file(path.removeprefix(prefix) + slash).include if rules else None
            if verdict is not None:
                return verdict
        return False

    def _read_rules(self, prefix: str) -> GitIgnoreSpec | None:
        if not (file := self._tree.get(f"{prefix}.gitignore")):
            return None
        from pathspec import GitIgnoreSpec

        rules = GitIgnoreSpec([])
        for line in file.data.decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError, re.error):  # to git, a malformed pattern matches nothing
                rules += GitIgnoreSpec.from_lines([line])
        return rules
