"""Carry multi-line hunks across any two releases, with no labels: git and upstream are the judges.

\b
Two trials:
  random hunks     replacements, insertions and deletions near upstream's changes. Where git's
                   three-way merge takes one too, both must give the same text.
  upstream's own   each file's diff between the releases, as a patch. None may change the new release.

\b
Example:
  python benchmarks/drift/crosscheck.py whisper-v1.8.2 whisper-v1.8.4
"""

import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import click
from releases import RELEASE, folder_of

from patchkit.cli.render.terminal import table
from patchkit.core.carry.patches import carry
from patchkit.core.carry.results import PatchResult
from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File, Overlay, Snapshot, split_lines
from patchkit.core.linediff import Splice, apply_splices
from patchkit.core.model import Patch
from patchkit.core.planning.anchors import Text
from patchkit.core.planning.plan import Plan
from patchkit.tree.folder import Folder

SOURCE = re.compile(r"(ggml|src)/.*\.(c|cpp|cu|cuh|h|hpp|m|metal|comp|cl|txt)")
SHAPES = ("replace", "insert", "delete")
JUDGEMENTS = ("same as git", "DIFFERS", "only patchkit", "only git", "neither")
FATES = ("merged", "stopped", "CHANGED AGAIN")
NEAR = 8  # lines between a random hunk and a change of upstream's, at most
LARGEST = 30  # hunks in a patch of upstream's


class Trial(NamedTuple):
    shape: str
    path: str
    splice: Splice

    def __str__(self) -> str:
        return f"{self.shape} at {self.path}:{self.splice.start + 1}"


def upstream_changes(old: Folder, new: Folder) -> Iterator[tuple[str, Splice]]:
    for path in sorted(old):
        if SOURCE.fullmatch(path) and path in new and old[path].data != new[path].data:
            command = "git", "diff", "--no-index", "--histogram", "-U0", old.root / path, new.root / path
            diff, lines = subprocess.run(command, capture_output=True).stdout, split_lines(new[path].data)
            for header in re.findall(rb"^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", diff, re.M):
                start, removed, at, added = (int(number or 1) for number in header)
                start, at = start - bool(removed), at - bool(added)
                yield path, Splice(start, start + removed, tuple(lines[at : at + added]))


def random_trials(old: Folder, changes: list[tuple[str, Splice]], seed: int) -> Iterator[Trial]:
    chance = random.Random(seed)
    for number, (path, near) in enumerate(chance.choices(changes, k=10 * len(changes))):
        shape = SHAPES[number % len(SHAPES)]
        start = chance.randint(near.start - NEAR, near.end + NEAR)
        end = start if shape == "insert" else start + chance.randint(2, 6)
        if start > 0 and end < old[path].data.count(b"\n"):
            added = () if shape == "delete" else (b"ours_%d();\n" % number, b"ours_%d_too();\n" % number)
            yield Trial(shape, path, Splice(start, end, added))


def apart(trials: Iterator[Trial], most: int) -> list[Trial]:
    """The first of them that can share a registry."""
    chosen: list[Trial] = []
    taken: set[tuple[str, int]] = set()
    for trial in trials:
        lines = {(trial.path, n) for n in range(trial.splice.start - NEAR, trial.splice.end + NEAR)}
        if taken.isdisjoint(lines):
            taken |= lines
            chosen.append(trial)
        if len(chosen) == most:
            break
    return chosen


def carried(old: Folder, new: Snapshot, changes: list[tuple[str, list[Splice]]]) -> list[PatchResult]:
    patches = [
        Patch(f"trial-{number}", hunks=tuple(edits_for(path, Text(old[path].data), splices)))
        for number, (path, splices) in enumerate(changes)
    ]
    results = carry(Plan(old, patches).check(), new)
    return [results[patch.name] for patch in patches]


def git_merge(old: Folder, new: Folder, trial: Trial) -> bytes | None:
    with tempfile.TemporaryDirectory() as scratch:
        ours = Path(scratch, "ours")
        ours.write_bytes(b"".join(apply_splices(split_lines(old[trial.path].data), [trial.splice])))
        command = "git", "merge-file", "-p", ours, old.root / trial.path, new.root / trial.path
        done = subprocess.run(command, capture_output=True)
    return None if done.returncode else done.stdout


def judged(old: Folder, new: Folder, trial: Trial, result: PatchResult) -> str:
    theirs = git_merge(old, new, trial)
    if result.is_stuck:
        return "neither" if theirs is None else "only git"
    if theirs is None:
        return "only patchkit"
    ours = Plan(new, [result.carried]).view()[trial.path].data
    return "same as git" if ours.split() == theirs.split() else "DIFFERS"


def fate(result: PatchResult) -> str:
    return "stopped" if result.is_stuck else "CHANGED AGAIN" if result.carried.hunks else "merged"


@click.command(help=__doc__)
@click.argument("releases", type=RELEASE, nargs=2)
@click.option("--hunks", default=900, show_default=True, help="How many random hunks.")
@click.option("--seed", default=0, show_default=True)
def main(releases: tuple[str, str], hunks: int, seed: int) -> None:
    old, new = (Folder(folder_of(release)) for release in releases)
    changes = [*upstream_changes(old, new)]
    trials = apart(random_trials(old, changes, seed), hunks)
    results = carried(old, new, [(trial.path, [trial.splice]) for trial in trials])
    judgements = {it: judged(old, new, it, result) for it, result in zip(trials, results, strict=True)}
    times = Counter((trial.shape, word) for trial, word in judgements.items())
    rows = [(shape, *(times[shape, word] for word in JUDGEMENTS)) for shape in SHAPES]
    print(table(rows, ("random hunks", *JUDGEMENTS)))

    files = [(path, [splice for _, splice in its]) for path, its in groupby(changes, key=itemgetter(0))]
    files = [(path, splices) for path, splices in files if len(splices) <= LARGEST]
    # One more space in each, or comparing whole files would be enough.
    later = Overlay(new, {path: File(new[path].data.replace(b"\n", b" \n", 1)) for path, _ in files})
    fates = {path: fate(it) for (path, _), it in zip(files, carried(old, later, files), strict=True)}
    totals = Counter(fates.values())
    print("upstream's own:", ", ".join(f"{totals[word]} {word}" for word in FATES))
    for trial, word in [*judgements.items(), *fates.items()]:
        if word.isupper():
            print(f"{word}: {trial}")


if __name__ == "__main__":
    main()
