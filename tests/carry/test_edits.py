"""One hunk, one change upstream: where the hunk lands, or that it does not."""

import re
from dataclasses import replace

import pytest
from carry.bumping import Bump, bump_edit, patch, proposal, snapshot

from patchkit.core.carry.parked import carry_parked
from patchkit.core.model import Edit, Parked, Patch
from patchkit.core.planning.plan import Plan

SCALE = """\
static void scale(float * dst, const float * src, int n) {
    const float factor = read_factor();
    check_bounds(dst, n);
    for (int i = 0; i < n; i++) {
        dst[i] = src[i] * factor;
    }
    flush_output(dst);
}
"""
SUM = """\
static float sum(const float * src, int n) {
    float total = 0;
    for (int i = 0; i < n; i++) {
        total += src[i];
    }
    return total;
}
"""
HEAD = "#include <math.h>\n#include <stdio.h>\n\n"
OLD = HEAD + SCALE + "\n" + SUM
LINE, FIXED = "dst[i] = src[i] * factor;", "dst[i] = fmaf(src[i], factor, 0);"
CHECK = "    check_bounds(dst, n);\n"
COPY = SCALE.replace("scale", "scale_rows")


def test_an_anchor_that_still_fits_is_kept_as_it_is():
    new = "// licence\n" + OLD
    bump = bump_edit(OLD, new, LINE, FIXED)
    assert (bump.outcomes, bump.text()) == (["kept"], new.replace(LINE, FIXED))
    assert bump.results["fix"].carried is bump.results["fix"].patch


def test_changed_context():
    anchor = f"i++) {{\n        {LINE}"
    new = OLD.replace("i++) {", "i++) { // each")
    bump = bump_edit(OLD, new, anchor, anchor.replace(LINE, FIXED))
    assert (bump.outcomes, bump.text()) == (["re-anchored"], new.replace(LINE, FIXED))


@pytest.mark.parametrize("step", ["  ", "\t", "        "])
def test_the_replacement_takes_the_new_indentation(step):
    guarded = f"if (src) {{\n            {LINE}\n#ifdef TRACE\n            trace(i);\n#endif\n        }}"
    bump = bump_edit(OLD, OLD.replace("    ", step), LINE, guarded)
    assert bump.text() == OLD.replace(LINE, guarded).replace("    ", step)


def test_an_insertion_keeps_its_depth_beside_a_function_that_was_indented_anew():
    helper = "static int twice(int n) {\n    return 2 * n;\n}\n\n"
    new, start = OLD + COPY, "static float sum"
    old = new.replace(SCALE, SCALE.replace("    ", "  "))
    assert bump_edit(old, new, start, helper + start).text() == new.replace(start, helper + start)


def test_an_insertion_goes_as_deep_as_its_neighbour():
    body = SCALE.splitlines(keepends=True)
    wrapped = "".join([body[0], "    if (n) {\n", *("    " + line for line in body[1:-1]), "    }\n}\n"])
    bump = bump_edit(SCALE, wrapped, CHECK, CHECK + "    prefetch(src);\n", accept=["fix"])
    assert bump.text() == wrapped.replace(CHECK, CHECK + "        prefetch(src);\n")


def test_upstreams_new_spacing_stays_where_we_changed_nothing():
    new = OLD.replace("dst[i] = src[i] * factor", "dst[i]   = src[i]*factor")
    bump = bump_edit(OLD, new, "src[i] * factor;", "src[i] * factor; // exact")
    assert bump.text() == new.replace("*factor;", "*factor; // exact")


def test_spacing_in_a_string_is_not_mere_spacing():
    old = OLD.replace("flush_output(dst)", 'log_line("a b")')
    assert bump_edit(old, old.replace("a b", "a  b"), '"a b"', "text").outcomes == ["conflict"]


