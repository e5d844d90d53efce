"""Asks ctest and pytest what became of each test, since both exit with 0 where they skip one."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from patchkit.core.files import File, Mode, Snapshot
from patchkit.core.messages import count
from patchkit.difftest.processes import ProcessExit
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.tools import BuildFailed, digest, run
from patchkit.emulator.report import OUTER_REPORT_VARIABLE, REPORT_FILE
from patchkit.tree.disk import create_file

# As ctest prints a test, for where `make test` starts it by its full path.
_PRINTED = re.compile(r"Test +#\d+: (\S+) \.+ *\**(Passed|Skipped|Not Run|\w+)")
_AS_PRINTED = {"Passed": RunOutcome.PASS, "Skipped": RunOutcome.NOT_RUN, "Not Run": RunOutcome.NOT_RUN}
# As unittest, pytest, Cargo, GoogleTest and Automake count; and as Go, prove and TAP name each.
_SKIPPED = re.compile(
    r"\bskipped=(\d+)|\b(\d+) (?:skipped|xfailed|ignored)\b|\[ +SKIPPED +\] (\d+) test|^# SKIP: +(\d+)", re.M
)
_ONE_SKIPPED = re.compile(r"^\s*--- SKIP: |\.\. skipped: |^\s*ok\b.* # (?i:skip)", re.M)
_RAN = re.compile(
    r"^Ran (\d+) tests? in|^running (\d+) tests?$|^Files=(\d+), "
    r"|^\[=+\] (\d+) tests? from .* ran|^# TOTAL: +(\d+)",
    re.M,
)
_MAKEFILE = re.compile(r"(^|/)(GNUm|M|m)akefile$|\.mk$")
_RULE = re.compile(r"^([\w.-]+) *:(?!=)[^;\n]*((?:;.*)?(?:\n\t.*)*)", re.M)


def ask_for_reports(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The environment in which they write JUnit files into the folder."""
    options = f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={folder}/pytest.xml')}"
    if (ctest := shutil.which("ctest", path=env["PATH"])) and "--output-junit" in _help(ctest):
        (folder / "bin").mkdir()
        real = shlex.quote(ctest)
        script = f'#!/bin/sh\ncase "$*" in *--build-and-test*|*--show-only*) exec {real} "$@";; esac\n'
        script += f'exec {real} --output-junit {shlex.quote(str(folder))}/$$.xml "$@"\n'
        create_file(folder / "bin/ctest", File(script.encode(), Mode.EXECUTABLE))
    env = {**env, OUTER_REPORT_VARIABLE: str(folder / REPORT_FILE)}
    return {**env, "PYTEST_ADDOPTS": options, "PATH": f"{folder / 'bin'}{os.pathsep}{env['PATH']}"}


@cache
def _help(program: str) -> str:
    with suppress(BuildFailed):
        return run([program, "--help"], "run ctest")
    return ""


def read_reports(folder: Path, ended: ProcessExit, definitions: str) -> dict[str, RunOutcome]:
    """Each test's outcome. One that the two sides define differently has another name on each."""
    log, whole = ended.log, RunOutcome.WRONG if ended.status else RunOutcome.PASS
    found = {name: _AS_PRINTED.get(word, RunOutcome.WRONG) for name, word in _PRINTED.findall(log)}
    for report in sorted(folder.glob("*.xml")):
        with suppress(ElementTree.ParseError):
            for test in ElementTree.parse(report).iter("testcase"):
                tags, names = {child.tag for child in test}, (test.get("classname"), test.get("name"))
                is_skipped = "skipped" in tags or test.get("status") in ("notrun", "disabled")
                outcome = RunOutcome.NOT_RUN if is_skipped else RunOutcome.PASS
                outcome = RunOutcome.WRONG if tags & {"failure", "error"} else outcome
                # pytest lists a file that it could not import as a test with no class.
                if test.get("classname"):
                    found[".".join(dict.fromkeys(map(str, names)))] = outcome
    found = {name + _definition(name, definitions): outcome for name, outcome in found.items()}
    skipped = _total(_SKIPPED, log) + len(_ONE_SKIPPED.findall(log))
    unnamed = skipped - [*found.values()].count(RunOutcome.NOT_RUN)
    # Tests that are only counted go by their number, so that it shows where one side runs fewer.
    ran = 0 if found else _total(_RAN, log) - unnamed
    found |= {f"a test number {number + 1}": whole for number in range(ran)}
    return found | {count(number + 1, "test"): RunOutcome.NOT_RUN for number in range(unnamed)}


def _total(pattern: re.Pattern[str], log: str) -> int:
    return sum(int("".join(numbers)) for numbers in pattern.findall(log))


def _definition(name: str, definitions: str) -> str:
    """`definitions` is the text of the CTestTestfile.cmake files."""
    lines = re.findall(rf"(?m)^\s*\w+\((?:\[=+\[|\")?{re.escape(name)}[\]\" ].*", definitions)
    return f" ({digest([line.partition('_BACKTRACE_TRIPLES')[0] for line in lines])[:6]})" if lines else ""


def make_recipes(command: str, tree: Snapshot) -> list[str]:
    """A name for each rule that the command asks of make, which changes with the rule's recipe."""
    targets = {word for words in re.findall(r"\bmake\b([^;&|\n]*)", command) for word in words.split()}
    makefiles = sorted(filter(_MAKEFILE.search, tree)) if targets else ()
    rules = (rule for path in makefiles for rule in _RULE.findall(tree[path].data.decode("latin-1")))
    return [f"make {name} ({digest(recipe)[:6]})" for name, recipe in rules if name in targets]
