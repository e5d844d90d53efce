"""`patchkit emulate`, alone and as a patch's `test`."""

import shlex
import subprocess
import sys

import pytest
from support import Workspace, edit, run, write_files
from verify.own_tests import configure

import patchkit
from patchkit.difftest.tools import tool

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkit")]

PROGRAM = """\
#include <cstdio>
__global__ void count(int * total) { *total += 1; }
__global__ void stop() { __trap(); }
int main(int words, char ** word) {
    int * total, found = 0;
    float time;
    cudaEvent_t event;
    cudaEventCreate(&event), cudaEventRecord(event), cudaMalloc(&total, 4), cudaMemset(total, 0, 4);
    count<<<words > 1 ? atoi(word[1]) : 2, 1>>>(total);
    if (words > 1 && *word[1] == '1') stop<<<0, 1>>>(), cudaGetLastError();
    if (words > 1 && *word[1] == '3') stop<<<1, 1>>>();
    for (int i : {0, 1}) cudaEventElapsedTime(&time, event, event);
    if (words > 2) cudaIpcCloseMemHandle(0);
    cudaMemcpy(&found, total, 4, cudaMemcpyDeviceToHost);
    printf("counted %d\\n", found);
    return !found;
}
"""


@pytest.fixture
def emulate(tmp_path):
    write_files(tmp_path, {"count.cu": PROGRAM})
    return lambda *words, status=0: run("emulate", *words, cwd=tmp_path, status=status)


def test_a_command_builds_and_runs_on_the_emulator(emulate):
    emulate("--device", "emulated:sm_80", "--", "nvcc", "count.cu")
    done = emulate("--device", "emulated:sm_80", "--", "./a.out", "1")
    assert done.out == "counted 1\n" and "emulated sm_80: 1 kernel launched, 0 faults" in done.err
    assert done.err.count("no timing") == 1
    done = emulate("--json", "--", "./a.out", status=1)
    (fault,) = done.json["faults"]
    assert (fault["kind"], fault["file"], fault["line"], done.json["status"]) == ("race", "count.cu", 2, 0)
    assert "counted 2" in done.err and "race at count.cu:2" in done.err
    done = emulate("--", "./a.out", "0", status=1)
    assert "exited with 1" in done.err and "launch at count.cu:2" in done.err
    assert "trap at count.cu:3" in emulate("--", "sh", "-c", "./a.out 3 || true", status=1).err
    # A script that hides its program's failure does not hide what the emulator lacks.
    assert "cudaIpcCloseMemHandle" in emulate("--", "sh", "-c", "./a.out 1 1 || true", status=3).err
    assert "-arch=sm_75" in emulate("--device", "emulated:sm_75", "--", "./a.out", "1", status=3).err


def test_address_sanitizer_sees_a_copy_past_the_hosts_memory(emulate, tmp_path):
    emulate("--", "sh", "-c", "nvcc -Xcompiler -fsanitize=address count.cu && ./a.out 1")
    write_files(tmp_path, {"count.cu": PROGRAM.replace("&found, total", "new short, total")})
    done = emulate("--", "sh", "-c", "nvcc -Xcompiler -fsanitize=address count.cu && ./a.out 1", status=1)
    assert "heap-buffer-overflow" in done.err


def test_cmake_needs_no_option(emulate, tmp_path):
    project = "cmake_minimum_required(VERSION 3.24)\nproject(count CUDA)\nadd_executable(count count.cu)\n"
    write_files(tmp_path, {"CMakeLists.txt": project})
    cmake = tool("cmake")
    done = emulate("--", "sh", "-c", f"'{cmake}' -Bbuild && '{cmake}' --build build && build/count 1")
    assert "counted 1" in done.out


def test_a_program_with_a_static_runtime_gets_a_hint(emulate):
    emulate("--", "env", "NVCC_APPEND_FLAGS=", "nvcc", "count.cu")
    assert "-cudart=shared" in emulate("--", "./a.out", status=3).err
    after_another = "nvcc count.cu -o shared && ./shared 1 && ./a.out"
    assert "-cudart=shared" in emulate("--", "sh", "-c", after_another, status=3).err


@pytest.mark.parametrize(
    "words", [(), ("--", "no-such-program"), ("--device=gpu", "true"), ("--device=emulated:sm_1", "true")]
)
def test_bad_input(emulate, words):
    emulate(*words, status=2)


def test_a_command_that_runs_no_cuda_program_says_so(emulate):
    assert "nothing was checked" in emulate("--", "true").err


def test_a_command_must_wait_for_its_programs(emulate):
    assert "left running" in emulate("--", "sh", "-c", "sleep 5 > /dev/null 2>&1 & sleep .1", status=3).err


SKIPPING = """\
__global__ void count(int * total) { __threadfence(), *total += 1; }
int main(int words, char ** word) {
    int * total, devices = 0;
    if (words < 2 || cudaGetDeviceCount(&devices) || devices < atoi(word[1])) return 0;
    cudaMalloc(&total, 4), count<<<words > 2 ? 1 : 2, 1>>>(total);
}
"""
# It starts a program in each of eight ways, with no environment.
STARTING = """\
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int, char ** word) {
    char *words[] = {word[1], word[2], nullptr}, *none[] = {nullptr}, line[99];
    sprintf(line, "%s %s", word[1], word[2]), clearenv();
    system(line), pclose(popen(line, "w")), posix_spawn(nullptr, *words, nullptr, nullptr, words, none);
    if (!fork()) return execl(*words, *words, words[1], nullptr);
    if (!fork()) return execlp(*words, *words, words[1], nullptr);
    if (!fork()) return execle(*words, *words, words[1], nullptr, none);
    if (!fork()) return fexecve(open(*words, O_RDONLY), words, none);
    if (!fork()) return execveat(AT_FDCWD, *words, words, none, 0);
    while (wait(nullptr) > 0) {}
}
"""


