import shutil

import pytest
from carry.releasing import CLASHING, GUARDED, release
from doc_examples import run_examples
from support import SCALE, UPSTREAM, commit_all, write_files


@pytest.mark.thorough
def test_the_examples_run(work):
    new = release(work, CLASHING, "release-2")
    (new / "include").mkdir()
    (new / "src/scale.h").rename(new / "include/scale.h")
    commit_all(clone := write_files(work.root / "clone", UPSTREAM))
    header = UPSTREAM["src/scale.h"].replace("float shift(", "/* half */\nfloat shift(")
    halved = {"src/scale.c": SCALE.replace("1.0f", "0.5f"), "src/scale.h": header}
    commit_all(write_files(clone, halved), "scale: shift by a half")
    commit_all(
        write_files(clone, {"src/scale.c": CLASHING.replace("1.0f", "0.5f")}), "scale: name the factor"
    )
    shutil.copytree(clone, work.root / "release-3", ignore=lambda *_: [".git"])
    release(work, GUARDED, "release-4")
    run_examples("docs/reference/bump.md", work.root)
