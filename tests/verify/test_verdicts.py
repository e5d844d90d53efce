import itertools
from dataclasses import replace

import pytest

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File
from patchkit.core.model import Patch, Status
from patchkit.verify.backend_ops import by_part, is_new_op, settle_missing_tests
from patchkit.verify.building.variants import Sources, Variant
from patchkit.verify.cases import Case, Options
from patchkit.verify.comments import only_comments_differ
from patchkit.verify.results import Attempt, Outcome, Report, Result, Run, Timing, verdict
from patchkit.verify.standing import standing

PATCH = Patch("fix", cases=("c",))


def result(stock, patched, backend="cpu", **options):
    case = Case("c", {}, Options(**options), Place("c.py"), 0)
    return Result(case, backend, Run(Outcome(stock)), Run(Outcome(patched)), ("fix",))


def timed(before, after, **options):
    runs = [Run(Outcome.PASS, timing=Timing(samples, 1)) for samples in (before, after)]
    return replace(result("pass", "pass", **options), stock=runs[0], patched=runs[1])


def stands(*results, patch=PATCH, touched=("cpu",), partial=False, compiled=("cpu", "openvino")):
    builds = [Attempt("fix", backend, False, True) for backend in compiled]
    return standing(patch, Report(list(results), builds=builds), touched, partial).value


def test_every_pair_of_outcomes():
    table = """
        kept    regressed regressed regressed not-run
        fixed   failing   failing   failing   not-run
        fixed   failing   failing   failing   not-run
        fixed   failing   failing   not-run   not-run
        not-run not-run   not-run   not-run   not-run
    """
    outcomes = [*map(Outcome, ("pass", "wrong", "crash", "unsupported", "not run"))]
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
    before = {"a": Outcome.PASS, "b": Outcome.PASS, "c": Outcome.PASS, "d": Outcome.WRONG}
    after = before | {"c": Outcome.UNSUPPORTED, "d": Outcome.PASS}
    whole = replace(
        result("pass", "pass"), stock=Run(Outcome.WRONG, parts=before), patched=Run(Outcome.PASS, parts=after)
    )
    assert [(item.part, item.verdict.value) for item in by_part(whole)] == [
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
    is_new = is_new_op(op, Variant("stock", sources, {}), Variant("patched", sources, added))
    no_test = Run(Outcome.UNSUPPORTED, f"test-backend-ops has no test of {op} on CPU")
    found = replace(result("pass", "pass"), stock=no_test)
    assert settle_missing_tests(found, is_new, Place("fix.toml")).verdict.value == expected
    wrong = replace(found, patched=Run(Outcome.WRONG))
    assert settle_missing_tests(wrong, is_new, Place("fix.toml")).verdict.value == "failing"
    with pytest.raises(BadInput, match="has no test of"):
        settle_missing_tests(replace(found, patched=no_test), is_new, Place("fix.toml"))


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
    assert only_comments_differ(path, {path: File(one.encode())}, {path: File(other.encode())}) is expected
