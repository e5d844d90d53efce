"""Plain diffs against an upstream that has moved on: a hunk lands on its own line, or is refused."""

import difflib
import random
from collections import Counter

import pytest
from formats.diffs import patched

from patchkit.core.errors import Finding


def drifted(seed):
    """A diff of one line in a file of copied blocks, a later version of the file, and the true result."""
    chance = random.Random(seed)
    blocks = [[f"    step{n}_{i}();\n" for i in range(chance.randint(7, 12))] for n in range(4)]
    old = []
    for n in range(chance.randint(2, 6)):
        old += [f"void f{n}(void) {{\n"] * (n % 2 == 0) + [f"    begin{n}();\n", *chance.choice(blocks)]
    at = chance.choice([n for n, line in enumerate(old) if "step" in line])
    ours = [*old[:at], "    fixed();\n", *old[at + 1 :]]
    diff = [*difflib.unified_diff(old, ours, "a/f", "b/f")]
    if chance.random() < 0.5:
        heading = next((it for it in old[: max(at - 3, 0)][::-1] if it.startswith("void")), "\n")
        diff[2] = f"{diff[2].rstrip()} {heading}"
    new = [*enumerate(old)]
    for number in range(chance.randint(1, 3)):
        start = max(at + chance.randint(-3, 3), 0) if chance.random() < 0.4 else chance.randrange(len(new))
        lines = [(None, f"    theirs{number}_{i}();\n") for i in range(chance.choice([0, 1, 1, 4, 20]))]
        new[start : start + chance.randint(0, 1)] = lines
    texts = [line for _, line in new], ["    fixed();\n" if n == at else line for n, line in new]
    is_at_its_line = texts[0][max(at - 3, 0) : at + 4] == old[max(at - 3, 0) : at + 4]
    return *("".join(it).encode() for it in (diff, *texts)), is_at_its_line


def verdict(seed, header=b""):
    diff, new, true, is_at_its_line = drifted(seed)
    try:
        result = patched(header + diff, {"f": new})["f"]
    except Finding:
        return "refused"
    # With no hash, nothing tells a copy at the very line stated from the file that the diff was made for.
    return "right" if result == true else "copy at its line" if is_at_its_line else "wrong"


def test_a_hunk_off_its_line_never_lands_on_a_copy():
    verdicts = Counter(map(verdict, range(2000)))
    assert verdicts["wrong"] == 0
    assert verdicts["right"] > 500


@pytest.mark.parametrize("seed", [11469, 13312, 16177])
def test_a_copy_at_the_stated_line_is_refused_if_the_hash_tells_of_another_version(seed):
    assert verdict(seed, b"diff --git a/f b/f\nindex 1234567..89abcde 100644\n") == "refused"


@pytest.mark.parametrize("seed", [25731, 41957, 32865], ids=["function", "function too", "end of the file"])
def test_a_copy_at_the_stated_line_is_refused_if_its_surroundings_are_not_the_diffs(seed):
    assert verdict(seed) == "refused"


@pytest.mark.parametrize(("header", "is_taken"), [(b"save(int n) {", True), (b"load() {", False)])
def test_a_function_whose_first_line_is_gone(header, is_taken):
    diff = b"--- a/f\n+++ b/f\n@@ -9,3 +9,3 @@ save() {\n  open();\n- read();\n+ write();\n  close();\n"
    tree = {"f": header + b"\n open();\n read();\n close();\n}\n"}
    if is_taken:
        assert b"write" in patched(diff, tree)["f"]
    else:
        with pytest.raises(Finding, match="puts it in 'save"):
            patched(diff, tree)
