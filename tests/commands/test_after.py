"""The order of insertions at one point: `after`, and `check`'s warning where it is missing."""

import random
import re
import shutil
import sys
from dataclasses import replace

import pytest
from support import Workspace, commit_all, edit, git, run, write_files

from patchkit.core.files import File
from patchkit.core.model import Edit, Patch, fingerprint, tree_fingerprint
from patchkit.core.planning.order_warnings import order_warnings
from patchkit.core.planning.plan import Plan
from patchkit.registry.load import load_registry

ENUM = "enum op {\n    FIRST,\n    COUNT,\n};\n\nint one;\nint two;\nint three;\n"


@pytest.fixture
def ops(tmp_path):
    return Workspace(tmp_path, {"op.h": ENUM})


def value(name, above="COUNT"):
    return edit(f"    {above},\n", f"    {name},\n    {above},\n", "op.h")


def values(text):
    return " ".join(re.findall(r"(\w+),", text)[1:-1])


def applied(work):
    work("apply")
    return values(work.read("op.h"))


def after_of(work):
    return {name: [*patch.after] for name, patch in load_registry(work.registry).patches.items()}


def test_check_warns_where_names_decide_and_strict_fails(ops):
    ops.patch("a", value("A"))
    ops.patch("b", value("B"))
    [warning] = ops("check", "--json").json["warnings"]
    assert (warning["kind"], warning["patches"]) == ("order", ["b", "a"])
    assert 'give b after = ["a"]' in warning["hint"]
    assert ops("check", "--strict", "--json", status=1).json["problems"] == [warning]
    ops.patch("b", value("B"), after=["a"])
    assert ops("check", "--strict").err == ""
    assert applied(ops) == "A B"


def test_a_longer_chain_decides_with_no_warning(ops):
    ops.patch("base", edit("one", "uno", "op.h"))
    ops.patch("a", value("A"))
    ops.patch("z", value("Z"), requires=["base"])
    ops("check", "--strict")
    assert applied(ops) == "Z A"
    ops.patch("z", value("Z"), requires=["base"], after=["a"])
    assert ops("status", "z").out.startswith("z (pending, out of date, requires base, after a)")
    assert applied(ops) == "A Z"


def test_after_holds_through_a_patch_that_is_merged(ops):
    ops.patch("a", value("A"), after=["m"])
    ops.patch("m", status="merged", after=["z"])
    ops.patch("z", value("Z"))
    ops("check", "--strict")
    assert applied(ops) == "Z A"


def test_after_passes_the_lines_that_surround_the_other_patch(ops):
    ops.patch("z", edit("    COUNT,\n", "    Z1,\n    Z2,\n    COUNT,\n", "op.h"))
    ops.patch("inside", value("IN", above="Z2"), requires=["z"])
    ops.patch("a", value("A"), after=["inside"])
    assert applied(ops) == "Z1 IN Z2 A"


def test_an_anchor_that_contradicts_after_is_a_finding(ops):
    ops.patch("b", value("B"))
    ops.patch("c", value("C"))
    ops.patch("a", value("A", above="B"), requires=["b"], after=["c"])
    assert 'give b after = ["c"] too' in ops("apply", status=1).err
    ops.patch("b", value("B"), after=["c"])
    assert applied(ops) == "C A B"


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"after": ["bb"]}, {}, "a.toml:2: error: a is after 'bb', and no patch has that name"),
        ({"after": ["a"]}, {}, "`after` goes in a cycle: a -> a"),
        ({"after": ["b"]}, {"after": ["a"]}, "`after` goes in a cycle"),
        ({"after": ["b"]}, {"requires": ["a"]}, "a.toml:2: error: `after` and `requires` go in a cycle"),
        ({"after": "b"}, {}, "`after` must be a list"),
    ],
)
def test_a_wrong_after_is_named(ops, a, b, message):
    ops.patch("a", value("A"), **a)
    ops.patch("b", value("B"), **b)
    assert message in ops("apply", status=2).err


def test_stored_fingerprints_hold_and_after_outdates_the_tree_but_no_evidence():
    patch, stored = Patch("a", hunks=(Edit("f", b"x", b"y"),), requires=("b",)), "22ee330d923ce4c3"
    ordered = replace(patch, after=("c",))
    assert fingerprint(patch) == tree_fingerprint(patch) == fingerprint(ordered) == stored
    assert tree_fingerprint(ordered) != stored


