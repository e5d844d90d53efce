"""How much of a change this machine's preprocessor and CMake let through."""

import pytest

from patchkit.core.files import File
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.targets.processors.change import CpuChange
from patchkit.difftest.trees import Pair, Sources, Variant

SOURCE, SCRIPT = "ggml/src/ggml-cpu/a.c", "ggml/src/more.cmake"
TREE = {
    "ggml/CMakeLists.txt": "add_library(ggml src/ggml-cpu/a.c)\ninclude(src/more.cmake)\n",
    "ggml/include/ggml.h": "",
    SOURCE: "int a;\n",
    SCRIPT: "",
}


def change(path, old, new, others=()):
    files = {**TREE, **dict(others), path: old}
    sources = Sources({name: File(text.encode()) for name, text in files.items()})
    sides = Variant("stock", sources, {}), Variant("patched", sources, {path: File(new.encode())})
    return CpuChange(BuildContext(), Pair(*sides))


def under(condition, rest=""):
    return f"#if {condition}\nint a;\n{rest}#endif\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "old", "new", "unseen"),
    [
        (SOURCE, "int a;\n", under("!defined(NOBODYS)"), [2]),
        (SOURCE, under("A"), under("A || B"), [2]),
        (SOURCE, under("A"), under("!A"), []),
        (SOURCE, under("0"), under("A"), [2]),
        (SOURCE, under("A"), "int a;\n", []),
        (SOURCE, under("A", "#else\nint b;\n"), under("A", "#elif !B\nint c;\n#else\nint b;\n"), []),
        (SOURCE, under("A", "#else\nint b;\n"), under("A", "#elif B\n#else\nint b;\n"), [5]),
        (SOURCE, f"{under('!A')}int b;\n", under("!A", "int b;\n"), [3]),
        (SOURCE, under("A", "int b;\n"), under("A"), [3]),
        (SCRIPT, "", "if (NOT NOBODYS)\n  set(A\n    1)\nendif()\n", []),
        (SCRIPT, "", "set(A 1)\nif (NOBODYS)\n  set(B 1)\nelse()\n  set(B 2)\nendif()\n", [3]),
        (SCRIPT, "set(A 1)\n", "if (NOT NOBODYS)\nset(A 1)\nendif()\n", [2]),
        (SCRIPT, "set(A 1)\n", "if (NOBODYS)\nset(A 1)\nendif()\n", []),
        (SCRIPT, "", "function(never)\n  set(A 1)\nendfunction()\n", [2]),
    ],
)
def test_what_this_machine_does_not_see(path, old, new, unseen):
    found = change(path, old, new)
    assert found.code and not found.is_plain
    assert [it.line for it in found.places(found.code - found.seen_by(cpu()))] == unseen


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (SOURCE, "#ifdef A\nint a;\n#endif\n", "#if defined(A) // why\nint a;\n#endif // A\n"),
        (SOURCE, under("0"), under("0", "int b;\n")),
        (SCRIPT, "if (A)\nset(B 1)\nendif()\n", "if (A)\n# why\nset(B 1)\nendif()\n"),
    ],
)
def test_what_no_build_could_see_is_no_change(path, old, new):
    assert not change(path, old, new).code


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "old", "new", "is_left"),
    [
        (SOURCE, under("!__GNUC__"), under("__GNUC__"), False),
        (SOURCE, under("!__GNUC__"), under("__GNUC__ && !defined(__APPLE__)"), True),
        (SOURCE, "int a;\n", under("defined(NOBODYS)"), True),
        (SOURCE, f"#define A 1\n{under('A')}", under("0"), False),
        (SOURCE, under("0"), under("__GNUC__ || __SIZEOF_POINTER__ == 4"), True),
        (SOURCE, under("0"), under("__SIZEOF_POINTER__ > 4"), False),
        *(
            (SCRIPT, "set(A 1)\n", f"if ({condition})\nset(A 1)\nendif()\n", is_left)
            for condition, is_left in {
                'NOT UNIX AND (CMAKE_BUILD_TYPE STREQUAL "Release")': False,
                "NOT UNIX OR ANDROID": True,
                'NOT UNIX OR CMAKE_SYSTEM_PROCESSOR STREQUAL "ppc64le"': True,
                'NOT ${CMAKE_BUILD_TYPE} MATCHES "^(Release|Debug)$"': True,
            }.items()
        ),
    ],
)
def test_a_condition_that_is_seen_here_may_do_more_elsewhere(path, old, new, is_left):
    found = change(path, old, new)
    assert found.code <= found.seen_by(cpu())
    assert bool(found.for_other_machines((cpu(),))) is is_left


