"""The tutorials' commands run, from the starting points that they describe."""

import shutil

import pytest
from doc_examples import run_examples
from support import ROOT, SCALE, UPSTREAM, commit_all, git, write_files

from patchkit.difftest.building.context import silent
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

MODEL = ROOT / "build/models/whisper-tiny.bin"


def make_fork(folder):
    def commit(subject, files):
        return commit_all(write_files(folder, files), subject)

    commit("first", UPSTREAM)
    git(folder, "checkout", "-q", "-b", "ours")
    commit("scale: triple", {"src/scale.c": (tripled := SCALE.replace("2.0f", "3.0f"))})
    taken = commit("readme: say what is scaled", {"README": "Scales floats.\n"})
    commit("shift: add a half", {"src/scale.c": tripled.replace("1.0f", "0.5f")})
    git(folder, "checkout", "-q", "main")
    git(folder, "cherry-pick", taken)
    commit("shift: name the constant", {"src/scale.c": SCALE.replace("1.0f", "ONE")})
    git(folder, "update-ref", "refs/remotes/upstream/main", "main")
    git(folder, "checkout", "-q", "ours")
    git(folder, "merge", "-q", "--no-commit", "-Xours", "main")
    commit("Merge upstream", {"src/scale.c": tripled.replace("1.0f", "ONE / 2")})


@pytest.mark.thorough
def test_other_ways_in(tmp_path):
    write_files(tmp_path / "upstream", UPSTREAM)
    copy = {it[4:]: UPSTREAM[it].replace("shift", "my_shift") for it in ("src/scale.c", "src/scale.h")}
    copy |= {"scale.c": copy["scale.c"].replace("2.0f", "3.0f"), "glue.c": "void glue(void) {}\n"}
    write_files(tmp_path / "cpp", copy)
    make_fork(tmp_path / "fork")
    run_examples("docs/tutorials/moving-in.md", tmp_path)


@pytest.mark.slow
def test_patch_files(tmp_path):
    run_examples("docs/tutorials/patch-files.md", tmp_path)


@pytest.mark.slow
def test_judging_a_commit(tmp_path):
    llama = fetch(load_registry(ROOT / "patches/llama.cpp").source, silent, None)[1]
    shutil.copytree(llama / "ggml", tmp_path / "llama.cpp/ggml")
    commit_all(tmp_path / "llama.cpp")
    run_examples("docs/tutorials/judging-a-commit.md", tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(
    not MODEL.exists(), reason="it needs whisper-tiny: run `make models`, which installs PyTorch"
)
def test_a_wrong_transcript(tmp_path):
    (tmp_path / "ggml-tiny.bin").symlink_to(MODEL)
    run_examples("docs/tutorials/wrong-transcript.md", tmp_path)