@pytest.mark.parametrize("new", [HEAD + COPY + "\n" + SCALE, HEAD + SCALE + "\n" + COPY])
def test_a_copy_of_the_function_does_not_get_the_hunk(new):
    bump = bump_edit(OLD, new, LINE, FIXED)
    assert (bump.outcomes, bump.text()) == (["re-anchored"], new.replace(SCALE, SCALE.replace(LINE, FIXED)))


def test_a_function_that_moved_within_its_file():
    new = HEAD + SUM + "\n" + SCALE
    loop = "    for (int i = 0; i < n; i++) {\n        dst"
    bump = bump_edit(OLD, new.replace("flush_output", "flush"), loop, loop.replace("i++", "i += 2"))
    assert bump.text() == new.replace(loop, loop.replace("i++", "i += 2")).replace("flush_output", "flush")


def test_a_renamed_function_needs_no_review():
    bump = bump_edit(OLD, OLD.replace("scale(", "multiply("), LINE, FIXED)
    assert (bump.outcomes, bump.notes) == (["kept"], [])


def test_lines_follow_into_a_helper_that_their_function_calls():
    new = OLD.replace(SCALE, COPY + "\nstatic void scale(float * dst, const float * src, int n) {\n%s}\n")
    calling = new % "    scale_rows(dst, src, n);\n"
    reason = "was in `scale`, is now in `scale_rows`"
    assert proposal(OLD, calling, LINE, FIXED) == (reason, calling.replace(LINE, FIXED))
    assert bump_edit(OLD, new % "    abort();\n", LINE, FIXED).outcomes == ["conflict"]


@pytest.mark.parametrize(
    "new",
    [
        pytest.param(HEAD + SCALE.replace("* factor", "/ factor") + COPY, id="edited-and-copied"),
        pytest.param(HEAD + SUM.replace("total += src[i];", LINE), id="in-another-function"),
        pytest.param(HEAD + SUM + f"void other(void) {{\n    {LINE}\n}}\n", id="in-a-new-function"),
        pytest.param(OLD.replace(LINE, "step(i);").replace("flush_output(dst);", LINE), id="out-of-its-loop"),
    ],
)
def test_an_anchor_that_matches_once_but_somewhere_else_is_a_conflict(new):
    assert new.count(LINE) == 1
    assert bump_edit(OLD, new, LINE, FIXED).outcomes == ["conflict"]


def test_a_line_does_not_pass_to_another_case():
    old = "bool ok(int op) {\n    switch (op) {\n        case ADD:\n            return fits(op);\n    }\n}\n"
    assert bump_edit(old, old.replace("ADD", "MUL"), "fits(op)", "true").outcomes == ["conflict"]
    more = old.replace("case ADD:\n", "case ADD:\n        case SUB:\n")
    assert bump_edit(old, more, "fits(op)", "true").outcomes == ["review"]


def test_a_conflict_holds_all_three_versions():
    bump = bump_edit(OLD, OLD.replace("* factor", "/ factor"), LINE, FIXED)
    [clash] = bump.results["fix"].conflicts[0].regions
    versions = [b"".join(lines).decode().strip() for lines in (clash.old, clash.new, clash.ours)]
    assert versions == [LINE, LINE.replace("*", "/"), FIXED]


