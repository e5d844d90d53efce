"""Upstream's test-backend-ops, on stock llama.cpp at our pin, on the emulator.

Results are kept in build/conformance, so a run goes on where the last one stopped, unless the emulator or the
pin has changed. To spread the work, give each machine a --shard, and copy their files into one such folder.
It exits 1 unless 99% of those tried pass.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import resource
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Lock

from tabulate import tabulate

from patchkit.core.errors import BadInput, CannotRun, PatchkitError
from patchkit.difftest.building.context import BuildContext, silent
from patchkit.difftest.building.symbols import function_name
from patchkit.difftest.driver import backend_ops
from patchkit.difftest.driver.backend_ops import OPS_PROGRAM
from patchkit.difftest.processes import STOPPED_FROM_OUTSIDE, ProcessExit, last_lines
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.running.side import Side
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.target import BuildRequest
from patchkit.difftest.targets.cuda.emulated import emulated_cuda, faults_of
from patchkit.difftest.targets.sliced import check_stubs
from patchkit.difftest.tools import cores, digest
from patchkit.difftest.trees import Sources, Variant
from patchkit.emulator.compiling import NATIVE
from patchkit.emulator.devices import DEFAULT, DEVICES
from patchkit.emulator.report import ALLOW_VARIABLE, REPORT_VARIABLE, Event, read_report
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch
from patchkit.tree.folder import Folder

ROOT = Path(__file__).resolve().parents[1]
REGISTRY = ROOT / "patches/llama.cpp"
TRIED = "passed", "failed", "not run"
COLUMNS = *TRIED, "too large", "not sampled"
BATCH = 150  # their names must fit in one argument
CASE = backend_ops.ops_case("")


@dataclass
class Tried:
    test: str
    outcome: str  # one of TRIED
    detail: str = ""
    # A process reports each of these once, so they stand with the first test of a batch that has them.
    faults: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)


def op_of(test: str) -> str:
    return test.partition("(")[0]


class SliceGrew(Exception):
    """A test called a function that the slice lacked."""


def slice_for(architecture: str, ops: Sequence[str]) -> Side:
    """With no ops, the whole backend."""
    upstream = fetch(load_registry(REGISTRY).source, silent)[1]
    request = BuildRequest([*map(backend_ops.ops_case, ops or [""])], full=not ops)
    stock = Variant("stock", Sources(Folder(upstream)), {})
    return Side(emulated_cuda(architecture), stock, request, BuildContext(), Runner(ROOT)).build()


class News:
    """The faults, the unchecked lines and the kernels that a report has gained since the last call."""

    def __init__(self, report: Path) -> None:
        self._report, self._faults, self._kernels = report, set[Event](), 0

    def __call__(self) -> tuple[list[str], list[str]]:
        report = read_report(self._report)
        events = [it for it in (*report.faults, *report.accepted) if it not in self._faults]
        faults, kernels = faults_of(events, CASE), report.kernels[self._kernels :]
        self._faults, self._kernels = self._faults.union(events), len(report.kernels)
        return [f"{fault}: {fault.message}" for fault in faults], kernels


class Program:
    def __init__(self, side: Side, folder: Path) -> None:
        self.side, self.path, self.folder = side, side.builds[OPS_PROGRAM].folder / OPS_PROGRAM, folder
        self.env = {**os.environ, **side.target.device.environment(CASE)}
        # Batches run side by side, so the reference's threads would only spin.
        self.env |= {"GGML_NO_BACKTRACE": "1", "OMP_THREAD_LIMIT": "1"}

    def supported(self, ops: Sequence[str]) -> dict[str, int]:
        """Each test that the backend supports, and its largest tensor. With a limit of 0, none runs."""
        env = self.env | backend_ops.size_limit(0, self.folder)
        command = [self.path, *backend_ops.arguments("CUDA0", ",".join(ops))]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode:
            self._grow_slice(ops[0] if ops else "", ProcessExit(done.returncode, done.stderr))
            raise CannotRun("could not list the tests", detail=last_lines(done.stderr))
        rows = backend_ops.read_rows(done.stdout.splitlines())
        return {row.test: row.largest for row in rows if row.outcome is not RunOutcome.UNSUPPORTED}

    def _grow_slice(self, op: str, ended: ProcessExit) -> None:
        """Raises SliceGrew if the run ended at a stub."""
        case = backend_ops.ops_case(op)
        job = self.side.runner.job(self.side.target, *self.side.task(case))
        if (stopped := check_stubs(job, CaseRun(RunOutcome.CRASH), ended)).needs:
            replace(self.side, builds={}).grow([(case, stopped)])
            raise SliceGrew

    def kernels(self) -> set[str]:
        library = self.path.with_name("libggml-cuda.so").read_bytes()
        return {symbol.decode() for symbol in re.findall(rb"\.entry ([\w$]+)\(", library)}

    def run(self, tests: Sequence[str]) -> Iterator[Tried]:
        """They are in the program's own order. After a death, it starts again."""
        waiting = list(tests)
        while waiting:
            with NamedTemporaryFile() as report, NamedTemporaryFile() as log:
                command = ["stdbuf", "-oL", self.path, *backend_ops.arguments("CUDA0", ",".join(waiting))]
                env = self.env | {REPORT_VARIABLE: report.name, ALLOW_VARIABLE: "1"}  # which lists them all
                news = News(Path(report.name))
                with subprocess.Popen(
                    command, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=log, text=True
                ) as process:
                    for test, outcome, said in backend_ops.read_rows(map(str.rstrip, process.stdout)):
                        yield Tried(test, "passed" if outcome is RunOutcome.PASS else "failed", said, *news())
                        waiting = [other for other in waiting if other != test]
                ended = ProcessExit(process.returncode, Path(log.name).read_text(errors="replace"))
                if ended.status in STOPPED_FROM_OUTSIDE:
                    raise CannotRun(f"{OPS_PROGRAM} was stopped: {ended.cause}")
                if waiting:
                    self._grow_slice(op_of(waiting[0]), ended)
                    is_lacking = read_report(Path(report.name)).lacking or not ended.status
                    detail = f"{ended.cause}\n{last_lines(ended.log, 3)}"
                    yield Tried(waiting.pop(0), "not run" if is_lacking else "failed", detail, *news())


