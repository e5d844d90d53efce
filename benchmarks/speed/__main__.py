"""patchkit against quilt, git and a script, on real trees. It needs quilt, and prints Markdown.

python -m benchmarks.speed
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tabulate import tabulate

from benchmarks.drift.releases import folder_of
from benchmarks.speed.prefixing import prefixing
from benchmarks.speed.series import LLAMA, OLDER_WHISPER, WHISPER, edits_on, pinned, write_registry
from benchmarks.speed.timing import ENV, PATCHKIT, Job, bare_python, interleave, sh


def project(root, upstream, patches, hunks, source=None):
    edits = edits_on(upstream, patches, hunks)
    write_registry(root / "patches/bench", source or {"path": str(upstream)}, edits)
    (root / "edits.json").write_text(json.dumps(edits))
    return root


def fresh_copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, symlinks=True)


def repository(source, folder):
    fresh_copy(source, folder)
    for step in (
        ["init", "-q", "-b", "main"],
        ["add", "-f", "."],
        ["commit", "-qm", "upstream"],
        ["gc", "-q"],
    ):
        sh(folder, "git", "-c", "gc.auto=0", *step)
    return folder


def apply_rows(root, upstream, rounds):
    sh(root, PATCHKIT, "export", "series")
    (root / "all.diff").write_text(sh(root, PATCHKIT, "diff"))
    fresh_copy(upstream, root / "quilt")
    shutil.copytree(root / "series", root / "quilt/patches")
    quilt = ["quilt", "--quiltrc", "-"]
    edits = json.loads((root / "edits.json").read_text())
    write_registry(root / "unpinned/bench", {"path": str(root / "folder")}, edits)
    fresh_copy(upstream, root / "folder")
    jobs = [
        Job(root, [PATCHKIT, "apply"], partial(sh, root, PATCHKIT, "vendor")),
        Job(root, [PATCHKIT, "-r", "unpinned/bench", "apply"], partial(sh, root, PATCHKIT, "vendor")),
        Job(root, [PATCHKIT, "apply", "--into", "copy"], partial(fresh_copy, upstream, root / "copy")),
        Job(
            root / "quilt",
            [*quilt, "push", "-a"],
            partial(sh, root / "quilt", *quilt, "pop", "-a", allow=(0, 2)),
        ),
        Job(
            repository(upstream, root / "git"),
            ["git", "apply", "../all.diff"],
            partial(sh, root / "git", "git", "checkout", "."),
        ),
    ]
    interleave(jobs, rounds * 3)
    for other in ("copy", "quilt", "git"):
        sh(
            root,
            "diff",
            "-r",
            *(f"--exclude={it}" for it in (".pc", ".git", ".patchkit", "patches")),
            "tree",
            other,
        )
    *ours, peer, floor = jobs
    names = "`apply`", "`apply`, with a folder for upstream", "`apply --into` a copy that it has never seen"
    return {
        "`quilt push -a`": f"{peer.ms:.0f} ms",
        **{
            name: f"{it.ms:.0f} ms, {peer.ms / it.ms:.1f}x faster"
            for name, it in zip(names, ours, strict=True)
        },
        "one `git apply` of everything": f"{floor.ms:.0f} ms",
    }


def split_rows(root, upstream, rounds):
    clean = repository(upstream, root / "clean")

    def without_branches(clone):
        fresh_copy(clean / ".git", clone / ".git")
        sh(clone, "git", "reset", "-q", "--hard")
        time.sleep(1)  # or git reads each file again, as too new to trust
        sh(clone, "git", "status")

    script = [bare_python(root), str(Path(__file__).resolve().with_name("split_script.py")), "../edits.json"]
    ours = Job(root, [PATCHKIT, "split", "ours"], partial(without_branches, root / "ours"))
    peer = Job(root / "theirs", script, partial(without_branches, root / "theirs"))
    interleave([ours, peer], rounds)
    listing = ("git", "for-each-ref", "--format=%(refname) %(tree)", "refs/heads")
    if sh(root / "ours", *listing) != sh(root / "theirs", *listing):
        sys.exit("split and the script made different branches")
    return {
        "a script that checks out, edits and commits": f"{peer.ms:.0f} ms",
        "`split`": f"{ours.ms:.0f} ms, {peer.ms / ours.ms:.1f}x faster",
    }


def idle_rows(root, upstream, rounds):
    sh(root, PATCHKIT, "cmake", "cmake")
    sh(root, PATCHKIT, "apply")
    python = bare_python(root)
    ours, bare = Job(root, [python, "cmake/patchkit.pyz", "apply"]), Job(root, [python, "-c", "pass"])
    interleave([ours, bare], rounds * 4)
    return {
        "starting a bare Python": f"{bare.ms:.0f} ms",
        "`apply` with nothing to do, from the pyz": f"{ours.ms:.0f} ms, {ours.ms / bare.ms:.1f}x that",
    }


def against_peers(scratch, rounds):
    upstream, columns = folder_of(WHISPER), {}
    for patches, hunks in ((13, 33), (130, 330)):
        root = project(scratch / f"peers-{patches}", upstream, patches, hunks, pinned(WHISPER))
        parts = [rows(root, upstream, rounds) for rows in (apply_rows, split_rows, idle_rows)]
        columns[f"{patches} patches, {hunks} hunks"] = {
            job: cell for part in parts for job, cell in part.items()
        }
    rows = [[job, *(column[job] for column in columns.values())] for job in next(iter(columns.values()))]
    return tabulate(rows, ["job", *columns], tablefmt="github")


def growth(scratch, rounds):
    whisper, llama, tenfold = folder_of(WHISPER), folder_of(LLAMA), scratch / "tenfold"
    for number in range(10):
        shutil.copytree(llama, tenfold / str(number), symlinks=True)
    sizes = [("whisper.cpp", whisper, 130), ("whisper.cpp", whisper, 1300)]
    sizes += [("llama.cpp", llama, 130), *(("10 x llama.cpp", tenfold, n) for n in (130, 1300))]
    rows = []
    for name, upstream, patches in sizes:
        root = project(scratch / "growth", upstream, patches, patches * 33 // 13)
        sh(root, PATCHKIT, "vendor")
        sh(root, PATCHKIT, "export", "series")
        write_registry(root / "empty/bench", {"path": str(upstream)}, {})
        jobs = [
            Job(root, [PATCHKIT, "apply"], partial(sh, root, PATCHKIT, "vendor")),
            Job(root, [PATCHKIT, "check", "--applied"]),
            Job(root, [PATCHKIT, "split", "--dry-run", repository(upstream, root / "clone")]),
            Job(root, [PATCHKIT, "-r", "empty/bench", "import", "--dry-run", "series"]),
        ]
        interleave(jobs, min(rounds, 3))
        files = sum(path.is_file() for path in upstream.rglob("*"))
        rows.append([name, files, patches, *(f"{job.ms:.0f} ms, {job.megabytes():.0f} MB" for job in jobs)])
        shutil.rmtree(root)
    headers = ["tree", "files", "patches", "`apply`", "`check`", "`split`", "`import`"]
    return tabulate(rows, headers, tablefmt="github")


def bump(scratch, rounds):
    rows = []
    for patches, hunks in ((130, 330), (1000, 2500)):
        root = project(scratch / f"bump-{patches}", folder_of(OLDER_WHISPER), patches, hunks)
        shutil.copytree(root / "patches", root / "before")
        command = [PATCHKIT, "bump", "--park", "--to", folder_of(WHISPER)]
        job = Job(root, command, partial(fresh_copy, root / "before", root / "patches"), allow=(0, 1))
        interleave([job], min(rounds, 3))
        rows.append([patches, hunks, f"{job.cpu_ms / 1000:.1f} s of CPU, {job.megabytes():.0f} MB"])
    return tabulate(rows, ["patches", "hunks", "`bump --park`"], tablefmt="github")


PARTS = {"peers": against_peers, "prefixing": prefixing, "growth": growth, "bump": bump}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="patchkit-bench-") as scratch:
        ENV["PATCHKIT_CACHE"] = f"{scratch}/cache"
        for name in [options.only] if options.only else PARTS:
            print(PARTS[name](Path(scratch), options.rounds), end="\n\n", flush=True)
