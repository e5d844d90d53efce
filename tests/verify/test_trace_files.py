"""The files that a traced program writes."""

import os
import subprocess
import sys
from functools import partial

import pytest
from support import edit, run, write_files

from patchkit.difftest.tracing.outputs import Output, Written, other_text, unlike_file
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


def written(folder, script):
    watcher, start = FileWatcher(()), partial(subprocess.Popen, ["sh", "-ec", script], cwd=folder)
    errors = []
    with Filter(CALLS, REFUSED, watcher.note, errors.append).around(
        partial(start, preexec_fn=os.setsid)
    ) as it:
        assert it.wait() == 0
    files = watcher.written(errors.append)
    assert not errors
    return {
        path.removeprefix(f"{folder}/"): (it.content, it.change and it.change.name)
        for path, it in files.items()
    }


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
        ("echo a > link", {"old": (["a\n"], "OVERWRITTEN")}),
        ("rm link; echo a > link", {"link": (["a\n"], "UNLINKED")}),
        ("ln -s old soft; ln old hard", {"soft": (["old"], None), "hard": (["kept\n"], None)}),
        ("mkdir in; cd in; echo a > /proc/self/cwd/new", {"in/new": (["a\n"], None)}),
        ("mkfifo own; cat own > new & echo a > own; wait", {"new": (["a\n"], None)}),
        ("echo a > pipe", {"pipe": (None, "PIPED")}),
        ("echo a > \"$(printf 'a\\377')\"", {"a\udcff": (["a\n"], None)}),
    ],
)
def test_what_a_run_wrote(tmp_path, script, expected):
    (tmp_path / "old").write_text("kept\n")
    (tmp_path / "link").symlink_to("old")
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)):
        assert written(tmp_path, script) == expected


@pytest.mark.parametrize("start", ["printf '\\0'", "yes | head -c 5000000"])
def test_a_binary_or_long_file_has_a_digest(tmp_path, start):
    a, b, again = (written(tmp_path, f"({start}; echo {it}) > new")["new"][0] for it in "aba")
    assert isinstance(a, bytes) and a == again != b


@pytest.mark.parametrize(
    "expected, actual, alike, differing",
    [
        ({"a": ["1"]}, {"a": ["1"]}, [], None),
        ({"a": ["1"]}, {"a": ["2"]}, [{"a": ["2"]}] * 2, "a"),
        ({"a": ["x 1"]}, {"a": ["x 2"]}, [{"a": ["x 2"]}, {"a": ["x 3"]}], None),
        ({"a": ["y 1"]}, {"a": ["x 2"]}, [{"a": ["x 2"]}, {"a": ["x 3"]}], "a"),
        ({"a": b"1"}, {"a": b"2"}, [{"a": b"2"}, {"a": b"3"}], "a"),
        ({"a": ["1"]}, {}, [], "a"),
        ({}, {}, [{"a": ["1"]}, {}], "a"),
        ({"a": ["1"]}, {"b": ["1"]}, [{"b": ["1"]}] * 2, "a"),
        ({"a": ["1"]}, {"b": ["1"]}, [{"b": ["1"]}, {"c": ["1"]}], None),
        ({"a": ["2"]}, {"b": ["1"]}, [{"b": ["1"]}, {"c": ["1"]}], "a"),
        ({"a": ["1"], "b": ["2"]}, {"b": ["2"], "a": ["1"]}, [], None),
    ],
)
def test_only_text_that_varies_between_like_runs_is_excused(expected, actual, alike, differing):
    runs = [Output([], {path: Written(it) for path, it in own.items()}) for own in (expected, actual, *alike)]
    found = unlike_file(runs) or other_text(*runs[:2], [runs[2:]])
    assert (found and found.file) == differing


@pytest.mark.slow
def test_a_patch_that_spoils_only_a_file(pinned, tmp_path):
    work, line = pinned("whisper.cpp"), "    return GGML_FP16_TO_FP32(x);\n"
    work.patch("half", edit(line, line.replace(";", ' + !!getenv("FAULT");'), "ggml/src/ggml.c"))
    write_files(work.root, {"own.c": PROGRAM})

    def trace(script, *flags, status, **env):
        words = "trace", "--no-reach", "--json", *flags, "--", "own.c", script
        return run(*words, cwd=work.root, env=env, status=status).json

    for script in ("echo $VALUE $$ > out", "echo $VALUE >> out", "echo $VALUE | gzip > out"):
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
    trace("date", status=0)
    trace("true", "--ignore-file", "", status=2)
    (problem,) = trace("test -e cache || echo $VALUE > cache", status=3, FAULT="1")["problems"]
    assert "--ignore-file" in problem["hint"]
    trace("mkdir -p logs; echo $VALUE > logs/out", "--ignore-file", "logs", status=0, FAULT="1")
    trace("echo $VALUE | tee a.log > out", "--ignore-file", "*.log", status=3, FAULT="1")