class TestOtherFiles:
    def bump(self, new, old_path="ggml-cuda/ops.cu", **old):
        return Bump(
            {old_path: OLD, **old},
            new,
            Patch("fix", hunks=(Edit(old_path, *map(str.encode, (LINE, FIXED))),)),
        )

    def test_renamed(self):
        bump = self.bump({"ggml-cuda/math/basic.cu": OLD + "// end\n"})
        assert bump.outcomes == ["moved"]
        assert FIXED in bump.text("ggml-cuda/math/basic.cu")

    def test_split(self):
        bump = self.bump({"ggml-cuda/ops.cu": HEAD + SUM, "ggml-cuda/scale.cuh": HEAD + SCALE})
        assert bump.outcomes == ["moved"]
        assert bump.text("ggml-cuda/scale.cuh") == HEAD + SCALE.replace(LINE, FIXED)

    @pytest.mark.parametrize("left", [{}, {"ggml-cuda/ops.cu": HEAD + SUM}])
    @pytest.mark.parametrize("path", ["ggml-sycl/ops.cpp", "ggml-newchip/ops.cu", "backends/sycl/ops.cpp"])
    def test_never_into_another_backend(self, left, path):
        assert self.bump({**left, path: OLD}).outcomes == ["conflict"]

    def test_not_into_a_copy_that_was_there_before(self):
        new = {"ggml-cuda/ops.cu": HEAD + SUM, "twin.cu": "// changed\n" + SCALE}
        assert self.bump(new, **{"twin.cu": SCALE}).outcomes == ["conflict"]

    def test_not_into_one_of_two_new_copies(self):
        new = {"ggml-cuda/ops.cu": HEAD + SUM, "ggml-cuda/a.cu": SCALE, "ggml-cuda/b.cu": SCALE}
        assert self.bump(new).outcomes == ["conflict"]


class TestInsertions:
    ADDED = "    prefetch(src);\n"

    def test_among_upstreams_new_lines_it_is_proposed_by_the_line_that_the_anchor_quotes(self):
        new, reason = (
            OLD.replace(CHECK, CHECK + "    lock_rows(n);\n"),
            "upstream added lines at the same point",
        )
        loop = "    for (int i = 0; i < n; i++) {\n        dst"
        assert proposal(OLD, new, CHECK, CHECK + self.ADDED) == (
            reason,
            new.replace(CHECK, CHECK + self.ADDED),
        )
        assert proposal(OLD, new, loop, self.ADDED + loop) == (reason, new.replace(loop, self.ADDED + loop))

    @pytest.mark.parametrize(
        "theirs",
        [
            CHECK.replace("n)", "n, true)"),
            "",
            f"    if (debug) {{\n    {CHECK}    }}\n",
            f"#ifdef A\n{CHECK}#endif\n",
        ],
    )
    def test_beside_a_line_that_upstream_edited_removed_or_wrapped(self, theirs):
        _, text = proposal(OLD, OLD.replace(CHECK, theirs), CHECK, CHECK + self.ADDED)
        assert text == OLD.replace(CHECK, theirs + self.ADDED)

    def test_never_between_a_new_template_line_and_its_function(self):
        new = OLD.replace("static float", "template <int N>\nstatic float")
        _, text = proposal(OLD, new, "static float sum", "int helper;\nstatic float sum")
        assert text == new.replace("template", "int helper;\ntemplate")