def small_enough(sizes: Mapping[str, int], largest: int) -> list[str]:
    """Of one op's tests. If none is, the smallest stands for the op."""
    return [test for test, size in sizes.items() if size <= largest] or [min(sizes, key=sizes.__getitem__)]


def sample(tests: Sequence[str], size: int, seed: int) -> list[str]:
    """First a test for each mix of types, then for each value of each parameter, then for each such value
    with each type, and then any. They keep their order."""
    seen: set[object] = set()

    def rank(test: str) -> int:
        values = re.findall(r"\w+=(?:\[[^\]]*\]|[^,)]*)", test)
        types = tuple(value for value in values if "type" in value.partition("=")[0])
        levels = [[types], values, [(types[:1], value) for value in values]]
        first_new = next((number for number, level in enumerate(levels) if not seen.issuperset(level)), 3)
        seen.update(*levels)
        return first_new

    chosen = set(sorted(random.Random(seed).sample(tests, len(tests)), key=rank)[:size])
    return [test for test in tests if test in chosen]


class Results:
    """Those of every shard, as far as this emulator and this pin gave them."""

    def __init__(self, folder: Path, shard: str) -> None:
        sources = sorted([*NATIVE.iterdir(), *NATIVE.parent.glob("*.py"), REGISTRY / "upstream.toml"])
        version = digest(b"".join(path.read_bytes() for path in sources))[:12]
        self._file, self._lock = folder / f"{version}-{shard}.jsonl", Lock()
        self.by_test: dict[str, Tried] = {}
        for file in sorted(folder.glob(f"{version}-*.jsonl")):
            for line in file.read_text().splitlines():
                self._note(Tried(**json.loads(line)))

    def add(self, tried: Tried) -> None:
        with self._lock, self._file.open("a") as file:
            file.write(json.dumps(asdict(tried)) + "\n")
            self._note(tried)

    def _note(self, tried: Tried) -> None:
        """Upstream lists some tests twice, and a pass must not hide a failure."""
        first = self.by_test.setdefault(tried.test, tried)
        if first is not tried:
            first.faults += tried.faults
            first.kernels += tried.kernels
            if tried.outcome != "passed":
                first.outcome, first.detail = tried.outcome, tried.detail


