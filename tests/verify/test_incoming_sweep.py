"""`incoming --sweep` on whisper.cpp's real CPU kernels, with a fault that is planted in the pin."""

import shutil

import pytest
from support import commit_all, edit, write_files

from patchkit.difftest.building.context import silent
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

pytestmark = pytest.mark.slow

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
FAULT = "    if (n > 1) { y[0] = 7; return; }\n"


def test_a_fault_is_shown_in_the_tree_or_only_in_the_pin(pinned):
    work = pinned("whisper.cpp")
    upstream, clone = fetch(load_registry(work.registry).source, silent, None)[1], work.root / "clone"
    shutil.copytree(upstream / "ggml", clone / "ggml")
    right = (clone / VEC).read_text()
    pin = commit_all(write_files(clone, {VEC: right.replace(SILU, SILU + FAULT)}))
    fix = commit_all(write_files(clone, {VEC: right}), "cpu: fix silu")
    words = commit_all(write_files(clone, {"README.md": "Words.\n"}), "fix the words")
    work.configure(f'[source]\ngit = "../../clone"\nrev = "{pin}"\n')

    def incoming(*commits, status):
        flags = "--history", "clone", "--sweep", "--budget", "2", "--json"
        return work("incoming", *commits, *flags, status=status).json

    done = incoming(status=1)
    shown, not_run = (it["sweep"] for it in done["commits"])
    assert (shown["verdict"], shown["patched"], not_run["verdict"]) == ("fixed", True, "not run")
    assert any(it.startswith("SILU on cpu") for it in shown["faults"])
    assert f"backport --history clone {fix[:9]}" in done["problems"][0]["hint"]
    incoming(words, status=3)
    work.patch("ours", edit(SILU + FAULT, SILU, VEC))
    (carried,) = incoming(fix, status=0)["commits"]
    assert (carried["state"], carried["sweep"]["verdict"], carried["sweep"]["patched"]) == (
        "carried",
        "fixed",
        False,
    )
