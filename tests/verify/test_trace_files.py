"""The files that a traced program writes."""

import os
import re
import socket
import subprocess
import sys
import time
from functools import partial

import pytest
from support import PATCHKIT, edit, run, write_files

from patchkit.difftest.building.store import Store
from patchkit.difftest.tracing.history import FileHistory
from patchkit.difftest.tracing.leftovers import Leftovers
from patchkit.difftest.tracing.outputs import Discrepancy, first_difference, logged_lines
from patchkit.difftest.tracing.system_calls import Supervisor
from patchkit.difftest.tracing.written import CALLS, REFUSED, FileWatcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs seccomp")

PROGRAM = """\
#include "ggml-cpu.h"
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char ** argv) {
    struct ggml_context * c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, ggml_sqr(c, ggml_set_f32(ggml_new_tensor_1d(c, GGML_TYPE_F32, 7), 3)));
    ggml_graph_compute_with_ctx(c, graph, 1);
    setenv("VALUE", ggml_fp16_to_fp32(0x3c00) == 1 ? "right" : "wrong", 1);
    return system(argv[1]) != 0;
}
"""


@pytest.fixture
def compare(tmp_path):
    """Runs a script with $A as a first result and then as a second, and says how the two runs differ."""
    write_files(
        tmp_path, {"old": "kept\n", "in/file": "kept\n", "patched": "", "other": "\x7fELF GGML_ASSERT("}
    )
    (tmp_path / "link").symlink_to("old")
    os.link(tmp_path / "in/file", tmp_path / "hard")
    os.link(tmp_path / "patched", tmp_path / "alias")
    os.mkfifo(tmp_path / "pipe")

    def output(script, result, history):
        watcher, errors = FileWatcher([f"{tmp_path}/ignored*"], [re.compile(rb"\d+ms")], history), []
        start = partial(subprocess.Popen, ["sh", "-c", f"A={result}; {script}"], cwd=tmp_path)
        with Supervisor(CALLS, REFUSED, watcher.note, errors.append).running(start, {}) as process:
            while process.returncode is None:
                time.sleep(0.005)
        assert not errors
        return watcher.finish([])

    def compare(script, results="aa"):
        history = FileHistory(Leftovers(Store()), tmp_path / "builds", [tmp_path / "patched"])
        first = output(script, results[0], history)
        if history.consumed and not history.errors:
            return f"consumed {os.path.basename(history.consumed)}"
        found = first_difference(first, output(script, results[1], history))
        history.leftovers.settle(())
        return (
            "again"
            if found and found.kind is Discrepancy.REDONE
            else min(history.errors, default=found and found.detail)
        )

    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)):
        yield compare


@pytest.mark.parametrize(
    "script",
    [
        "echo $A > new; cat new",
        "echo $A > old",
        "echo $A >> old",
        "echo $A >> new",
        "echo $A > link",
        "echo $A $$ms > $$ms.txt",
        "cat old; echo > /dev/stdout; echo > part; : <> part; rm part; echo $$ > ignored; echo $A > x",
        "cd in; echo $A > /proc/self/cwd/new",
        "mkfifo own; cat own > new & echo $A > own; wait; rm own",
        "(head -c 3000000 /dev/zero; echo $A) > new",
        "echo $A > \"$(printf 'a\\377')\"",
        "test $A = a || touch old",
        "test $A = a || : > /dev/stdout",
        "test $A = a || umask 0; echo > new",
        "echo > new; test $A = b || chmod 600 new",
        "test $A = a || { touch in/part; rm in/part; }",
        "test $A = b || mkdir -p in; echo > in/new",
        "test $A = b || test -d in; echo > in/new",
        "echo a > new; printf $A | dd of=new conv=notrunc status=none",
        "test $A = a && echo >> old || echo > old",
    ],
)
def test_what_is_written_is_compared(compare, script):
    assert not compare(script)
    assert compare(script, "ab")


@pytest.mark.parametrize(
    "script",
    [
        "echo $A > part; mv part new",
        "rm -f old; echo $A > old",
        "mkdir -p out; echo $A > out/new",
        "rm -rf out; mkdir part; echo $A > part/new; mv part out",
        "ln -sf $A link",
        "ls in; echo $A > in/new",
    ],
)
def test_a_second_trace_finds_the_outputs_as_it_leaves_them(compare, script):
    assert compare(script) == "again"
    assert not compare(script)
    assert compare(script, "ab")