class TestMerged:
    @pytest.mark.parametrize("theirs", ["// myapp: exact", "// exact"])
    def test_with_or_without_the_marker(self, theirs):
        new = "// new\n" + OLD.replace(LINE, f"{FIXED} {theirs}")
        assert bump_edit(OLD, new, LINE, f"{FIXED} // myapp: exact", marker="myapp: ").outcomes == ["merged"]

    @pytest.mark.parametrize(
        ("anchor", "ours"),
        [
            (CHECK, ""),
            (CHECK, CHECK + "    prefetch(src);\n"),
            (CHECK, CHECK + CHECK),
            (CHECK, f"    if (n) {{\n    {CHECK}    }}\n"),
            (CHECK, CHECK + "    return;\n"),
            (CHECK, "  " + CHECK),
            (HEAD, ""),
            (SUM, ""),
            (SUM, SUM + "\n" + COPY),
            ("#include <math.h>\n#include <stdio.h>\n", "#include <stdio.h>\n#include <math.h>\n"),
        ],
    )
    def test_each_shape_of_change_is_made_exactly_once(self, anchor, ours):
        unrelated = OLD.replace("dst[i] =", "dst[i] +=")
        assert bump_edit(OLD, unrelated, anchor, ours).text() == unrelated.replace(anchor, ours)
        assert bump_edit(OLD, unrelated.replace(anchor, ours), anchor, ours).outcomes == ["merged"]

    def test_in_a_function_that_then_moved_to_another_file(self):
        new = {"a.c": HEAD + SUM, "b.c": SCALE.replace(LINE, FIXED)}
        assert Bump({"a.c": OLD}, new, patch("fix", (LINE, FIXED)), accept=["fix"]).outcomes == ["merged"]

    def test_an_include_that_upstream_sorted_in_elsewhere(self):
        args = "<stdio.h>\n", "<stdio.h>\n#include <assert.h>\n"
        new, guarded = "#include <assert.h>\n" + OLD, "#if DEBUG\n#include <assert.h>\n#endif\n" + OLD
        assert proposal(OLD, new, *args)[1] == new
        assert bump_edit(OLD, guarded, *args).text() == guarded.replace(*args)

    @pytest.mark.parametrize(
        "new",
        [
            OLD.replace(CHECK, CHECK + "    prefetch(src, n);\n"),
            OLD.replace(CHECK, CHECK + "    prefetch(src,\n             n); // warm\n"),
            OLD.replace("    flush", "    // why\n    prefetch(src, n);\n    flush"),
        ],
    )
    def test_a_variant_of_our_change_stops_the_bump(self, new):
        assert bump_edit(OLD, new, CHECK, CHECK + "    // why\n    prefetch(src, n);\n").stops

    def test_our_text_in_another_function_is_not_our_change(self):
        new = OLD + "\n" + COPY.replace(LINE, FIXED)
        assert bump_edit(OLD, new, LINE, FIXED).text() == new.replace(LINE, FIXED)

    def test_a_deletion_whose_line_upstream_rewrote(self):
        assert bump_edit(OLD, OLD.replace("check_bounds", "check"), CHECK, "").outcomes == ["conflict"]

    def test_upstream_kept_a_line_that_we_remove(self):
        new = OLD.replace(CHECK, "    assert(n > 0);\n" + CHECK)
        assert bump_edit(OLD, new, CHECK, "    assert(n > 0);\n").stops


def test_a_line_that_the_hunk_only_spans_may_change():
    anchor = OLD[OLD.index("    const float factor") : OLD.index("    for")] + "    for (int i"
    ours = anchor.replace("const float", "const double").replace("int i", "long i")
    new = OLD.replace("check_bounds", "check")
    expected = OLD.replace(anchor, ours).replace("check_bounds", "check")
    assert bump_edit(OLD, new, anchor, ours, accept=["fix"]).text() == expected


@pytest.mark.parametrize("old_end", ["\n", "\r\n"])
@pytest.mark.parametrize("new_end", ["\n", "\r\n"])
def test_line_endings_are_those_of_the_new_file(old_end, new_end):
    new = OLD.replace("    ", "  ")
    bump = bump_edit(OLD.replace("\n", old_end), new.replace("\n", new_end), CHECK, "    a(1);\n    b(2);\n")
    assert bump.text() == new.replace(CHECK[2:], "  a(1);\n  b(2);\n").replace("\n", new_end)
    assert b"\r" not in bump.results["fix"].carried.hunks[0].anchor


@pytest.mark.parametrize(
    ("old", "new", "anchor", "ours", "expected"),
    [
        ("\ufeffone", "\ufeffzero\none", "one", "", "\ufeffzero\n"),
        ("one\ntwo\n", "\ufeffone\ntwo\nthree\n", "one", "one", "\ufeffone\ntwo\nthree\n"),
        ("one\ntwo", "one\ntwo\nthree\n", "two", "2", "one\n2\nthree\n"),
        ("one\ntwo\n", "one\ntwo", "two\n", "2\n", "one\n2"),
        ("one\ntwo\n", "one\ntwo", "two\n", "two\n3\n", "one\ntwo\n3\n"),
        ("one\ntwo\n", "\ufeffone\ntwo\n", "one", "1", "\ufeff1\ntwo\n"),
        ("\ufeffone\ntwo\n", "zero\none\ntwo\n", "one", "1", "zero\n1\ntwo\n"),
        ("one\ntwo\n", "\ufeffone\ntwo\n", "one", "0\none", "\ufeff0\none\ntwo\n"),
    ],
)
def test_the_edges_of_a_file(old, new, anchor, ours, expected):
    assert bump_edit(old, new, anchor, ours, accept=["fix"]).text() == expected


