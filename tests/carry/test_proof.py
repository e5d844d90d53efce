"""What a bump can prove, and what it must stop for. Each case gives the old file, ours and upstream's."""

from dataclasses import replace

import pytest
from carry.bumping import Bump, bump_edit, patch

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File, split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.model import Content
from patchkit.core.planning.anchors import Text

BRANCHED = "#if A|if ({}) {{|#else|if (b) {{|#endif|%s|}}"


def text(code):
    """`|` ends a line."""
    return code.replace("|", "\n") + "\n"


def function(body):
    return "void run(int n) {|" + "".join(f"    {line}|" for line in body.split("|")) + "}"


def made(name, old, ours, path="a.c"):
    old, ours = text(old).encode(), text(ours).encode()
    return patch(name, *edits_for(path, Text(old), diff_lines(split_lines(old), split_lines(ours))))


def bump(old, ours, new, path="a.c"):
    return Bump({path: text(old)}, {path: text(new)}, made("fix", old, ours, path))


@pytest.mark.parametrize(
    ("was", "now", "reason"),
    [
        ("%s", "if (n) {|%s|}", "is now under `if (n)`"),
        ("%s", "#if 0|%s|#endif", "is now under `#if 0`"),
        ("%s", "/*|%s|*/", "is now in a comment"),
        ("%s", "while (more()) {|%s|}", "is now in the loop on `more()`"),
        ("if (n) {|%s|}", "%s", "is no longer under `if (n)`"),
        ("if (n) {|%s|}", "if (!n) {|%s|}", "was under `if (n)`, is now under `if (!n)`"),
        ("if (a &&|b) {|%s|}", "if (a &&|c) {|%s|}", "was under `if (a && b)`, is now under `if (a && c)`"),
        ("#ifdef A|%s|#endif", "#ifndef A|%s|#endif", "is now under `#if !defined(A)`"),
        ("#if A|#else|%s|#endif", "#if A|#elif B|#else|%s|#endif", "is now in the `#else` of `#if B`"),
        ("if (a) x(); else {|%s|}", "if (b) x(); else {|%s|}", "is now in the `else` of `if (b)`"),
        (BRANCHED.format("a"), BRANCHED.format("c"), "is now under `if (c or b)`"),
        ("do {|%s|} while (0);", "do {|%s|} while (n--);", "the `do` loop around it has another condition"),
        ("try {} catch (A a) {|%s|}", "try {} catch (B a) {|%s|}", "is now in `catch (B a)`"),
        ('f(R"(|%s|)");', 'f(R"(|if (n) {|%s|}|)");', "in a string"),
        ("for (; i < n;) {|%s|}", "for (; i < m;) {|%s|}", "is now in the loop on `; i < m;`"),
        ("for (i = 0; i < n;) {|%s|}", "for (i = 1; i < n;) {|%s|}", "is now in the loop on `i = 1; i < n;`"),
        ("for (;; i++) {|%s|}", "for (;; i++, p++) {|%s|}", "is now in the loop on `;; i ++, p ++`"),
        ("switch (n) {|case A:|%s|}", "switch (n) {|case A:|case B:|%s|}", "is now also under `case B:`"),
        ("switch (n) {|case A:|case B:|%s|}", "switch (n) {|case A:|%s|}", "is no longer under `case B:`"),
    ],
)
@pytest.mark.parametrize("ours", ["fixed();", "second();|added();", "if (ok)|second();"])
def test_lines_that_come_under_other_conditions(was, now, reason, ours):
    body = "first();|%s|third();|fourth();"
    old, mine, new = (
        function(a % (body % b)) for a, b in ((was, "second();"), (was, ours), (now, "second();"))
    )
    result = bump(old, mine, new)
    assert set(result.outcomes) == {"review"}
    assert reason in result.notes[0]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("if (n>0) {|%s|}", "if (n > 0) // why {|{|%s|}"),
        ("#ifdef A|%s|#endif", "#if defined(A)|%s|#endif // A"),
        ("%s", 'log("if (n) {");|%s'),
        ("%s", "#if A|if (a) {|#else|if (b) {|#endif|x();|}|%s"),
    ],
)
def test_other_words_for_the_same_conditions(was, now):
    old, ours = "first();|second();|third();", "first();|fixed();|third();"
    assert bump(function(was % old), function(was % ours), function(now % old)).text() == text(
        function(now % ours)
    )


