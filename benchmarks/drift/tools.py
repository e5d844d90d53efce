"""patchkit and its peers. Each yields the cases that it placed, with the FILE:LINE where the tag ended up."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from corpus import Case, Corpus, lines_of

Placements = Iterator[tuple[Case, str | None]]
Tool = Callable[[Corpus, Path], Placements]

_TAG = re.compile(r"/\*PK\d+\*/|\bPK\d+_;")
_ENV = {
    **os.environ,
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_{what}": "drift" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def _run(*command: object, cwd: Path, stdin: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([*map(str, command)], cwd=cwd, input=stdin, capture_output=True, env=_ENV)


def patchkit(corpus: Corpus, work: Path, options: Sequence[str] = ()) -> Placements:
    """Import every case as a patch, bump with conflicts parked, apply, and look for the tags."""

    def call(*args: object, worst: int = 0) -> None:
        done = _run(sys.executable, "-m", "patchkit", "-r", "registry", *args, cwd=work)
        if done.returncode > worst:
            sys.exit(f"patchkit {args[0]}: exit {done.returncode}\n{done.stderr.decode()}")

    for case in corpus.cases:
        (work / f"{case.name}.diff").write_bytes(case.diff())
    call("init", "--source", corpus.old, "--tree", "tree")
    call("import", *(f"{case.name}.diff" for case in corpus.cases))
    before = os.times()
    call("bump", "--to", corpus.new, "--park", *options, worst=1)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(
        f"bump of {len(corpus.cases)} hunks: {after.elapsed - before.elapsed:.1f} s, {seconds:.1f} s of CPU"
    )
    call("apply", "--into", "out")
    spots = {}
    for path in (work / "out").rglob("*"):
        if path.is_file() and b"PK" in path.read_bytes():
            file, lines = path.relative_to(work / "out").as_posix(), lines_of(path)
            # A file in which anything but the tags changed gets line 0, which is wrong for every case.
            untagged = [_TAG.sub("", line).split() for line in lines]
            is_intact = untagged == [line.split() for line in lines_of(corpus.new / file)]
            for number, line in enumerate(lines, 1):
                spots |= dict.fromkeys(_TAG.findall(line), f"{file}:{number * is_intact}")
    return ((case, spots.get(case.tag)) for case in corpus.cases)


def exact_anchors(corpus: Corpus, _: Path) -> Placements:
    """Search and replace, with the shortest anchor that is unique in the old file."""
    for case in corpus.cases:
        at, text = case.line - 1, "\n".join(case.before)
        windows = (slice(max(at - (n + 1) // 2, 0), at + 1 + n // 2) for n in range(2 * len(case.before)))
        window = next(it for it in windows if text.count("\n".join(case.before[it])) == 1)
        anchor, replacement = "\n".join(case.before[window]), "\n".join(case.after[window])
        target = "\n".join(lines_of(corpus.new / case.file)) if (corpus.new / case.file).exists() else ""
        if target.count(anchor) == 1:
            yield case, case.spot(case.file, target.replace(anchor, replacement).split("\n"))


def in_place(*command: str) -> Tool:
    """A tool that takes one diff and edits one file."""

    def tool(corpus: Corpus, work: Path) -> Placements:
        for case in (case for case in corpus.cases if (corpus.new / case.file).exists()):
            folder = work / case.name
            (folder / case.file).parent.mkdir(parents=True)
            shutil.copy(corpus.new / case.file, folder / case.file)
            (folder / "edit.diff").write_bytes(case.diff())
            if _run(*(word.format(file=case.file) for word in command), cwd=folder).returncode == 0:
                yield case, case.spot(case.file, lines_of(folder / case.file))

    return tool


def git_merge(corpus: Corpus, work: Path) -> Placements:
    """The three-way merge, with rename detection, behind `git rebase` and `git am -3`. Needs git 2.38."""

    def git(*args: object, stdin: bytes | None = None) -> str:
        done = _run("git", *args, cwd=work, stdin=stdin)
        done.check_returncode()
        return done.stdout.decode("latin-1").removesuffix("\n")

    def commit(tree: Path, *parents: str) -> str:
        git("read-tree", "--empty")
        git(f"--work-tree={tree}", "add", "-f", "ggml", "src")
        return git("commit-tree", git("write-tree"), "-m", "release", *parents)

    git("init", "-q")
    base = commit(corpus.old)
    theirs = commit(corpus.new, "-p", base)
    for case in corpus.cases:
        git("read-tree", base)
        git("apply", "--cached", stdin=case.diff())
        ours = git("commit-tree", git("write-tree"), "-m", case.name, "-p", base)
        merge = _run("git", "merge-tree", "--write-tree", theirs, ours, cwd=work)
        if merge.returncode != 1:  # which is a conflict
            merge.check_returncode()
            merged = merge.stdout.decode().strip()
            file = git("diff", "--name-only", theirs, merged)
            yield case, case.spot(file, git("show", f"{merged}:{file}").split("\n"))


# Each with the program that it needs.
TOOLS: dict[str, tuple[Tool, str]] = {
    "git-apply": (in_place("git", "apply", "edit.diff"), "git"),
    "patch": (in_place("patch", "-p1", "--batch", "--forward", "-i", "edit.diff"), "patch"),
    "git-merge": (git_merge, "git"),
    "anchors": (exact_anchors, sys.executable),
    "wiggle": (in_place("wiggle", "--replace", "{file}", "edit.diff"), "wiggle"),
    "patchkit": (patchkit, sys.executable),
    "patchkit-accept": (partial(patchkit, options=["--accept", "all"]), sys.executable),
}
