"""Generating, shrinking and grouping, with a backend that fails where the test says."""

import ast
import math
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from patchkit.core.files import File
from patchkit.difftest.failures import Kind, symptom_of
from patchkit.difftest.runs import CaseRun, CaseVerdict, Cause, Fault, Hit, RunOutcome, SourceLine, verdict
from patchkit.difftest.search.graph_queue import GraphQueue
from patchkit.difftest.search.search import Budget, Search
from patchkit.difftest.search.touched_ops import touched_ops, users_of_change
from patchkit.difftest.search.trials import Trial
from patchkit.difftest.targets.processors.table import PROCESSORS
from patchkit.difftest.targets.processors.target import emulated_processor
from patchkit.graphs.builder import Headers, generate
from patchkit.graphs.choices import Chooser, RandomChooser
from patchkit.graphs.definitions import load_definitions
from patchkit.graphs.shrinking import Shrinker
from patchkit.verify.sweep.findings import finding_of, ranked
from patchkit.verify.sweep.sweeping import _sized_for


class EveryFunction(defaultdict):
    def __contains__(self, name):
        return True


TYPES = {"f32": (1, 4), "f16": (1, 2), "bf16": (1, 2), "i32": (1, 4), "i64": (1, 8), "q8_0": (32, 34)}
HEADERS = Headers(EveryFunction(list), TYPES)
GENERATORS = load_definitions(None).generators
LINE = Hit(SourceLine("roll.c", 7))

PASS, REFUSED = CaseRun(RunOutcome.PASS), CaseRun(RunOutcome.UNSUPPORTED)
WRONG = CaseRun(RunOutcome.WRONG, "1 of 2 values are wrong", ops=("ROLL",))
ABORT = CaseRun(RunOutcome.CRASH, "Aborted\n../tree/roll.c:7: GGML_ASSERT(f32) failed", ops=("ROLL",))
SEGFAULT = CaseRun(RunOutcome.CRASH, "Segmentation fault", ops=("ROLL",))
INVALID = CaseRun(RunOutcome.CRASH, "Aborted\n../tree/ggml.c:9: GGML_ASSERT(contiguous) failed")


def graphs(op, seed, count):
    chooser = RandomChooser(seed)
    for _ in range(count):
        chooser.start()
        if graph := generate(GENERATORS[op], HEADERS, chooser):
            yield graph


def test_the_survey_has_products_that_are_repacked_and_others_even_under_qemu():
    headers = Headers(EveryFunction(list), {**TYPES, "q4_k": (256, 144)}, is_cpu=True)
    generator = _sized_for(emulated_processor(PROCESSORS["armv8"]), GENERATORS["MUL_MAT"])
    survey = [it for it in GraphQueue(generator, headers, "0").survey() if '"q4_k"' in it.source]
    assert {(it.choices["m"].value, it.choices["n"].value) for it in survey} >= {(16, 1), (16, 16), (2, 16)}


def test_each_generator_is_seeded_and_its_choices_give_the_graph_again():
    for op, generator in GENERATORS.items():
        made = [*graphs(op, "a", 12)]
        assert made and made == [*graphs(op, "a", 12)] != [*graphs(op, "b", 12)], op
        assert generate(generator, HEADERS, Chooser({})), f"the plainest graph of {op} is discarded"
        for graph in made:
            ast.parse(graph.source)
            assert generate(generator, HEADERS, Chooser(graph.values)) == graph


def test_each_size_of_a_graph_that_runs_the_change_is_soon_past_a_grids_limit():
    generator = GENERATORS["GET_ROWS_BACK"]
    queue = GraphQueue(generator, HEADERS, "a")
    queue.keep(generate(generator, HEADERS, Chooser({"type": "f16"})), [LINE], are_changed=True)
    plain = [it.sizes for it in (queue.take() for _ in range(150)) if it.unusual == {"type": "f16"}]
    assert all({name: 65536} in plain for name in ("ne0", "taken", "rows"))


