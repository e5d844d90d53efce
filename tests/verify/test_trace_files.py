"""The files that a traced program writes."""

import hashlib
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


def output(folder, script, patterns=()):
    watcher, errors = FileWatcher(()), []
    start = partial(subprocess.Popen, ["sh", "-ec", script], cwd=folder, preexec_fn=os.setsid)
    with Filter(CALLS, REFUSED, watcher.note, errors.append).around(start) as process:
        assert process.wait() == 0
    files = watcher.written([*map(re.compile, patterns)], errors.append)
    assert not errors
    return Output([], files)


@pytest.mark.parametrize(
    "script, expected",
    [
        ("cat old > /dev/null; echo > /dev/stdout; mkdir folder; echo > temporary; rm temporary", {}),
        ("echo a > new; cat new", {"new": (["a\n"], None)}),
        ("echo kept > old; cat old", {"old": (["kept\n"], "OVERWRITTEN")}),
        ("echo a >> old", {"old": (["a\n"], "APPENDED")}),
        ("echo a >> old; cat old", {"old": (["kept\n", "a\n"], "UPDATED")}),
        ("printf K | dd of=old conv=notrunc status=none", {"old": (["Kept\n"], "UPDATED")}),
        ("sed -i s/k/K/ old", {"old": (["Kept\n"], "UPDATED")}),
        ("mv old backup", {"old": (None, "UPDATED"), "backup": (["kept\n"], None)}),
        ("truncate -s 0 old; echo kept >> old", {"old": (["kept\n"], "OVERWRITTEN")}),
        ("rm old", {"old": (None, "OVERWRITTEN")}),
        ("echo a > part; mv part old", {"old": (["a\n"], "OVERWRITTEN")}),
        ("mkdir part; cd part; echo a > new; cd ..; mv part whole", {"whole/new": (["a\n"], None)}),
        ("mv kept moved", {"kept/file": (None, "UPDATED"), "moved/file": (["kept\n"], None)}),
        ("echo a > link", {"old": (["a\n"], "OVERWRITTEN")}),
        ("rm link; echo a > link", {"link": (["a\n"], "UNLINKED")}),
        ("ln -s old soft; ln old hard", {"soft": (b"old", None), "hard": (["kept\n"], None)}),
        ("mkdir in; cd in; echo a > /proc/self/cwd/new", {"in/new": (["a\n"], None)}),
        ("mkfifo own; cat own > new & echo a > own; wait", {"new": (["a\n"], None)}),
        ("echo a > pipe", {"pipe": (None, "PIPED")}),
        ("echo a > \"$(printf 'a\\377')\"", {"a\udcff": (["a\n"], None)}),
    ],
)
def test_what_a_run_wrote(tmp_path, script, expected):
    (tmp_path / "old").write_text("kept\n")
    (tmp_path / "link").symlink_to("old")
    write_files(tmp_path, {"kept/file": "kept\n"})
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)):
        files = output(tmp_path, script).files.values()
    assert {
        os.path.relpath(it.path, tmp_path): (it.digest, it.change and it.change.name) for it in files
    } == {
        path: (hashlib.sha256("".join(text).encode()).digest() if isinstance(text, list) else text, change)
        for path, (text, change) in expected.items()
    }


@pytest.mark.parametrize(
    "first, second, detail",
    [
        ("echo a 1 ms > 1.txt", "echo a 20 ms > 2.txt", ""),
        ("echo a 1 ms > 1.txt", "echo b 1 ms > 2.txt", "something else"),
        ("echo a > 1.txt; echo b > 2.txt", "echo c > 3.txt; echo b > 4.txt", "something else"),
        ("echo a > x; echo b > y", "echo b > y; echo a > x", ""),
        ("echo a >> x", "echo a >> x", ""),
        ("test -s x || :; echo a > x", "test -s x || :; echo a > x", "looked at"),
        ("test -s old; echo kept > old", "test -s old; echo kept > old", ""),
        ("readlink x || :; ln -sf a x", "readlink x; ln -sf a x", "looked at"),
        ("echo a > x", "true", "only one run changed"),
        ("echo a >> old", "echo a > old", "only one run overwrote"),
        ("sed -i s/k/K/ old", "sed -i s/k/K/ old", "old content"),
        ("head -c 3000000 /dev/zero > x", "head -c 3000001 /dev/zero > x", "something else"),
    ],
)
def test_two_runs(tmp_path, first, second, detail):
    (tmp_path / "old").write_text("kept\n")
    found = first_difference(*(output(tmp_path, it, [rb"\d+ ms", rb"\d\.txt"]) for it in (first, second)))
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
        "mkdir once && echo $VALUE || echo right",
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
    (problem,) = trace("test -e cache || echo $VALUE > cache", status=3, FAULT="1")["problems"]
    assert "--ignore-file" in problem["hint"]
    trace("mkdir -p logs; echo $VALUE > logs/out", "--ignore-file", "logs", status=0, FAULT="1")
    trace("echo $VALUE | tee a.log > out", "--ignore-file", "*.log", status=3, FAULT="1")
