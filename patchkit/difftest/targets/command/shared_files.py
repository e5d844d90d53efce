"""Which files belong to the tests, and so go to both sides."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence

from pathspec import GitIgnoreSpec

from patchkit.core.files import Snapshot

_USUAL = (
    *("test/", "tests/", "testing/", "unittest/", "unittests/", "spec/", "__tests__/", "check/", "checks/"),
    *("testdata/", "fixtures/", "expected/", "golden/", "*.expected", "*.golden", "conftest.py", "check*.sh"),
    *("test[-_.]*", "tests.*", "*[-_.]test.*", "*[-_.]tests.*", "*[-_.]spec.*"),
)
# A script whose exit status is the command's, unlike one in a pipe or in $(...).
_SCRIPT = re.compile(
    r"(?:^|&&|\|\||;)\s*(?:\w+=\S*\s+)*(?:(?:\S*/)?(?:(?:ba|da|z)?sh|python[\d.]*|node|perl|ruby|cmake -P|\.)"
    r"(?: +-\w+)* +)?['\"]?([^\s;&|'\"]+)[^;&|<>\n]*(?:>\s*/dev/null[^;|\n]*?)?(?=$|&&|\|\||;\s*exit)",
    re.MULTILINE,
)


class SharedFiles:
    """Those with the usual names, the scripts that the commands run, and the new files that they name.

    The user's patterns come last, so one that starts with ! says that a file is code under test.
    """

    def __init__(self, patterns: Sequence[str], commands: Collection[str], upstream: Snapshot) -> None:
        self._own, self._usual = GitIgnoreSpec.from_lines(patterns), GitIgnoreSpec.from_lines(_USUAL)
        self._commands, self._upstream = "\n".join(commands), upstream
        self._scripts = {posixpath.basename(it) for it in _SCRIPT.findall(self._commands)}

    def __contains__(self, path: str) -> bool:
        if (chosen := self._own.check_file(path).include) is not None:
            return chosen
        is_script = posixpath.basename(path) in self._scripts
        return (
            self._usual.match_file(path)
            or is_script
            or (path not in self._upstream and mentions(self._commands, path))
        )

    def is_code(self, path: str) -> bool:
        """Whether the user says so."""
        return self._own.check_file(path).include is False


def mentions(text: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-]|\.\w)", text))