@pytest.mark.parametrize(
    ("was", "now", "is_same"),
    [
        ("a && b > 0 || c", "(a && b > 0) || (c)", True),
        ("p != NULL", "(p != nullptr)", True),
        ("f(a) && b", "(f(a) && b)", True),
        ("n == 1", "n == 0) {} else if (n == 1", True),
        ("t->type == GGML_TYPE_F16", "t->type == GGML_TYPE_I8) {} else if (t->type == GGML_TYPE_F16", True),
        ("a || b && c", "(a || b) && c", False),
        ("a ? b : c && d", "(a ? b : c) && d", False),
        ("a = b && c", "(a = b) && c", False),
        ("!a && b", "!(a && b)", False),
        ("a & b == 0", "(a & b) == 0", False),
        ("n == 1", "m == 0) {} else if (n == 1", False),
        ("n == 1", "n == 1) {} else if (n == 1", False),
        ("n == FAST", "n == DEFAULT) {} else if (n == FAST", False),
        ("n-- == 1", "n-- == 0) {} else if (n-- == 1", False),
    ],
)
def test_a_condition_that_upstream_wrote_anew(was, now, is_same):
    frame = text(function("if (%s) {|first();|second();|third();|}"))
    assert bump_edit(frame % was, frame % now, "second", "fixed").stops != is_same


def test_a_barrier_that_each_side_adds_for_its_own_lines():
    frame, mine, theirs = function("a();|%sb();|c();|%sd();"), "m();|__syncthreads();|", "__syncthreads();|"
    result = bump(frame % ("", ""), frame % (mine, ""), frame % ("", theirs))
    assert result.text() == text(frame % (mine, theirs))


@pytest.mark.parametrize(
    ("path", "was", "now"),
    [
        ("CMakeLists.txt", "if(A)|%s|endif()", "if(A)|else()|%s|endif()"),
        ("x.cmake", "IF (A AND|B)|%s|ENDIF ()", "IF (A AND|C)|%s|ENDIF ()"),
        ("Makefile", "%s", "ifdef CUDA|%s|endif"),
        ("x.sh", "%s", "if test -d x; then|%s|fi"),
        ("x.sh", "case $1 in|a)|%s|esac", "case $1 in|b)|%s|esac"),
        ("x.cmake", "%s", "#[[|%s|]]"),
        ("x.wgsl", "#ifdef A|%s|#endif", "#ifdef A|#else|%s|#endif"),
        ("x.py", "if a:|    b()|else:|%s", "if c:|    b()|else:|%s"),
    ],
)
def test_conditions_in_other_languages(path, was, now):
    old, ours = "    one(1)|    two(2)|    three(3)", "    one(1)|    two(22)|    three(3)"
    assert bump(was % old, was % ours, now % old, path).outcomes == ["review"]
    assert bump(was % old, was % ours, "# new|" + was % old, path).outcomes == ["kept"]


