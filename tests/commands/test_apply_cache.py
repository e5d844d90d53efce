"""An `apply` with nothing to do answers from file stamps, and must miss no change."""

import os
import shutil
import sys
import time

import pytest
from support import SCALE, edit, run, write_files

from patchkit.tree import stamps

pytestmark = pytest.mark.thorough


def apply(work, *args, **options):
    """The result, and whether it came without a plan being made."""
    done = run(
        "apply",
        *args,
        program=[sys.executable, "-X", "importtime", "-m", "patchkit"],
        cwd=work.root,
        **options,
    )
    return done, " patchkit.core.planning.plan\n" not in done.err


def same_size_and_time(path, old, new):
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def point_upstream_elsewhere(work):
    (work.root / "link").unlink()
    (work.root / "link").symlink_to("other")


CHANGES = {
    "patch": (lambda work: same_size_and_time(work.registry / "triple.toml", "3.0", "4.0"), "1 file changed"),
    "new patch": (lambda work: work.patch("new", edit("Scales", "Grows", "README")), "1 file changed"),
    "content": (lambda work: write_files(work.registry, {"files/new": "2"}), "1 file changed"),
    "upstream": (lambda work: same_size_and_time(work.upstream / "README", "S", "s"), "1 file changed"),
    "new upstream file": (lambda work: write_files(work.upstream, {"src/new.c": ""}), "1 file changed"),
    "symlink": (point_upstream_elsewhere, "1 file changed"),
    "hand edit": (lambda work: same_size_and_time(work.tree / "README", "S", "s"), "edited by hand"),
    "mode": (lambda work: (work.tree / "README").chmod(0o755), "mode was changed"),
    "no tree": (lambda work: shutil.rmtree(work.tree), "5 files changed"),
    "second registry": (lambda work: write_files(work.root, {"patches/b/upstream.toml": ""}), "several"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(work, name):
    write_files(shutil.copytree(work.upstream, work.root / "other"), {"src/scale.c": f"// other\n{SCALE}"})
    (work.root / "link").symlink_to("upstream")
    work.configure('[source]\npath = "../../link"\n')
    write_files(work.registry, {"files/new": "1"})
    work.patch("whole", {"file": "new", "content": "files/new"})
    work("apply")
    time.sleep(0.1)  # stamps are trusted only once the clock has moved on
    (slow, _), (quick, was_replayed) = apply(work), apply(work)
    assert was_replayed and quick.out == slow.out
    change, expected = CHANGES[name]
    change(work)
    done, _ = apply(work, status=None)
    assert expected in done.out + done.err


def test_a_symlink_in_subdir_that_is_pointed_elsewhere(work):
    write_files(shutil.copytree(work.upstream, work.root / "other"), {"README": "other\n"})
    (link := work.root / "releases/lib/current").parent.mkdir(parents=True)
    link.symlink_to(work.upstream)
    work.configure('[source]\npath = "../../releases"\nsubdir = "lib/current"\n')
    work("apply")
    time.sleep(0.1)
    assert [apply(work)[1], apply(work)[1]] == [False, True]
    link.unlink()
    link.symlink_to(work.root / "other")
    apply(work)
    assert work.read("README") == "other\n"


@pytest.mark.parametrize("trouble", ["none", "anchor", "hand edit", "no registry"])
def test_the_plain_command_answers_as_the_parsed_one(work, trouble):
    work("vendor")
    if trouble == "anchor":
        work.patch("lost", edit("absent", "é"))
    elif trouble == "hand edit":
        write_files(work.tree, {"README": "mine\n"})
    registry = work.root / "absent" if trouble == "no registry" else work.registry
    parsed = run(f"--registry={registry}", "apply", cwd=work.root, status=None)
    assert bool(parsed.status) == (trouble != "none")
    for args, env in ((["-r", registry], {}), ([], {"PATCHKIT_REGISTRY": str(registry)})):
        work("vendor", status=None)
        assert run(*args, "apply", cwd=work.root, env=env, status=None) == parsed


def test_the_plain_command_does_without_click(work):
    done, _ = apply(work)
    assert "files changed" in done.out and " click\n" not in done.err


def test_only_the_newest_stamps_are_kept(monkeypatch):
    monkeypatch.setattr(stamps, "_MOST_ENTRIES", 2)
    for number, key in enumerate("abc"):
        stamps.store(key, number)
        time.sleep(0.02)
    assert [*map(stamps.load, "abc")] == [None, 1, 2]


def test_an_answer_holds_only_for_its_own_options(work):
    work.patch("triple", edit("* 2.0f", "* 3.0f"), when="fast")
    for args, factor in [((), "2.0f"), (("--with", "fast"), "3.0f"), ((), "2.0f")]:
        assert not apply(work, *args)[1] and factor in work.read()
        time.sleep(0.1)
        assert [apply(work, *args)[1] for _ in range(2)] == [False, True]
