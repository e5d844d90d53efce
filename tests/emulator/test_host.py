"""Races between the host's own code and the device."""

import platform
import re
from pathlib import Path

import pytest

from patchkit.emulator.report import ALLOW_VARIABLE, OUTER_REPORT_VARIABLE

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere, the emulator refuses these"),
    pytest.mark.parametrize("memory", ["pinned", "managed", "registered"]),
]

PROGRAMS = re.findall(r"(?m)^PROGRAM\((\w+)", Path(__file__).with_name("host.cu").read_text())
# Each of these uses the device while it has several threads, or sets a flag more than once.
IN_MANY_ORDERS = re.compile(
    "another_thread|each_thread|threads_that|in_teams|logger|condition|counter|of_forks"
)


def under_emulate(emulator):
    return {OUTER_REPORT_VARIABLE: str(emulator.folder / "report"), ALLOW_VARIABLE: "1"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_what_it_is_named(emulator, name, memory):
    ran = emulator.run(emulator.build("host"), name, memory, env=under_emulate(emulator))
    assert ran.status == 0, ran.output
    assert [(fault.kind, "the host" in fault.message) for fault in ran.report.faults] == [
        ("race", True)
    ] * name.startswith("race")
    lacking = ran.report.lacking
    assert (lacking and lacking.kind) == ("undecided" if name.startswith("unknown") else None)
    if name.startswith("unchecked"):
        assert ran.report.accepted
    elif name.startswith("correct"):  # which instructions are rare depends on the C library and the processor
        assert any("rare" not in it.message for it in ran.report.accepted) == bool(
            IN_MANY_ORDERS.search(name)
        )