@pytest.mark.parametrize(
    ("old", "ours", "new"),
    [
        pytest.param(
            "if (a) {|one();|two();|}",
            "if (a) {|one();|2;|} else {|mine();|}",
            "if (a) {|one();|two();|} else {|x();|}",
            id="two-elses",
        ),
        pytest.param(
            "#if A|one();|#endif",
            "#if A|1;|#else|mine();|#endif",
            "#if A|one();|#else|x();|#endif",
            id="two-#elses",
        ),
        pytest.param(
            "if (a) {|one();|two();|}",
            "if (a && b) {|one();|two();|}",
            "if (a) {|one();|two();|} else {|x();|}",
            id="a-new-else-on-a-condition-that-we-change",
        ),
        pytest.param(
            "if (a) {|one();|two();|}|three();|four();",
            "if (a && b) {|one();|two();|}|three();|four();",
            "if (a) {|one();|two();|three();|}|four();",
            id="a-line-that-enters-a-block-that-we-change",
        ),
        pytest.param(
            "one();|two();|three();|four();|five();",
            "#if A|one();|two();|three();|#endif|four();|five();",
            "one();|#if B|two();|three();|four();|#endif|five();",
            id="blocks-that-cross",
        ),
        pytest.param(
            "if (a) {|  one();|}|end();",
            "if (b) {|  if (a) {|    one();|  }|}|end();",
            "if (a) {|  one();|  more();|}|end();",
            id="a-line-that-would-leave-its-block",
        ),
        pytest.param(
            "one();|two();|end();", "one();|1;|2;|end();", "one();|if (a)|two();|end();", id="no-braces"
        ),
        pytest.param(
            "int size = n;|one();|two();|three();",
            "int size = n;|one();|two(size);|three();",
            "int count = n;|one();|two();|three();",
            id="a-name-that-upstream-took-away",
        ),
        pytest.param(
            "int size = n;|one();|two();|three();",
            "one();|two();|three();",
            "int size = n;|one();|two();|three(size);",
            id="a-name-that-we-take-away",
        ),
        pytest.param(
            "switch (n) {|case A:|a();|case B:|b();|}",
            "switch (n) {|case C:|mine();|case A:|a();|case B:|b();|}",
            "switch (n) {|case A:|a();|case B:|b();|case C:|theirs();|}",
            id="one-case-twice",
        ),
    ],
)
def test_changes_that_do_not_go_together(old, ours, new):
    assert bump(function(old), function(ours), function(new)).stops


@pytest.mark.parametrize(
    ("old", "ours", "theirs"),
    [
        ("size_t size = n;|alloc(size);", ("= n", "= n * 4"), ("(size)", "(size << 2)")),
        ("a();|b(p);", ("b(p)", "b(p->n)"), ("a();", "a();|free(p);")),
        ("a();|b();", ("b()", "b(1)"), ("a();", "a();|return;")),
        ("auto f = [&]() {|a();|};", ("a()", "a(n++)"), ("[&]", "[]")),
        ("a();|b();|c();|free(p);", ("b()", "b(p)"), ("a();|b();|c();|free(p);", "free(p);|a();|b();|c();")),
        ("int r = n > 0|? a()|: b();", ("a()", "a() + 1"), (">", "<=")),
        ("if (n) {|a();|}|b();", ("a();", "fix(); a();"), (" {|a();|}", "|a();")),
        ("a();|for (;;) b();", ("a();", "a(1);|#pragma unroll"), ("for", "int k;|for")),
        ("int t[] = {|1,|0,|0,|2,|};", ("0,|2", "7,|2"), ("2,", "0,|2,")),
        ("a(x);|b(y);", ("a(x)", "a(x, 1)"), ("b(y)", "c(y)")),
        ("if (n == 1) {|any(n);|}", ("== 1", "<= 2"), ("any(n)", "one()")),
        ("if (n) {|a();|}", ("a()", "b()"), ("}", "} else c();")),
        ("copy(to,|from,|size);", ("from", "from + 1"), ("size", "rest")),
        ("enum {|A = 1,|B = 2,|C = 4,|};", ("2", "1 << 3"), ("4", "8")),
    ],
)
def test_changes_on_adjacent_lines_that_bear_on_each_other(old, ours, theirs):
    assert bump(*map(function, (old, old.replace(*ours), old.replace(*theirs)))).stops


def test_upstream_adds_a_use_beside_us_of_a_variable_whose_type_we_change():
    old = "int all[9];|int x;|void add(int n) {|    one();|}"
    ours = old.replace("int all", "pair all").replace("int n", "int n, int score")
    assert bump(old, ours, old.replace("    one", "    if (all[0]) skip();|    one")).stops


