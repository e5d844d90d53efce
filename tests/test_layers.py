"""Imports point one way, the core is pure, and only cli/ prints or exits."""

import ast
from collections import Counter, defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from support import ROOT

from patchkit.cli.main import COMMANDS

LAYERS = [
    "core",
    "formats",
    "tree",
    "registry",
    "branches",
    "bundle",
    "emulator",
    "graphs",
    "difftest",
    "verify",
    "reports",
    "ops",
    "cli",
]
ORDER = [*LAYERS[:-1], "api", "cli"]
IMPURE = {"os", "io", "pathlib", "shutil", "subprocess", "tempfile", "time", "random", "socket", "urllib"}
# A case's process talks to the runner that started it.
OWN_PROCESS = ROOT / "patchkit/difftest/driver"
# The program that patchkit.pyz starts with, which no layer runs.
PYZ_MAIN = ROOT / "patchkit/bundle/pyz_main.py"


@cache
def nodes(layer):
    files = {*(ROOT / "patchkit" / layer).rglob("*.py"), *ROOT.glob(f"patchkit/{layer}.py")} - {PYZ_MAIN}
    assert files
    every = ((path, node) for path in files for node in ast.walk(ast.parse(path.read_bytes())))
    return [it for it in every if isinstance(it[1], ast.Import | ast.ImportFrom | ast.Call | ast.ClassDef)]


def imports(layer):
    for path, node in nodes(layer):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((path, (prefix + alias.name).split(".")) for alias in node.names)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("patchkit/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", ORDER[:-1])
def test_a_layer_imports_only_those_below_and_never_prints(layer):
    above = ORDER[ORDER.index(layer) + 1 :]
    for path, name in imports(layer):
        assert name[0] != "click" and not (name[0] == "patchkit" and {*name[1:2]} & {*above}), path
        assert layer != "core" or name[0] not in IMPURE, path
    forbidden = {"print", "sys.exit", *["open"] * (layer == "core")}
    for path, node in nodes(layer):
        if isinstance(node, ast.Call) and not path.is_relative_to(OWN_PROCESS):
            assert ast.unparse(node.func) not in forbidden, f"{path}:{node.lineno}"


# Inside these packages too, each part imports only those before it.
INSIDE = {
    "graphs": "choices graph nodes definitions evaluation builder shrinking subgraph ops",
    "difftest": "cases runs failures trees quiet_numpy processes tools catalog parts building driver target "
    "running measuring reach engine planting search targets tracing",
    "verify": "options results blame pairs targets judging evidence selection one_target "
    "other_commits hunk_lines edited_tests reaching gaps hunks new_upstream verification gather sweep trace",
}


@pytest.mark.parametrize("package", INSIDE)
def test_the_parts_of_a_package_are_layers(package):
    order, folder = INSIDE[package].split(), ROOT / "patchkit" / package
    assert {path.stem for path in folder.glob("[!_]*")} == set(order)
    for path, name in imports(package):
        part = path.relative_to(folder).parts[0].removesuffix(".py")
        if name[:2] == ["patchkit", package] and part in order:
            assert order.index(name[2]) <= order.index(part), f"{path} imports {name[2]}"


def test_no_files_of_those_packages_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for path, name in (item for package in INSIDE for item in imports(package)):
        modules = (ROOT.joinpath(*name[:length]).with_suffix(".py") for length in (len(name), len(name) - 1))
        needs[path].update(filter(Path.exists, modules))
    assert len([*TopologicalSorter(needs).static_order()]) > 100


def test_the_engine_knows_no_patch_and_graphs_start_no_process():
    of_patches = ["patchkit", "core", "model"], ["patchkit", "core", "planning"]
    for path, name in (*imports("difftest"), *imports("graphs")):
        assert name[:2] != ["patchkit", "registry"] and name[:3] not in of_patches, path
    for path, name in imports("graphs"):
        assert name[0] not in ("subprocess", "multiprocessing", "os"), path


def test_the_emulator_knows_nothing_else_of_patchkit():
    for path, name in imports("emulator"):
        assert name[0] != "patchkit" or name[1] == "emulator", path


@pytest.mark.parametrize("folder", ["ops", "cli/commands"])
def test_each_command_has_one_file(folder):
    names = {path.stem.rstrip("_") for path in (ROOT / "patchkit" / folder).glob("[!_]*.py")}
    assert names == set(COMMANDS)


def test_no_operation_imports_another():
    for path, name in imports("ops"):
        assert name[:2] != ["patchkit", "ops"] or name[2] == "common", path


def test_no_name_stands_for_two_classes():
    found = (node for layer in LAYERS if layer != "emulator" for _, node in nodes(layer))
    names = Counter(node.name for node in found if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []
