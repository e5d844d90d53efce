import itertools
from dataclasses import replace

import pytest

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File
from patchkit.core.model import Patch, Status
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.building.source_lines import only_comments_differ
from patchkit.difftest.cases import Case, CaseOptions
from patchkit.difftest.driver.backend_ops import ops_case
from patchkit.difftest.engine import Engine
from patchkit.difftest.parts import compare_faults, split_by_outcome
from patchkit.difftest.runs import CaseRun, Cause, Comparison, Fault, RunOutcome, SourceLine, Timing, verdict
from patchkit.difftest.trees import Pair, Sources, Variant
from patchkit.verify.judging.patches import patch_verdict
from patchkit.verify.results import BuildResult, CaseResult, VerifyReport

PATCH = Patch("fix", cases=("c",))


def result(stock, patched, backend="cpu", **options):
    case = Case("c", {}, CaseOptions(**options), Place("c.py"), 0)
    return CaseResult(case, backend, CaseRun(RunOutcome(stock)), CaseRun(RunOutcome(patched)), ("fix",))


def timed(before, after, **options):
    runs = [CaseRun(RunOutcome.PASS, timing=Timing(samples, 1)) for samples in (before, after)]
    return replace(result("pass", "pass", **options), stock=runs[0], patched=runs[1])


def stands(*results, patch=PATCH, touched=("cpu",), partial=False, compiled=("cpu", "openvino")):
    builds = [BuildResult(backend, patch="fix") for backend in compiled]
    return patch_verdict(patch, VerifyReport(list(results), builds=builds), touched, partial).value


def test_every_pair_of_outcomes():
    table = """
        kept    regressed regressed regressed not-run
        fixed   failing   failing   failing   not-run
        fixed   failing   failing   failing   not-run
        fixed   failing   failing   not-run   not-run
        not-run not-run   not-run   not-run   not-run
    """
    outcomes = [*map(RunOutcome, ("pass", "wrong", "crash", "unsupported", "not run"))]
    found = [verdict(*pair).value.replace(" ", "-") for pair in itertools.product(outcomes, repeat=2)]
    assert found == table.split()


def test_a_patch_is_needless_only_if_everything_ran_and_was_kept():
    kept = result("pass", "pass")
    assert stands(kept) == "perhaps no longer needed"
    assert stands(kept, result("not run", "not run", backends=("openvino",))) == "perhaps no longer needed"
    assert stands(kept, result("not run", "not run", device="GPU")) == "partly run"
    assert stands(kept, patch=Patch("fix", ops=("ADD",))) == "kept"
    assert stands(kept, partial=True) == "kept"
    assert stands(kept, touched=("cpu", "openvino")) == "kept"
    assert stands(kept, patch=replace(PATCH, status=Status.MERGED)) == "kept"
    assert stands(kept, compiled=()) == "kept"
    assert stands(kept, touched=("openvino",), compiled=()) == "not run"


def test_one_bad_result_outweighs_a_fix():
    assert stands(result("wrong", "pass"), result("pass", "pass")) == "fixed"
    assert stands(result("wrong", "pass"), result("pass", "unsupported")) == "regressed"
    assert stands(patch=Patch("fix")) == "unverified"


def test_a_speed_patch_is_judged_by_its_timings():
    speed = replace(PATCH, speed=True)
    faster, slower = timed((10, 10, 11), (5, 5, 6)), timed((10, 10, 11), (20, 20, 21))
    assert stands(result("pass", "pass"), patch=speed) == "not timed"
    assert stands(faster, patch=speed) == "faster"
    assert stands(faster, slower, patch=speed) == "slower"
    assert stands(timed((5, 10, 15), (4, 8, 14)), patch=speed) == "no faster"
    assert stands(timed((10, 10, 11), (5, 5, 6), bench=True), slower, patch=speed) == "faster"