@pytest.mark.parametrize(
    ("old", "ours", "theirs", "is_independent"),
    [
        ("#if A|int s = dot(x);|#endif", ("A", "A || B"), ("dot", "dot_a"), False),
        ("#define A 1|#define B 2", ("1", "4"), ("2", "4"), False),
        (function("a(n);"), ("a(n)", "a(n - 1)"), ("int n", "unsigned n"), False),
        (function("return a();"), ("a()", "-a()"), ("void", "size_t"), False),
        (function("a(n);"), ("a(n)", "a(n - 1)"), ("int n", "int n, int k"), True),
        (function("a(n);"), ("int n", "unsigned n"), ("a(n)", "a(n - 1)"), False),
        (function("return a(n);"), ("void", "static void"), ("a(n)", "a(n - 1)"), True),
        (function('a("x y");|b();'), ("b()", "b(1)"), ("x y", "xy"), False),
        ("T t[] = {|  [A] = 1,|  [B] = 2,|};", ("1", "4"), ("2", "4"), False),
        (function("a(n);"), ("a(n)", "a(n - 1)"), ("run", "go"), True),
        (function("a(); // x|b();"), ("b()", "b(1)"), ("// x", "// y"), True),
        ("int f(int a);|int g(int b);", ("int a", "long a"), ("int b", "char b"), True),
        ("struct s {|  int a;|  int b;|};", ("int a", "long a"), ("int b", "char b"), True),
        ('T t[] = {|  {"a", f},|  {"b", g},|};', ("f}", "f2}"), ("g}", "g2}"), True),
    ],
)
def test_adjacent_changes_are_proved_only_if_independent(old, ours, theirs, is_independent):
    result = bump(old, old.replace(*ours), old.replace(*theirs))
    assert result.stops != is_independent
    assert result.stops or result.text() == text(old.replace(*ours).replace(*theirs))


def test_each_side_adds_a_label_to_one_statement():
    frame = "switch (n) {|%scase A:|case B:|case C:|%scase D:|a();|}"
    old, ours, new, both = (function(frame % (a, b)) for a in ("", "case X:|") for b in ("", "case Y:|"))
    assert bump(old, ours, new).text() == text(both)


@pytest.mark.parametrize(
    ("path", "old", "new", "ours"),
    [
        ("a.cmake", "set(F -mavx2-mfma)", "set(F -mavx2 -mfma)", "list(APPEND F -mavx2-mfma -mf16c)"),
        ("a.sh", "cp $A$B", "cp $A $B", "install -m 644 ${A}${B} && sync"),
        ("a.sh", "cp $A $B", "cp $A$B", "install -m 644 $A $B && sync"),
        ("a.c", "#define F (x) + 1", "#define F(x) + 1", "#  define F  (x) * scale_of(all, the, rest)"),
        ("a.c", "y = a--b;", "y = a- -b;", "long_name = twice(a--b) + 1;"),
    ],
)
def test_spacing_that_matters_is_not_undone(path, old, new, ours):
    assert bump(*(f"one(1)|{it}|two(2)" for it in (old, ours, new)), path).outcomes == ["conflict"]


@pytest.mark.parametrize(
    ("path", "frame", "string"),
    [
        ("a.cpp", "void f() {|@a();|@b(%s);|@c();|}", 'R"(|    usage:|        -x|    )"'),
        ("a.c", "void f() {|@a();|@b(%s);|@c();|}", '"usage:\\|        -x"'),
        ("a.py", "def f():|@a()|@b(%s)|@c()", "'''|    usage:|        -x|    '''"),
        ("a.sh", "f() {|@a|@cat %s|@c|}", "<<END|    usage:|END"),
        ("a.cmake", "if(A)|@a()|@b(%s)|@c()|endif()", '"|    usage:|    "'),
    ],
)
def test_new_indentation_stays_out_of_strings(path, frame, string):
    old, new = (frame.replace("@", it) for it in ("    ", "  "))
    fix = made("fix", old % "x", old % string, path)
    result = Bump({path: text(old % "x")}, {path: text(new % "x")}, fix, accept=["fix"])
    assert result.text(path) == text(new % string)


