"""After `bump`, the tree holds what the rules mean, or nothing was written."""

import shutil
import subprocess

import pytest
from flat import CORE, FILES, LAYOUT, PREFIX, Flat
from support import edit, write_files

LIB = "core/src/lib.c"


def release(work, changes, files=FILES):
    """None deletes a file."""
    write_files(
        work.root / "new", {path: text for path, text in (files | changes).items() if text is not None}
    )
    return "bump", "--to", "new"


def moved(old, new, files=FILES):
    return {old: None, new: files[old]}


def builds(work):
    sources = [*work.tree.rglob("*.c")]
    return (
        subprocess.run(["cc", "-w", *sources, "-o", work.root / "app"], capture_output=True).returncode == 0
    )


def test_files_that_enter_and_leave_are_listed(flat):
    bump = release(flat, {"core/src/cpu/add.c": None, "app/more.c": "int more;\n", "tests/more.c": "\n"})
    listed = flat(*bump, "--dry-run", "--json").json
    assert (listed["entering"], listed["leaving"]) == (["more.c"], ["cpu/add.c"])
    assert "1 file entering the tree:\n  more.c\n\n1 file leaving the tree:\n  cpu/add.c\n" in flat(*bump).out


@pytest.mark.parametrize(
    ("rules", "gone", "pattern"),
    [
        (
            {"layout": [{**LAYOUT[0], "include": ["/lib.c", "cpu/*.c"]}]},
            "core/src/cpu/add.c",
            "'cpu/*.c' of `include`",
        ),
        (
            {"layout": [{"from": "core", "to": ".", "include": ["*.c", "*.h"]}]},
            "core/include/lib.h",
            "'*.h' of `include`",
        ),
        ({}, "core/src/gpu/add.c", "'gpu/' of `exclude`"),
        ({"rewrite": [{**PREFIX[0], "files": ["lib.*", "/main.c"]}]}, "app/main.c", "'/main.c' of `files`"),
        ({"ours": ["LICEN?E"], "layout": []}, "LICENSE", "'LICEN?E' of `ours`"),
    ],
)
def test_a_pattern_that_no_longer_matches(flat, rules, gone, pattern):
    flat.rules(**rules)
    shutil.rmtree(flat.tree)
    flat("apply")
    assert pattern in flat.refuses(*release(flat, {gone: None}))


def test_a_renamed_file_stays_in_the_tree_and_keeps_its_prefix(flat):
    write_files(flat.upstream, files := FILES | {"app/other.c": "int other;\n"})
    flat("apply")
    bump = release(flat, moved("app/main.c", "app/main.cpp"), files)
    assert "renamed app/main.c to app/main.cpp, which nothing places" in flat.refuses(*bump)
    layout = [*LAYOUT[:2], {"from": "app", "to": "."}]
    flat.rules(layout)
    assert "main.cpp has 'lib_', and `files` leaves it out" in flat.refuses(*bump)
    flat.rules(layout, [*PREFIX, {**PREFIX[0], "files": ["*.cpp"]}])
    flat(*bump)
    assert "my_lib_two" in flat.read("main.cpp")


def test_a_new_source_gets_the_prefix_or_is_named_as_going_without(flat):
    files = ["lib.*", "main.c", "add.c"]
    flat.rules(rewrite=[{**PREFIX[0], "files": files}])
    bump = release(flat, {"app/more.c": "int lib_more;\n"})
    assert 'add "/more.c" to `files`' in flat.refuses(*bump)
    flat.rules(rewrite=[{**PREFIX[0], "files": [*files, "!/more.c"]}])
    flat(*bump)
    assert flat.read("more.c") == "int lib_more;\n"


def test_a_file_that_ours_stood_in_for_is_renamed(flat):
    flat.rules(ours=["/cpu/add.c"])
    assert "`ours` kept it out" in flat.refuses(
        *release(flat, moved("core/src/cpu/add.c", "core/src/cpu/sum.c"))
    )