def test_a_test_that_loses_support_does_not_hide_among_the_rest():
    before = {"a": RunOutcome.PASS, "b": RunOutcome.PASS, "c": RunOutcome.PASS, "d": RunOutcome.WRONG}
    after = before | {"c": RunOutcome.UNSUPPORTED, "d": RunOutcome.PASS}
    whole = replace(
        result("pass", "pass"),
        stock=CaseRun(RunOutcome.WRONG, parts=before),
        patched=CaseRun(RunOutcome.PASS, parts=after),
    )
    assert [(item.part, item.verdict.value) for item in split_by_outcome(whole)] == [
        ("2 tests", "kept"),
        ("1 test", "regressed"),
        ("1 test", "fixed"),
    ]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("ADD", "fixed"),
        ("CHOP", "fixed"),
        ("CHOP(type=f32)", "fixed"),
        ("ADD1", "not run"),
        ("FUSED", "not run"),
    ],
)
def test_stock_fails_for_want_of_a_test_only_where_it_lacks_the_op(op, expected):
    header = "ggml/include/ggml.h"
    sources = Sources({header: File(b"GGML_OP_ADD1,")})
    added = {header: File(b"GGML_OP_ADD1, GGML_OP_ADD, GGML_UNARY_OP_CHOP,")}
    pair = Pair(Variant("stock", sources, {}), Variant("patched", sources, added))
    no_test = CaseRun(
        RunOutcome.UNSUPPORTED, f"test-backend-ops has no test of {op} on CPU", cause=Cause.NO_TEST
    )

    def verdict_with(patched):
        engine = Engine(BuildContext(), None)
        return engine._of_op(Comparison(ops_case(op), "cpu", no_test, patched), pair)[0].verdict.value

    assert verdict_with(CaseRun(RunOutcome.PASS)) == expected
    assert verdict_with(CaseRun(RunOutcome.WRONG)) == "failing"
    with pytest.raises(BadInput, match="has no test of"):
        verdict_with(no_test)


@pytest.mark.parametrize(
    ("path", "one", "other", "expected"),
    [
        ("a.c", "x;\n", "// why\nx;  /* and\n more */\n", True),
        ("a.cu", "/* a\n b\n*/ x;", "/* a\n b\n c\n*/ x;", True),
        ("a.c", "x;\n", "// x;\n", False),
        ("a.c", 'f("//a");', 'f("//b");', False),
        ("a.cpp", 'R"(" // a)"', 'R"(" // b)"', False),
        ("a.c", "// a\nx;\n", "// a \\\nx;\n", False),
        ("a.c", "x;\n", "#include <a.h>\nx;\n", False),
        ("CMakeLists.txt", "f()\n", "# why\nf()\n", True),
        ("CMakeLists.txt", "f()\n", "#[[\nf()\n#]]\n", False),
        ("a.txt", "a\n", "// b\na\n", False),
    ],
)
def test_comments(path, one, other, expected):
    assert only_comments_differ(path, one.encode(), other.encode()) is expected


@pytest.mark.parametrize(
    ("stock", "patched", "verdicts", "warnings"),
    [
        ([1], [2], [], 1),
        ([1], [1, 2], ["regressed"], 1),
        ([1, 2], [2], ["fixed"], 1),
        ([1], [1], ["fixed", "regressed"], 0),
    ],
)
def test_only_a_fault_that_one_side_has_decides_for_ops(stock, patched, verdicts, warnings):
    trees = {"k.cu": File(b"old\nother\n")}, {"k.cu": File(b"new\nold\nother\n")}
    faults = (tuple(Fault("race", SourceLine("k.cu", line)) for line in lines) for lines in (stock, patched))
    runs = (CaseRun(RunOutcome.WRONG, parts={"ADD()": RunOutcome.PASS}, faults=it) for it in faults)
    whole = CaseResult(ops_case("ADD"), "cuda", *runs)
    results, shared = compare_faults(whole, *trees)
    assert [it.verdict.value for it in (*split_by_outcome(whole), *results)] == ["kept", *verdicts]
    assert [it.message for it in shared] == ["ADD has a fault on stock too: race at k.cu:2"] * warnings
