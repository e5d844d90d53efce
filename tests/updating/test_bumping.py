"""Backports retire, `--furthest` and `--report`."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from carry.releasing import toml
from doc_examples import run_examples
from support import PATCHKIT, ROOT, UPSTREAM, commit_all, git, read_files, write_files
from updating.upstreams import Repository, line

pytestmark = pytest.mark.thorough
TO = "bump", "--to", "git+clone@main"


def outcomes(done):
    return {it["name"]: it["outcome"] for it in done.json["patches"]}


@pytest.fixture
def rewritten(lib, clone):
    """We have two backports, whose lines upstream has changed again."""
    ids = clone.change("five", "= 5;", "= FIVE;"), clone.change("six", "= 6;", "= SIX;")
    clone.change("again", "= FIVE;\nint line6 = SIX;", "= V;\nint line6 = VI;")
    lib("backport", "--history", "clone", *ids)
    lib("apply")
    return ids


@pytest.mark.parametrize("to", [TO, (*TO, "--furthest"), ("bump", "--to", "new", "--history", "clone")])
def test_a_backport_retires_though_its_lines_have_changed(lib, clone, rewritten, to):
    write_files(lib.root / "new", {path: data for path, (data, _) in clone.files.items()})
    lib.patch("above", line(20, "OURS"), requires=["six"])
    done = lib(*to, "--json")
    assert outcomes(done) == {"five": "merged", "six": "merged", "above": "carried"}
    assert [it["commit"] for it in done.json["hunks"]] == [*rewritten, None]
    assert lib.read("src/lines.c") == (clone.folder / "src/lines.c").read_text().replace("= 20;", "= OURS;")


@pytest.mark.parametrize(
    ("subject", "new", "outcome"),
    [("five", "FIVE", "merged"), ("five", "OURS", "conflict"), ("ours", "FIVE", "conflict")],
)
def test_so_does_a_copy_of_a_commit_with_its_subject(lib, clone, subject, new, outcome):
    clone.change("five (#12)", "= 5;", "= FIVE;")
    clone.change("again", "int line5 =", "long line5 =")
    lib.patch("copy", line(5, new), subject=subject)
    assert outcomes(lib(*TO, "--json", status=int(outcome != "merged"))) == {"copy": outcome}


def test_a_copy_that_upstream_has_rewritten_retires_once_it_is_accepted(lib, clone):
    clone.change("five (#12)", "= 5;", "= FIVE;")
    clone.change("again", "= FIVE;", "= V;")
    lib.patch("copy", line(5, "FIVE"), subject="five")
    assert "--accept copy retires it" in lib(*TO, status=1).err
    assert outcomes(lib(*TO, "--json", "--accept", "copy")) == {"copy": "merged"}


def test_a_backport_with_an_edit_of_ours_does_not(lib, clone, rewritten):
    lib.replace("= 20;", "= OURS;", "src/lines.c")
    lib("capture", "six")
    assert outcomes(lib(*TO, "--json", status=1)) == {"five": "merged", "six": "conflict"}


def test_nor_does_one_whose_commit_is_on_another_branch(lib, clone, rewritten):
    git(clone.folder, "switch", "-qc", "other", clone.first)
    clone.change("otherwise", "= 5;", "= 55;")
    assert outcomes(lib("bump", "--to", "git+clone@other", "--json", status=1))["five"] == "conflict"


def test_furthest_is_the_newest_clean_commit(lib, clone):
    lib.patch("early", line(5, "OURS"))
    lib.patch("late", line(20, "OURS"))
    clone.change("break", "= 5;", "= FIVE;")
    clone.change("mend", "= FIVE;", "= 5;")
    furthest = clone.write("words", {"README": "Words.\n"})
    stop = clone.change("break for good", "= 20;", "= TWENTY;")
    clone.change("break the other", "= 5;", "= FIVE;")
    clone.write("more words", {"README": "More.\n"})
    stopped_by = {"commit": stop, "subject": "break for good", "patches": ["late"], "left": 3}
    to = "bump", "--furthest", "--json", "--to", f"git+file://{clone.folder}@main"
    assert lib(*to).json["stopped_by"] == stopped_by and toml(lib, "upstream")["source"]["rev"] == furthest
    before = read_files(lib.registry)
    again = lib(*to, status=1)
    assert again.json["stopped_by"] == stopped_by and outcomes(again)["late"] == "conflict"
    assert read_files(lib.registry) == before
    lib("drop", "early", "late")
    assert lib(*to).json["stopped_by"] is None


def test_furthest_finds_a_cause_in_another_file(lib, clone):
    lib("apply")
    write_files(lib.tree, {"src/ours.c": "int ours;\n"})
    lib("capture", "ours", "-m", "add a file")
    clean = clone.write("words", {"README": "Words.\n"})
    git(clone.folder, "mv", "src", "code")
    stop = commit_all(clone.folder, "move the folder")
    clone.write("more words", {"README": "More.\n"})
    done = lib(*TO, "--furthest", "--json").json
    assert done["to"].endswith(clean) and done["stopped_by"]["commit"] == stop


def test_furthest_in_a_subdir(lib):
    files = {f"lib/{path}": data for path, (data, _) in read_files(lib.upstream).items()}
    clone = Repository(lib.root / "clone", files)
    lib.patch("ours", line(5, "OURS"))
    clean = clone.change("clean", "= 20;", "= TWENTY;", "lib/src/lines.c")
    clone.change("break", "= 5;", "= FIVE;", "lib/src/lines.c")
    assert lib(*TO, "--furthest", "--subdir", "lib", "--json").json["to"].endswith(clean)


@pytest.mark.parametrize(
    "words", ["--to clone --furthest", "--to git+clone@main --furthest --park", "--to clone --report no/r.md"]
)
def test_bad_input_moves_nothing(lib, clone, words):
    before = read_files(lib.registry)
    lib("bump", *words.split(), status=2)
    assert read_files(lib.registry) == before


def test_the_report(lib, clone):
    for name, number in (("stuck", 5), ("taken", 10), ("plain", 20)):
        lib.patch(name, line(number, "OURS"))
    lib.patch("waiting", line(25, "OURS"), requires=["stuck"])
    broke = clone.change("fixes #1 @all `x` <img src=x>", "= 5;", "= FIVE;")
    took = clone.change("take it", "= 10;", "= OURS;")
    git(clone.folder, "mv", "README", "*words*")
    tip = commit_all(clone.folder)
    report = lib.root / "r.md"
    lib(*TO, "--report", report, status=1)
    assert "wrote nothing" in report.read_text() and "Parked" not in report.read_text()
    lib(*TO, "--park", "--report", report, status=1)
    assert report.read_text().split("\n\n") == [
        f"Update `lib` from `upstream` to `git+clone@{tip}`.",
        "Nothing was built or tested.",
        "### Parked (2)",
        "- `stuck`: 1 conflict\n  - conflict at `src/lines.c:6`: `upstream changed or removed these lines`\n"
        f"  - upstream's commit `` {broke[:9]} fixes #1 @all `x` <img src=x> ``\n"
        "- `waiting`: 1 kept, and waits for `stuck`",
        "### Merged upstream (1)",
        f"- `taken`: 1 merged\n  - upstream's commit `{took[:9]} take it`",
        "### Carried (1)",
        "- `plain`: 1 kept",
        "### Files entering the tree (1)",
        "- `*words*`",
        "### Files leaving the tree (1)",
        "- `README`\n",
    ]


def test_the_report_has_the_verdicts(lib, clone):
    lib.patch("ours", line(5, "OURS"), test="grep -q OURS src/lines.c")
    lib(*TO, "--verify", "--report", "r.md")
    assert "### Verdicts on the new upstream (1)\n\n- `ours`: still needed" in (lib.root / "r.md").read_text()


@pytest.fixture
def team(work):
    """Our repository, beside a clone that is four commits ahead."""
    clone = Repository(work.root / "clone", UPSTREAM)
    clone.change("scale: fix the include", "#include", "#include <math.h>\n#include", "src/scale.c")
    clone.write("scale: describe it", {"README": "Scales numbrs.\n"})
    clone.write("scale: fix a typo", {"README": "Scales numbers.\n"})
    clone.change("scale: name the factor", "2.0f", "TWO", "src/scale.c")
    git(work.root, "init", "-q")
    write_files(work.root, {".gitignore": "/clone\n"})
    git(work.root, "add", "-A")
    git(work.root, "commit", "-qm", "start")
    return work


def test_the_page(team):
    run_examples("docs/guides/updating.md", team.root)


def test_the_nightly_workflow(team, tmp_path_factory):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guides/updating.md").read_text(), re.DOTALL)
    script = yaml.safe_load(text)["jobs"]["update"]["steps"][-1]["run"]
    outside = write_files(tmp_path_factory.mktemp("runner"), {"gh": '#!/bin/sh\necho "gh $2"; cat "$6"\n'})
    (outside / "gh").chmod(0o755)
    git(outside, "init", "-q", "--bare", "origin")
    git(team.root, "remote", "add", "origin", outside / "origin")
    path = os.pathsep.join([str(outside), str(Path(PATCHKIT).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "RUNNER_TEMP": str(outside), "UPSTREAM": "git+clone@main"}
    out = subprocess.check_output(["bash", "-ec", script], cwd=team.root, env=env, text=True)
    assert "gh create\nUpdate `lib`" in out and "scale: name the factor`, stops `triple`." in out
    pushed = git(outside / "origin", "show", "update-upstream:patches/lib/upstream.toml")
    assert git(team.root / "clone", "rev-parse", "main~") in pushed
