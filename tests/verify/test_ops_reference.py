"""test-backend-ops where stock cannot be its reference. The real one would need all of ggml built anew."""

import pytest
from support import write_files

from patchkit.difftest.driver.backend_ops import STOCK_CPU, backend_ops, ops_case
from patchkit.difftest.driver.job import Channel, Job
from patchkit.difftest.driver.program import ProgramSession
from patchkit.difftest.driver.session import StopRun
from patchkit.difftest.trees import Build

ROWS = '"op_name","op_params","supported","error_message"\n"ADD","a","1",""\n"ADD","b","1","%s"\n'


@pytest.mark.parametrize(
    ("error", "outcome", "parts"), [("", "not run", []), ("it differs", "wrong", ["not run", "wrong"])]
)
def test_only_a_failure_counts(tmp_path, error, outcome, parts):
    write_files(tmp_path, {"tests/test-backend-ops.cpp": "", STOCK_CPU: ""})
    job, channel = (
        Job(ops_case("ADD"), tmp_path, "cpu", "", "CPU", Build(tmp_path, tree=tmp_path)),
        Channel(tmp_path),
    )
    channel.send(job)
    g = ProgramSession(job, channel)
    g.execute = lambda *arguments, **options: ROWS % error
    with pytest.raises(StopRun) as stopped:
        backend_ops(g)
    assert stopped.value.outcome == outcome and [*g.so_far.parts.values()] == parts
