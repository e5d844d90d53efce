"""Upstream's test-backend-ops, on stock llama.cpp at our pin, on the emulator.

Results are kept in build/conformance, so a run goes on where the last one stopped. To spread the work, give
each machine a --shard, and copy their files into one such folder. It exits 1 unless 99% of those tried pass.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

from tabulate import tabulate

from patchkit.emulator.devices import DEFAULT, DEVICES
from patchkit.emulator.report import REPORT_VARIABLE, read_report
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder
from patchkit.verify.backends.base import BuildRequest
from patchkit.verify.backends.cuda.emulated import EmulatedCuda, faults_of
from patchkit.verify.backends.ggml import OPS_PROGRAM
from patchkit.verify.building.context import BuildContext, silent
from patchkit.verify.building.tools import cores
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.cases import backend_ops
from patchkit.verify.results import RunOutcome
from patchkit.verify.running.processes import last_lines

ROOT = Path(__file__).resolve().parents[1]
COLUMNS = "passed", "failed", "not run", "too large", "not sampled"
BATCH = 100
CASE = backend_ops.ops_case("")


@dataclass
class Tried:
    test: str
    outcome: str  # one of COLUMNS
    seconds: float
    detail: str = ""
    faults: list[str] = field(default_factory=list)


def op_of(test: str) -> str:
    return test.partition("(")[0]


class Program:
    def __init__(self, architecture: str, folder: Path) -> None:
        backend, self.folder = EmulatedCuda(architecture), folder
        source = load_registry(ROOT / "patches/llama.cpp").source
        stock = Variant("stock", Sources(Folder(fetch(source, silent)[1])), {})
        request = BuildRequest(program=OPS_PROGRAM, full=True)
        self.path = backend.build(BuildContext(), stock, request).folder / OPS_PROGRAM
        self.env = {**os.environ, **backend.environment(CASE), "GGML_NO_BACKTRACE": "1"}
        self.env |= backend_ops.size_limit(backend_ops.LARGEST_EMULATED, folder)

    def supported(self, ops: Sequence[str]) -> list[str]:
        """The tests that the backend supports, with nothing run: to this limit, every tensor is too large."""
        env = self.env | backend_ops.size_limit(0, self.folder)
        command = [self.path, *backend_ops.arguments("CUDA0", ",".join(ops))]
        lines = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True).stdout
        rows = backend_ops.read_rows(lines.splitlines())
        return [*dict.fromkeys(test for test, outcome in rows if outcome is RunOutcome.NOT_RUN)]

    def run(self, tests: Sequence[str]) -> Iterator[Tried]:
        """The program takes them in its own order, which is theirs. After a death, it starts again."""
        waiting = list(tests)
        while waiting:
            with NamedTemporaryFile("r") as report, NamedTemporaryFile("r") as log:
                command = ["stdbuf", "-oL", self.path, *backend_ops.arguments("CUDA0", ",".join(waiting))]
                env = self.env | {REPORT_VARIABLE: report.name}
                start, seen = time.perf_counter(), 0
                with subprocess.Popen(
                    command, cwd=self.folder, env=env, stdout=-1, stderr=log, text=True
                ) as process:
                    for test, outcome in backend_ops.read_rows(line.rstrip() for line in process.stdout):
                        faults = read_report(Path(report.name)).faults
                        new = [f"{fault}: {fault.message}" for fault in faults_of(faults[seen:], CASE)]
                        words = {RunOutcome.PASS: "passed", RunOutcome.WRONG: "failed"}
                        yield Tried(
                            test, words.get(outcome, "too large"), time.perf_counter() - start, faults=new
                        )
                        start, seen = time.perf_counter(), len(faults)
                        waiting = [other for other in waiting if other != test]
                if waiting:
                    lacking = read_report(Path(report.name)).lacking
                    outcome = "not run" if lacking or process.returncode == 0 else "failed"
                    yield Tried(
                        waiting.pop(0), outcome, time.perf_counter() - start, last_lines(log.read(), 3)
                    )


def sample(tests: Sequence[str], size: int, seed: int) -> set[str]:
    """First a test for each value of each parameter, then one for each of those with each type, then any."""
    shuffled = random.Random(seed).sample(tests, len(tests))
    seen: set[object] = set()

    def rank(test: str) -> int:
        values = re.findall(r"\w+=(?:\[[^\]]*\]|[^,)]*)", test)
        types = [value for value in values if value.startswith("type")]
        levels = [types, values, [(kind, value) for kind in types[:1] for value in values]]
        first_new = next((number for number, level in enumerate(levels) if not seen.issuperset(level)), 3)
        seen.update(*levels)
        return first_new

    return set(sorted(shuffled, key=rank)[:size])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", default=[], help="only this op; may be repeated")
    parser.add_argument("--architecture", choices=DEVICES, default=DEFAULT)
    parser.add_argument("--sample", type=int, default=400, help="the most tests of one op (default: 400)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", default="1/1", metavar="I/N")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/conformance")
    options = parser.parse_args()
    shard, shards = map(int, options.shard.split("/"))
    folder = options.folder.resolve() / options.architecture
    folder.mkdir(parents=True, exist_ok=True)

    program = Program(options.architecture, folder)
    by_op = defaultdict(list)
    for test in program.supported(options.op):
        by_op[op_of(test)].append(test)
    known = {
        fields["test"]: Tried(**fields)
        for file in folder.glob("*.jsonl")
        for fields in map(json.loads, file.read_text().splitlines())
    }
    batches = []
    for tests in by_op.values():
        chosen = sample(tests, options.sample, options.seed)
        due = [
            test
            for test in [test for test in tests if test in chosen][shard - 1 :: shards]
            if test not in known
        ]
        batches += [due[start : start + BATCH] for start in range(0, len(due), BATCH)]

    def run(batch: list[str]) -> None:
        for tried in program.run(batch):
            known[tried.test] = tried
            with (folder / f"{shard}-of-{shards}.jsonl").open("a") as file:
                file.write(json.dumps(asdict(tried)) + "\n")

    with ThreadPoolExecutor(cores()) as pool:
        for number, _ in enumerate(pool.map(run, batches), 1):
            print(f"{number} of {len(batches)} batches", file=sys.stderr)
    sys.exit(0 if summarize(by_op, known) else 1)


def summarize(by_op: dict[str, list[str]], known: dict[str, Tried]) -> bool:
    results = [known[test] for tests in by_op.values() for test in tests if test in known]
    tallies = {
        op: Counter(known[test].outcome if test in known else "not sampled" for test in by_op[op])
        for op in sorted(by_op)
    }
    total = tallies["all"] = sum(tallies.values(), Counter())
    print(
        tabulate(
            [(op, *map(tally.__getitem__, COLUMNS)) for op, tally in tallies.items()],
            ("op", *COLUMNS),
            "github",
        )
    )
    for tried in results:
        if tried.outcome in ("failed", "not run"):
            print(f"\n{tried.outcome}: {tried.test}\n{tried.detail}".rstrip())
    faults = {fault.partition(": ")[0]: (fault, tried.test) for tried in results for fault in tried.faults}
    for fault, test in faults.values():
        print(f"\n{fault}\n  in or just after {test}")
    tried_count = total["passed"] + total["failed"] + total["not run"]
    minutes = sum(tried.seconds for tried in results) / 60
    print(f"\n{total['passed']} of {tried_count} tests pass, emulated, in {minutes:.0f} minutes of processes")
    return total["passed"] >= 0.99 * tried_count > 0


if __name__ == "__main__":
    main()