class TestNearCopies:
    """Each of these once drew a hunk, between real releases, to lines that were not its own."""

    def test_a_new_variant_of_a_function_that_lives_on(self):
        tiled = SCALE.replace("scale(", "scale_tiled(").replace("flush_output(dst)", "store_tile(dst, TILE)")
        new = tiled + tiled.replace("scale_tiled", "scale_tiled_q5")
        anchor = f"{LINE}\n    }}\n    flush"
        assert bump_edit(SCALE + tiled, new, anchor, anchor.replace(LINE, FIXED)).outcomes == ["conflict"]

    @pytest.mark.parametrize(("ours", "theirs"), [("llama::load", "qwen::load"), ("main", "main")])
    def test_a_new_file_that_began_as_a_copy_of_ours(self, ours, theirs):
        old = SCALE.replace("scale", ours)
        new = {
            "a.c": old[: old.index("\n")] + "\n    rewritten();\n}\n",
            "b.c": SCALE.replace("scale", theirs),
        }
        assert Bump({"a.c": old}, new, patch("fix", (LINE, FIXED))).outcomes == ["conflict"]

    def test_another_branch_of_an_if_directive(self):
        dot = "float dot(void) {{\n#if ARM\n    arm();\n{}#elif X86\n    x86();\n{}#endif\n}}\n".format
        assert bump_edit(dot(CHECK, ""), dot("", CHECK), "dst, n", "dst, n + 1").outcomes == ["conflict"]

    def test_a_brace_that_now_closes_another_block(self):
        old = "bool ok(int op) {\n    if (op) {\n        return fits(op);\n    }\n    return false;\n}\n"
        new = "bool ok(int op) {\n    if (!op) {\n        return false;\n    }\n    return fits(op);\n}\n"
        assert bump_edit(old, new, "false;\n}", "true;\n} // ok").stops

    def test_the_end_of_a_new_case(self):
        case = "        case {0}: {{\n            run_{0}();\n            return;\n        }}\n".format
        run = "void run(int op) {{\n    switch (op) {{\n{}    }}\n    fall_back();\n}}\n".format
        end = "            return;\n        }\n    }\n"
        bump = bump_edit(run(case("ADD")), run(case("ADD") + case("MUL")), end, "            sync();\n" + end)
        assert bump.text() == run(case("ADD").replace("return", "sync();\n            return") + case("MUL"))


def test_the_second_of_two_equal_blocks_in_a_function_that_moved_to_another_file():
    calls = "".join(f"        launch_{n}(dst);\n" for n in range(30))
    old = f"void launch(int n) {{\n    if (n) {{\n{calls}    }}\n    if (n > 8) {{\n{calls}    }}\n}}\n"
    anchor = f"n > 8) {{\n{calls}"
    ours = anchor.replace("launch_15(dst)", "launch_15(dst + 1)")
    bump = Bump({"a.c": old + SUM}, {"a.c": SUM, "b.c": old}, patch("fix", (anchor, ours)))
    assert bump.text("b.c") == old.replace(anchor, ours)


def test_a_member_that_is_now_defined_outside_its_class():
    member = "".join("    " + line for line in SCALE.splitlines(keepends=True))
    new = "struct ops {\n    static void scale();\n};\n\n" + SCALE.replace("scale(", "ops::scale(")
    assert proposal(f"struct ops {{\n{member}}};\n", new, LINE, FIXED)[1] == new.replace(LINE, FIXED)


