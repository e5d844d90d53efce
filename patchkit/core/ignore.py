"""What a tree's own .gitignore files ignore, and other patterns of that kind."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from patchkit.core.files import File, Snapshot, parent_folders

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignored:
    """Ask it `path in ignored`; a folder's path ends in a slash."""

    def __init__(self, tree: Snapshot) -> None:
        self._tree = tree
        self._rules = cache(self._read_rules)
        self._folder = cache(lambda folder: self._matches(folder, True))

    def __contains__(self, path: str) -> bool:
        if any(map(self._folder, reversed([*parent_folders(path)]))):
            return True
        return not path.endswith("/") and self._matches(path, False)

    def _matches(self, path: str, is_folder: bool) -> bool:
        for prefix in (*(f"{folder}/" for folder in parent_folders(path)), ""):  # the nearest file decides
            rules = self._rules(prefix, is_folder)
            verdict = rules.check_file(path.removeprefix(prefix)).include if rules else None
            if verdict is not None:
                return verdict
        return False

    def _read_rules(self, prefix: str, for_folders: bool) -> GitIgnoreSpec | None:
        """pathspec ranks a pattern with a last slash below the others, and git does not, so it gets none."""
        if not (file := self._tree.get(f"{prefix}.gitignore")):
            return None
        from pathspec import GitIgnoreSpec

        rules = GitIgnoreSpec([])
        for line in file.data.decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError, re.error):  # to git, a malformed pattern matches nothing
                rules += GitIgnoreSpec.from_lines([re.sub("/ *$", "", line) if for_folders else line])
        return rules


@cache
def matched_by(patterns: tuple[str, ...]) -> Ignored:
    """The paths that a .gitignore of these lines would cover."""
    return Ignored({".gitignore": File("\n".join(patterns).encode())})


def takes_nothing_back(texts: tuple[str, ...], number: int, paths: Iterable[str]) -> bool:
    """As in git, `!` fails on a file in a folder that matched, and on a folder whose files did."""
    named = [*filter(matched_by((texts[number][1:],)).__contains__, paths)]
    return bool(named) and all(map(matched_by(texts).__contains__, named))


def pattern_for(path: str) -> str:
    """The pattern that matches this path alone."""
    return "/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path)


def pattern_error(pattern: str) -> str:
    """Why this line of a .gitignore could match no path, or "" if it could."""
    from pathspec import GitIgnoreSpec

    if pattern.splitlines() != [pattern]:
        return "must be one line"
    if {".", ".."} & {*pattern.removeprefix("!").split("/")}:
        return "has . or .. in it; a leading / stands for the top"
    try:
        is_blank = all(it.include is None for it in GitIgnoreSpec.from_lines([pattern]).patterns)
    except (ValueError, re.error):
        is_blank = True
    return "is no pattern that a .gitignore could have" if is_blank else ""
