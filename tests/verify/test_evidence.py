"""How evidence merges, goes stale and is reported. test_cpu.py has it come from real runs."""

import json
import random
import sys
from dataclasses import replace
from functools import reduce

import pytest
from support import edit, read_files, run, write_files

from patchkit.difftest.runs import RunOutcome
from patchkit.registry.load import load_registry
from patchkit.tree.folder import Folder
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import EvidenceHasher
from patchkit.verify.evidence.merge import merged
from patchkit.verify.evidence.record import EvidenceRow, FileDigest, Record
from patchkit.verify.results import Basis, BuildResult

NOW, EARLIER = Basis("b", "pin"), Basis("a", "pin")
TRIPLE = edit("* 2.0f", "* 3.0f")
NOT_RUN = EvidenceRow("cuda", "c")


def row(stock="wrong", patched="pass", **keys):
    keys = {"device": "H", "basis": NOW, "stock_error": 0.5, "patched_error": 1e-7} | keys
    return replace(NOT_RUN, stock=RunOutcome(stock), patched=RunOutcome(patched), **keys)


def record(*rows, builds=()):
    return Record(("c",), ("cuda",), tuple(builds), rows)


def after(*rows, refresh=False):
    """The rows that are left by a run for each."""
    return [*reduce(lambda old, new: merged(old, record(new), refresh), rows, Record()).rows]


def test_what_did_not_run_erases_nothing():
    assert after(row(), NOT_RUN) == [row()]
    assert after(row(basis=EARLIER), NOT_RUN) == [row(basis=EARLIER)]
    assert after(NOT_RUN, row()) == [row()]


def test_other_digits_or_another_device_are_not_news():
    others = row(patched_error=2e-7), row(device="T")
    assert after(row(), *others) == [row()]
    assert after(row(), *others, refresh=True) == [*others]


EMULATED = {"device": "emulated sm_90", "emulated": True}


@pytest.mark.parametrize("refresh", [False, True])
def test_emulated_evidence_stands_beside_a_gpus_and_never_replaces_it(refresh):
    for gpu in (row(), row("pass"), row(patched="wrong"), row(basis=EARLIER)):
        assert after(gpu, row(alone=True, **EMULATED), refresh=refresh) == [gpu, row(alone=True, **EMULATED)]
    assert after(row(**EMULATED), row(), refresh=refresh) == [row(), row(**EMULATED)]


def test_an_emulated_run_takes_back_no_failure_of_a_gpu_that_has_its_name():
    failure, emulated = row(patched="wrong"), row(emulated=True)
    assert after(failure, emulated, emulated) == [failure, emulated]


def test_an_emulated_build_takes_back_only_its_own_failure():
    def built(*builds):
        return [it.built for it in reduce(merged, (record(builds=[build]) for build in builds)).builds]

    good, bad = BuildResult("cuda", NOW), BuildResult("cuda", NOW, built=False)
    assert built(bad, replace(good, emulated=True), replace(good, emulated=True)) == [False, True]
    assert built(bad, good) == built(replace(bad, emulated=True), replace(good, emulated=True)) == [True]


def test_a_failure_stays_until_the_same_run_passes():
    for how in ({"device": "T"}, {"seed": 5}, {"alone": True}, {"sanitized": True}):
        failure = row(patched="wrong", **how)
        assert failure in after(failure, row()) and failure in after(row(), failure)
        assert failure not in after(failure, row(**how))
    assert after(row(patched="wrong", device="T", basis=EARLIER), row()) == [row()]


def test_a_run_that_read_other_files_is_news_and_takes_back_no_other_failure():
    first, edited = (FileDigest("a.npz", "1"),), (FileDigest("a.npz", "2"),)
    for old in (row(), row(device="T"), row(reads=first), row(patched="wrong", device="T", reads=first)):
        assert after(old, row(reads=edited)) == [row(reads=edited)]
    early_crash = row("crash", "crash", device="T")
    assert early_crash in after(early_crash, row(reads=first))


def test_a_source_that_any_run_compiled_stays_compiled():
    def left(*lists):
        builds = [BuildResult("cuda", NOW, not_compiled=tuple(it), partial=bool(it)) for it in lists]
        [build] = reduce(merged, (record(builds=[build]) for build in builds)).builds
        return "".join(build.not_compiled), build.partial

    assert left("ab", "bc") == ("b", True)
    assert left("a", "") == left("", "a") == left("a", "b") == ("", False)


