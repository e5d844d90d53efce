"""The guide's commands run, from the starting points that it describes."""

import pytest
from doc_examples import run_examples
from support import SCALE, UPSTREAM, commit_all, git, write_files

NAMES = "--- a/src/scale.c\n+++ b/src/scale.c\n"
FIXES = {
    "1-triple.patch": f"scale: triple\n\n{NAMES}@@ -3,3 +3,3 @@\n"
    " float scale(float x) {\n-    return x * 2.0f;\n+    return x * 3.0f;\n }\n",
    "2-static.patch": f"shift: make it static\n\n{NAMES}@@ -4,6 +4,6 @@\n"
    "     return x + x;\n }\n \n-float shift(float x) {\n+static float shift(float x) {\n"
    "     return x + 1.0f;\n }\n",
}


def make_fork(folder):
    def commit(subject, files):
        return commit_all(write_files(folder, files), subject)

    commit("first", UPSTREAM)
    git(folder, "checkout", "-q", "-b", "ours")
    commit("scale: triple", {"src/scale.c": (tripled := SCALE.replace("2.0f", "3.0f"))})
    taken = commit("readme: say what is scaled", {"README": "Scales floats.\n"})
    commit("shift: add a half", {"src/scale.c": tripled.replace("1.0f", "0.5f")})
    git(folder, "checkout", "-q", "main")
    git(folder, "cherry-pick", taken)
    commit("shift: name the constant", {"src/scale.c": SCALE.replace("1.0f", "ONE")})
    git(folder, "update-ref", "refs/remotes/upstream/main", "main")
    git(folder, "checkout", "-q", "ours")
    git(folder, "merge", "-q", "--no-commit", "-Xours", "main")
    commit("Merge upstream", {"src/scale.c": tripled.replace("1.0f", "ONE / 2")})


@pytest.mark.thorough
def test_the_guide(tmp_path):
    write_files(tmp_path / "upstream", UPSTREAM)
    write_files(tmp_path / "fixes", FIXES)
    copy = {it[4:]: UPSTREAM[it].replace("shift", "my_shift") for it in ("src/scale.c", "src/scale.h")}
    copy |= {"scale.c": copy["scale.c"].replace("2.0f", "3.0f"), "glue.c": "void glue(void) {}\n"}
    write_files(tmp_path / "cpp", copy)
    make_fork(tmp_path / "fork")
    run_examples("docs/tutorials/moving-in.md", tmp_path)
