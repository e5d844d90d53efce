"""A rewrite whose new text is a file of the patched upstream."""

import pytest
from flat import FILES, LAYOUT, PREFIX, Flat
from support import edit, write_files

HEADER, SHADER = "core/include/lib.h", "core/src/shader.metal"
KERNEL = '#include "lib.h"\n\nkernel void lib_run() {\n    step(1);\n}\n'
INLINE = {"old": '#include "lib.h"\n', "new_from": HEADER, "files": ["*.metal"]}
PLACES = [*LAYOUT, {"from": SHADER, "to": "."}]
REWRITES = [INLINE, {**PREFIX[0], "files": ["*.c", "*.h", "*.metal"]}]


@pytest.fixture
def work(tmp_path):
    work = Flat(tmp_path, FILES | {SHADER: KERNEL})
    work.rules(PLACES, REWRITES, ours=())
    work.three()
    work("apply")
    return work


def shader(header, kernel=KERNEL):
    return kernel.replace('#include "lib.h"\n', header).replace("lib_", "my_lib_")


def state(work, name):
    return work("status", name, "--json").json["patches"][0]["state"]


def hunk_files(work, name):
    return [it["file"] for it in work("status", name, "--json").json["patches"][0]["hunks"]]


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_patch_of_the_header_reaches_the_copy(work, is_placed):
    work.rules([it for it in PLACES if is_placed or it["from"] != "core/include"], REWRITES, ours=())
    work("apply")
    assert work.read("shader.metal") == shader(FILES[HEADER])
    work.patch("long", edit("int lib_one", "long lib_one", HEADER))
    assert state(work, "long") == "not applied"
    work("check", "--applied", status=1)
    assert "no place" not in work("apply").err
    assert work.read("shader.metal") == shader(FILES[HEADER].replace("int lib_one", "long lib_one"))
    assert state(work, "long") == "applied"
    assert "b/shader.metal" in work("diff", "--tree", "long").out
    work("check", "--applied")
    work("revert")
    assert work.read("shader.metal") == shader(FILES[HEADER])


def test_remembered_digests_follow_the_header(tmp_path):
    work = Flat(tmp_path, FILES | {SHADER: KERNEL} | {f"app/{n}.c": "lib_\n" for n in range(40)})
    work.rules(PLACES, REWRITES)
    work("apply")
    write_files(work.upstream, {HEADER: "new\n"})
    work("apply")
    assert work.read("shader.metal") == shader("new\n")


@pytest.mark.parametrize("also_copy", [False, True])
@pytest.mark.parametrize("also_kernel", [False, True])
@pytest.mark.parametrize("second", ["", "long lib_two(void);\n", "int lib_two(void);\nint lib_more;\n"])
def test_capturing_an_edit_of_the_header(work, second, also_copy, also_kernel):
    header, kernel = f"int lib_one(void);\n{second}", KERNEL.replace("(1)", "(2)") if also_kernel else KERNEL
    edited = shader(header if also_copy else FILES[HEADER], kernel)
    write_files(work.tree, {"lib.h": header.replace("lib_", "my_lib_"), "shader.metal": edited})
    work("capture", "new", "-m", "new")
    assert hunk_files(work, "new") == [HEADER] + [SHADER] * also_kernel
    assert work.read("shader.metal") == shader(header, kernel)
    work("check", "--applied")


def test_an_edit_of_the_copy_alone_is_refused_and_its_removal_is_not(work):
    work.replace("int my_lib_two", "long my_lib_two", "shader.metal")
    assert "make the edit in lib.h" in work.refuses("capture", "new", "-m", "new")
    work.rules(PLACES, [{**INLINE, "files": ["*.metal", "lib.c"]}, REWRITES[1]], ours=())
    work("apply", "--force")
    write_files(work.tree, {"shader.metal": shader("")})
    work("capture", "new", "-m", "new")
    assert '-#include "lib.h"' in work("diff", "new").out


def test_bump_brings_the_new_header_or_stops(work):
    header = "int lib_zero(void);\n" + FILES[HEADER]
    write_files(work.root / "v2", FILES | {SHADER: KERNEL, HEADER: header})
    work("bump", "--to", "v2")
    assert work.read("shader.metal") == shader(header)
    (write_files(work.root / "v3", FILES | {SHADER: KERNEL, "core/include/b.h": ""}) / HEADER).unlink()
    assert f"{HEADER}, which is no file of the patched upstream" in work.refuses("bump", "--to", "v3")


def test_resolving_a_patch_of_both_files_marks_only_the_header(work):
    work.patch("both", edit("int lib_two", "long lib_two", HEADER), edit("(1)", "(2)", SHADER))
    work("apply")
    theirs = FILES[HEADER].replace("int lib_two", "char lib_two")
    write_files(work.root / "v2", FILES | {SHADER: KERNEL, HEADER: theirs})
    work("bump", "--to", "v2", "--park", status=None)
    work("resolve", "both", status=None)
    assert "<<<<<<<" in work.read("lib.h") and "<<<<<<<" not in work.read("shader.metal")
    header = theirs.replace("char", "short")
    write_files(work.tree, {"lib.h": header.replace("lib_", "my_lib_")})
    work("capture", "both")
    assert work.read("shader.metal") == shader(header, KERNEL.replace("(1)", "(2)"))
    assert sorted(hunk_files(work, "both")) == [HEADER, SHADER]
    work("check", "--applied")


def test_a_checkout_with_crlf(tmp_path):
    work = Flat(tmp_path, {it: text.replace("\n", "\r\n") for it, text in (FILES | {SHADER: KERNEL}).items()})
    work.rules(PLACES, REWRITES)
    work("apply")
    assert work.read("shader.metal") == shader(FILES[HEADER]).replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ({"new_from": "../secret"}, 2, "could lead outside"),
        ({"new_from": "."}, 2, "names one file"),
        ({"new": ""}, 2, "goes without `new`"),
        ({"new_from": "core"}, 1, "is no file"),
        ({"new_from": "link"}, 1, "is a symlink"),
        ({"new_from": "folder/secret"}, 1, "is no file"),
        ({"old": "absent"}, 1, "matches nothing"),
    ],
)
def test_it_reads_only_a_plain_file_of_upstream(work, keys, status, message):
    write_files(work.root, {"secret": "secret\n"})
    (work.upstream / "link").symlink_to("../secret")
    (work.upstream / "folder").symlink_to("..")
    work.rules(PLACES, [INLINE | keys])
    assert message in work("apply", status=status).err
    assert work.read("shader.metal") == shader(FILES[HEADER])
