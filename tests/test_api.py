"""The Python API gives what the commands print, and prints nothing itself."""

import doctest
import inspect
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, SCALE, UPSTREAM, commit_all, edit, run, write_files

import patchkit
from patchkit.cli.main import COMMANDS
from patchkit.cli.main import patchkit as group

DIFF = "--- a/README\n+++ b/README\n@@ -1 +1 @@\n-Scales things.\n+Grows things.\n"


def nothing(work):
    pass


def applied(work):
    work("apply")


def edited(work):
    work("apply")
    work.replace("Scales", "Grows", "README")


def broken(work):
    work.patch("lost", edit("absent", ""))
    work.patch("rival", edit("2.0f", "5.0f"))


def released(work):
    write_files(work.root / "new", UPSTREAM | {"src/scale.c": SCALE.replace("2.0f", "2.5f")})


def parked(work):
    released(work)
    work("apply")
    work("bump", "--to", "new", "--park", status=1)


def cloned(work):
    commit_all(write_files(work.root / "clone", UPSTREAM))


def branched(work):
    cloned(work)
    work("split", "clone")


def ahead(work):
    cloned(work)
    commit_all(write_files(work.root / "clone", {"README": "Grows things.\n"}), "fix the words")


def committed(work):
    commit_all(work.root)
    work.patch("triple", edit("* 2.0f", "* 4.0f"))


def given_files(work):
    write_files(work.root, {"words.diff": DIFF, "table.md": ""})


CALLS = [
    (
        nothing,
        "-r patches/b init --tree b --source upstream",
        lambda _: patchkit.init(Path("patches/b"), tree="b", source=Path("upstream")),
    ),
    (nothing, "vendor", lambda it: it.vendor()),
    (nothing, "apply", lambda it: it.apply()),
    (
        nothing,
        "apply --from upstream --into out --dry-run",
        lambda it: it.apply(from_="upstream", into=Path("out"), dry_run=True),
    ),
    (edited, "apply", lambda it: it.apply()),
    (broken, "apply", lambda it: it.apply()),
    (edited, "revert --force", lambda it: it.revert(force=True)),
    (edited, "status", lambda it: it.status()),
    (broken, "status lost", lambda it: it.status("lost")),
    (nothing, "diff half triple", lambda it: it.diff(["half", "triple"])),
    (parked, "check", lambda it: it.check()),
    (broken, "check --strict --applied", lambda it: it.check(strict=True, applied=True)),
    (cloned, "split clone --only half", lambda it: it.split(Path("clone"), only="half")),
    (cloned, "split clone --run false", lambda it: it.split("clone", run="false")),
    (
        edited,
        "capture words README -m s --case c",
        lambda it: it.capture("words", Path("README"), message="s", case="c"),
    ),
    (applied, "capture half", lambda it: it.capture("half")),
    (nothing, "assign triple --to half", lambda it: it.assign("triple", to="half")),
    (applied, "mv triple thrice", lambda it: it.mv("triple", "thrice")),
    (applied, "drop triple", lambda it: it.drop("triple")),
    (applied, "squash triple --to half", lambda it: it.squash("triple", to="half")),
    (given_files, "import words.diff -p 1", lambda it: it.import_(Path("words.diff"), strip=1)),
    (branched, "import --branch clone half", lambda it: it.import_(branch=("clone", "half"))),
    (nothing, "export out", lambda it: it.export("out")),
    (ahead, "incoming --history clone", lambda it: it.incoming(history="clone")),
    (ahead, "backport --history clone main", lambda it: it.backport("main", history=Path("clone"))),
    (committed, "diff --since HEAD", lambda it: it.diff(since="HEAD")),
    (parked, "resolve --continue", lambda it: it.resolve(continue_=True)),
    (released, "bump --to new", lambda it: it.bump(to=Path("new"))),
    (released, "bump --to new --park", lambda it: it.bump(to="new", park=True)),
    (parked, "resolve triple", lambda it: it.resolve("triple")),
    (parked, "resolve triple --merged", lambda it: it.resolve("triple", merged=True)),
    (nothing, "verify --no-record --junit j.xml", lambda it: it.verify(record=False, junit="j.xml")),
    (nothing, "report half", lambda it: it.report("half")),
    (given_files, "report --check table.md", lambda it: it.report(check="table.md")),
    (nothing, "cmake cmake", lambda it: it.cmake("cmake")),
]


@pytest.fixture
def project(work, monkeypatch):
    monkeypatch.chdir(work.root)
    return patchkit.open()