def test_a_program_that_would_skip_itself_does_not_pass(emulate, tmp_path):
    write_files(tmp_path, {"skip.cu": SKIPPING})
    emulate("--", "sh", "-c", "nvcc skip.cu && NVCC_APPEND_FLAGS= nvcc skip.cu -o static && cp a.out other")
    for script in ("./other 2", "./a.out 1 1 && ./other 2", "./other 2 && nvcc --version && ./a.out 1 1"):
        assert "may have skipped its tests: ./other\n" in emulate("--", "sh", "-c", script, status=3).err
    said = emulate("--", "sh", "-c", "./other && ./a.out 1 1").err
    assert "none of its own was checked: ./other\n" in said
    probe = "import ctypes; ctypes.CDLL(None).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))"
    emulate("--", "sh", "-c", f"{shlex.join([sys.executable, '-c', probe])} && nvcc --version")  # as a build
    for start in ("env -i", "env -u LD_PRELOAD", "LD_PRELOAD=libm.so.6"):
        assert "race at skip.cu:1" in emulate("--", "sh", "-c", f"{start} ./a.out 1", status=1).err
    assert "-cudart=shared" in emulate("--", "sh", "-c", "LD_LIBRARY_PATH=. ./static 1", status=3).err


def test_a_program_gets_the_emulator_however_it_is_started(emulate, tmp_path):
    write_files(tmp_path, {"start.cpp": STARTING})
    script = "c++ -w start.cpp && ./a.out /usr/bin/printenv LD_PRELOAD"
    assert emulate("--", "sh", "-c", script).out.count("libpatchkit-emulator.so") == 8


# It keeps the variables whose names start with its first argument, and hides the program's status.
LAUNCHER = """\
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int, char ** word, char ** given) {
    char *kept[999] = {}, **end = kept;
    for (; *given; ++given) if (strstr(*given, word[1]) == *given) *end++ = *given;
    return fork() ? wait(nullptr) < 0 : execve(word[2], word + 2, kept);
}
"""
SPAWNING = "import os, sys; os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)"


def test_a_static_launcher_cannot_start_a_program_outside_the_emulator(emulate, tmp_path):
    write_files(tmp_path, {"skip.cu": SKIPPING, "launch.cpp": LAUNCHER})
    link = 'c++ skip.o -lcudart -Wl,-rpath,"${LIBRARY_PATH##*:}"'  # as CMake does
    emulate("--", "sh", "-c", f"nvcc -c skip.cu && {link} && c++ -static launch.cpp -o launch")
    emulate("--allow-unchecked", "--", "./launch", "", "./a.out", "1", "1")
    # A program that was built elsewhere cannot stop itself.
    for start in ((), ("env",), ("sh", "-c", '"$0" "$@"; true'), (sys.executable, "-c", SPAWNING)):
        said = emulate("--", *start, "./launch", "nothing", "/bin/true", status=3).err
        assert "what ./launch starts" in said and "--allow-unchecked" in said
    emulate("--", "sh", "-c", "/sbin/ldconfig -p > /dev/null; ldd a.out; env ./missing; true")
    for kept in ("nothing", "LD_", "PATCHKIT_"):
        done = emulate("--", "sh", "-c", f"./a.out 1 1 && ./launch {kept} ./a.out 1", status=3)
        assert "without the emulator's environment, so it was stopped" in done.err
    emulate("--", "./launch", "nothing", "./a.out", "1", status=3)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0  # it is still a program for a GPU


def test_a_failed_call_that_the_program_may_have_missed(emulate, tmp_path):
    source = """__global__ void idle() {}
        int main(int count, char **) {
            void * at;
            cudaMalloc(&at, 4), idle<<<1, 1>>>(), cudaMemset(at, 0, 8);
            return count == 2 ? !cudaGetLastError() : count == 3;
        }"""
    write_files(tmp_path, {"set.cu": source})
    assert "cudaErrorInvalidValue" in emulate("--", "sh", "-c", "nvcc set.cu && ./a.out").err
    assert "noticed" not in emulate("--", "./a.out", "fetches").err
    emulate("--", "./a.out", "fails", "itself", status=1)


def test_the_python_api():
    assert patchkit.emulate(["true"])
    assert patchkit.emulate(["sh", "-c", "exit 5"]).status == 5


@pytest.mark.parametrize(
    ("command", "standing", "status"),
    [
        ("./a.out", "fixed", 0),
        ("./a.out 1 1", "compiled, not run", 3),
        ("true", "compiled, not run", 3),
        ("grep -q atomicAdd count.cu && patchkit emulate -- ./a.out", "compiled, not run", 3),
    ],
)
def test_a_patchs_test_gets_an_emulated_verdict(tmp_path, command, standing, status):
    work = Workspace(tmp_path, {"count.cu": PROGRAM})
    configure(work, build="patchkit emulate -- nvcc count.cu")
    fix = edit("*total += 1;", "atomicAdd(total, 1);", "count.cu")
    work.patch("atomic", fix, test=f"patchkit emulate -- {command}")
    report = work("verify", "--json", status=status).json
    (result,) = report["results"]
    assert (report["patches"][0]["standing"], result["emulated"]) == (standing, True)
    assert [fault["file"] for fault in result["stock_faults"]] == ["count.cu"] * (not status)
