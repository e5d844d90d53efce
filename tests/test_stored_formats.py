"""What users stored with a released version opens whole."""

import json
import shutil

import pytest
from support import ROOT, invoke, read_files


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored")


@pytest.mark.parametrize(("registry", "tree"), [("sourced", "tree"), ("own", "own")])
def test_a_format_1_tree_is_up_to_date_and_reverts(stored, registry, tree):
    before = read_files(stored / tree)
    for command in (["check", "--applied", "--allow-parked"], ["apply"]):
        invoke("-r", f"patches/{registry}", *command, cwd=stored)
    assert read_files(stored / tree) == before
    invoke("-r", f"patches/{registry}", "revert", cwd=stored)
    assert read_files(stored / tree) == read_files(stored / "upstream")


def test_a_format_1_registry_keeps_its_meaning(stored):
    rows = invoke("-r", "patches/sourced", "status", "--json", cwd=stored).json["patches"]
    assert {row["name"]: (row["status"], row["state"]) for row in rows} == {
        "files": ("local", "applied"),
        "landed": ("merged", "merged"),
        "tea": ("backport", "applied"),
        "three": ("pending", "applied"),
        "two": ("submitted", "applied"),
        "waiting": ("pending", "parked"),
    }
    assert (stored / "tree/menu.txt").read_bytes() == b"th\xe9\r\nmenu\r\n"


@pytest.fixture
def earlier(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/commit-dedcc54", tmp_path / "earlier")


def known_part(new, old):
    """`new` without the JSON fields that were added since `old`."""
    if isinstance(old, dict):
        return {key: known_part(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [known_part(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_an_earlier_commits_registry_and_tree_open_unchanged(earlier):
    def run(*command):
        return invoke("-r", "patches/lib", *command, cwd=earlier)

    before = read_files(earlier)
    status = json.loads((earlier / "printed/status.json").read_text())
    assert known_part(run("status", "--json").json, status) == status
    assert run("diff").out == (earlier / "printed/lib.diff").read_text()
    run("check", "--applied", "--strict")
    run("apply")
    assert read_files(earlier) == before
    run("revert")
    assert read_files(earlier / "tree") == read_files(earlier / "upstream")


def test_an_earlier_commits_evidence_is_fresh_until_its_case_changes(earlier):
    def report():
        return invoke("-r", "patches/whisper.cpp", "report", "--json", cwd=earlier).json

    before = read_files(earlier)
    printed = json.loads((earlier / "printed/report.json").read_text())
    assert [(it["standing"], it["stale"]) for it in printed["patches"]] == [("fixed", None)]
    assert known_part(report(), printed) == printed
    assert read_files(earlier) == before
    (earlier / "patches/whisper.cpp/kernels/rtol.txt").write_text("1\n")
    assert [it["stale"] for it in report()["patches"][0]["results"]] == [True, True]