def test_a_plain_run_keeps_a_timing_and_a_run_alone():
    timed = row("pass", stock_seconds=(4, 4, 4), patched_seconds=(1, 1, 1), bytes=8)
    slower = replace(timed, patched_seconds=(9, 9, 9))
    for refresh in (False, True):
        assert after(row("pass"), timed, row("pass"), refresh=refresh) == [timed]
        assert after(row(), row(alone=True), row(), refresh=refresh) == [row(alone=True)]
    assert after(timed, replace(timed, patched_seconds=(2, 2, 2))) == [timed]
    assert after(timed, slower) == [slower]


@pytest.mark.parametrize("seed", range(40))
def test_after_any_history_the_last_run_is_known_and_repeating_it_changes_nothing(seed):
    choose = random.Random(seed).choice
    known = Record()
    for _ in range(8):
        alone, basis = choose([False, True]), choose([NOW, NOW, EARLIER])
        new = row(
            *(choose(["pass", "wrong"]) for _ in range(2)), device=choose("HT"), alone=alone, basis=basis
        )
        news = record(new, builds=[BuildResult("cuda", basis, choose([False, True]), alone)])
        known = merged(known, news)
        assert any(
            (old.stock, old.patched, old.basis) == (new.stock, new.patched, basis) for old in known.rows
        )
        assert merged(known, news) == known == merged(known, record(NOT_RUN))
        assert files.from_json(json.loads(json.dumps(files.to_json(known))), "", "") == known


@pytest.fixture
def project(work):
    work.patch("triple", TRIPLE, cases=["c"], requires=["half"])
    return work


def seen(work, *rows, built=False):
    """Record these rows for triple, as it is now."""
    registry = load_registry(work.registry)
    basis = EvidenceHasher(registry, lambda: Folder(work.upstream)).of(registry.patch("triple"))
    rows = [replace(item, basis=basis) if item.basis else item for item in rows]
    new = record(*rows, builds=[BuildResult("cuda", basis)] * built)
    files.add(work.registry, {"triple": new})
    return new


def cell(work, column="evidence"):
    head, _, _, line = (line.split(" | ") for line in work("report").out.splitlines())
    return line[head.index(column)]


def test_the_table(project):
    project.patch(
        "triple", TRIPLE, cases=["c"], requires=["half"], status="submitted", pr="https://h/o/r/pull/7"
    )
    seen(
        project,
        row(),
        row("crash", case="d", stock_error=None),
        row("pass", case="e", patched_error=1.0),
        EvidenceRow("cuda", "f"),
    )
    assert project("report").out == (
        "| branch | subject | hunks | requires | status | link | "
        "evidence | error before | error after | device |\n"
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |\n"
        "| `half` | lib: half | 2 |  | pending |  | **unverified** |  |  |  |\n"
        "| `triple` | lib: triple | 1 | `half` | submitted | [#7](https://h/o/r/pull/7) | "
        "**fixed** in the series (2 fixed, 1 kept, 1 not run) | "
        "wrong (5.0e-01), crash | pass (1.0e-07) | H |\n"
    )
    page = project("report", "triple").out
    assert "| `c` | cuda | wrong (5.0e-01) | pass (1.0e-07) | fixed | H |" in page
    assert "our whole series" in page and "Not run: `f` on cuda." in page


def test_a_verdict_that_rests_on_the_emulator_says_so(project):
    seen(project, row(alone=True, stock_faults=("race at a.cu:1 and a.cu:2",), **EMULATED))
    assert cell(project) == "**fixed**, emulated (1 fixed)"
    text = project("report", "triple").out
    assert "| cuda (emulated) |" in text and "not on a GPU" in text and "`race at a.cu:1 and a.cu:2`" in text
    seen(project, row("pass"))
    assert cell(project) == "**fixed**, emulated (1 kept; emulated: 1 fixed)"
    seen(project, row(alone=True))
    assert cell(project) == "**fixed** (1 fixed; emulated: 1 fixed)"
    results = project("report", "triple", "--json").json["patches"][0]["results"]
    assert {result["device"]: result["emulated"] for result in results} == {
        "H": False,
        "emulated sm_90": True,
    }


