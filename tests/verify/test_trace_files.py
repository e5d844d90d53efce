"""The files that a traced program writes."""

import os
import re
import subprocess
import sys
from functools import partial

import pytest
from support import edit, run, write_files

from patchkit.difftest.tracing.outputs import Output, first_difference
from patchkit.difftest.tracing.seccomp import Filter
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


def watch(folder, script, patterns=()):
    watcher, errors = FileWatcher([f"{folder}/ignored*"], folder.parent), []
    start = partial(subprocess.Popen, ["sh", "-ec", script], cwd=folder, preexec_fn=os.setsid)
    with Filter(CALLS, REFUSED, watcher.note, errors.append).around(start) as process:
        assert process.wait() == 0
    assert not errors
    return watcher, Output([], watcher.written([*map(re.compile, patterns)]))


def state(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)

    return {path: of(path) for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    write_files(folder, {"old": "kept\n", "in/file": "kept\n", "ignored": "kept\n"})
    (folder / "link").symlink_to("old")
    os.link(folder / "in/file", folder / "hard")
    return folder


# $A stands for a result.
UNDONE = (
    "echo $A > new",
    "echo $A > old",
    "echo $A >> new",
    "echo $A > link",
    "echo $A > hard",
    "rm link; echo $A > link",
    "ln -sf $A link",
    "ln old $A",
    "rm -f old; echo $A > old",
    "rm -r in; echo $A > in",
    "rm old; mkdir -p old/$A",
    "sed -i s/kept/$A/ old",
    "echo $A > part; cp part old; rm part",
    "echo $A > part; mv part old",
    "echo $A > ignored.part; mv ignored.part new",
    "echo $A > old; mv old new",
    "mkdir part; echo $A > part/new; mv part whole",
    "test -e cache || echo $A > cache",
    "test $A = a || chmod +x old",
    "test $A = a || touch old",
    "cd in; echo $A > /proc/self/cwd/new",
    "mkfifo pipe; cat pipe > new & echo $A > pipe; wait",
    "(head -c 3000000 /dev/zero; echo $A) > new",
    "echo $A > \"$(printf 'a\\377')\"",
)


@pytest.mark.parametrize("script", UNDONE)
def test_a_run_is_compared_and_undone(folder, script):
    before, outputs = state(folder), []
    for result in "aab":
        watcher, output = watch(folder, f"A={result}; {script}")
        watcher.undo()
        assert state(folder) == before
        outputs.append(output)
    assert not first_difference(*outputs[:2]) and first_difference(*outputs[1:])


@pytest.mark.parametrize(
    "script",
    [
        "echo a >> old; cat old",
        "printf K | dd of=old conv=notrunc status=none",
        "echo a >> old; echo b > old",
        "mv old backup; echo a > old",
        "mv in out",
        "mv old once; mv once twice",
        "mv ignored new",
    ],
)
def test_what_could_lose_data_is_refused_and_not_undone(folder, script):
    watcher, output = watch(folder, script)
    after = state(folder)
    watcher.undo()
    assert state(folder) == after and "in place" in first_difference(output, output).detail


def test_a_file_that_someone_else_has_changed_is_not_undone(folder):
    watcher, _ = watch(folder, "echo a > old; echo a > new")
    (folder / "new").write_text("my notes\n")
    after = state(folder)
    with pytest.raises(OSError, match="something else changed"):
        watcher.undo()
    assert state(folder) == after


@pytest.mark.parametrize(
    "first, second, detail",
    [
        ("cat old > /dev/null; echo > /dev/stdout; echo > temporary; rm temporary; : <> old", "true", ""),
        ("echo a 1 ms > 1.txt", "echo a 20 ms > 2.txt", ""),
        ("echo a 1 ms > 1.txt", "echo b 1 ms > 2.txt", "something else"),
        ("echo a > 1.txt; echo b > 2.txt", "echo c > 3.txt; echo b > 4.txt", "something else"),
        ("echo a > x; echo b > y", "echo b > y; echo a > x", ""),
        ("echo a >> old", "echo a >> old", ""),
        ("echo a >> old", "echo b >> old", "something else"),
        ("echo a >> old", "echo a > old", "only one run replaced"),
        ("echo a > pipe", "echo a > pipe", "the pipe"),
    ],
)
def test_two_runs(folder, first, second, detail):
    os.mkfifo(folder / "pipe")
    with open(os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)):
        watcher, expected = watch(folder, first, patterns := [rb"\d+ ms", rb"\d\.txt"])
        watcher.undo()
        found = first_difference(expected, watch(folder, second, patterns)[1])
    assert detail in found.detail if detail else not found


@pytest.mark.slow
def test_a_patch_that_spoils_only_a_file(pinned, tmp_path):
    work, line = pinned("whisper.cpp"), "    return GGML_FP16_TO_FP32(x);\n"
    work.patch("half", edit(line, line.replace(";", ' + !!getenv("FAULT");'), "ggml/src/ggml.c"))
    write_files(work.root, {"own.c": PROGRAM})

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
    trace("test -e cache || echo $VALUE > cache; cat cache", status=3, FAULT="1")
    trace("test -e other || echo $VALUE > other; cat other; rm -f out; cp other out", status=0)
    trace("mkdir -p logs; echo $VALUE > logs/out", "--ignore-file", "logs", status=0, FAULT="1")
    trace("echo $VALUE | tee a.log > out", "--ignore-file", "*.log", status=3, FAULT="1")