def summarize(by_op: Mapping[str, Mapping[str, int]], known: Mapping[str, Tried], largest: int) -> bool:
    def column(test: str, size: int) -> str:
        return known[test].outcome if test in known else "too large" if size > largest else "not sampled"

    tallies = {op: Counter(column(*item) for item in by_op[op].items()) for op in sorted(by_op)}
    total = tallies["all"] = sum(tallies.values(), Counter())
    rows = [(op, *map(tally.__getitem__, COLUMNS)) for op, tally in tallies.items()]
    print(tabulate(rows, ("op", *COLUMNS), "github"))
    results = [known[test] for tests in by_op.values() for test in tests if test in known]
    for tried in results:
        if tried.outcome != "passed":
            print(f"\n{tried.outcome}: {tried.test}\n{tried.detail}".rstrip())
    faults = {fault.partition(": ")[0]: (fault, it.test) for it in reversed(results) for fault in it.faults}
    for fault, test in sorted(faults.values()):
        print(f"\n{fault}\n  in or just after {test}")
    print(f"\n{total['passed']} of {len(results)} tests pass, emulated.")
    return total["passed"] >= 0.99 * len(results) > 0


def summarize_kernels(compiled: set[str], launched: set[str]) -> None:
    """A template counts once, however many instances it has."""
    every, ran = (
        {*map(function_name, subprocess.check_output("c++filt", input="\n".join(it), text=True).splitlines())}
        for it in (compiled, compiled & launched)
    )
    print(f"They launch {len(ran)} of {len(every)} kernels, in {len(compiled & launched)} instances.")
    print(f"Not launched: {', '.join(sorted(every - ran)) or 'none'}.")


def conform(options: argparse.Namespace, folder: Path) -> bool:
    program = Program(slice_for(options.architecture, options.op), folder)
    start = cpu_seconds()
    by_op: dict[str, dict[str, int]] = defaultdict(dict)
    supported = program.supported(options.op)
    for test, size in supported.items():
        by_op[op_of(test)][test] = size
    if unknown := [op for op in options.op if op not in by_op]:
        raise BadInput(f"the backend supports no test of {', '.join(unknown)}")
    shard, shards = options.shard
    results = Results(folder, f"{shard}-of-{shards}")
    chosen = {
        test
        for sizes in by_op.values()
        for test in sample(small_enough(sizes, options.largest), options.sample, options.seed)
    }
    share = [test for test in supported if test in chosen][shard - 1 :: shards]
    due = [test for test in share if test not in results.by_test]

    def run_batch(start: int) -> None:
        for tried in program.run(due[start : start + BATCH]):
            results.add(tried)

    with ThreadPoolExecutor(cores()) as pool:
        for number, _ in enumerate(pool.map(run_batch, range(0, len(due), BATCH)), 1):
            print(f"{min(number * BATCH, len(due))} of {len(due)} tests", file=sys.stderr)
    is_fine = summarize(by_op, results.by_test, options.largest)
    if not options.op:
        summarize_kernels(program.kernels(), {name for it in results.by_test.values() for name in it.kernels})
    print(f"This run took {start:.0f} CPU seconds to build, and {cpu_seconds() - start:.0f} to test.")
    return is_fine


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def shard(text: str) -> tuple[int, int]:
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return number, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--op", action="append", default=[], help="only this op, on a slice; may be repeated")
    add("--architecture", choices=DEVICES, default=DEFAULT)
    add("--sample", type=int, default=400, help="the most tests of one op (default: %(default)s)")
    add(
        "--largest", type=int, default=backend_ops.LARGEST_EMULATED, help="bytes of a tensor (default: 4 MiB)"
    )
    add("--seed", type=int, default=0)
    add("--shard", type=shard, default="1/1", metavar="I/N")
    add("--folder", type=Path, default=ROOT / "build/conformance")
    options = parser.parse_args()
    folder = options.folder.resolve() / options.architecture
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            sys.exit(0 if conform(options, folder) else 1)
        except SliceGrew:
            print("the slice lacked a function, and gets it now", file=sys.stderr)
        except PatchkitError as error:
            for problem in error.problems:
                print(
                    *filter(None, (problem.message, problem.detail, problem.hint)), sep="\n", file=sys.stderr
                )
            sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