class TestHunksThatBelongTogether:
    FLUSH = "    flush_output(dst);\n"
    MOVE = patch("fix", (CHECK, ""), (FLUSH, FLUSH + CHECK))
    MOVED = OLD.replace(CHECK, "").replace(FLUSH, FLUSH + CHECK)

    def outcomes(self, new, fix, rest=""):
        return Bump({"a.c": OLD + rest}, {"a.c": "// new\n" + new + rest}, fix).outcomes

    def test_a_move_is_carried(self):
        assert Bump({"a.c": OLD}, {"a.c": "// new\n" + OLD}, self.MOVE).text() == "// new\n" + self.MOVED

    def test_so_is_that_of_a_whole_function(self):
        fix = patch("fix", (SUM, ""), ("<stdio.h>\n", "<stdio.h>\n" + SUM))
        assert self.outcomes(OLD, fix) == ["kept", "kept"]

    def test_a_move_that_upstream_made_does_not_delete_the_line(self):
        assert self.outcomes(self.MOVED, self.MOVE) == ["merged", "merged"]

    def test_nor_if_another_function_has_that_line_too(self):
        fix = patch("fix", (f"factor();\n{CHECK}", "factor();\n"), (self.FLUSH, self.FLUSH + CHECK))
        assert self.outcomes(self.MOVED, fix, f"void g(void) {{\n{CHECK}}}\n") == ["merged", "merged"]

    def test_a_line_that_upstream_moved_elsewhere_is_not_doubled(self):
        new = OLD.replace(CHECK, "").replace("    const float factor", CHECK + "    const float factor")
        assert "review" in self.outcomes(new, self.MOVE)

    def test_upstreams_closing_brace_is_not_ours(self):
        fix = patch("fix", (CHECK, "    if (n) {\n" + CHECK), (self.FLUSH, self.FLUSH + "    }\n"))
        new = OLD.replace(self.FLUSH, f"    if (dst) {{\n{self.FLUSH}    }}\n")
        assert self.outcomes(new, fix) == ["kept", "review"]

    def test_upstream_took_one_of_two_equal_changes(self):
        first, second = (CHECK, CHECK + "    sync(dst);\n"), (self.FLUSH, self.FLUSH + "    sync(dst);\n")
        bump = Bump({"a.c": OLD}, {"a.c": OLD.replace(*first)}, patch("fix", first, second), accept=["fix"])
        assert (bump.outcomes, bump.text()) == (["merged", "kept"], OLD.replace(*first).replace(*second))


@pytest.mark.parametrize("names", ["ab", "ba"])
class TestTwoInsertionsAtOnePoint:
    LOOP = "\n    for (int i = 0; i < n; i++) {\n        dst"

    def fix(self, names, *more):
        first, second = (f"    {name}();" for name in names)
        return patch("fix", (self.LOOP, f"\n{second}{self.LOOP}"), (CHECK, f"{CHECK}{first}\n"), *more)

    def calls(self, text):
        return "".join(re.findall(r" (\w)\(\);", text))

    @pytest.mark.parametrize("new", [OLD.replace("dst[i] =", "out[i] ="), OLD.replace("    ", "  ")])
    def test_keep_their_order_under_new_anchors(self, names, new):
        assert self.calls(Bump({"a.c": OLD}, {"a.c": new}, self.fix(names)).text()) == names

    def test_stay_as_they_are_if_their_anchors_fit(self, names):
        assert Bump({"a.c": OLD}, {"a.c": "// new\n" + OLD}, self.fix(names)).outcomes == ["kept", "kept"]

    def test_keep_their_order_beside_a_conflict(self, names):
        parked = replace(self.fix(names, ("total = 0", "total = 1")), parked=Parked("conflict", "old"))
        new = snapshot({"a.c": OLD.replace("total = 0", "total = 2")})
        _, changes = carry_parked(Plan(new, [parked]), parked, snapshot({"a.c": OLD}), b"")
        assert self.calls(changes["a.c"].data.decode()) == names