@pytest.mark.parametrize(
    "theirs",
    [
        "int count = n;|one();|two();|three();|four(t->size);",
        "one();|two();|three();|int size = n;",
        "{|int size = n;|}|one();|two();|three();",
        "#ifdef A|int size = n;|#endif|one();|two();|three();",
        "one();|two();|three();|for (int size = 0;;) {|}",
    ],
)
@pytest.mark.parametrize("one", ["one();", "#define ONE \\|1|one();"])
def test_a_variable_that_is_out_of_our_reach(theirs, one):
    old = function(f"int size = n;|{one}|two();|three();")
    result = bump(old, old.replace("two()", "two(size)"), function(theirs.replace("one();", one)))
    assert "`size` would be used where it is not declared" in result.notes[0]


@pytest.mark.parametrize(
    ("path", "old", "ours", "theirs"),
    [
        ("a.c", function("a();|b();|c();"), ("b();", "int k;"), ("int n", "int n, int k")),
        ("a.c", function("if (n) {|a();|b();|c();|}"), ("c()", "c(n)"), ("a();", "int n = 0;")),
        ("a.c", "int k;|" + function("a();|b();|c();"), ("b()", "b(k)"), ("int n", "int n, int k")),
        ("a.c", "int k;|" + function("a();|b();|c();|d();"), ("a();", "int k;"), ("d()", "d(k)")),
        ("a.c", "#define M(x) \\|a(x); \\|b(); \\|c()", ("c()", "c(x)"), ("(x)", "(y)")),
        ("a.c", "struct s {|int old;|};|" + function("a();|b();"), ("b()", "b(s.old)"), ("old", "new_")),
        ("a.py", "def f(size):|    a()|    b()|    c()", ("b()", "b(size)"), ("size", "count")),
        ("a.py", "f(|  a=1,|  b=2,|  c=3,|)", ("a=1,", "a=1,|  k=1,"), ("c=3,", "c=3,|  k=2,")),
        ("a.cmake", "set(SRC a.c)|a()|b()|c()", ("b()", "list(APPEND SRC m.c)"), ("SRC", "SOURCES")),
    ],
)
def test_other_names_that_clash(path, old, ours, theirs):
    assert bump(old, old.replace(*ours), old.replace(*theirs), path).outcomes == ["review"]


