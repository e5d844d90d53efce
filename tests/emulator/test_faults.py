"""The checkers, in both directions: each fault is found at its lines, and correct kernels have none."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from patchkit.emulator.report import ALLOW_VARIABLE

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("faults.cu")


def marks():
    """For each kernel, the line that each word in a comment marks."""
    kernels = {}
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if found := re.match(r"KERNEL\((\w+)\)", line):
            kernels[found[1]] = marked = {}
        elif kernels and (found := re.search(r"  // (.*)", line)):
            marked.update(dict.fromkeys(found[1].split(", "), number))
    return kernels


KERNELS = marks()


def line_of(location):
    return next((line for file, line in location if file == str(SOURCE)), None)


@pytest.mark.parametrize("name", [name for name in KERNELS if not name.startswith(("correct", "unchecked"))])
def test_a_fault_is_found_at_its_lines(emulator, name):
    program, marked = emulator.build("faults"), KERNELS[name]
    faults = emulator.run(program, name).report.faults
    (kind,) = marked.keys() - {"other"}
    found = {(fault.kind, line_of(fault.location), line_of(fault.other)) for fault in faults}
    assert found == {(kind, marked[kind], marked.get("other"))}


@pytest.mark.parametrize("name", [name for name in KERNELS if name.startswith("correct")])
def test_a_correct_kernel_has_no_fault(device, name):
    ran = device.run(device.build("faults"), name)
    assert (ran.status, ran.report.faults) == (0, [])
    assert ran.output.split() == [*map(str, range(256))]
    is_unchecked = name in ("correct_under_a_lock", "correct_though_threads_store_and_leave_early")
    assert bool(ran.report.lacking) == (device.is_emulated and is_unchecked)


@pytest.mark.parametrize("name", [name for name in KERNELS if name.startswith("unchecked")])
def test_a_flag_that_could_hide_a_race_needs_the_users_leave(emulator, name):
    report = emulator.run(emulator.build("faults"), name).report
    assert (report.faults, report.lacking.kind) == ([], "unchecked") and line_of(report.lacking.location)
    report = emulator.run(emulator.build("faults"), name, env={ALLOW_VARIABLE: "1"}).report
    assert report.accepted and not report.lacking


def test_going_round_a_barrier_can_give_the_ptx_of_an_early_return(device, tmp_path):
    """So nothing that runs PTX can report the one and pass the other."""
    body, codes = "tile[T ^ 1] = T; __syncthreads();", []
    for text in (
        f"if (T >= n) {{ x[T] = 1; return; }} {body} x[T] = tile[T];",
        f"float value = 1; if (T < n) {{ {body} value = tile[T]; }} x[T] = value;",
    ):
        start = "#define T threadIdx.x\n__shared__ float tile[64]; __global__ void kernel(float * x, int n)"
        (tmp_path / "a.cu").write_text(f"{start} {{ {text} }}")
        subprocess.run([device.toolkit.nvcc, "-arch=sm_90", "-ptx", "a.cu"], cwd=tmp_path, check=True)
        codes.append((tmp_path / "a.ptx").read_text())
    assert codes[0] == codes[1] and "bar.sync" in codes[0]


def test_a_fault_says_who_did_what(emulator):
    program = emulator.build("faults")
    said = [
        emulator.run(program, name).report.faults[0].message
        for name in ("reads_past_the_end", "a_byte_of_a_word_is_written")
    ]
    assert said == [
        "thread (63, 0, 0) of block (3, 0, 0) reads 4 bytes at offset 1024 of an allocation of 1024 bytes",
        "thread (0, 0, 0) of block (0, 0, 0) writes shared memory that thread (40, 0, 0) reads, "
        "with no barrier between",
    ]


def test_what_nobody_wrote_is_poison_also_after_another_block_has_run(emulator):
    body = """.shared .b32 common; .local .b32 own; .reg .b32 a, b, c, d; .reg .pred never;
        setp.gt.u64 never, thread, 99; @never mov.b32 c, 0; ld.shared.b32 a, [common]; ld.local.b32 b, [own];
        shfl.sync.idx.b32 d, 0, 9, 31, -1; mad.lo.u64 array0, thread, 16, array0;
        st.global.v4.b32 [array0], {a, b, c, d};
        st.shared.b32 [common], 0; st.local.b32 [own], 0; mov.b32 c, 0;"""
    (found,) = emulator.results(body, np.zeros((8, 4), np.float32), grid=(8, 1, 1), block=(1, 1, 1))
    assert np.isnan(found).all()


@pytest.mark.parametrize(
    ("code", "lacking"),
    [
        ("pmevent 1", "the instruction pmevent"),
        ("prmt.b32.f4e d, d, d, d", "the instruction prmt.b32.f4e"),
        ("mov.u32 d, %pm0", "the register %pm0 of mov.u32"),
        ("add.u32 d, d, (1 + 2)", "the instruction add.u32"),
    ],
)
def test_what_it_lacks_is_named_once_a_thread_gets_there(emulator, code, lacking):
    body = ".reg .b32 d; .reg .pred p; ld.global.u32 d, [array0]; setp.eq.u32 p, d, 0; @p ret;" + code + ";"
    assert emulator.launch(body, np.zeros(1, np.uint32)).status == 0
    ran = emulator.launch(body, np.ones(1, np.uint32))
    assert ran.status and ran.report.lacking.message == lacking


@pytest.mark.parametrize("name", ["cudaIpcCloseMemHandle", "cublasSnrm2_v2", "cublasLtMatmul"])
def test_a_function_that_it_lacks_is_named_in_each_of_nvidias_libraries(emulator, name):
    call = f"import ctypes; ctypes.CDLL({str(emulator.library)!r}).{name}()"
    assert emulator.run(sys.executable, "-c", call).report.lacking.message == f"the function {name}"