def test_the_graphs_near_a_line_keep_its_sizes_and_come_once():
    generator = GENERATORS["FLASH_ATTN_EXT"]
    queue = GraphQueue(generator, HEADERS, "a")
    queue.keep(generate(generator, HEADERS, Chooser({"queries": 64, "softcap": 2.0})), [LINE], False)
    instance = LINE._replace(function="other")
    near = [next(queue.near(instance)), *queue.near(instance)]
    assert sorted(it.values["queries"] for it in near)[1:] == [64] * (len(near) - 1)
    assert len({it.source for it in near}) == len(near)
    assert {} in [it.unusual for it in near[:30]] and not [*queue.near(instance)]


def test_a_way_that_no_graph_went_is_sought_in_the_largest_sizes_and_then_in_each_type():
    queue = GraphQueue(GENERATORS["CONT"], HEADERS, "a")
    given = {"a.transposed": (1, 0, 2, 3), "ne0": 33, "ne1": 7}
    queue.keep(generate(GENERATORS["CONT"], HEADERS, Chooser(given)), [LINE], False)
    large = [it for it in queue.near(LINE._replace(branch="1")) if queue.is_large(it)]
    sizes = [it.sizes for it in large]
    assert {"ne0": 2097153, "ne1": 2} in sizes and {"ne0": 2, "ne1": 2, "ne2": 524289} in sizes
    queue.keep(large[0], [LINE._replace(branch="1")], False)
    varied = [*queue.near(LINE._replace(branch="2"))]
    assert [it.values["type"] for it in varied] == ["f16", "bf16", "i32"]
    assert all(it.sizes == sizes[0] for it in varied)


def test_every_option_is_tried_soon():
    made = [*graphs("NORM", "a", 600)]
    tried = {item for graph in made for item in graph.values.items()}
    assert {(name, size) for name in ("ne0", "ne1", "ne2", "ne3") for size in (33, 1025, 65536)} <= tried
    assert {("type", "bf16"), ("in_place", True), ("a.offset", True), ("a.permuted", (0, 2, 1, 3))} <= tried
    assert max(math.prod(graph.sizes.values()) for graph in made) <= GENERATORS["NORM"].volume


def test_no_number_is_the_same_in_every_graph_unless_ggml_needs_that():
    seen = defaultdict(set)
    made = [it for op in GENERATORS for it in Search(GENERATORS[op], HEADERS, "a").queue.survey()]
    made += [
        it for op in GENERATORS for it in graphs(op, "a", 300 if op in ("ROPE", "ROPE_BACK", "PAD") else 40)
    ]
    for call in (call for graph in made for call in graph.nodes):
        for index, argument in enumerate(call.arguments):
            if type(argument) in (int, float):
                seen[call.function.removesuffix("_inplace"), index].add(argument)
    constant = {
        key for key, values in seen.items() if len(values) == 1 and not key[0].startswith(("view", "reshape"))
    }
    assert constant == {("conv_transpose_1d", 3), ("conv_transpose_1d", 4), ("soft_max_ext_back", 3)}


class Backend:
    def __init__(self, patched, stock=None):
        self.rules, self.deaths = (stock or patched, patched), 0

    def stock(self, graph):
        return self.rules[0](defaultdict(bool, graph.values))

    def patched(self, graph):
        run = self.rules[1](defaultdict(bool, graph.values))
        self.deaths += run.outcome is RunOutcome.CRASH
        return run

    def count(self, graphs):
        return set()

    def restart(self, counted=True):
        pass

    def is_admitted(self):
        return True

    def clock(self):
        return 0


def searched(backend, seed="a", steps=500, changed=None, op="ROLL"):
    searching = Search(GENERATORS[op], HEADERS, seed, changed)
    searching.run(backend, Budget(graphs=steps))
    return searching


def search(*arguments, **options):
    faults = searched(*arguments, **options).faults
    return ranked(finding_of("ROLL", "cpu", False, it) for it in faults if it.trial.is_finding)