class TestMovedFunctions:
    HELPER, RUN = "int helper(void) {|    return 1;|}|", function("one();|two();|three();") + "|"

    def test_above_a_function_that_our_line_calls(self):
        old = self.HELPER + "int x;|" + self.RUN
        assert bump(old, old.replace("two()", "two(helper())"), self.RUN + self.HELPER + "int x;|").stops

    def test_away_from_what_another_patch_adds(self):
        old, new = {"a.c": text(self.HELPER + self.RUN)}, {"a.c": text(self.HELPER), "b.c": text(self.RUN)}
        patches = (
            patch("macro", ("int helper", "#define FAST 1\nint helper")),
            patch("use", ("two()", "two(FAST)")),
        )
        assert Bump(old, new, *patches).results["use"].is_stuck

    @pytest.mark.parametrize(
        "new",
        [
            {"a.c": HELPER + '#ifdef A|#include "b.inc"|#endif', "b.inc": RUN},
            {"a.c": HELPER, "b.c": RUN.replace("two", "new_two"), "tests/copy.c": RUN},
        ],
    )
    def test_to_a_file_that_may_not_be_built(self, new):
        new = {path: text(it) for path, it in new.items()}
        assert Bump({"a.c": text(self.HELPER + self.RUN)}, new, patch("fix", ("two()", "two(n)"))).stops

    @pytest.mark.parametrize("ours", ["two(n);", "two(); // why"])
    @pytest.mark.parametrize(
        "new",
        [
            {"a.c": HELPER + function("fast(n);"), "b.c": RUN.replace("int n", "half n")},
            {"a.c": HELPER + function("fast(n);") + "|" + RUN.replace("int n", "half n")},
            {"a.c": HELPER + "#define run(n) fast(n)", "b.c": RUN},
            {"a.c": HELPER + "void run(int n) { fast(n); }", "b.c": RUN},
            {"a.c": HELPER, "a.h": "#define run(n) fast(n)", "b.c": RUN},
            {"a.c": HELPER, "tests/b.c": RUN},
        ],
    )
    def test_to_what_may_be_a_copy(self, new, ours):
        new = {path: text(it) for path, it in new.items()}
        assert Bump({"a.c": text(self.HELPER + self.RUN)}, new, patch("fix", ("two();", ours))).stops

    def test_to_a_sibling_of_a_shader_that_is_still_there(self):
        shader = text(function("one();|two();|three();|four();|relu();").replace("run", "main"))
        new = {"a.comp": '#include "unary.glsl"\n', "b.comp": shader.replace("relu", "neg")}
        assert Bump({"a.comp": shader}, new, patch("fix", ("two()", "two(n)"), path="a.comp")).stops

    @pytest.mark.parametrize(("value", "outcome"), [(256, "review"), (32, "moved")])
    def test_to_another_declaration_of_a_name_that_we_use(self, value, outcome):
        top, other = "#define QK 32|" + self.HELPER, f"#define QK {value}|int b;|"
        old = {"a.c": text(top + self.RUN), "b.c": text(other)}
        new = {"a.c": text(top), "b.c": text(other + self.RUN)}
        assert Bump(old, new, patch("fix", ("two()", "two(QK)"))).outcomes == [outcome]

    @pytest.mark.parametrize(("ours", "outcome"), [("two(sqrtf(n))", "review"), ("two(n)", "moved")])
    def test_away_from_a_header(self, ours, outcome):
        top = "#include <math.h>|" + self.HELPER
        old, new = {"a.c": text(top + self.RUN)}, {"a.c": text(top), "b.c": text(self.RUN)}
        assert Bump(old, new, patch("fix", ("two()", ours))).outcomes == [outcome]


@pytest.mark.parametrize("new", ["BC", "BA", "C"])
@pytest.mark.parametrize(
    ("frame", "twin"),
    [
        ("struct t table[] = {|%s};", "    [{0}] = {{|        .size = 32,|        .is_set = true,|    }},|"),
        ("%s", "void to_{0}(type_{0} x) {{|    one(x);|    two(32);|    three(x);|}}|"),
        ("%s", "template <>|void to<{0}>(int x) {{|    one(x);|    two(32);|    three(x);|}}|"),
    ],
)
def test_a_hunk_is_never_proved_on_a_twin(frame, twin, new):
    old = frame % (twin.format("A") + twin.format("B"))
    result = bump(old, old.replace("32", "64", 1), frame % "".join(map(twin.format, new)))
    fixed = (twin.format(it).replace("32", "64" if it == "A" else "32") for it in new)
    assert result.stops or ("A" in new and result.text() == text(frame % "".join(fixed)))


def test_a_new_block_at_our_point_is_not_taken_for_the_one_above_it():
    frame = "for (;;) {|    if (a) {|        one();|    }|%s}"
    ours, theirs = frame % "    mine();|", frame % "    if (b) {|        two();|    }|"
    assert bump(function(frame % ""), function(ours), function(theirs)).outcomes == ["review"]


def test_a_stray_blank_line_of_a_patch_that_upstream_lacks():
    old = "int a;||int b;|int c;|int d;"
    ours, theirs = old.replace("||", "|||").replace("int d", "long d"), ("int a;", "int a;|int new_;")
    assert bump(old, ours, old.replace(*theirs)).text() == text(ours.replace(*theirs))


