"""The tree's own test-backend-ops, run as a case."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from patchkit.core.errors import Place
from patchkit.difftest.cases import Case, case, parameter_sets
from patchkit.difftest.processes import last_lines
from patchkit.difftest.runs import Cause, RunOutcome
from patchkit.difftest.tools import compiler, run

if TYPE_CHECKING:
    from patchkit.difftest.driver.program import ProgramSession


OPS_PROGRAM = "test-backend-ops"
OPS_SOURCE = f"tests/{OPS_PROGRAM}.cpp"
STOCK_CPU = "libggml-cpu.so"  # among a build's files, where it is to be the reference. Empty if it cannot be
LARGEST_EMULATED = 4 << 20  # bytes of a tensor


class Row(NamedTuple):
    test: str
    outcome: RunOutcome  # `not run` if it was too large
    said: str  # what the test printed, such as how large its error is

    @property
    def largest(self) -> int:
        """The bytes of its largest tensor, if that is over the limit."""
        return max(map(int, re.findall(r"<large (\d+)>", self.said)), default=0)


@case(program=OPS_PROGRAM, files=[OPS_SOURCE], timeout=1800)
def backend_ops(g: ProgramSession) -> None:
    op, device, env = g.job.case.op, g.job.ggml_device, _stock_reference(g)
    limit = size_limit(LARGEST_EMULATED, Path()) if g.is_emulated else {}
    preloaded = {"LD_PRELOAD": " ".join(it["LD_PRELOAD"] for it in (env, limit) if it)} if env else {}
    lines = g.execute(*arguments(device, op), may_exit=1, env=env | limit | preloaded).splitlines()
    if env and "the reference is stock" not in g.log:
        g.skip(f"{OPS_PROGRAM} did not take stock for its reference\n{last_lines(g.log)}")
    parts: dict[str, RunOutcome] = {}
    for test, outcome, _ in read_rows(lines):
        if parts.get(test) is not RunOutcome.WRONG:  # some tests are listed twice
            parts[test] = outcome
    if not parts:  # it exits 0 when it has run nothing
        g.record(cause=Cause.NO_TEST)
        g.unsupported(f"{OPS_PROGRAM} has no test of {op} on {device}")
    tally = Counter(parts.values())
    g.check(tally[RunOutcome.WRONG] or not g.exit_status, "it failed, with no row for the test that did")
    if _stock_cpu(g).exists() and not env:  # a failure still tells, but a pass does not
        if not tally[RunOutcome.WRONG]:
            g.skip("ggml's headers differ from upstream's, so its only reference is the patched CPU code")
        parts = {test: RunOutcome.NOT_RUN if it is RunOutcome.PASS else it for test, it in parts.items()}
    g.record(parts=parts)
    g.check(not tally[RunOutcome.WRONG], f"{tally[RunOutcome.WRONG]} of {len(parts)} tests fail")
    if tally[RunOutcome.NOT_RUN] and not tally[RunOutcome.PASS]:
        g.skip("its tests are too large to emulate")
    if not tally[RunOutcome.PASS]:
        g.unsupported(f"none of its {len(parts)} tests is supported")


def _stock_cpu(g: ProgramSession) -> Path:
    return g.file(OPS_SOURCE).parents[1] / STOCK_CPU


def _stock_reference(g: ProgramSession) -> dict[str, str]:
    stock = _stock_cpu(g)
    if not (stock.exists() and stock.stat().st_size):
        return {}
    return {"LD_PRELOAD": _compiled("stock_reference", Path()), "PATCHKIT_STOCK_CPU": str(stock)}


def size_limit(largest: int, folder: Path) -> dict[str, str]:
    """Variables for a run in this folder, which then passes over each test with a tensor of more bytes."""
    return {"LD_PRELOAD": _compiled("size_limit", folder), "PATCHKIT_LARGEST_TENSOR": str(largest)}


def _compiled(name: str, folder: Path) -> str:
    """A relative path, since LD_PRELOAD cannot hold a space."""
    source = Path(__file__).with_name(f"{name}.cpp")
    run([*compiler(), "-shared", "-fPIC", str(source), "-o", f"{name}.so", "-ldl"], f"compile {name}", folder)
    return f"./{name}.so"


def arguments(device: str, tests: str) -> list[str]:
    """`tests` has ops or whole names of tests, with commas between. Empty, it stands for all."""
    return ["test", "-b", device, "--output", "csv", *(["-o", tests] if tests else [])]


def read_rows(lines: Iterable[str]) -> Iterator[Row]:
    columns: list[str] = []
    for line in lines:
        if not line.endswith('"'):
            continue
        said, quote, rest = line.partition('"')  # what a test prints lands in front of its row
        (cells,) = csv.reader([quote + rest])
        if not columns:
            columns = cells
            continue
        row = dict(zip(columns, cells, strict=False))
        if row["supported"] == "1":
            outcome = RunOutcome.WRONG if row["error_message"] else RunOutcome.PASS
        else:
            is_large = "<large " in said and "<refused>" not in said
            outcome = RunOutcome.NOT_RUN if is_large else RunOutcome.UNSUPPORTED
        yield Row(f"{row['op_name']}({row['op_params']})", outcome, said.strip())


def ops_case(op: str, listed_at: Place | None = None) -> Case:
    _, options = parameter_sets(backend_ops)[0]
    return Case(backend_ops.__name__, {"op": op}, options, Place(__file__), 0, op, listed_at=listed_at)