def test_a_fix_that_was_a_neighbours_is_not_the_patchs(project):
    seen(project, row())
    seen(project, row("pass", alone=True), built=True)
    assert cell(project) == "**perhaps no longer needed** on H (1 kept)"
    assert "upstream with `half`, and after adds only this patch" in project("report", "triple").out


def test_a_timing_of_the_series_does_not_bring_back_a_neighbours_fix(project):
    seen(project, row(patched_seconds=(1, 1, 1), bytes=8))
    seen(project, row("pass", alone=True), built=True)
    assert cell(project) == "**perhaps no longer needed** on H (1 kept)"


def test_a_speedup_that_was_a_neighbours_is_not_the_patchs(project):
    project.patch("triple", TRIPLE, cases=["c"], requires=["half"], speed=True)
    timed = row("pass", stock_seconds=(4, 4, 4), patched_seconds=(1, 1, 1), bytes=8)
    seen(project, timed)
    seen(project, row("pass", alone=True))
    assert cell(project) == "**faster** in the series (1 kept, 4.00x)"
    seen(project, replace(timed, alone=True))
    assert cell(project) == "**faster** (1 kept, 4.00x)"
    seen(project, replace(timed, patched_seconds=(4, 4, 4), alone=True))
    assert cell(project) == "**no faster** (1 kept, 1.00x)"


def test_a_small_case_that_ran_alone_does_not_vouch_for_a_speedup_in_the_series(project):
    project.patch("triple", TRIPLE, cases=["c"], requires=["half"], speed=True)
    timed = row("pass", stock_seconds=(4, 4, 4), patched_seconds=(1, 1, 1), bytes=8)
    level = replace(timed, case="e", patched_seconds=(4, 4, 4), bench=True, alone=True)
    seen(project, replace(timed, bench=True), replace(timed, case="d", alone=True), level)
    assert cell(project) == "**faster** in the series (3 kept, 1.00x to 4.00x)"


def test_a_control_that_ran_alone_does_not_vouch_for_a_fix_in_the_series(project):
    seen(project, row(), row("pass", case="d", alone=True))
    assert cell(project) == "**fixed** in the series (1 fixed, 1 kept)"


def test_controls_alone_give_no_figures(project):
    seen(project, row("pass"), EvidenceRow("cuda", "d"))
    assert (cell(project), cell(project, "error after")) == ("**partly run** (1 kept, 1 not run)", "")


def test_compiled_not_run(project):
    assert cell(project) == "**not run**"
    seen(project, NOT_RUN, built=True)
    assert cell(project) == "**compiled, not run** (cuda)"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda w: w.patch("triple", edit("* 2.0f", "* 4.0f"), cases=["c"], requires=["half"]), "the patch"),
        (lambda w: w.patch("half", edit("+ 1.0f", "+ 0.25f")), "the patch"),
        (lambda w: write_files(w.upstream, {"README": "Another release.\n"}), "the pin"),
        (lambda w: w.configure(f'[source]\npypi = "lib==2"\nsha256 = "{"0" * 64}"\n'), "the pin"),
        (lambda w: w.patch("triple", TRIPLE, cases=["d"], requires=["half"]), "the list of its tests"),
    ],
)
def test_evidence_goes_stale(project, change, why):
    seen(project, row(), built=True)
    project("report", "--write", "T.md")
    change(project)
    assert f"**stale**, because {why} changed (was fixed)" in cell(project)
    assert cell(project, "error after") == ""
    [entry] = project("report", "triple", "--json").json["patches"]
    assert (entry["stale"], entry["results"][0]["stale"]) == (f"{why} changed", True)
    assert entry["standing"] != "fixed"
    assert "T.md:1: error: the table is out of date" in project("report", "--check", "T.md", status=1).err


def test_words_line_endings_and_build_folders_make_nothing_stale(project):
    seen(project, row())
    project.patch("triple", TRIPLE, cases=["c"], requires=["half"], subject="other words", status="submitted")
    write_files(project.upstream, {"README": "Scales things.\r\n", "build/a.o": "x"})
    assert cell(project) == "**fixed** in the series (1 fixed)"


