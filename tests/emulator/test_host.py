"""Races between the host's own code and the device."""

import platform
import re
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere, the emulator refuses these"),
    pytest.mark.parametrize("memory", ["pinned", "managed", "registered"]),
]

PROGRAMS = re.findall(r"(?m)^PROGRAM\((\w+)", Path(__file__).with_name("host.cu").read_text())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_what_it_is_named(emulator, name, memory):
    ran = emulator.run(emulator.build("host"), name, memory)
    assert ran.status == 0, ran.output
    assert [(fault.kind, "the host" in fault.message) for fault in ran.report.faults] == [
        ("race", True)
    ] * name.startswith("race")
    lacking = ran.report.lacking
    assert (lacking and lacking.kind) == ("undecided" if name.startswith("unknown") else None)


def test_it_is_noted_if_the_hosts_threads_could_race_unseen(emulator, memory):
    names = "correct_after_a_wait", "correct_with_a_condition_variable"
    reports = [emulator.run(emulator.build("host"), name, memory).report for name in names]
    assert ["threads" in report.limits for report in reports] == [False, True]