@pytest.mark.parametrize("is_whole_file", [False, True])
@pytest.mark.parametrize(
    ("old", "ours", "new"),
    [
        ("a();||b();", "a();|break;||b();", "a();||break;|b();"),
        ("a();|b();|c();", "a();|b();||mine();", "a();|b();||c();"),
        ("a();|||b();|c();", "a();||b(1);|c();", "a();||b();|c();"),
        ("a();||b();", "a();|break;||b();", "a();||t();|break;|b();"),
        ("a();|b();|c();", "a();|b();|x();|y();|z();|c();", "a();|x();|b();|c();"),
        ("s();|a();||b();", "s();|a();|m();|s();||b();", "s();|a();||s();|t();|b();"),
    ],
)
def test_a_line_that_upstream_has_close_by_is_not_made_twice(old, ours, new, is_whole_file):
    old, ours, new = map(function, (old, ours, new))
    whole = patch("fix", Content("a.c", text(ours).encode(), File(text(old).encode()).sha256))
    result = Bump({"a.c": text(old)}, {"a.c": text(new)}, whole if is_whole_file else made("fix", old, ours))
    assert result.stops or result.text() in (text(ours), text(new))


def test_a_new_overload_of_a_method():
    frame, method = "struct S {|%s};", "  void run(%s x) {|    %s|  }|"
    body = "a(x);|    b(x);|    c(x);"
    old, new = frame % (method % ("float", body)), method % ("float", "fast(x);") + method % ("half", body)
    assert bump(old, old.replace("b(x)", "b(x, 4)"), frame % new).stops


def test_a_short_function_that_was_renamed():
    old = "void f(int a,|       int b,|       int c) {|    g();|}"
    assert bump(old, old.replace("int c", "long c"), old.replace("f(", "h(")).outcomes == ["kept"]


def test_a_new_file_follows_its_folder():
    old, new = {"k/a.cu": "int a;\n"}, {"src/k/a.cu": "int a;\n"}
    fix = patch("fix", Content("k/mine.cu", b"int mine;\n"))
    assert Bump(old, new, fix).notes == ["upstream moved the files beside it to src/k/"]
    assert {*Bump(old, new, fix, accept=["fix"]).tree} == {"src/k/a.cu", "src/k/mine.cu"}


def test_a_comment_may_come_under_any_condition():
    old, wrapped = function("one();|two();|three();"), function("if (n) {|one();|two();|three();|}")
    assert bump(old, old.replace("two();", "two(); // why"), wrapped).outcomes == ["kept"]
    assert bump(old, old.replace("two();", 'two("// why");'), wrapped).outcomes == ["review"]


def test_a_function_that_upstream_renamed_in_its_header():
    old = {"a.h": "int size_of(int n);\n", "a.c": text(function("one();|two();|three();"))}
    new = {"a.h": "int bytes_in(int n);\n", "a.c": "// new\n" + old["a.c"]}
    notes = Bump(old, new, patch("fix", ("two()", "two(size_of(n))"))).notes
    assert notes == ["it uses `size_of`, which upstream does not have there"]


def test_our_line_in_another_case_is_no_variant_of_ours():
    frame = "switch (n) {|case A:|return a;|%scase B:|return b;|case C:|return %sc;|}"
    guard, case = "is_float(n) &&|", "case D:|return is_float(n) &&|d;|"
    old, ours, new, both = (function(frame % it) for it in (("", ""), ("", guard), (case, ""), (case, guard)))
    assert bump(old, ours, new).text() == text(both)