@pytest.mark.parametrize(
    ("lines", "header"),
    [
        ('#include "table.inc"', "core/src/table.inc"),
        ('  #  include "gpu/table.h"', "core/src/gpu/table.h"),
        ('#include "../../extra/table.h"', "extra/table.h"),
        ("#include <table.h>", "extra/table.h"),
        ('#include "table.h"', "core/table.h.in"),
        ('#include "../include/table.h"', "core/include/table.h"),
        ('#include "lib_table.h"', "core/include/lib_table.h"),
        ('#ifndef SMALL\n#include "table.h"\n#endif', "extra/table.h"),
        ('#ifdef SMALL\n#else\n#include "table.h"\n#endif', "extra/table.h"),
        ('#ifdef linux\n#include "table.h"\n#endif', "extra/table.h"),
        ('#ifdef __GNUC__\n#include "table.h"\n#endif', "extra/table.h"),
        ('#define BIG\n#if defined(BIG)\n#include "table.h"\n#endif', "extra/table.h"),
    ],
)
def test_a_new_include_that_the_tree_cannot_find(flat, lines, header):
    bump = release(flat, {LIB: f"{lines}\n{CORE}", header: "\n"})
    assert f"now includes {header}" in flat.refuses(*bump)
    flat.rules(unneeded=[f"/{header}"])
    flat(*bump)
    assert not builds(flat)


@pytest.mark.parametrize("old", ["table", '"table.h"', '#include "table'])
def test_an_include_that_a_rewrite_renames(flat, old):
    rewrites = [*PREFIX, {"old": old, "new": old.replace("table", "my_table")}]
    comment = f"// {old}\n"
    write_files(flat.root / "upstream", {LIB: comment + CORE})
    flat.rules(rewrite=rewrites)
    flat("apply", "--force")
    bump = release(flat, {LIB: f'#include "table.h"\n{CORE}', "core/include/table.h": "\n"})
    assert "lib.c:1 now includes core/include/table.h, which that name does not find" in flat.refuses(*bump)

    flat.rules(rewrite=rewrites, source="new")
    flat.three()
    flat("apply", "--force")
    assert not builds(flat)
    assert "lib.c:1 does not find core/include/table.h" in flat.refuses("check")
    flat.rules([*LAYOUT, {"from": "core/include/table.h", "to": "my_table.h"}], rewrites, (), "new")
    flat("apply")
    flat("check")
    assert builds(flat)


def test_a_header_of_the_same_name_is_no_stand_in(flat):
    bump = release(flat, {"core/src/lib.h": "int lib_private;\n"})
    assert "lib.c:1 now includes core/src/lib.h, which nothing places" in flat.refuses(*bump)


@pytest.mark.parametrize(
    "lines",
    [
        '#if 0\n#include "gpu/table.h"\n#endif',
        '/* Use it so:\n#include "gpu/table.h"\n*/',
        '#include <stdio.h>\n#include "own-table.c"',
    ],
)
def test_an_include_that_breaks_no_build(flat, lines):
    write_files(flat.tree, {"own-table.c": "\n"})
    assert flat(*release(flat, {LIB: f"{lines}\n{CORE}", "core/src/gpu/table.h": ""})).err == ""
    assert builds(flat)


@pytest.mark.parametrize(("flags", "status"), [("", 0), ("add_definitions(-DUSE_NPU)\n", 1)])
def test_another_backend_stops_nothing_unless_a_placed_build_file_turns_it_on(flat, flags, status):
    gpu, npu = (f'#ifdef USE_{it.upper()}\n#include "gpu/{it}.h"\n#endif\n' for it in ("gpu", "npu"))
    write_files(flat.upstream, files := FILES | {LIB: gpu + CORE, "core/src/gpu/gpu.h": ""})
    flat.rules([*LAYOUT, {"from": "core/src/CMakeLists.txt", "to": "."}], ours=[])
    flat("apply")
    changes = {LIB: npu + gpu + CORE, "core/src/gpu/npu.h": "", "core/src/CMakeLists.txt": flags}
    assert "npu.h under USE_NPU" in flat(*release(flat, changes, files), status=status).err


