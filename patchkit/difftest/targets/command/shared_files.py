"""Which files belong to the tests, and so go to both sides."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from patchkit.core.files import Snapshot
from patchkit.difftest.building.includes import include_closure, included_names
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES

_USUAL = (
    *("test/", "tests/", "testing/", "unittest/", "unittests/", "spec/", "__tests__/", "/check/", "/checks/"),
    *("testdata/", "fixtures/", "expected/", "golden/", "*.expected", "*.golden", "conftest.py", "check*.sh"),
    *("test[-_.]*", "tests.*", "*[-_.]test.*", "*[-_.]tests.*", "*[-_.]spec.*"),
    *("/t/", "selftest*", "unittest*", "runtest*", "testsuite*", "testutil*", "testlib*", "testhelp*"),
)
# They say how the tests are built and run, and how the code is.
_SETTINGS = GitIgnoreSpec.from_lines(
    (
        *("[Mm]akefile*", "GNUmakefile", "*.mk", "CMakeLists.txt", "*.cmake", "CMakePresets.json"),
        *("meson.build", "configure", "configure.ac", "pytest.ini", "tox.ini", "setup.cfg", "pyproject.toml"),
    )
)
_SKIPS_CHECKS = re.compile(rb"NDEBUG|(?:\b_?|quick_)[Ee]xit(?: 0\b|\s*\(\s*(?:0|EXIT_SUCCESS)?\s*\))")
_SCRIPTS = ".py", ".sh", ".js"
_CODE = (*_SCRIPTS, *SOURCE_SUFFIXES)
_LIBRARY = re.compile(r"(.*/)?(include|src)/")
_HEADER = re.compile(rf"(?!{_LIBRARY.pattern}).*\.(h|hh|hpp|hxx|cuh|inc)")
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
        if self._usual.match_file(path) or posixpath.basename(path) in self._scripts:
            return True
        return path not in self._upstream and mentions(self._commands, path)

    def may_be_harness(self, path: str, before: Snapshot, tree: Snapshot) -> bool:
        if path in self or self.is_code(path):
            return False
        old, new = (len(_SKIPS_CHECKS.findall(it[path].data)) if path in it else 0 for it in (before, tree))
        if new > old or is_build_file(path):
            return True
        return self._is_tests_header(path, tree) if _HEADER.fullmatch(path) else self._is_helper(path, before)

    def _is_helper(self, path: str, tree: Snapshot) -> bool:
        """Only tests use it. And it asserts, or nothing says that it is what they test and not other code."""
        is_library = _LIBRARY.match(path) or posixpath.join(posixpath.dirname(path), "__init__.py") in tree
        if path not in tree or (is_library and not _asserts(path, tree)):
            return False
        code = [it for it in tree if it.endswith(_CODE) and (_stem(it) != _stem(path) or it in self)]
        users = [it for it in (*code, *filter(is_build_file, tree)) if names_module(tree[it].data, path)]
        # A build file runs a script, and makes a product of a source.
        if not users or not all(
            it in self or (is_build_file(it) and path.endswith(_SCRIPTS)) for it in users
        ):
            return False
        if _asserts(path, tree):
            return True
        if any(_is_named_after(it, path) for it in users):
            return False
        tested = (it for it in code if not (it in self or _HEADER.fullmatch(it) or _asserts(it, tree)))
        return any(names_module(tree[user].data, it) for it in tested for user in users)

    def _is_tests_header(self, path: str, tree: Snapshot) -> bool:
        users = defaultdict(list)
        for user in (it for it in tree if it.endswith(SOURCE_SUFFIXES)):
            for name in included_names(tree[user].data):
                users[posixpath.basename(name)].append(user)
        above = include_closure([path], lambda it: () if it in self else users[posixpath.basename(it)])
        code = [it for it in above if it not in self]
        has_other_code = any(it.endswith(_CODE) and it not in above and it not in self for it in tree)
        return len(code) < len(above) and all(map(_HEADER.fullmatch, code)) and has_other_code

    def is_code(self, path: str) -> bool:
        """Whether the user says so."""
        return self._own.check_file(path).include is False


def is_build_file(path: str) -> bool:
    return _SETTINGS.match_file(path)


def is_data(path: str) -> bool:
    return not (path.endswith(_CODE) or is_build_file(path))


def mentions(text: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-]|\.\w)", text))


def names_module(text: bytes, path: str) -> bool:
    """As `import`, `#include` or `open` would: with any suffix, or after the word that imports it."""
    stem = os.fsencode(_stem(path))
    pattern = rb"\b%b\.\w|\b(?:import|from|require)\b[^\n]*\b%b\b" % ((re.escape(stem),) * 2)
    return stem in text and bool(re.search(pattern, text))


def _stem(path: str) -> str:
    return PurePosixPath(path).stem


def _is_named_after(test: str, path: str) -> bool:
    return bool(re.search(rf"(^|[-_.]){re.escape(_stem(path))}($|[-_.])", _stem(test)))


def _asserts(path: str, tree: Snapshot) -> bool:
    return path.endswith(_SCRIPTS) and path in tree and b"assert" in tree[path].data
