"""What users stored with a released version opens whole."""

import shutil

import pytest
from support import ROOT, invoke, read_files


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored")


@pytest.mark.parametrize(("registry", "tree"), [("sourced", "tree"), ("own", "own")])
def test_a_format_1_tree_is_up_to_date_and_reverts(stored, registry, tree):
    before = read_files(stored / tree)
    for command in (["check", "--applied"], ["apply"]):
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