def three_faults(it):
    if it["type"] != "f32":
        return ABORT
    if it["ne2"] > 65535:
        return SEGFAULT
    return WRONG if (it["a.permuted"] or it["a.padded"]) and it["ne1"] > 1 else PASS


@pytest.mark.parametrize("seed", "abc")
def test_faults_are_shrunk_grouped_and_ranked(seed):
    found = search(Backend(three_faults), seed)
    assert [(it.group, it.case, it.trial.graph.sizes) for it in found] == [
        (1, "roll_permuted", {"ne1": 2}),
        (1, "roll_padded", {"ne1": 2}),
        (2, "roll_ne2_65536", {"ne2": 65536}),
        (3, "roll_f16", {}),
    ]
    assert found[0].summary == "wrong values where a is permuted"
    assert found[3].summary.startswith("an abort at roll.c:7 (GGML_ASSERT(f32) failed) where the type is f16")


@pytest.mark.parametrize(
    ("run", "family", "groups"),
    [
        (WRONG, "", 2),
        (WRONG, "UNARY", 1),
        (CaseRun(RunOutcome.CRASH, "the graph failed\nbad optional access", ops=("ROLL",)), "", 1),
    ],
)
def test_two_ops_share_a_group_only_if_they_share_code_or_a_message(run, family, groups):
    (found,) = search(Backend(lambda it: run if it["a.padded"] else PASS), steps=100)
    both = ranked(replace(found, op=op, family=family) for op in ("ABS", "NEG"))
    assert len({it.group for it in both}) == groups


def test_a_known_abort_seldom_costs_another_process():
    backend = Backend(lambda it: PASS if it["type"] == "f32" else ABORT)
    search(backend, steps=1000)
    assert backend.deaths < sum("type=" in graph.source for graph in graphs("ROLL", "a", 1000)) / 5


def test_a_common_fault_hides_no_other():
    found = search(Backend(lambda it: WRONG if it["ne0"] > 2 or it["a.offset"] else PASS))
    assert {it.case for it in found} == {"roll_ne0_3", "roll_offset"}


def test_a_graph_that_ggml_cannot_make_is_no_finding():
    assert not search(Backend(lambda it: INVALID if it["a.padded"] else PASS))


def test_a_fault_of_stock_hides_no_regression():
    found = search(Backend(lambda it: WRONG if it["ne3"] == 33 else PASS, stock=lambda it: PASS))
    assert [(it.verdict, it.case) for it in found] == [(CaseVerdict.REGRESSED, "roll_ne3_33")]
    both = Backend(
        lambda it: WRONG if it["a.offset"] else PASS, lambda it: SEGFAULT if it["ne0"] > 1 else PASS
    )
    assert {it.verdict.value for it in search(both)} == {"regressed", "failing", "fixed"}


@pytest.mark.parametrize(
    ("refuses", "is_excused"),
    [
        (lambda it: it["type"] == "f16" or it["a.permuted"] or it["a.padded"], True),
        (lambda it: it["type"] != "f32", False),
        (lambda it: it["type"] == "f16" or it["ne3"] == 33, False),
        (lambda it: True, False),
    ],
)
def test_a_fault_excuses_only_the_refusal_of_graphs_like_its_own(refuses, is_excused):
    def stock(it):
        return ABORT if it["type"] == "f16" else WRONG if it["a.permuted"] and it["ne1"] > 1 else PASS

    found = search(Backend(lambda it: REFUSED if refuses(it) else stock(it), stock), steps=200, changed=set())
    refusals = [it for it in found if it.verdict is CaseVerdict.REGRESSED]
    assert refusals and all(any(it.excuses(refusal) for it in found) for refusal in refusals) is is_excused


def test_graphs_that_run_a_changed_line_are_varied():
    """The fault needs three unusual choices, of which the changed line needs one."""
    line = SourceLine("roll.c", 7)

    class Counting(Backend):
        def count(self, graphs):
            return {Hit(line) for it in graphs if it.values["type"] == "i32"}

    def rule(it):
        return WRONG if it["type"] == "i32" and it["shift1"] == 5 and it["a.padded"] else PASS

    def found(changed):
        return sum(bool(search(Counting(rule, lambda it: PASS), seed, 150, changed)) for seed in "abcdefgh")

    assert found({Hit(line)}) > max(5, found(set()))