@pytest.fixture
def ordered(ops):
    ops.patch("a", value("A"), after=["z"])
    ops.patch("z", value("Z"))
    assert applied(ops) == "Z A"
    return ops


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_branch_has_the_order_and_not_the_patch_in_after(ops, has_moved):
    ops.patch("a", value("A"), after=["mine"])
    ops.patch("mine", value("MINE"), after=["z"], status="local", reason="ours")
    ops.patch("z", value("Z"))
    ops.patch("both", edit("one", "uno", "op.h"), requires=["a", "z"])
    clone = write_files(ops.root / "clone", {"op.h": "// newer\n" * has_moved + ENUM})
    commit_all(clone)
    ops("split", clone)
    found = {name: values(git(clone, "show", f"{name}:op.h")) for name in ("a", "z", "both")}
    assert found == {"a": "A", "z": "Z", "both": "Z A"}


def test_bump_keeps_after(ordered):
    write_files(ordered.root, {"next/op.h": "// newer\n" + ENUM})
    ordered("bump", "--to", "next")
    assert (after_of(ordered), applied(ordered)) == ({"a": ["z"], "z": []}, "Z A")


@pytest.mark.thorough
def test_the_pyz_knows_after(ordered):
    ordered("cmake", "cmake")
    pyz = {"cwd": ordered.root, "program": (sys.executable, "-S", "cmake/patchkit.pyz")}
    run("apply", "--into", "copy", **pyz)
    assert values((ordered.root / "copy/op.h").read_text()) == "Z A"
    ordered.patch("a", value("A"))
    shutil.rmtree(ordered.tree)
    assert "only their names decide" in run("check", "--strict", status=1, **pyz).err


def test_an_export_comes_back_with_after(ordered):
    ordered("export", "out")
    assert (ordered.root / "out/series").read_text() == "0001-z.patch\n0002-a.patch\n"
    for _ in ("replacing", "afresh"):
        rows = ordered("import", "--force", "--json", "out/series").json["patches"]
        assert [row["requires"] for row in rows] == [[], []]
        assert (after_of(ordered), applied(ordered)) == ({"a": ["z"], "z": []}, "Z A")
        shutil.rmtree(ordered.registry)
        ordered.configure('[source]\npath = "../../upstream"\n')


def test_capture_keeps_after(ordered):
    for name, old, new in [("z", "Z,\n", "Z,\n    Z2,\n"), ("a", "A,\n", "A,\n    A2,\n")]:
        ordered.replace(old, new, "op.h")
        assert ordered("capture", name, "--json").json["patches"][0]["new_requires"] == []
    assert (after_of(ordered), applied(ordered)) == ({"a": ["z"], "z": []}, "Z Z2 A A2")
    ordered.replace("A2", "B2", "op.h")
    assert "which `after` puts behind z" in ordered("capture", "z", status=1).err


def test_a_patch_that_capture_empties_leaves_after(ordered):
    ordered.replace("    Z,\n", "", "op.h")
    assert "a: no longer after z" in ordered("capture", "z").out
    assert (after_of(ordered), applied(ordered)) == ({"a": []}, "A")


@pytest.mark.parametrize(("owner", "expected"), [("a", {"m": ["z"], "z": []}), ("z", {"a": ["m"], "m": []})])
def test_after_goes_with_a_hunk_that_is_assigned(ordered, owner, expected):
    rows = ordered("assign", f"{owner}:op.h:COUNT", "--to", "m", "-m", "moved", "--json").json["patches"]
    assert not any(row["new_requires"] for row in rows)
    assert (after_of(ordered), applied(ordered)) == (expected, "Z A")


@pytest.mark.thorough
def test_with_no_warning_no_renaming_changes_the_tree():
    def plan_of(shapes, names):
        patches = [
            Patch(
                names[n],
                hunks=(Edit("op.h", b"    COUNT,\n", b"    V%d,\n    COUNT,\n" % n),),
                requires=tuple(names[it] for it in requires),
                after=tuple(names[it] for it in after),
            )
            for n, (requires, after) in enumerate(shapes)
        ]
        return Plan({"op.h": File(ENUM.encode())}, patches).check()

    quiet = 0
    for seed in range(400):
        rng = random.Random(seed)
        shapes = [[[it for it in range(n) if rng.random() < p] for p in (0.2, 0.5)] for n in range(5)]
        plans = [plan_of(shapes, rng.sample("abcde", 5)) for _ in range(4)]
        orders = [values(plan.view()["op.h"].data.decode()).split() for plan in plans]
        for order in orders:
            pairs = [(it, n) for n, (_, after) in enumerate(shapes) for it in after]
            assert all(order.index(f"V{a}") < order.index(f"V{b}") for a, b in pairs), seed
        if not [*order_warnings(plans[0])]:
            quiet += 1
            assert orders == orders[:1] * 4, seed
    assert quiet > 50
