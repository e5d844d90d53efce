"""What `make conformance` chooses, counts and remembers."""

import random
import sys
from runpy import run_path
from types import SimpleNamespace

import pytest
from support import ROOT, run

from patchkit.core.errors import CannotRun
from patchkit.difftest.driver.backend_ops import OPS_PROGRAM
from patchkit.difftest.running.runner import Runner
from patchkit.difftest.running.side import Side
from patchkit.difftest.targets.cuda.emulated import emulated_cuda
from patchkit.difftest.trees import Build

SCRIPT = ROOT / "benchmarks/conformance.py"
conformance = SimpleNamespace(**run_path(str(SCRIPT)))
Tried = conformance.Tried

# It prints as test-backend-ops does, and each test does what its name says.
STAND_IN = """\
import json, os, re, sys
def report(**fields):
    with open(os.environ["PATCHKIT_EMULATOR_REPORT"], "a") as file:
        print(json.dumps(fields), file=file)
print('"op_name","op_params","supported","error_message"', flush=True)
for deed in re.findall(r"OP\\((\\w+)\\)", sys.argv[-1]):
    if deed == "races":
        report(event="fault", kind="race", message="two threads", location=[["/k.cu", 7]])
    if deed == "lacks":
        report(event="lacks", message="wgmma")
    if deed in ("dies", "lacks"):
        sys.exit(f"it {deed}")
    if deed == "is_killed":
        os.kill(os.getpid(), 9)
    said, error = ("ERR = 0.5 ", "test failed") if deed == "errs" else ("", "")
    print(f'{said}"OP","{deed}","1","{error}"', flush=True)
"""


@pytest.fixture
def program(tmp_path, toolkit):
    path = tmp_path / OPS_PROGRAM
    path.write_text(f"#!{sys.executable} -S\n{STAND_IN}")
    path.chmod(0o755)
    side = Side(emulated_cuda(), None, None, None, Runner(tmp_path), builds={OPS_PROGRAM: Build(tmp_path)})
    return conformance.Program(side, tmp_path)


@pytest.mark.slow
def test_a_death_counts_against_one_test_and_the_rest_still_run(program):
    found = [*program.run([f"OP({deed})" for deed in ("fine", "dies", "errs", "lacks", "races")])]
    assert [it.outcome for it in found] == ["passed", "failed", "failed", "not run", "passed"]
    assert [it.detail for it in found[1:3]] == ["exit status 1\nit dies", "ERR = 0.5"]
    assert [it.faults for it in found[3:]] == [[], ["race at /k.cu:7: two threads"]]


@pytest.mark.slow
def test_a_kill_from_outside_is_no_outcome(program):
    with pytest.raises(CannotRun, match="was stopped"):
        next(program.run(["OP(is_killed)"]))


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_has_each_mix_of_types_and_then_each_value(seed):
    rng = random.Random(seed)
    rows = [
        (rng.randrange(4), rng.randrange(2), int(rng.expovariate(1)), rng.randrange(3)) for _ in range(300)
    ]
    tests = {"OP(type_a=q{},type_b=f{},n={},ne=[1,{}])".format(*row): row for row in rows}
    samples = [conformance.sample([*tests], size, seed) for size in (8, 20, 999)]
    assert {tests[test][:2] for test in samples[0]} == {row[:2] for row in rows}
    for column in (2, 3):
        assert {tests[test][column] for test in samples[1]} == {row[column] for row in rows}
    assert set(samples[0]) < set(samples[1])  # so a larger sample goes on from a smaller one
    assert samples[2] == [*tests]


def test_an_op_whose_tests_are_all_too_large_is_still_tried():
    sizes = {"OP(a)": 30, "OP(b)": 10, "OP(c)": 20}
    assert conformance.small_enough(sizes, 20) == ["OP(b)", "OP(c)"]
    assert conformance.small_enough(sizes, 5) == ["OP(b)"]


def test_shards_add_up_and_no_pass_hides_a_failure_or_outlives_its_emulator(tmp_path):
    first, second = (conformance.Results(tmp_path, name) for name in ("1-of-2", "2-of-2"))
    first.add(Tried("OP(a)", "failed"))
    first.add(Tried("OP(a)", "passed", faults=["race"]))
    second.add(Tried("OP(b)", "passed"))
    (tmp_path / "0123456789ab-1-of-1.jsonl").write_text('{"test": "OP(c)", "outcome": "passed"}\n')
    expected = [Tried("OP(a)", "failed", faults=["race"]), Tried("OP(b)", "passed")]
    assert [*conformance.Results(tmp_path, "1-of-1").by_test.values()] == expected


@pytest.mark.parametrize(
    ("counts", "is_fine"), [((99, 1, 0), True), ((98, 1, 0), False), ((98, 0, 1), False), ((0, 0, 0), False)]
)
def test_99_percent_of_those_tried_must_pass(counts, is_fine, capsys):
    outcomes = [word for word, count in zip(conformance.TRIED, counts, strict=True) for _ in range(count)]
    known = {f"OP({number})": Tried(f"OP({number})", word) for number, word in enumerate(outcomes)}
    sizes = dict.fromkeys(known, 1) | {"OP(large)": 9, "OP(x)": 1, "OP(y)": 1}
    assert conformance.summarize({"OP": sizes}, known, 8) is is_fine
    row = capsys.readouterr().out.splitlines()[2]
    assert row.replace("|", "").split() == ["OP", *map(str, counts), "1", "2"]


@pytest.mark.thorough
@pytest.mark.parametrize("shard", ["0/2", "3/2", "1"])
def test_a_shard_that_does_not_exist(shard):
    assert "invalid shard" in run(SCRIPT, "--shard", shard, program=(sys.executable,), status=2).err


@pytest.mark.slow
@pytest.mark.long
def test_a_small_sample_passes_and_a_second_shard_goes_on_from_the_first(tmp_path, toolkit):
    ops = "LIGHTNING_INDEXER", "SCALE", "SOLVE_TRI"  # on tensor cores, plain, and through cuBLAS
    command = SCRIPT, *(f"--op={op}" for op in ops), "--sample=2", "--folder", tmp_path
    for shard, passes in ("1/2", "3 of 3"), ("2/2", "6 of 6"):
        ran = run(*command, "--shard", shard, program=(sys.executable,))
        assert f"\n{passes} tests pass, emulated" in ran.out
        assert "3 of 3 tests\n" in ran.err