class TestMerged:
    OLD, OURS = function("load();|store();"), function("load();|sync();|store();")
    OPS = "enum op {|OP_A,|%sOP_B,|OP_C,|%sOP_COUNT,|};|int x;|static_assert(OP_COUNT == %d);"

    @pytest.mark.parametrize("form", ["#ifdef DEBUG|%s|#endif", "if (n)|%s", "if (n) {|%s|}", "/*|%s|*/"])
    def test_a_line_that_upstream_has_under_a_condition_is_kept(self, form):
        result = bump(self.OLD, self.OURS, self.OURS.replace("sync();", form % "sync();")).results["fix"]
        assert result.is_stuck
        assert result.carried.hunks

    def test_a_replacement_that_upstream_has_under_a_condition(self):
        old, ours = (function(f"one();|{it}|three();") for it in ("two();", "two(n);"))
        assert bump(old, ours, function("#if A|one();|two(n);|three();|#endif")).outcomes == ["review"]

    def test_both_sides_raise_one_count(self):
        sides = self.OPS % ("", "", 3), self.OPS % ("", "OP_MINE,|", 4), self.OPS % ("OP_THEIRS,|", "", 4)
        assert bump(*sides).outcomes == ["kept", "review"]

    def test_the_count_is_a_patch_of_its_own(self):
        old, new = self.OPS % ("", "", 3), {"a.c": text(self.OPS % ("OP_THEIRS,|", "", 4))}
        op, count = (
            made("op", old, self.OPS % ("", "OP_MINE,|", 3)),
            made("count", old, self.OPS % ("", "", 4)),
        )
        assert Bump({"a.c": text(old)}, new, op, count).results["count"].is_stuck

    def test_the_count_is_in_a_whole_file(self):
        old, ours, new = (
            text(self.OPS % it) for it in (("", "", 3), ("", "OP_MINE,|", 4), ("OP_X,|", "", 4))
        )
        whole = Content("a.c", ours.encode(), File(old.encode()).sha256)
        assert Bump({"a.c": old}, {"a.c": new}, patch("fix", whole)).outcomes == ["review"]

    def test_an_include_that_both_sides_add_says_nothing_of_the_rest(self):
        top, more = "#include <a.h>|%sint x;|", "#include <b.h>|"
        assert bump(top % "" + self.OLD, top % more + self.OURS, top % more + self.OLD).outcomes == [
            "merged",
            "kept",
        ]


def test_a_patch_waits_for_a_review_below_it():
    old, new = {"a.c": text(function("one();|two();"))}, {"a.c": text(function("if (n) {|one();|two();|}"))}
    stack = (
        patch("lower", ("one()", "one(1)")),
        replace(patch("upper", ("one(1)", "one(2)")), requires=("lower",)),
    )
    assert Bump(old, new, *stack).results["upper"].waits_for == ("lower",)
    assert "one(2)" in Bump(old, new, *stack, accept=["lower", "upper"]).text()


def test_a_hunk_does_not_stay_with_a_name_whose_text_went_to_another_function():
    start, rest = "check(t);|prepare(t);|load(t);", "sum = total(t);|sum /= n;|store(t, sum);|finish(t);"
    old = function(f"{start}|{rest}")
    new = f"{old.replace('run', 'run_f32')}|{function(f'{start}|run_f32(n);')}"
    [note] = bump(old, old.replace("prepare(t)", "prepare(t, 1)"), new).notes
    assert note == "`run_f32` is now more like the function that it was written for"


@pytest.mark.parametrize(
    "moved", ["case B:|return n > 1;", "case B: {|return n > 1;|}", "case B: return n > 1;"]
)
def test_a_case_that_upstream_moved_is_not_deleted(moved):
    old = function(
        "switch (n) {|case A:|case B:|case C:|case D:|case E:|return true;|default:|return false;|}"
    )
    ours = old.replace("    case B:|", "")
    assert bump(old, ours, ours.replace("default:", f"{moved}|default:")).stops


def test_a_lock_is_not_taken_twice_under_two_names():
    old, lock = function("a();|b();|c();|d();"), "std::lock_guard<std::mutex> %s(mutex);|    "
    assert bump(old, old.replace("d()", f"{lock % 'one'}d()"), old.replace("a()", f"{lock % 'two'}a()")).stops


@pytest.mark.parametrize(("other", "stops"), [('ARCH STREQUAL "arm"', False), ('OS STREQUAL "arm"', True)])
def test_a_new_branch_of_cmake_that_excludes_ours(other, stops):
    old = 'if (ARCH STREQUAL "ppc")|  ppc()|elseif (ARCH STREQUAL "x86")|  a()|  b()|  c()|endif()'
    new = old.replace("elseif", f"elseif ({other})|  arm()|elseif")
    assert bump(old, old.replace("b()", "b(1)"), new, "CMakeLists.txt").stops == stops