@pytest.mark.parametrize(
    ("prepare", "words", "call"), CALLS, ids=[f"{it[1]}, {it[0].__name__}" for it in CALLS]
)
def test_a_result_is_what_the_command_prints(
    work, project, prepare, words, call, monkeypatch, tmp_path_factory, capfd
):
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_DATE", "1700000000 +0000")
    prepare(work)
    before = shutil.copytree(work.root, tmp_path_factory.mktemp("before"), dirs_exist_ok=True)
    printed = work(*words.split(), "--json", status=None)
    for folder in filter(Path.is_dir, work.root.iterdir()):
        shutil.rmtree(folder)
    shutil.copytree(before, work.root, dirs_exist_ok=True)
    capfd.readouterr()
    result = call(project)
    assert result.to_json() == printed.json
    assert printed.status == (0 if result.ok else 1)
    assert [it.message for it in result.problems] == [
        it["message"] for it in printed.json.get("problems", [])
    ]
    assert len(result.warnings) == printed.err.count("warning: ")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_a_method_with_its_options_as_keywords(name):
    # sweep needs a real ggml, so verify/test_sweep.py compares its two forms. The cache grows between calls.
    # emulate needs a toolkit, so cuda/test_emulate.py has it.
    # verify/test_trace.py and commands/test_bisect.py call their methods.
    assert name in ("sweep", "cache", "emulate", "trace", "bisect") or any(
        name in words.split() for _, words, _ in CALLS
    )
    method = getattr(
        patchkit if name in ("init", "emulate") else patchkit.Project, name.replace("import", "import_")
    )
    keywords = inspect.signature(method).parameters.keys() - {"context", "registry", "progress"}
    parameters = [it for it in group.get_command(None, name).params if it.expose_value]
    assert keywords == {it.name for it in parameters}
    for option in (it for it in parameters if it.param_type_name == "option"):
        assert "--" + option.name.rstrip("_").replace("_", "-") in option.opts


def test_it_works_from_any_folder_and_sees_earlier_calls(work, project, monkeypatch, tmp_path_factory):
    named = patchkit.open(Path("patches/lib"))
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert project.apply().ok and not named.apply().files
    work.replace("Scales", "Grows", "README")
    assert not project.check().ok
    assert project.capture("words", "README", message="lib: words").ok
    assert named.check(applied=True).patches == 3
    assert not [*Path().iterdir()]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda _: patchkit.open("absent"), patchkit.BadInput),
        (lambda it: it.status("absent"), patchkit.BadInput),
        (lambda it: it.import_(), patchkit.BadInput),
        (lambda it: it.import_(""), patchkit.BadInput),
        (lambda it: it.assign([], to="half"), patchkit.BadInput),
        (lambda it: it.verify(shard="3/2"), patchkit.BadInput),
        (lambda it: it.verify(jobs=0), patchkit.BadInput),
        (lambda it: it.report(check="absent.md"), patchkit.BadInput),
        (lambda it: it.export("upstream/README"), patchkit.BadInput),
        (lambda it: it.cmake("upstream/README/cmake"), patchkit.CannotRun),
    ],
)
def test_exit_2_and_3_are_errors(project, call, error):
    with pytest.raises(patchkit.Error) as raised:
        call(project)
    assert isinstance(raised.value, error) and raised.value.problems


def test_a_failure_is_false_and_says_why_it_lacks_a_field(work, project):
    assert project.apply()
    broken(work)
    result = project.apply()
    assert not result and not project.check()
    with pytest.raises(AttributeError, match=r"no 'tree'.*lost\.toml.*anchor not found"):
        _ = result.tree


def test_none_is_no_names_and_a_branch_is_a_pair(work, project):
    cloned(work)
    assert len(project.status(None).patches) == len(project.split("clone", only=None).branches) == 2
    with pytest.raises(patchkit.BadInput, match="two values"):
        project.import_(branch="clone")


def test_the_notes_of_apply_go_to_the_callback(work):
    parked(work)
    write_files(work.tree, {"mine": ""})
    seen = []
    assert patchkit.open(work.registry, progress=seen.append).apply().to_json()["untracked"] == ["mine"]
    assert [it.message for it in seen] == [
        "warning: triple is parked, so it is not applied",
        "note: left 1 file added by hand, such as mine",
    ]


def test_progress_and_a_commands_output_go_to_the_callback(work, capfd):
    seen = []
    project = patchkit.open(work.registry, progress=seen.append)
    assert project.capture("words", message="s", run="echo out; echo err >&2; echo more >> README").ok
    assert seen == [patchkit.Progress("out"), patchkit.Progress("err")]
    commit = commit_all(work.upstream)
    assert project.bump(to=f"git+{work.upstream}@{commit}").ok
    assert [(it.done, it.total) for it in seen[2:]] == [(0, 1), (1, 1)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.thorough
def test_neither_click_nor_numpy_is_loaded(work):
    script = """
import sys, patchkit
assert [name for name in sys.modules if name.startswith("patchkit.")] == []
assert patchkit.open().check().ok
assert not {"click", "numpy"} & sys.modules.keys()
"""
    run("-c", script, program=[sys.executable], cwd=work.root)


def test_the_page(project):
    done = doctest.testfile(str(ROOT / "docs/reference/api.md"), module_relative=False)
    assert done.attempted and not done.failed
