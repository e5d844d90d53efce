"""What is chosen to run, and what is refused, before anything is compiled."""

from functools import partial

import pytest
from support import Workspace, edit, write_files

from patchkit.core.planning.plan import Plan
from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.catalog import Catalog
from patchkit.registry.load import load_registry
from patchkit.tree.folder import Folder
from patchkit.verify.options import VerifyOptions
from patchkit.verify.pairs import Pairs
from patchkit.verify.selection import Selection

TREE = dict.fromkeys(
    [
        *("ggml/CMakeLists.txt", "ggml/include/ggml.h"),
        *(f"ggml/src/ggml-{name}/CMakeLists.txt" for name in ("cpu", "openvino", "metal")),
    ],
    "old\n",
)
CASES = """\
from patchkit.verify import case

@case(n=[1, 2], shape=(3, 4))
@case(n=3, shape=(5, 6), bench=True)
def grid(g, n, shape): ...

@case
def plain(g): ...

@case(backends="openvino")
def special(g): ...
"""


@pytest.fixture
def project(tmp_path):
    work = Workspace(tmp_path, TREE)
    write_files(work.registry, {"kernels/several.py": CASES})
    for name, cases in (("cpu", ["grid"]), ("openvino", ["plain"]), ("metal", ["plain"])):
        work.patch(f"on-{name}", edit("old", "new", f"ggml/src/ggml-{name}/CMakeLists.txt"), cases=cases)
    return work


def chosen(work, **options):
    registry = load_registry(work.registry)
    plan = Plan(Folder(work.upstream), registry.patches.values())
    selection = Selection(
        Pairs(plan), registry, Catalog(registry.kernels), VerifyOptions(**options), BuildContext()
    )
    return {f"{item.backend.name} {key}" for item in selection.work for key in item.cases}


GRID = {"cpu grid[n=1,shape=3x4]", "cpu grid[n=2,shape=3x4]"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {*GRID, "openvino plain"}),
        ({"patches": ["on-cpu"]}, GRID),
        ({"patches": ["on-cpu"], "bench": True}, {*GRID, "cpu grid[n=3,shape=5x6]"}),
        ({"patches": ["on-metal"]}, set()),
        ({"backends": ["openvino"]}, {"openvino plain"}),
        ({"backends": ["cpu"]}, {*GRID, "cpu plain"}),
        ({"cases": ["grid[n=2]"]}, {"cpu grid[n=2,shape=3x4]"}),
        ({"cases": ["special"]}, {"openvino special"}),
        ({"cases": ["several"]}, {*GRID, "cpu plain", "openvino plain", "openvino special"}),
        ({"cases": ["grid"], "backends": ["openvino"]}, {name.replace("cpu", "openvino") for name in GRID}),
    ],
)
def test_choice(project, options, expected):
    assert chosen(project, **options) == expected


@pytest.mark.parametrize(
    ("cases", "options", "expected"),
    [
        (["plain"], {"patches": ["shared"]}, {"cpu plain"}),
        (["plain"], {"patches": ["shared"], "backends": ["openvino"]}, {"openvino plain"}),
        (["plain", "special"], {"patches": ["shared"]}, {"cpu plain", "openvino plain", "openvino special"}),
        (["grid[n=1]"], {}, {*GRID, "openvino plain", "openvino grid[n=1,shape=3x4]"}),
    ],
)
def test_shared_code_builds_only_the_backends_that_are_in_use(project, cases, options, expected):
    project.patch("shared", edit("old", "new", "ggml/include/ggml.h"), cases=cases)
    assert chosen(project, **options) == expected


def test_a_backend_that_shared_code_leaves_out_is_named(project):
    project.patch("shared", edit("old", "new", "ggml/include/ggml.h"), cases=["plain"])
    said = project("verify", "shared", env={"CXX": "no-such-compiler"}, status=3).err
    assert "shared changes code that all of ggml's backends share, and is not verified on openvino\n" in said


def test_a_backend_is_known_by_what_it_declares(project):
    table = '[backend.apple]\nfolder = "ggml/src/ggml-metal"\ndevice = "MTL0"\n'
    project.configure(f'[source]\npath = "../../upstream"\n{table}')
    assert chosen(project, patches=["on-metal"]) == {"apple plain"}