def test_a_survey_has_every_type_and_is_small():
    queue = Search(GENERATORS["MUL_MAT"], HEADERS, "a").queue
    surveyed = [*queue.survey()]
    assert {it.operands[0].type for it in surveyed} == {"f32", "f16", "bf16", "q8_0"}
    assert {it.values["scratch"] for it in surveyed} == {False, True}
    assert len(surveyed) < 30 and not any(map(queue.is_large, surveyed))


def test_a_fault_that_needs_an_earlier_graph_is_found_with_it():
    class Stale(Backend):
        has_seen_f16 = False

        def patched(self, graph):
            *earlier, last = graph.source.split("g.free()")
            self.has_seen_f16 |= any('"f16"' in it for it in earlier)
            run = WRONG if self.has_seen_f16 and '"i32"' in last else PASS
            self.has_seen_f16 |= '"f16"' in last
            return run

        def restart(self, counted=True):
            self.has_seen_f16 = False

    found = search(Stale(lambda it: PASS), steps=200, changed=set())
    assert found and {(it.verdict.value, it.trial.graph.earlier) for it in found} == {("regressed", 1)}


@pytest.mark.parametrize("seed", range(4))
def test_a_race_counts_only_if_stock_lacks_it(seed):
    rng = random.Random(seed)

    def racy(it):
        return WRONG if it["ne1"] > 1 and rng.random() < 0.5 else PASS

    assert all(it.is_upstreams for it in search(Backend(racy), steps=100, changed=set()))
    found = search(Backend(racy, stock=lambda it: PASS), steps=100, changed=set())
    assert {it.verdict for it in found} == {CaseVerdict.REGRESSED}


def test_what_may_be_a_regression_is_never_dropped():
    once = iter([WRONG])
    assert searched(
        Backend(lambda it: next(once, PASS), lambda it: PASS), steps=5, changed=set()
    ).faults.doubts
    cut_short = CaseRun(RunOutcome.NOT_RUN, "its wrong values may be the driver's")
    for patched, stock, has_doubts in [
        (cut_short, PASS, True),
        (ABORT, cut_short, True),
        (cut_short, cut_short, False),
    ]:
        searching = searched(
            Backend(lambda _, it=patched: it, lambda _, it=stock: it), steps=5, changed=set()
        )
        assert bool(searching.faults.doubts) is has_doubts and not searching.checked


RACES = [Fault("race", SourceLine("roll.cu", line)) for line in (1, 2)]
RACY = replace(WRONG, faults=(RACES[0],))


@pytest.mark.parametrize(
    ("stock", "patched", "expected"),
    [
        (RACY, RACY, "failing"),
        (RACY, replace(RACY, faults=tuple(RACES)), "regressed"),
        (RACY, replace(RACY, error_map=object()), "regressed"),
        (ABORT, WRONG, "regressed"),
        (replace(PASS, error=0.9), replace(WRONG, error=1.1), "kept"),
        (replace(WRONG, error=1.1), replace(PASS, error=0.9), "kept"),
        (replace(PASS, error=0.1), replace(WRONG, error=1.1), "regressed"),
        (WRONG, replace(PASS, cause=Cause.NO_REFERENCE), "not run"),
        (replace(PASS, cause=Cause.NO_REFERENCE), WRONG, "regressed"),
    ],
)
def test_the_two_sides_are_held_against_each_other(stock, patched, expected):
    assert Trial(None, stock, patched).verdict.value == expected