def test_what_the_tree_always_lacked_stops_nothing(flat):
    flat.rules(layout=[LAYOUT[0], LAYOUT[2]], rewrite=[])
    flat("apply")
    flat(*release(flat, {"app/more.c": '#include "lib.h"\n'}))
    assert "more.c" in flat.texts()


def test_a_header_that_is_added_to_the_layout_brings_its_own_needs(flat):
    files = FILES | {"extra/a.h": '#include "b.h"\n', "extra/b.h": "\n"}
    write_files(flat.upstream, files)
    bump = release(flat, {LIB: f'#include "a.h"\n{CORE}'}, files)
    flat.rules([*LAYOUT, {"from": "extra/a.h", "to": "."}])
    assert "a.h:1 now includes extra/b.h" in flat.refuses(*bump)


def test_a_function_in_a_table_is_needed_too(flat):
    text = f"{CORE}\nint lib_ten(void);\nint (*table[])(void) = {{\n    lib_ten,\n}};\n"
    bump = release(flat, {LIB: text, "core/ten.c": "int lib_ten(void) {\n    return 10;\n}\n"})
    assert "now uses my_lib_ten of core/ten.c" in flat.refuses(*bump)


def test_what_only_looks_like_a_shared_function_stops_nothing(flat):
    other = "__attribute__((cold)) static int lib_ten(char a[sizeof(int)]) {\n    return 10;\n}\n"
    text = f"{CORE}\nvoid lib_more(void) {{\n    __attribute__((unused)) int lib_ten = sizeof(int);\n}}\n"
    assert flat(*release(flat, {LIB: text, "core/ten.c": other})).err == ""


def test_a_function_that_moves_to_a_file_that_nothing_places(flat):
    one = "int lib_one(void) {\n    return 1;\n}\n\n"
    bump = release(flat, {LIB: CORE.replace(one, ""), "core/base/one.c": one})
    assert "lib.c:4 now uses my_lib_one of core/base/one.c" in flat.refuses(*bump)
    flat.rules([*LAYOUT, {"from": "core/base", "to": "."}])
    flat(*bump)
    assert builds(flat)


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("core/src/more.cpp", {}),
        ("core/src/own-more.c", {}),
        ("far/more.cpp", {"core/src/CMakeLists.txt": "add_library(core ../../far/more.cpp)"}),
        ("far/more.cpp", {"core/include/more.h": ""}),
        ("far/more.cpp", {LIB: f"extern int lib_table[];\n{CORE}"}),
        ("far/more.cpp", {LIB: f"struct lib_box {{\n    int size() const;\n}};\n{CORE}"}),
    ],
)
def test_a_new_source_that_the_build_may_want(flat, path, more):
    layout = [*LAYOUT, {"from": "core/src/CMakeLists.txt", "to": "lib.cmake"}]
    flat.rules(layout)
    flat("apply")
    text = "int lib_table[2] = {1, 2};\nint lib_box::size() const {\n    return 1;\n}\n"
    bump = release(flat, {path: text} | more)
    assert path in flat.refuses(*bump)
    flat.rules(layout, unneeded=[f"/{path}"])
    flat(*bump)


def test_a_new_header_that_nothing_names_is_only_listed(flat):
    bump = release(flat, {"core/src/more.h": "int more;\n", "core/src/gpu/more.c": "int more;\n"})
    [warning] = flat(*bump, "--json").json["warnings"]
    assert warning["detail"] == "core/src/more.h"


@pytest.mark.parametrize("has_more", [False, True])
def test_a_fix_that_moves_out_of_the_tree(tmp_path, has_more):
    work = Flat(tmp_path)
    more = [edit("license", "licence", "LICENSE")] * has_more
    work.patch("three", edit("lib_one() + 1", "lib_one() + 2", LIB), *more)
    head, _, tail = CORE.partition("int lib_two")
    bump = release(work, {LIB: head, "core/two.c": f"int lib_two{tail}"})
    problems = work(*bump, "--json", status=1).json["problems"]
    [problem] = [it for it in problems if it["kind"] == "not-in-tree"]
    assert problem["patches"] == ["three"] and "core/two.c" in problem["message"]
    assert not work.tree.exists()
