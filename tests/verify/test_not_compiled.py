"""Changed sources that no compiler read, in a tree that builds in a second."""

from xml.etree import ElementTree

import pytest
from support import Workspace, edit, write_files

from patchkit.core.files import File

CPU, METAL = "ggml/src/ggml-cpu/cpu.c", "ggml/src/ggml-metal/kernels.metal"
UNREAD = [
    METAL,
    "ggml/src/ggml-metal/CMakeLists.txt",
    "ggml/src/ggml-opencl/shaders/add.comp",
    "ggml/src/ggml-opencl/shaders/embed.py",
    "ggml/src/ggml-cpu/arch/s390/dot.S",
    "ggml/src/ggml-cpu/unused.inc",
    "ggml/src/ggml-future/add.zig",
    "examples/app.swift",
]
NO_SOURCES = ["README.md", "LICENSE", "convert.py", ".github/ci.yml", "ggml/src/ggml-metal/.gitignore"]
TREE = {
    **dict.fromkeys([*UNREAD, *NO_SOURCES], "old\n"),
    "ggml/CMakeLists.txt": "enable_language(ASM)\ninclude(src/ggml-cpu/CMakeLists.txt)\n",
    "ggml/src/ggml-cpu/CMakeLists.txt": "add_library(ggml src/ggml-cpu/cpu.c src/ggml-cpu/plain.s) # old\n",
    CPU: '#include "table.inc"\nint ggml_one(void) { return 2; }\n',
    "ggml/src/ggml-cpu/table.inc": "int old;\n",
    "ggml/src/ggml-cpu/plain.s": "/* old */\n",
    **{f"ggml/include/ggml{name}.h": "int ggml_one(void);\n" for name in ("", "-alloc", "-backend")},
}
FIX = edit("return 2", "return 1", CPU)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "cache"))
    return Workspace(tmp_path, TREE)


def missed(done):
    return {item["patch"]: item["not_compiled"] for item in done.json["patches"]}


@pytest.mark.slow
def test_any_language_is_listed_wherever_a_verdict_is_shown(project):
    read = [f"ggml/src/ggml-cpu/{name}" for name in ("CMakeLists.txt", "table.inc", "plain.s")]
    project.patch("fix", FIX, *(edit("old", "new", path) for path in (*UNREAD, *NO_SOURCES, *read)))
    done = project("verify", "--build-only", "--json", "--junit", "j.xml", "--html", "p.html")
    assert missed(done) == missed(project("report", "--json")) == {"fix": sorted(UNREAD)}
    assert "verify has no backend for metal" in done.err
    skipped = ElementTree.parse(project.root / "j.xml").findall(".//testcase[skipped]")
    assert [test.get("name") for test in skipped] == [f"fix compiles {path}" for path in sorted(UNREAD)]
    pages = project("verify", "--build-only"), project("report"), project("report", "fix")
    for page in (*(item.out for item in pages), (project.root / "p.html").read_text()):
        assert "not compiled" in page and all(path in page for path in UNREAD)
    problems = project("verify", "--build-only", "--strict", "--json", status=1).json["problems"]
    assert "not-compiled" in [problem["kind"] for problem in problems]


@pytest.mark.slow
def test_files_that_move_or_go(project):
    moved, listing = "ggml/src/ggml-cpu/moved.inc", "ggml/src/ggml-cpu/table.inc"
    project.patch("edits", edit("old", "new", listing))
    project.patch("moves", {"file": listing, "rename": moved}, edit("table.inc", "moved.inc", CPU))
    was = File(b"old\n").sha256
    project.patch("removes", *({"file": path, "delete": True, "was": was} for path in (METAL, UNREAD[5])))
    for options in ([], ["--each"]):
        done = project("verify", "--build-only", "--json", *options)
        assert missed(done) == {"edits": [], "moves": [], "removes": [METAL]}


@pytest.mark.parametrize("keys", [{}, {"cases": ["c"]}, {"ops": ["ADD"]}])
def test_a_patch_for_a_backend_that_verify_lacks_is_not_run(project, keys):
    case = "from patchkit.verify import case\n@case\ndef c(g): ...\n"
    write_files(project.registry, {"kernels/c.py": case})
    project.patch("fix", edit("old", "new", METAL), **keys)
    reason = "verify has no backend for metal"
    done = project("verify", "--json", status=1)
    assert done.json["patches"] == [
        {"patch": "fix", "standing": "not run", "emulated": False, "not_compiled": [METAL], "reason": reason}
    ]
    done = project("verify", status=1)
    assert reason in done.out and "split --run" in done.err and "cases =" not in done.err
