"""How the bumps of generated histories end, beside `git merge-file` on the same three texts.

cd tests && python -m carry.tally {crowded,c} COUNT [FIRST_SEED]
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from carry.c_histories import CHistory
from carry.histories import PATH, History

from patchkit.core.carry.patches import carry
from patchkit.core.planning.plan import Plan

GENERATORS = {"crowded": History, "c": CHistory}


def verdict(history):
    results = carry(history.plan, history.new).values()
    if any(it.is_stuck for it in results):
        return "conflict" if any(it.conflicts for it in results) else "review"
    tree = Plan(history.new, [it.carried for it in results]).check().view()
    return "right" if tree[PATH].data in history.true_results() else "wrong"


def gits_verdict(history):
    with tempfile.TemporaryDirectory() as folder:
        trees = {"ours": history.plan.view(), "old": history.old, "new": history.new}
        for name, tree in trees.items():
            Path(folder, name).write_bytes(tree[PATH].data)
        done = subprocess.run(["git", "merge-file", "-p", *trees], cwd=folder, capture_output=True)
    return "conflict" if done.returncode else "right" if done.stdout in history.true_results() else "wrong"


def main(generator, size, first="0"):
    seeds = range(int(first), int(first) + int(size))
    verdicts = {
        seed: (verdict(it), gits_verdict(it)) for seed in seeds for it in [GENERATORS[generator](seed)]
    }
    for side, tool in enumerate(["patchkit", "git"]):
        print(tool, dict(sorted(Counter(it[side] for it in verdicts.values()).items())))
    print("wrong seeds:", *[seed for seed, it in verdicts.items() if it[0] == "wrong"][:50])


if __name__ == "__main__":
    main(*sys.argv[1:])
