"""GitHub's jobs together do what .ci/run does, and a skipped test says how to run it."""

import re
import sys
from pathlib import Path

import pytest
import yaml
from support import ROOT, run

JOBS = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())["jobs"]
SCRIPT = (ROOT / ".ci/run").read_text()


def of_all_backends(key):
    rows = JOBS["backend"]["strategy"]["matrix"]["include"]
    return [word for row in rows for word in row.get(key, "").split()]


def test_the_jobs_install_and_make_what_the_script_does():
    assert set(of_all_backends("packages")) == set(re.search(r"packages=\((.*?)\)", SCRIPT, re.S)[1].split())
    targets = set(" ".join(re.findall(r"^make ([a-z -]+)", SCRIPT, re.M)).split()) - {"test"}
    assert targets <= {*of_all_backends("targets"), *JOBS["quick"]["steps"][-1]["run"].split()}


def test_what_one_job_ignores_another_runs():
    words = of_all_backends("tests")
    named = sorted(it for it in words if not it.startswith("--"))
    assert named == sorted(it.removeprefix("--ignore=") for it in words if it.startswith("--"))
    assert all((ROOT / path).exists() for path in named)


@pytest.mark.thorough
def test_a_skipped_test_says_what_to_install(tmp_path):
    words = "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner", "tests/cmake/test_examples.py", "-k"
    bare = {"PATH": str(Path(sys.executable).parent)}
    out = run("-m", "pytest", *words, "cargo", program=[sys.executable], cwd=ROOT, env=bare).out
    assert "1 test: it needs cargo: install Debian's cargo" in out
