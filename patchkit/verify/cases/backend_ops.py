"""A patch's `ops`: the tree's own test-backend-ops, run as a case."""

from __future__ import annotations

import csv
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from patchkit.core.errors import Place
from patchkit.verify.backends.ggml import OPS_PROGRAM, OPS_SOURCE
from patchkit.verify.building.tools import compiler, run
from patchkit.verify.cases.declaration import Case, case, parameter_sets
from patchkit.verify.results import RunOutcome
from patchkit.verify.running.processes import last_lines

if TYPE_CHECKING:
    from patchkit.verify.driver.program import ProgramSession


STOCK_CPU = "libggml-cpu.so"  # among a build's files, where it is to be the reference


@case(program=OPS_PROGRAM, files=[OPS_SOURCE], timeout=1800)
def backend_ops(g: ProgramSession) -> None:
    op, device, env = g.job.case.op, g.job.ggml_device, _stock_reference(g)
    lines = g.execute("test", "-b", device, "-o", op, "--output", "csv", may_exit=1, env=env).splitlines()
    if env and "the reference is stock" not in g.log:
        g.skip(f"{OPS_PROGRAM} did not take stock for its reference\n{last_lines(g.log)}")
    # What a failing test prints lands in front of its row.
    rows = csv.DictReader(line[line.index('"') :] for line in lines if line.endswith('"'))
    parts: dict[str, RunOutcome] = {}
    for row in rows:
        test = f"{row['op_name']}({row['op_params']})"
        outcome = RunOutcome.WRONG if row["error_message"] else RunOutcome.PASS
        if parts.get(test) is not RunOutcome.WRONG:  # some tests are listed twice
            parts[test] = outcome if row["supported"] == "1" else RunOutcome.UNSUPPORTED
    if not parts:  # it exits 0 when it has run nothing
        g.record(has_no_test=True)
        g.unsupported(f"{OPS_PROGRAM} has no test of {op} on {device}")
    tally = Counter(parts.values())
    g.check(tally[RunOutcome.WRONG] or not g.exit_status, "it failed, with no row for the test that did")
    g.record(parts=parts)
    g.check(not tally[RunOutcome.WRONG], f"{tally[RunOutcome.WRONG]} of {len(parts)} tests fail")
    if not tally[RunOutcome.PASS]:
        g.unsupported(f"none of its {len(parts)} tests is supported")


def _stock_reference(g: ProgramSession) -> dict[str, str]:
    stock = g.file(OPS_SOURCE).parents[1] / STOCK_CPU
    if not stock.exists():
        return {}
    source = Path(__file__).with_name("stock_reference.cpp")
    run(
        [*compiler(), "-shared", "-fPIC", str(source), "-o", "reference.so", "-ldl"], f"compile {source.name}"
    )
    return {"LD_PRELOAD": "./reference.so", "PATCHKIT_STOCK_CPU": str(stock)}


def ops_case(op: str) -> Case:
    _, options = parameter_sets(backend_ops)[0]
    return Case(backend_ops.__name__, {"op": op}, options, Place(__file__), 0, op)