HEADER, OTHER = "ggml/src/ggml-cpu/a.h", "ggml/src/ggml-cpu/b.c"
SHARED = """\
#define SIZE 4
#define TWICE (2 * SIZE)
#define SWITCH 1
typedef struct {
    int member;
} block;
static inline int half(int x) {
    return x / 2;
}
#ifdef __ARM_NEON
#define WIDTH 16
#define SIMD
#endif
#define STEP (2 * WIDTH)
#define JOIN(a, b) a##b
#define FAR 3
#define LOCALS(prefix) const int JOIN(prefix, 0) = 1;
static inline int inner_call(int x) {
    return x * 3;
}
static inline int outer_call(int x) {
    return inner_call(x);
}
"""
USER = """\
#include "a.h"
int f(int n) {
    const int count = n;
#ifdef SIMD
    const int lanes = TWICE;
    {
        int inner = count + sizeof(block);
    }
    half(n);
#endif
    n += lanes;
    n -= STEP;
    int step = STEP;
    int inner = 1;
    return inner + n + step;
}
int g(int n, int m) {
    int i = 0, width;
    LOCALS(ne);
    m = m * 2;
#if STEP > 1
    outer_call(JOIN(F, AR));
    i += m;
    width = 4;
    n /= ne0;
#endif
    for (; i < 9; ++i) {
        m -= 1;
    }
    int rows = traits[0].rows;
    if (m % 2) {
        rows = 1;
    }
    if (has_neon()) {
        m = 5;
    }
    return traits[0].size + 7;
}
#if defined(__riscv) && SWITCH

int own;
#endif
"""
VALUES = """\
struct traits traits[] = {
    {
        .size = 4,
#ifdef __ARM_FEATURE_MATMUL_INT8
        .rows = 2,
#endif
    },
};
int has_neon(void) {
#ifdef __ARM_NEON
    return 1;
#endif
}
"""


@pytest.mark.parametrize(
    ("path", "old", "new", "related"),
    [
        (HEADER, "SIZE 4", "SIZE 8", {"const int lanes = TWICE;"}),
        (HEADER, "int member", "char member", {"int inner = count + sizeof(block);"}),
        (HEADER, "x / 2", "x >> 1", {"half(n);"}),
        (HEADER, "SWITCH 1", "SWITCH 0", {"int own;"}),
        (OTHER, "count = n", "count = n + 1", {"int inner = count + sizeof(block);"}),
        (OTHER, "+= lanes", "-= lanes", {"const int lanes = TWICE;"}),
        (OTHER, "-= STEP", "-= 32", {"#define WIDTH 16"}),
        (OTHER, "inner + n", "inner - n", {"#define WIDTH 16"}),  # by way of `step`
        (OTHER, "inner = 1", "inner = 2", set()),
        (OTHER, "int n) {\n", "int n) {\n    g(n ? 0\n        : n, 0);\n", set()),
        (HEADER, "x * 3", "x * 4", {"outer_call(JOIN(F, AR));"}),
        (HEADER, "FAR 3", "FAR 4", {"outer_call(JOIN(F, AR));"}),
        (OTHER, "+ 7", "+ JOIN(WID,\n        TH)", {"#define WIDTH 16"}),
        (OTHER, "LOCALS(ne)", "LOCALS(nb)", {"n /= ne0;"}),
        (OTHER, "m * 2", "m * 3", {"i += m;"}),
        (OTHER, "i < 9", "i < 8", {"i += m;"}),
        (OTHER, "m -= 1", "m -= 2", set()),
        (OTHER, "m % 2", "m % 4", {".rows = 2,"}),
        (OTHER, "m = 5", "m = 6", {"return 1;"}),
        (OTHER, "+ 7", "+ width", {"width = 4;"}),
        (OTHER, "+ 7", "+ i", set()),
    ],
)
def test_a_shared_line_is_plain_unless_it_touches_a_processors_own(path, old, new, related):
    files = {HEADER: SHARED, OTHER: USER, "ggml/src/ggml-cpu/ggml-cpu.c": VALUES}
    found = change(path, files[path], files[path].replace(old, new), files)
    assert {files[it.file].split("\n")[it.number - 1].strip() for it in found.related} == related
    assert found.is_plain == (not related)


@pytest.mark.parametrize(("head", "is_plain"), [("int f()", False), ("static int f()", True)])
def test_only_a_function_that_others_can_call_is_theirs(head, is_plain):
    others = {HEADER: "int f();\n", "ggml/src/ggml-cpu/arch/arm/c.c": "int g() { return f(); }\n"}
    old = f"{head} {{\n    return 1;\n}}\n"
    assert change(OTHER, old, old.replace("1", "2"), others).is_plain is is_plain
