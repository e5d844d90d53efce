"""`import --fuzz`, held against GNU patch."""

import random
import re
import shutil
import subprocess
from collections import Counter

import pytest
from support import SCALE, read_files, write_files

from patchkit.core.errors import Finding
from patchkit.core.files import File
from patchkit.formats.diff_apply import apply_diff
from patchkit.formats.hunk_fit import Ambiguous, OffsetLimit
from patchkit.formats.patch_reader import read_patches

NAMES = "--- a/src/scale.c\n+++ b/src/scale.c\n"
TRIPLE = NAMES + (
    "@@ -12,5 +12,5 @@\n // gone\n float scale(float x) {\n"
    "-    return x * 2.0f;\n+    return x * 3.0f;\n }\n \n"
)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_it_says_where_the_hunk_went(empty, ending):
    write_files(empty.upstream, {"src/scale.c": SCALE.replace("\n", ending)})
    write_files(empty.root, {"triple.diff": TRIPLE})
    assert "--fuzz 2 applies it" in empty("import", "triple.diff", status=1).err
    done = empty("import", "triple.diff", "--fuzz", "2")
    assert done.err == "triple.diff:3: warning: this hunk went to line 2 of src/scale.c, with fuzz 1\n"
    empty("apply")
    assert empty.read() == SCALE.replace("2.0f", "3.0f").replace("\n", ending)


def test_two_places_are_refused_even_in_a_series_and_at_the_stated_line(empty):
    write_files(empty.upstream, {"src/scale.c": "\n" * 10 + SCALE * 2})
    write_files(empty.root, {"in/triple.diff": TRIPLE, "in/series": "triple.diff\n"})
    (problem,) = empty("import", "in", "--fuzz", "2", "--json", status=1).json["problems"]
    assert problem["message"] == "with fuzz 1, this hunk fits src/scale.c at lines 12, 21"
    assert read_files(empty.registry).keys() == {"upstream.toml"}


def test_fuzz_does_not_apply_a_hunk_a_second_time(empty):
    write_files(empty.upstream, {"src/scale.c": "x\ny\na\nb\nb\nc\n"})
    write_files(empty.root, {"b.diff": f"{NAMES}@@ -2,4 +2,5 @@\n y\n a\n+b\n b\n c\n"})
    assert "already has" in empty("import", "b.diff", "--fuzz", "2", status=1).err


def _edited(rng, lines, tag, times):
    lines = list(lines)
    for number in range(times):
        at = rng.randrange(len(lines) + 1)
        lines[at : at + rng.randrange(2)] = [f"{tag}{number}\n"] * (rng.random() < 0.8)
    return lines


def compare(folder, seed):
    rng = random.Random(seed)
    old = [rng.choice(["}\n", "\n"]) if rng.random() < 0.3 else f"line{n}\n" for n in range(30)]
    drifted = _edited(rng, old + old[5:15] * (rng.random() < 0.2), "theirs", 4)
    versions = {"a/f": old, "b/f": _edited(rng, old, "ours", 2), "f": drifted}
    write_files(folder, {name: "".join(lines) for name, lines in versions.items()})
    diff = subprocess.run(["diff", f"-U{rng.choice([2, 3, 3])}", "a/f", "b/f"], cwd=folder, stdout=-1).stdout
    if not diff:
        return "no diff"
    fuzz = rng.randint(1, 3)
    command = ["patch", "-p1", "--forward", "--batch", f"--fuzz={fuzz}", "--reject-file=-", "-o", "out", "f"]
    theirs = subprocess.run(command, cwd=folder, input=diff, capture_output=True)
    (item,) = read_patches(diff, "x.diff", [])
    try:
        ours = apply_diff(item.files, 1, {"f": File("".join(drifted).encode())}, OffsetLimit.NEAREST, fuzz)
    except Ambiguous:
        return "two places"
    except Finding:
        return "only patch applies it" if theirs.returncode == 0 else "neither applies it"
    went = [re.findall(r"line (\d+) .* fuzz (\d)", it.message)[0] for it in ours.notes if it.kind == "fuzz"]
    if not went:
        return "no fuzz"
    last = b"".join(item.files[0].hunks[-1].old).decode()
    if "".join(old).endswith(last) and last in "".join(drifted)[:-1]:
        return "made at the end of a file that has grown"  # patch fails, or goes by the line number alone
    assert theirs.returncode == 0 and ours.changes["f"].data == (folder / "out").read_bytes(), seed
    if len(item.files[0].hunks) == 1:  # patch counts lines in its output
        assert went == re.findall(r"at (\d+) with fuzz (\d)", theirs.stdout.decode()), seed
    return "the same"


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("patch"), reason="it needs GNU patch: install Debian's patch")
def test_a_hunk_goes_where_gnu_patch_puts_it(tmp_path):
    times = Counter(compare(tmp_path, seed) for seed in range(300))
    assert times["the same"] > 80 and times["two places"] and times["neither applies it"]
    assert not times["only patch applies it"]
