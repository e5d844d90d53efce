"""The lines that a program's kernels have, against those that the emulator executes."""

from pathlib import Path

import pytest

from patchkit.emulator.lines import executable_lines
from patchkit.emulator.report import COVERAGE_VARIABLE

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("lines.cu")


def comments(lines):
    text = SOURCE.read_text().splitlines()
    return {text[line - 1].partition("// ")[2] for file, line, *_ in lines if file == str(SOURCE)} - {""}


def test_a_kernel_that_is_never_launched_has_lines_too(emulator):
    program = emulator.build("lines")
    executable = executable_lines(program.read_bytes(), 90)
    executed = emulator.run(program, env={COVERAGE_VARIABLE: "1"}).report.executed
    assert executed <= executable
    assert comments(executed) == {"inlined", "only a call", "taken"}
    assert comments(executable - executed) == {"not taken", "never launched"}
    assert {it.kernel for it in executable - executed} == {"_Z8launchedPfi", "_Z4idlePf"}
    assert [sum(bool(it.outcome) for it in lines) for lines in (executable, executed)] == [2, 1]
    assert not executable_lines(program.read_bytes(), 75)