@pytest.mark.parametrize(
    ("stock", "patched", "expected"),
    [
        (WRONG, REFUSED, "declined"),
        (ABORT, REFUSED, "declined"),
        (PASS, REFUSED, "regressed"),
        (REFUSED, WRONG, "regressed"),
        (REFUSED, PASS, "fixed"),
        (REFUSED, REFUSED, "not run"),
        (WRONG, ABORT, "failing"),
    ],
)
def test_verdicts(stock, patched, expected):
    assert Trial(None, stock, patched).verdict.value == expected
    assert verdict(stock.outcome, patched.outcome, may_decline=True).value == expected
    assert verdict(stock.outcome, patched.outcome) is not CaseVerdict.DECLINED


def test_a_bad_index_is_one_symptom_whatever_it_hits():
    assert symptom_of(WRONG) == symptom_of(SEGFAULT) != symptom_of(ABORT)
    assert [symptom_of(run).kind for run in (WRONG, SEGFAULT, ABORT, INVALID)] == [
        Kind.WRONG_VALUES,
        Kind.MEMORY_FAULT,
        Kind.ABORT,
        Kind.INVALID,
    ]


FILES = {
    "ops.c": """\
static void helper(void) { one(); }
void do_add(void) { helper(); }
void do_mul(void) { helper(); two(); }
void do_roll(void) { three(); }
void compute(int op) {
    prepare();
    if (op == GGML_OP_MUL) eight();
    switch (op) {
        case GGML_OP_ADD: do_add(); break;
        case GGML_OP_MUL: do_mul(); break;
        case GGML_OP_ROLL:
            if (small) break;
            do_roll(seven);
            break;
        case GGML_OP_SUM:
        case GGML_GLU_OP_SWIGLU: four(); break;
    }
}
""",
    "swiglu.comp": '#include "head.glsl"\n#include "types.glsl"\n',
    "matmul.comp": '#include "types.glsl"\n',
    "head.glsl": "five\n",
    "types.glsl": "six\n",
}
OPS = {"ADD", "MUL", "ROLL", "SUM", "SWIGLU"}


@pytest.mark.parametrize(
    ("word", "ops"),
    [
        ("one", {"ADD", "MUL"}),
        ("two", {"MUL"}),
        ("four", {"SUM", "SWIGLU"}),
        ("seven", {"ROLL"}),
        ("eight", {"MUL"}),
        ("prepare", OPS),
        ("five", {"SWIGLU"}),
        ("six", OPS),
    ],
)
def test_the_ops_that_a_change_reaches(word, ops):
    before, after = (
        {path: File(text.replace(word, new).encode()) for path, text in FILES.items()}
        for new in (word, "other")
    )
    assert touched_ops(before, after, OPS) == ops


def test_the_users_of_a_change_are_followed_through_tables_and_end_at_a_dispatcher():
    files = {
        "a.cu": "static int own() { one(); }\nint shared() { own(); }\n",
        "b.cu": "static const step steps[2] = {\n    shared,\n};\nvoid do_add() { steps[0](); }\n",
        "c.cu": "static int own() { two(); }\nvoid do_mul() { own(); }\n",
        "ops.c": "void compute(" + FILES["ops.c"].partition("void compute(")[2],
        "main.c": "int main() { compute(); }\n",
    }
    before, after = (
        {path: File(it.replace("one", new).encode()) for path, it in files.items()} for new in "xy"
    )
    assert users_of_change(before, after) == ({"own", "shared", "steps", "do_add"}, {"a.cu", "b.cu", "ops.c"})
    assert touched_ops(before, after, OPS) >= {"ADD"}


def test_shrinking_removes_the_nodes_that_a_fault_does_not_need():
    def chain(g):
        scaled = g.mul(g.neg(g.tensor("a", [4], layout=())), g.tensor("b", [4], layout=()))
        g.modify("set_output", scaled)
        return g.sqr(g.roll(scaled, 1, 0, 0, 0))

    graph = generate(replace(GENERATORS["ROLL"], function=chain), HEADERS, Chooser({}))
    shrinker = Shrinker(
        graph, lambda values: graph, lambda it: any(node.function == "roll" for node in it.nodes)
    )
    assert shrinker.shrink().source == "a = g.random((4,))\ny3 = g.roll(a, 1, 0, 0, 0)\ng.expect(y3)"