def test_a_new_build_does_not_freshen_an_old_run(project):
    seen(project, row(), built=True)
    project.patch("half", edit("+ 1.0f", "+ 0.25f"))
    seen(project, NOT_RUN, built=True)
    assert cell(project) == "**compiled, not run** (cuda); **stale**, because the patch changed (was fixed)"


def test_users_text_stays_text(project):
    project.patch("triple", TRIPLE, subject="a | <b> *c* _d_ e_f [g](h)", pr="javascript:[x](y)")
    assert (
        r"| a \| \<b\> \*c\* \_d\_ e_f \[g\](h) | 1 |  | pending | javascript:\[x\](y) |"
        in project("report").out
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_write_keeps_the_rest_of_the_file(project, newline):
    path = project.root / "T.md"
    head = "\ufeff# Title\n<!-- patchkit report other -->\nx\n<!-- end patchkit report other -->\n"
    head, tail = head.replace("\n", newline).encode(), b"caf\xe9"
    path.write_bytes(head)
    assert "no line <!-- patchkit report lib -->" in project("report", "--check", path, status=1).err
    project("report", "--write", path)
    path.write_bytes(path.read_bytes() + tail)
    seen(project, row())
    assert "+| `triple`" in project("report", "--check", path, status=1).err
    project("report", "--write", path)
    data, stamp = path.read_bytes(), path.stat().st_mtime_ns
    assert data.startswith(head) and data.endswith(tail) and data.count(b"`triple`") == 1
    assert data.count(b"\n") == data.count(newline.encode())
    project("report", "--check", path)
    project("report", "--write", path)
    assert path.stat().st_mtime_ns == stamp


@pytest.mark.parametrize("markers", ["s", "e", "es", "sese"])
def test_broken_markers_lose_nothing(project, markers):
    lines = {"s": "<!-- patchkit report lib -->\nmine\n", "e": "<!-- end patchkit report lib -->\nmine\n"}
    before = read_files(write_files(project.root, {"T.md": "".join(map(lines.get, markers))}))
    assert "T.md:1: error: the table needs one line" in project("report", "--write", "T.md", status=2).err
    assert read_files(project.root) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n<<<<<<< HEAD\n", "triple.json:2: error: this is not JSON"),
        ("[" * 100_000, "this is not JSON"),
        ("[]", "[] is out of place"),
        ('{"rows": [{"case": "c"}]}', "'backend' is missing"),
        ('{"rowz": []}', "'rowz' is unknown"),
        ('{"rows": "abc"}', '"abc" is out of place'),
        ('{"rows": [{"backend": "b", "case": "c", "stock": "fine"}]}', "'fine' is not a valid Outcome"),
        ('{"rows": [{"backend": "b", "case": "c", "stock_error": NaN}]}', "NaN is out of place"),
        ('{"rows": [{"backend": "b", "case": "c", "stock_seconds": [1]}]}', "not three quartiles"),
    ],
    ids=range(9),
)
def test_a_spoilt_file(project, text, message):
    write_files(project.registry, {"evidence/triple.json": text})
    assert message in project("report", status=2).err


def test_merge_takes_only_evidence_for_this_registry(project):
    shard = {"evidence": {"triple": files.to_json(seen(project, row()))}}
    files.path_of(project.registry, "triple").unlink()
    write_files(project.root, {"good.json": json.dumps(shard).encode("utf-16"), "bad.json": "{}"})
    assert (
        "no evidence in this file"
        in project("report", "--merge", "good.json", "--merge", "bad.json", status=2).err
    )
    assert cell(project) == "**not run**"
    assert "**fixed**" in project("report", "--merge", "good.json").out
    project.patch("half", edit("+ 1.0f", "+ 0.25f"))
    assert "another version of triple" in project("report", "--merge", "good.json", status=2).err


@pytest.mark.thorough
def test_report_needs_no_extra(project):
    seen(project, row())
    blocked = "import sys; sys.modules.update(numpy=None, cffi=None); import patchkit.__main__"
    assert (
        "**fixed**"
        in run("report", cwd=project.root, program=(sys.executable, "-c", blocked), env={"PATH": ""}).out
    )
