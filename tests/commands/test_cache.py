"""`patchkit cache`."""

import os
import shutil
from pathlib import Path

from support import edit, invoke, write_files


def test_it_needs_no_registry_and_counts_a_linked_file_once(tmp_path):
    folder = write_files(
        Path(os.environ["PATCHKIT_CACHE"]), {"verify/objects/a": "12345", "sources/b": "123"}
    )
    os.link(folder / "verify/objects/a", folder / "verify/again")
    shown = invoke("cache", "--json", cwd=tmp_path).json
    assert (shown["parts"], shown["bytes"], shown["freed"]) == ({"sources": 3, "verify": 5}, 8, None)
    assert "upstream trees" in invoke("cache", cwd=tmp_path).out


def test_pruning_leaves_branches_and_what_is_not_ours(tmp_path):
    files = {"verify/objects/a": "12345", "branches/lib.git/HEAD": "123", "mine/notes": "1"}
    write_files(Path(os.environ["PATCHKIT_CACHE"]), files)
    pruned = invoke("cache", "--prune", "--json", cwd=tmp_path).json
    assert (pruned["parts"], pruned["freed"]) == ({"branches": 3, "mine": 1}, 5)


def test_pruning_keeps_the_copies_that_a_tree_needs_for_as_long_as_it_is_there(empty):
    copies = Path(os.environ["PATCHKIT_CACHE"], "files")
    for factor in "34":
        empty.patch("scale", edit("* 2.0f", f"* {factor}.0f"))
        empty("apply")
    assert len([*copies.iterdir()]) == 2
    empty("cache", "--prune")
    assert [path.read_text() for path in copies.iterdir()] == [empty.read()]
    shutil.rmtree(empty.tree)
    empty("cache", "--prune")
    assert not [*copies.iterdir()]
