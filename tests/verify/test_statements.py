"""What the text says of a changed line, and where a shader's marks go."""

import pytest

from patchkit.difftest.building.conditions import conditions
from patchkit.difftest.building.shader_marks import markable
from patchkit.difftest.building.statements import Statements

SOURCE = b"""\
#include <x.h>
#define STEP \\
    4
typedef double real;
static const int table[2] = {
    1, 2,
};
void prototype(int n = 1);
namespace cpu {
template <int N = 1>
void function(int n = 1) {
    body();
}
struct alignas(sizeof(int)) plain { int n; };
constexpr int size(int n) { return n; }
}
extern "C" {
    enum kind {
        FIRST = 1,
        SECOND,
    };
    typedef struct {
        int a;
    } block;
}
struct counter {
    int n;
    int next() {
        return ++n;
    }
};
static counter calls;
const char * text = "a\\
b";
class last : public counter {};
int copy = other;
enum { ALONE = 1 };
"""


def test_a_line_belongs_to_a_function_or_to_something_with_a_name():
    found = [it.name or it.is_function for it in map(Statements(SOURCE).definition, range(1, 38))]
    assert found == [
        *(False, "STEP", "STEP", "real", "table", "table", "table", False),
        *(False, True, True, True, True, "plain", "size", False),
        *(False, False, "FIRST", "SECOND", False, "block", "block", "block", False),
        *("counter", "counter", True, True, True, "counter", "calls"),
        *("text", "text", "last", "copy", "ALONE"),
    ]


FUNCTION = """\
int f(int n) {
    GGML_ASSERT(n > 0 &&  // diagnostic
                n < 9);  // diagnostic
    if (n == 1) GGML_ABORT("one; or so");
    if (n == 2) return 2;  // branch
    if (n == 3) {
        GGML_LOG_WARN("three");  // diagnostic
        return 3;
    }
    for (int i = 0; i < n; i++) {
        if (i == 4) {
            break;
        }
    }
    switch (n) {
        case 5: assert(n); return 5;
        default:  // diagnostic
            GGML_ABORT("fatal error");  // diagnostic
            break;  // diagnostic
    }
}
"""


@pytest.mark.parametrize(
    ("word", "holds"), [("diagnostic", Statements.is_diagnostic), ("branch", Statements.holds_a_branch)]
)
def test_lines_that_need_not_run_and_lines_that_hold_a_branch(word, holds):
    source, lines = Statements(FUNCTION.encode()), FUNCTION.splitlines()[:-2]
    assert [it for n, it in enumerate(lines, 1) if holds(source, n)] == [it for it in lines if word in it]


SHADER = """\
#version 450
layout (push_constant) uniform parameter {
    uint n;
} p;
const float table[2] = {
    1, 2
};
void main()
{
    const uint i = min(gl_GlobalInvocationID.x,  // marked
        p.n);
    float own[2] = {  // marked
        1, 2 };
    [[unroll]] for (uint j = 0;  // marked
        j < 2; j++)
        own[j] = i +  // marked
            j;
    if (i > 1) {  // marked
        return;  // marked
    }
    else {
        barrier();  // marked
    }
}
"""


def test_a_mark_goes_only_where_a_statement_starts():
    lines = enumerate(SHADER.splitlines(), 1)
    marks = {it.line.line for it in markable("a.comp", SHADER.encode()) if not it.branch}
    assert marks == {number for number, it in lines if "marked" in it}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("if (a) f(b);", ["a"]),
        ("if (a > 1 && (b || !c[i])) x = d == 2 ? e : f;", ["a > 1", "b", "!c[i]", "(b || !c[i])", "d == 2"]),
        ("return is_same<A, B>::value && f(a, '?', \"&&\");", ["is_same<A, B>::value", "f(a, '?', \"&&\")"]),
        ("for (int i = 0; i < n; i += f(j)) while (g()) {}", ["i < n", "g()"]),
        ("if constexpr (N > 1) x[a ? 0 : 1] = 2;  // if (b)", ["a"]),
    ],
)
def test_conditions(code, expected):
    assert [code[it.start : it.end].strip() for it in conditions(code.encode())] == expected


def test_defaults_labels_and_conditions_that_only_check():
    source = Statements(SOURCE)
    assert {n: source.default_of(n) for n in range(1, 38) if source.default_of(n)} == {
        8: "prototype",
        10: "function",
        11: "function",
    }
    source = Statements(FUNCTION.encode())
    assert [it.text for it in conditions(FUNCTION.encode()) if source.only_checks(it.lines[-1])] == [
        "n>0",
        "n<9",
        "n==1",
    ]
    assert source.labels(16) == ["case 5:"]


def lines_with(word, text):
    return {number for number, it in enumerate(text.splitlines(), 1) if f"// {word}" in it}


def test_which_labels_can_be_fallen_into():
    text = """\
void f() {
    switch (n) {
        case 1:
        case A::B: {  // shared
            break;
        }
        case 3: g();
        default: return;  // shared
        case 5: case 6: break;  // shared
    }
}
"""
    source = Statements(text.encode())
    assert {n for n in range(1, 12) if source.labels(n) and source.falls_into(n)} == lines_with(
        "shared", text
    )


def test_what_is_a_table():
    text = """\
static const int size = 2;
static const traits rows[COUNT] = {  // table
    [GGML_TYPE_F16] = { .dot = dot_f16 },  // table
};  // table
GGML_TABLE_BEGIN(uint8_t, mask, 2)  // table
    1, 2,  // table
GGML_TABLE_END()  // table
const float scales[2] = float[](1.0, 2.0);  // table
static const std::map<int, int> sizes {{1, 2}};  // table
void g(options chosen = {});
void f(int n) {
    static const int kept[] = VALUES;  // table
    const float weights[2] = {1.f, QK_K};  // table
    const int64_t ne[2] = {OW, sizes[1]};
    float sums[2] = {0.0f, 0.0f};
    sums[0] = 1;
    const float first = sums[0] == 1;
}
"""
    assert Statements(text.encode()).table_lines == lines_with("table", text)