def test_a_merged_patch_runs_where_its_evidence_is_from_whatever_its_name(project):
    project.patch("openvino-landed", status="merged", cases=["plain"])
    assert chosen(project, patches=["openvino-landed"]) == {"cpu plain"}
    write_files(project.registry, {"evidence/openvino-landed.json": '{"backends": ["openvino"]}'})
    assert chosen(project, patches=["openvino-landed"]) == {"openvino plain"}


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("total", [2, 3, 7])
def test_shards_share_out_everything_once(project, total, each):
    here = partial(chosen, project, each=each, device="gpu")  # which asks no cross compiler
    shards = [here(shard=(index + 1, total)) for index in range(total)]
    assert sorted(name for shard in shards for name in shard) == sorted(here()) != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["on-cup"], "did you mean 'on-cpu'?"),
        (["--backend", "openvno"], "did you mean 'openvino'?"),
        (["--case", "gird"], "did you mean 'grid'?"),
        (["--case", "grid[n=9]"], "grid[n=1,shape=3x4]"),
        (["--case", "grid[n=3]"], "--bench"),
        (["--shard", "3/2"], "I from 1 to N"),
    ],
)
def test_wrong_usage(project, arguments, message):
    assert message in project("verify", *arguments, status=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:\n", "broken.py:1: error: SyntaxError"),
        ("\nimport no_such_module\n", "broken.py:2: error: ModuleNotFoundError"),
        ("from patchkit.verify import case\n@case(timout=3)\ndef broken(g): ...\n", "argument 'timout'"),
        ("from patchkit.verify import case\n@case(n=[])\ndef broken(g, n): ...\n", "would never run"),
        ("from patchkit.verify import case\n@case(backends='gpu')\ndef broken(g): ...\n", "named 'gpu'"),
        (CASES, "has a case named grid too"),
    ],
)
def test_a_bad_case_file(project, text, message):
    write_files(project.registry, {"kernels/broken.py": text})
    assert message in project("verify", "--case", "broken", status=2).err


def test_a_case_file_saved_on_windows(project):
    write_files(project.registry, {"kernels/several.py": "\ufeff" + CASES.replace("\n", "\r\n")})
    assert chosen(project, patches=["on-cpu"]) == GRID


def test_an_unknown_case_is_placed_in_the_patch(project):
    project.patch("on-cpu", edit("old", "new", "ggml/CMakeLists.txt"), cases=["absent"])
    assert "on-cpu.toml:2: error: there is no case named 'absent'" in project("verify", status=2).err


def test_documentation_touches_no_backend(project):
    write_files(project.upstream, {"docs/build.md": "old\n"})
    hunks = (edit("old", "new", path) for path in ("ggml/src/ggml-openvino/CMakeLists.txt", "docs/build.md"))
    project.patch("on-openvino", *hunks, cases=["plain"])
    assert chosen(project, patches=["on-openvino"]) == {"openvino plain"}


def test_nothing_run_is_no_success(project):
    assert "no case to run" in project("verify", "on-metal", status=1).err


def test_a_machine_with_no_compiler(project):
    env = {"CXX": "no-such-compiler"}
    assert "'no-such-compiler' was not found" in project("verify", "--backend", "cpu", env=env, status=3).err
    results = project("verify", "--json", env=env, status=3).json["results"]
    assert [result["verdict"] for result in results] == ["not run"] * 3


def test_a_tree_with_no_ggml(work):
    assert "the tree has no ggml" in work("verify", "--backend", "cpu", status=3).err


def test_a_hand_edit_is_said_not_to_be_verified(project):
    project("apply")
    project.replace("old", "edited", "ggml/include/ggml.h")
    assert "ggml.h: warning: this hand edit is in no patch" in project("verify", "on-metal", status=1).err


def test_init_offers_a_case_only_where_there_is_ggml(tmp_path, empty):
    write_files(tmp_path / "with-ggml", TREE)
    assert "example.py" in empty("-r", "a", "init", "--source", "with-ggml", "--tree", "t1").out
    assert len(Catalog(load_registry(tmp_path / "a").kernels).select("example")) == 3
    empty("-r", "b", "init", "--source", "upstream", "--tree", "t2")
    assert not (tmp_path / "b/kernels").exists()
