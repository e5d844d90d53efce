"""The files that a traced program writes."""

import subprocess
import sys
from functools import partial

import pytest
from support import edit, run, write_files

from patchkit.difftest.tracing.outputs import Output, other_file, unlike_file
from patchkit.difftest.tracing.written import FileWatcher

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


def written(folder, script, ignored=()):
    watcher = FileWatcher(ignored)
    with watcher.watching(partial(subprocess.Popen, ["sh", "-ec", script], cwd=folder)) as process:
        assert process.wait() == 0
    files = {path.removeprefix(f"{folder}/"): it for path, it in watcher.contents().items()}
    assert not watcher.error
    return files


@pytest.mark.parametrize(
    "script, expected",
    [
        ("cat old > /dev/null; echo > /dev/stdout; mkdir folder; echo > temporary; rm temporary", {}),
        ("echo a > new", {"new": ["a\n"]}),
        ("echo kept > old", {"old": ["kept\n"]}),
        ("echo a >> old", {"old": ["a\n"]}),
        ("printf K | dd of=old conv=notrunc status=none", {"old": ["Kept\n"]}),
        ("truncate -s 0 old; echo kept >> old", {"old": ["kept\n"]}),
        ("rm old", {"old": "removed"}),
        ("echo a > part; mv part old", {"old": ["a\n"]}),
        ("mkdir part; cd part; echo a > new; cd ..; mv part whole", {"whole/new": ["a\n"]}),
        ("ln -s old link; echo a > link", {"link": ["old"], "old": ["a\n"]}),
        ("ln old link", {"link": ["kept\n"]}),
        ("mkdir in; cd in; echo a > /proc/self/cwd/new", {"in/new": ["a\n"]}),
        ("mkfifo pipe; cat pipe > new & echo a > pipe; wait", {"new": ["a\n"]}),
        ("echo a > \"$(printf 'a\\377')\"", {"a\udcff": ["a\n"]}),
    ],
)
def test_what_a_run_wrote(tmp_path, script, expected):
    (tmp_path / "old").write_text("kept\n")
    assert written(tmp_path, script) == expected


@pytest.mark.parametrize("start", ["printf '\\0'", "yes | head -c 5000000"])
def test_a_binary_or_long_file_has_a_digest(tmp_path, start):
    a, b, again = (written(tmp_path, f"({start}; echo {it}) > new")["new"] for it in "aba")
    assert isinstance(a, str) and a == again != b


@pytest.mark.parametrize(
    "expected, actual, alike, differing",
    [
        ({"a": ["1"]}, {"a": ["1"]}, [], ""),
        ({"a": ["1"]}, {"a": ["2"]}, [{"a": ["2"]}] * 2, "a"),
        ({"a": ["x 1"]}, {"a": ["x 2"]}, [{"a": ["x 2"]}, {"a": ["x 3"]}], ""),
        ({"a": ["y 1"]}, {"a": ["x 2"]}, [{"a": ["x 2"]}, {"a": ["x 3"]}], "a"),
        ({"a": "1"}, {"a": "2"}, [{"a": "2"}, {"a": "3"}], "a"),
        ({"a": ["1"]}, {}, [], "a"),
        ({}, {}, [{"a": ["1"]}, {}], "a"),
        ({"a": ["1"]}, {"b": ["1"]}, [{"b": ["1"]}] * 2, "a"),
        ({"a": ["1"]}, {"b": ["1"]}, [{"b": ["1"]}, {"c": ["1"]}], ""),
        ({"a": ["2"]}, {"b": ["1"]}, [{"b": ["1"]}, {"c": ["1"]}], "a"),
        ({"a": ["1"], "b": ["2"]}, {"b": ["2"], "a": ["1"]}, [], ""),
    ],
)
def test_only_text_that_varies_between_like_runs_is_excused(expected, actual, alike, differing):
    expected, actual, *alike = runs = [Output([], it) for it in (expected, actual, *alike)]
    assert (unlike_file(runs) or other_file(expected, actual, [alike])) == differing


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
        assert problem["detail"].endswith(str(work.root / "out")) and "wrong" not in str(problem)
    (problem,) = trace("test -e cache || echo $VALUE > cache", status=3, FAULT="1")["problems"]
    assert "--ignore-file" in problem["hint"]
    trace("mkdir -p logs; echo $VALUE > logs/out", "--ignore-file", "logs", status=0, FAULT="1")
    trace("echo $VALUE | tee a.log > out", "--ignore-file", "*.log", status=3, FAULT="1")
