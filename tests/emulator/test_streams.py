"""Streams, events, graphs and early launches: the order that each gives, and their documented errors."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROGRAMS = re.findall(r"(?m)^PROGRAM\((\w+)", Path(__file__).with_name("streams.cu").read_text())


@pytest.mark.parametrize("name", [name for name in PROGRAMS if not name.startswith("correct")])
def test_a_program_has_the_fault_that_it_is_named_for(emulator, name):
    faults = emulator.run(emulator.build("streams"), name).report.faults
    wanted = name.partition("_")[0], not name.endswith("in_a_call")  # which has no line
    assert {(fault.kind, bool(fault.location)) for fault in faults} == {wanted}


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith("correct")])
def test_a_correct_program_passes(device, name):
    ran = device.run(device.build("streams"), name)
    assert (ran.status, ran.report.faults) == (0, []), ran.output
