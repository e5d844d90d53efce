"""`patchkit cache`."""

import os
import shutil
from pathlib import Path

from support import edit, invoke, write_files

from patchkit.difftest.building.store import Store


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


def test_pruning_takes_only_what_patchkit_can_make_again(tmp_path):
    parts = "files", "histories", "sources", "stamps", "trees", "verify"
    kept = {f"{part}/{name}": "1" for part in parts for name in ("thesis.txt", "mine/thesis.txt")}
    kept[f"sources/{'a' * 24}.pin"] = "the commit that a branch was at"
    ours = [f"sources/{'a' * 24}/f", f"sources/{'a' * 24}.json", f"histories/{'b' * 24}/HEAD"]
    ours += [f"files/{'c' * 64}", "stamps/0123abcd", "verify/work/a/tree/f"]
    folder = write_files(Path(os.environ["PATCHKIT_CACHE"]), kept | dict.fromkeys(ours, "1"))
    os.utime(folder / "verify/mine/thesis.txt", (0, 0))
    Store().prune()
    assert invoke("cache", "--prune", "--json", cwd=tmp_path).json["freed"] == len(ours)
    assert all((folder / path).exists() for path in kept)


def test_a_part_on_another_disk_is_pruned_through_its_link(tmp_path):
    disk = write_files(tmp_path / "disk", {"objects/a": "12345", "mine": "1"})
    folder = write_files(Path(os.environ["PATCHKIT_CACHE"]), {"stamps/0123abcd": "1"})
    (folder / "verify").symlink_to(disk)
    assert invoke("cache", "--prune", "--json", cwd=tmp_path).json["freed"] == 6
    assert [path.name for path in (folder / "verify").iterdir()] == ["mine"]
