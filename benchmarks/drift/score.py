"""Score how tools carry one-line edits across real whisper.cpp releases.

\b
A case ends in one of four ways:
  right      on a line that descends from the edited one
  wrong      on a line that descends from some other line, says the label
  rewritten  on a line that the labels call new, so they cannot judge it
  refused    in a conflict or a review, which is the answer where the line is gone

"Disputed" counts the wrong ones at which the label seems to be at fault: see corpus.py.

\b
Example:
  python benchmarks/drift/score.py patchkit git-merge
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import click
from corpus import DRIFTED, Corpus
from tools import TOOLS

from patchkit.cli.render.terminal import table

CORPORA = sorted(Path(__file__).parent.glob("*.json"))


def score(corpus: Corpus, name: str) -> tuple[object, ...]:
    tool, program = TOOLS[name]
    if not shutil.which(program):
        return name, f"not run: no {program}"
    with tempfile.TemporaryDirectory() as work:
        spots = dict(tool(corpus, Path(work)))
    verdicts = {case: corpus.verdict(case, spots.get(case)) for case in corpus.cases}
    wrong = [case for case in corpus.cases if verdicts[case] == "wrong"]
    disputed = [case for case in wrong if spots[case] == case.disputed.get("lands")]
    for case in wrong if name.startswith("patchkit") else ():
        remark = f"disputed: {case.disputed['why']}" if case in disputed else f"WRONG, not at {case.lands}"
        print(f"{case.name} {case.file}:{case.line} went to {spots[case]}; {remark}")

    def right(*kinds: str) -> str:
        cases = [case for case in corpus.cases if case.kind in kinds]
        return f"{sum(verdicts[case] == 'right' for case in cases)}/{len(cases)}"

    rewritten = Counter(verdicts.values())["rewritten"]
    return name, right("intact"), right(*DRIFTED), len(wrong), len(disputed), rewritten


@click.command(help=__doc__)
@click.argument("tools", type=click.Choice([*TOOLS]), nargs=-1)
@click.option("--code", is_flag=True, help="Make each edit a change of code, and not a comment.")
def main(tools: tuple[str, ...], code: bool) -> None:
    for corpus in (Corpus(path, code) for path in CORPORA):
        print(corpus.title)
        rows = [score(corpus, name) for name in tools or TOOLS]
        print(table(rows, ("tool", "intact", "drifted", "wrong", "disputed", "rewritten")), end="\n\n")


if __name__ == "__main__":
    main()
