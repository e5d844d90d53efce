"""A patch's `test`: verdicts, reports and evidence, on trees with no ggml."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from xml.etree import ElementTree

import psutil
import pytest
from support import PATCHKIT, UPSTREAM, Workspace, edit, run, write_files
from verify.own_tests import add_file, configure, outcomes, standings

pytestmark = pytest.mark.thorough

FIX = edit("* 2.0f", "* 3.0f")
IS_FIXED = "grep -q '3.0f' src/scale.c"


@pytest.mark.parametrize(
    ("test", "expected", "standing", "status"),
    [
        (IS_FIXED, ("wrong", "pass", "fixed"), "fixed", 0),
        ("grep -q scale src/scale.c", ("pass", "pass", "kept"), "not reached", 0),
        (f"! {IS_FIXED}", ("pass", "wrong", "regressed"), "regressed", 1),
        ("exit 255", ("wrong", "wrong", "failing"), "failing", 1),
        (f"{IS_FIXED} || kill -SEGV $$", ("crash", "pass", "fixed"), "fixed", 0),
        (f"{IS_FIXED} || sh -c 'kill -ABRT $$'\nexit $?", ("crash", "pass", "fixed"), "fixed", 0),
        (f"{IS_FIXED} || sleep 60", ("crash", "pass", "fixed"), "fixed", 0),
        (f"! {IS_FIXED} || no-such-program", ("pass", "wrong", "regressed"), "regressed", 1),
        ("no-such-program", ("not run", "not run", "not run"), "not run", 3),
        (f"{IS_FIXED} || no-such-program", ("not run", "pass", "not run"), "compiled, not run", 3),
        (f"{IS_FIXED} || make check", ("not run", "pass", "not run"), "compiled, not run", 3),
        ("ctest", ("not run", "not run", "not run"), "not run", 3),
        ("ctest --test-dir src", ("not run", "not run", "not run"), "not run", 3),
    ],
)
def test_verdicts(empty, test, expected, standing, status):
    configure(empty, timeout=1.5 if "sleep" in test else 60)
    write_files(empty.upstream, {"src/CTestTestfile.cmake": ""})
    empty.patch("fix", FIX, test=test)
    done = empty("verify", "--json", status=status)
    assert (outcomes(done), standings(done)) == ([expected], {"fix": standing})
    assert done.json["results"][0]["backend"] == "command" and not empty.tree.exists()


@pytest.mark.parametrize(
    ("settings", "test", "message"),
    [
        ({}, f"{IS_FIXED} || kill -KILL $$", "on stock was killed from outside"),
        ({}, f"{IS_FIXED} || sh -c 'kill -TERM $$'; exit $?", "on stock was killed from outside"),
        ({}, f"{IS_FIXED} || printf 'a:\\n\\tkill -9 $$$$' | make -f -", "on stock was killed from outside"),
        ({}, f"{IS_FIXED} || cp README /dev/full", "No space left on device"),
        ({"timeout": 2}, f"{IS_FIXED} && sleep 1.1 || sleep 9", "on stock, it timed out after 2 s"),
        ({"build": IS_FIXED}, IS_FIXED, "upstream itself does not build for command"),
        ({"build": "no-such-tool"}, IS_FIXED, "a command was not found"),
        ({"build": "kill -KILL $$"}, IS_FIXED, "the build of stock was killed from outside"),
        ({"build": "sleep 60", "build_timeout": 0.2}, IS_FIXED, "the build of stock timed out"),
    ],
)
def test_what_is_no_fault_of_stock_is_no_fix(empty, settings, test, message):
    configure(empty, **settings)
    empty.patch("fix", FIX, test=test)
    done = empty("verify", status=3)
    assert message in done.err and "fixed" not in done.out + empty("report").out


@pytest.mark.parametrize("runner", ["sh", sys.executable, "grep src/scale.c -f"])
@pytest.mark.parametrize("options", [[], ["--each"]])
def test_a_new_test_goes_to_both_sides(empty, runner, options):
    texts = {"sh": IS_FIXED, sys.executable: "assert '3.0f' in open('src/scale.c').read()"}
    text = texts.get(runner, "3.0f")
    empty.patch("fix", FIX, add_file(empty, "tests/new", text), test=f"{runner} tests/new")
    assert outcomes(empty("verify", "--json", *options)) == [("wrong", "pass", "fixed")]


def test_a_patch_to_tests_alone_is_not_called_needless(empty):
    configure(empty, tests=["tests/"])
    empty.patch("more", add_file(empty, "tests/new", "true"), test="sh tests/new")
    assert standings(empty("verify", "--json")) == {"more": "kept"}


def test_a_test_that_stock_cannot_build_spoils_no_other(empty):
    configure(empty, build="for f in tests/*; do test ! -f $f || sh $f || exit 1; done", tests=["tests/**"])
    empty.patch("feature", FIX, add_file(empty, "tests/new", IS_FIXED), test="true")
    empty.patch("half", edit("1.0f", "0.5f"), test="grep -q 0.5f src/scale.c")
    done = empty("verify", "--json")
    assert standings(done) == {"feature": "compiled, not run", "half": "fixed"}
    assert "on stock, the build failed" in done.err
    empty("verify", "--strict", status=1)
    empty.patch("feature", FIX, add_file(empty, "tests/new", IS_FIXED), test="false")
    assert standings(empty("verify", "--json", status=1)) == {"feature": "failing", "half": "fixed"}


def test_the_patch_that_breaks_the_build_is_found(work):
    configure(work, build="! grep -q 0.5f src/scale.c")
    work.patch("triple", FIX, test=IS_FIXED)
    done = work("verify", "--json", status=1)
    assert standings(done) == {"half": "does not build", "triple": "not run"}
    assert standings(work("verify", "--each", "--json", status=1))["triple"] == "fixed"


def test_each_and_hunks(empty):
    configure(empty, tests=["tests/**"])
    idle, new = edit("float scale(", "double scale(", "src/scale.h"), add_file(empty, "tests/new", IS_FIXED)
    empty.patch("fix", FIX, idle, new, test="sh tests/new")
    empty.patch("rides", edit("1.0f", "0.5f"), test=IS_FIXED)
    empty.patch("more", edit("3.0f", "3.0f + 7"), requires=["fix"], test="grep -q '+ 7' src/scale.c")
    assert standings(empty("verify", "--json")) == {"fix": "fixed", "more": "fixed", "rides": "not reached"}
    done = empty("verify", "--each", "--hunks", "--json", status=1)
    assert standings(done) == {"fix": "fixed", "more": "fixed", "rides": "failing"}
    assert [item["needed"] for item in done.json["hunks"]] == [True, False, None, True, None]
    assert "verify --backend command --each rides" in done.err
    shards = [empty("verify", "--json", "--shard", f"{n}/2").json["results"] for n in (1, 2)]
    assert sorted(name for shard in shards for item in shard for name in item["patches"]) == [
        *standings(done)
    ]


def test_reports_show_a_command_as_text(empty):
    test = f"echo '<b>said</b>' | cat\n{IS_FIXED}"
    empty.patch("fix", FIX, test=test)
    out = empty("verify", "--junit", "j.xml", "--html", "p.html", "--coverage", "--strict").out
    assert out.endswith("1 fixed\n1 of 1 patch was tested.\n")
    [found] = ElementTree.parse(empty.root / "j.xml").findall("testsuite[@name='command']/testcase")
    assert found.get("name") == test.replace("\n", " ")
    assert "exit status 1\n&lt;b&gt;said" in (empty.root / "p.html").read_text()
    assert "| echo '\\<b\\>said\\</b\\>' \\| cat grep" in empty("report", "fix").out


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda work: work.patch("fix", FIX, test=f"{IS_FIXED} && true"), "the list of its tests"),
        (lambda work: work.patch("fix", edit("* 2.0f", "* 13.0f"), test=IS_FIXED), "the patch"),
        (lambda work: configure(work, build="true"), "upstream.toml"),
        (lambda work: configure(work, tests=["t/"]), "upstream.toml"),
        (lambda work: write_files(work.upstream, {"README": "new"}), "the pin"),
    ],
)
def test_evidence_goes_stale(tmp_path, change, reason):
    work = Workspace(tmp_path, {**UPSTREAM, "ggml/include/ggml.h": ""})
    work.patch("fix", FIX, test=IS_FIXED)
    work("verify", "--each")
    assert "Recorded" not in work("verify").err and "**fixed** (1 fixed)" in work("report").out
    change(work)
    assert f"**stale**, because {reason} changed (was fixed)" in work("report").out
    work("verify", "--each")
    assert "**fixed** (1 fixed) |" in work("report").out


def test_a_merged_patch_keeps_its_test(empty):
    empty.patch("old", status="merged", test="grep -q 2.0f src/scale.c")
    for options in ([], ["--each", "--hunks"]):
        assert standings(empty("verify", "--json", *options)) == {"old": "kept"}
    empty.patch("fix", FIX)
    assert standings(empty("verify", "--json", status=1))["old"] == "regressed"


def test_build_only(work):
    work.patch("triple", FIX, test="kill -KILL $$")
    assert "no command to build with" in work("verify", "--build-only", status=3).err
    configure(work, build="true")
    done = work("verify", "--build-only", "--json")
    assert standings(done) == {"half": "unverified", "triple": "compiled, not run"}
    configure(work, build="! grep -q 0.5f src/scale.c")
    assert standings(work("verify", "--build-only", "--each", "--json", status=1))["half"] == "does not build"


def test_it_needs_no_numpy(empty):
    empty.patch("fix", FIX, test=IS_FIXED)
    hide = "import sys; sys.modules.update(numpy=None, cffi=None, pycparser=None)"
    program = sys.executable, "-c", f"{hide}; from patchkit.cli.entry import main; main()"
    assert outcomes(run("verify", "--hunks", "--json", cwd=empty.root, program=program))[0][2] == "fixed"


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_command_outlives_verify(empty, number):
    note = empty.root / "pid"
    configure(empty, build=f"test -e {note} || {{ touch half-made; sleep 60 & echo $! > {note}; wait; }}")
    empty.patch("fix", FIX, test=f"test ! -e half-made && {IS_FIXED}")
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen([PATCHKIT, "verify"], cwd=empty.root, preexec_fn=heeding) as process:
        wait_for(lambda: note.exists() and note.read_text())
        child = psutil.Process(int(note.read_text()))
        os.kill(process.pid, number)
    assert process.returncode
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert standings(empty("verify", "--json")) == {"fix": "fixed"}


def test_the_last_line_counts_every_patch(tmp_path):
    files = {f"ggml/src/ggml-{name}/a.c": "old\n" for name in ("metal", "own")}
    work = Workspace(tmp_path, {**UPSTREAM, **files, "ggml/include/ggml.h": ""})
    work.configure(
        '[source]\npath = "../../upstream"\n[backend.own]\nfolder = "ggml/src/ggml-own"\ndevice = "X"\n'
    )
    work.patch("fix", FIX, test=IS_FIXED)
    work.patch("bare", edit("1.0f", "0.5f"))
    work.patch("bare-too", edit("Scales", "Weighs", "README"))
    work.patch("mac", edit("old", "new", "ggml/src/ggml-metal/a.c"))
    work.patch("own", edit("old", "new", "ggml/src/ggml-own/a.c"), ops=["ADD"])
    work.patch("typo", edit("float shift", "int shift", "src/scale.h"), test="./absent")
    line = work("verify", env={"CXX": "no-such"}).out.splitlines()[-1]
    assert line.startswith("1 of 6 patches was tested; 2 were not: no case or test (add `cases`")
    assert "; 1 was not: no backend for metal (add [backend.metal] to upstream.toml" in line
    assert "; 1 was not: the C++ compiler 'no-such' was not found (install g++" in line
    assert line.endswith("./absent: not found (install what it runs, or correct `test`).")
    summary = work("verify", "--backend", "command", "--json").json["summary"]
    assert (summary["patches"], summary["ran"]) == (6, 1)
    assert {"patch": "own", "reason": "left out by --backend", "hint": ""} in summary["not_run"]


def test_a_test_says_nothing_of_a_backend_that_it_does_not_build(tmp_path):
    metal = "ggml/src/ggml-metal/a.m"
    work = Workspace(tmp_path, {metal: "old\n", "ggml/include/ggml.h": ""})
    work.patch("mac", edit("old", "new", metal), test=f"cat {metal}")
    [found] = work("verify", "--json").json["patches"]
    assert (found["standing"], found["not_compiled"]) == ("not reached", [metal])
    configure(work, build=f"cp {metal} libggml-metal.a")
    assert work("verify", "--json").json["patches"][0]["not_compiled"] == []