@pytest.mark.parametrize(
    "script",
    [
        "test -e cache || echo a > cache",
        "cat cache; echo a > cache",
        "test -e cache && echo a > cache || echo b > cache",
        "echo a >> new; cat new",
        "cat via/file; ln -s in via",
        "./tool; cp /bin/true part; cat part > tool; chmod +x tool",
        "test -x old; chmod +x old",
        "echo a > part; mv -n part cache; rm -f part",
    ],
)
def test_no_run_may_see_what_an_earlier_one_left(compare, script):
    assert "an earlier run" in compare(script)


@pytest.mark.parametrize(
    "script",
    [
        "sed -i s/k/K/ old",
        "gzip old",
        "rm old",
        "ln old own; echo a > own; rm own",
        "mv old new",
        "A=$(cat old); echo > old",
    ],
)
def test_a_run_that_uses_up_its_input(compare, script):
    assert compare(script) == "consumed old"


def test_an_input_may_be_used_up_under_another_name(compare):
    swap = "import ctypes; ctypes.CDLL(None).renameat2(-100, b'new', -100, b'old', 2)"
    assert compare(f'echo a > new; {sys.executable} -c "{swap}"') == "consumed old"
    assert compare("cat hard; echo a > in/file") == "consumed file"


def test_a_signal_makes_no_call_fail(compare, tmp_path):
    assert not compare("for i in $(seq 300); do test -e old || echo > old; true & done; wait")
    assert (tmp_path / "old").read_text() == "kept\n"


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo a > pipe", "the pipe"),
        ("echo a > /dev/full; true", "the device /dev/full"),
        ("cat patched", "is patched"),
        ("test -s alias", "is patched"),
        ("cat other > new", "another build"),
        ("printf k | dd of=old conv=notrunc status=none", "in place"),
        (f"{sys.executable} -c 'import socket; socket.socket()'", "the network"),
        (f"""{sys.executable} -c 'import socket; socket.socket(1).connect("server")'""", "/server"),
        (f"""{sys.executable} -c 'import socket; socket.socket(1, 2).sendto(b"a", "server")'""", "/server"),
    ],
)
def test_what_cannot_be_compared(compare, script, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server("server", family=socket.AF_UNIX):
        assert named in compare(script)


def test_the_files_of_a_killed_trace_are_known_until_they_are_touched(tmp_path):
    Leftovers(Store()).expect(tmp_path / "in/file")
    write_files(tmp_path, {"in/file": ""})
    assert tmp_path / "in/file" in Leftovers(Store())
    (tmp_path / "in").rename(tmp_path / "out")
    moved, leftovers = tmp_path / "out/file", Leftovers(Store())
    assert moved in leftovers
    time.sleep(0.02)
    moved.touch()
    assert moved not in leftovers


@pytest.mark.parametrize(
    ("line", "is_time"),
    [
        ("whisper_print_timings:   sample time = {:8.2f} ms /   139 runs", True),
        ("0.00.{:03}.102 I common_perf_print: prompt eval time = 1.00 ms", True),
        ("sched_reserve: reserve took {:.2f} ms, sched copies = 1", True),
        ("main: decoded 4 tokens in {:.2f} s, speed: 1.00 t/s", True),
        ("main: decoded {} tokens in 1.00 s, speed: 1.00 t/s", False),
        ("whisper_print_timings:     fallbacks = {} p", False),
        ("whisper_vad_segments_from_probs: VAD segment 0: start = {:.2f}", False),
        ("whisper_demo: speech start time = {:.2f} ms", False),
        ("whisper_vad_detect_speech: vad time = {:.2f} ms processing 9 samples", True),
        ("whisper_vad_detect_speech: vad time = 1.00 ms processing {} samples", False),
        ("main: start time = {:.2f} ms", False),
    ],
)
def test_only_the_times_that_upstream_logs_are_left_out(line, is_time):
    first, second = (line.format(it).encode() for it in (9, 120))
    assert (logged_lines(first, []) == logged_lines(second, [])) == is_time


@pytest.fixture
def work(pinned):
    """With $FAULT, its patch changes the $VALUE that own.c gives to a script."""
    work, line = pinned("whisper.cpp"), "    return GGML_FP16_TO_FP32(x);\n"
    work.patch("half", edit(line, line.replace(";", ' + !!getenv("FAULT");'), "ggml/src/ggml.c"))
    write_files(work.root, {"own.c": PROGRAM})
    return work


@pytest.mark.slow
def test_the_files_that_it_inherits(work):
    def trace(script, shell, *flags, status, **env):
        words = "trace", "--no-reach", "--json", *flags, "--", "own.c", script
        done = run(*words, cwd=work.root, env=env, status=status, program=("sh", "-c", shell, "sh", PATCHKIT))
        return done.out

    write_files(work.root, {"in": "first\nsecond\n"})
    for script, shell, words in (
        ("echo $VALUE >&2", '"$@"', "on stderr"),
        ("read a; test $a = first || echo $VALUE", '{ read a; "$@"; } < in', "'wrong"),
        ("grep -q second <&7 && echo $VALUE", '"$@" 3> out 7< in', "'wrong"),
        ("printf '\\0'$VALUE", 'echo a | "$@" 2>&-', "printed binary data in the place of binary data"),
    ):
        trace(script, shell, status=0)
        assert words in trace(script, shell, status=3, FAULT="1")
    assert "--ignore-text" in trace("echo $$ >&2", '"$@"', status=3)
    trace("echo $$ >&2", '"$@"', "--ignore-text", "[0-9]+", status=0)
    for script, shell, words in (
        ("cat", ': | "$@"', "descriptor 0"),
        ("head -c1 /dev/stdin", ': | "$@"', "descriptor 0"),
        ("head -c1", '"$@" < /dev/zero', "descriptor 0"),
        ("echo a >&0", '"$@" <> in', "descriptor 0"),
        ("echo a >&3", '"$@" 3<> in', "descriptor 3"),
        (f"{sys.executable} -c 'import os; os.pwrite(1, bytes(1), 0)'", '"$@"', "seeks in its output"),
        (f"{sys.executable} -c 'import os; os.lseek(1, 0, 0)'; true", '"$@"', "seeks in its output"),
    ):
        assert words in trace(script, shell, status=3)
    assert "could lose data" in trace("A=$(cat); echo x$A > in", '"$@" < in', status=3)
    assert (work.root / "in").read_text() == "xfirst second\n"


@pytest.mark.slow
def test_a_patch_that_spoils_only_a_file(work):
    def trace(script, *flags, status, **env):
        words = "trace", "--no-reach", "--json", *flags, "--", "own.c", script
        return run(*words, cwd=work.root, env=env, status=status).json

    for script in ("echo $VALUE > out", "echo $VALUE >> out", "echo $VALUE | gzip > out"):
        assert trace(script, status=0)["matches_stock"]
        (problem,) = trace(script, status=3, FAULT="1")["problems"]
        assert str(work.root / "out") in problem["detail"] and "wrong" not in str(problem)
    for script in (
        "echo $VALUE; echo done > /dev/stdout",
        "test $VALUE = right && echo a > out || echo a >> out",
        "test $VALUE = right || sed -i s/a/b/ out; sed -i s/x/y/ out",
    ):
        trace(script, status=3, FAULT="1")
    assert "--ignore-text" in trace("echo $VALUE $$", status=3)["problems"][0]["hint"]
    trace("echo $VALUE $$", "--ignore-text", "[0-9]+", status=0)
    trace("echo $VALUE $$", "--ignore-text", "[0-9]+", status=3, FAULT="1")
    trace("true", "--ignore-text", "(", status=2)
    trace("true", "--ignore-file", "", status=2)
    trace("/dev/fd/63", status=2)
    # A retry must not pass because of what the patched run left, or stock's.
    for script, left in (
        ("test -e cache || echo $VALUE > cache; cat cache", "cache"),
        ("test -d made || test $VALUE = wrong || mkdir made; echo a > made/a; true", "made"),
    ):
        trace(script, status=3, FAULT="1")
        (problem,) = trace(script, status=3, FAULT="1")["problems"]
        assert f"{work.root / left}," in problem["detail"] and "move that away" in problem["hint"]
    write_files(work.root, {"job": "precious\n"})
    trace("cat job > result; rm job", status=3)
    assert (work.root / "result").read_text() == "precious\n"
    write_files(work.root, {"known": "", "backup": "precious\n"})
    for _ in range(2):
        trace("grep . known || echo $VALUE >> known", status=3, FAULT="1")
    trace("test -e newest && mv newest backup; echo a > newest", status=3)
    assert (work.root / "backup").read_text() == "precious\n"
    for status in 3, 0:
        trace("mkdir -p fresh; echo $VALUE > fresh/out", status=status)
    trace("mkdir -p logs; echo $VALUE > logs/out", "--ignore-file", "logs", status=0, FAULT="1")
    trace("echo $VALUE | tee a.log > out", "--ignore-file", "*.log", status=3, FAULT="1")
