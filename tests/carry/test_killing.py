"""Stopped at any write, `bump` and `resolve` leave what the next run completes."""

import pytest
from carry.releasing import CLASHING, MARKED, release, toml
from killing import stopped_at_each_write
from support import edit, read_files, write_files

pytestmark = pytest.mark.thorough


def files_of(work):
    return read_files(work.registry), read_files(work.tree)


@pytest.fixture
def applied(work):
    write_files(work.registry, {"files/new.c": "ours\n"})
    work.patch("triple", edit("* 2.0f", "* 3.0f"), {"file": "src/z.c", "content": "files/new.c"})
    work("apply")
    (release(work, CLASHING, added="A new file.\n") / "README").unlink()
    return work


@pytest.mark.parametrize("full_disk", [False, True])
def test_bump(applied, full_disk):
    args, ends = ("bump", "--to", "new", "--park"), []
    for _ in stopped_at_each_write(applied.root, *args, full_disk=full_disk):
        applied("status", status=None)
        has_moved = toml(applied, "upstream")["source"]["path"] == "../../new"
        assert has_moved == ("parked" in toml(applied, "triple"))
        if has_moved and "run `patchkit apply`" in applied(*args, status=None).err:
            applied("apply")
        applied(*args, status=0 if has_moved else 1)
        ends.append(files_of(applied))
    assert ends == [files_of(applied)] * len(ends)


@pytest.mark.parametrize("full_disk", [False, True])
def test_resolve(applied, full_disk):
    applied("bump", "--to", "new", "--park", status=1)
    for _ in stopped_at_each_write(applied.root, "resolve", "triple", full_disk=full_disk):
        assert applied("capture", "triple", status=None).status  # half of the patch is not the patch
        applied("resolve", "triple")
        assert (MARKED in applied.read(), applied.read("src/z.c")) == (True, "ours\n")


def test_the_capture_that_finishes_a_resolution(applied):
    applied("bump", "--to", "new", "--park", status=1)
    applied("resolve", "triple")
    applied.replace(MARKED, "    return 3;\n")
    ends = []
    for _ in stopped_at_each_write(applied.root, "capture", "triple"):
        applied("capture", "triple")
        applied("check", "--applied")
        ends.append(files_of(applied))
    assert ends == [files_of(applied)] * len(ends)
