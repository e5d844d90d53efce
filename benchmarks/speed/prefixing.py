"""A copy of all of ggml with a prefix on its names: `apply` against `cp` and `sed`."""

import shutil
import sys
from functools import partial

import tomlkit
from tabulate import tabulate

from benchmarks.drift.releases import folder_of
from benchmarks.speed.series import WHISPER, edits_on, pinned, write_registry
from benchmarks.speed.timing import ENV, PATCHKIT, Job, bare_python, interleave, sh

PREFIXED = {"ggml_": "wsp_ggml_", "GGML_": "WSP_GGML_", "gguf_": "wsp_gguf_", "GGUF_": "WSP_GGUF_"}
COPY, SED = 'cp -R "$0" theirs', "find theirs -type f -exec env LC_ALL=C sed -i"
ONE_SED = f'{COPY} && {SED} "$@" {{}} +'  # as quick as such a script gets
SED_FOR_EACH = f'{COPY} && for each; do {SED} "$each" {{}} +; done'


def prefixing(scratch, rounds):
    root, upstream = scratch / "prefixing", folder_of(WHISPER)
    write_registry(root / "patches/bench", pinned(WHISPER), edits_on(upstream, 13, 33))
    rules = {
        "layout": [{"from": "ggml", "to": "."}],
        "rewrite": [{"old": old, "new": new} for old, new in PREFIXED.items()],
    }
    with (root / "patches/bench/upstream.toml").open("a") as config:
        config.write(f"\n{tomlkit.dumps(rules)}")
    sh(root, PATCHKIT, "cmake", "cmake")

    def from_nothing():
        for folder in (root / "tree", f"{ENV['PATCHKIT_CACHE']}/stamps"):
            shutil.rmtree(folder, ignore_errors=True)

    expressions = [f"--expression=s/{old}/{new}/g" for old, new in PREFIXED.items()]
    clean = partial(shutil.rmtree, root / "theirs", ignore_errors=True)
    usual, peer = (
        Job(root, ["sh", "-c", it, upstream / "ggml", *expressions], clean) for it in (SED_FOR_EACH, ONE_SED)
    )
    new = Job(root, [PATCHKIT, "apply"], from_nothing)
    again = Job(root, [PATCHKIT, "apply"], partial(sh, root, PATCHKIT, "vendor"))
    interleave([usual, peer, new, again], rounds * 3)
    sh(root, PATCHKIT, "vendor")
    sh(root, "diff", "-r", "--exclude=.patchkit", "tree", "theirs")

    sh(root, PATCHKIT, "apply")
    python, written = bare_python(root), stamps(root / "tree")
    idle, bare = Job(root, [python, "cmake/patchkit.pyz", "apply"]), Job(root, [python, "-c", "pass"])
    interleave([idle, bare], rounds * 4)
    if stamps(root / "tree") != written:
        sys.exit("an apply with nothing to do wrote to the tree")

    jobs = {
        "`cp`, and a `sed` for each name": usual,
        "`cp`, and one `sed` for all names": peer,
        "`apply`, with no tree": new,
        "`apply`, on the unpatched tree": again,
        "starting a bare Python": bare,
        "`apply` with nothing to do, from the pyz": idle,
    }
    rows = [[name, f"{job.ms:.0f} ms", f"{job.cpu_ms:.0f} ms"] for name, job in jobs.items()]
    return tabulate(rows, ["job", "time", "processor time"], tablefmt="github")


def stamps(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}
