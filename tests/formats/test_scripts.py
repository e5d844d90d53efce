import random

import pytest

from patchkit.core.errors import BadInput, Finding, PatchkitError
from patchkit.core.files import File
from patchkit.core.planning.plan import Plan
from patchkit.formats.edit_scripts import read_scripts
from patchkit.formats.script_import import import_edits

UPSTREAM = {"f.c": File(b"int one = 1;\nint two = 2;\nint six = 6, ten = 10;\n")}
EDITS = 'EDITS = {"f.c": [("one = 1", "one = 11"), ("two = 2", "two = 22")]}\n'


def read(**scripts):
    return read_scripts({f"{name}.py": text.encode() for name, text in scripts.items()})


def imported(script, notes=None):
    return import_edits(Plan(UPSTREAM, []), read(script=script), [] if notes is None else notes)


def requests(**keys):
    rows = (
        f'("{name}", "s", "b", [{", ".join(f"H({chr(34)}f.c{chr(34)}, {k!r})" for k in keys[name])}])'
        for name in keys
    )
    return f"PRS = [{', '.join(rows)}]\n"


@pytest.mark.parametrize(
    "expression",
    [
        'A + "b" "c"',
        '"%s %03d %.1f%%" % (A, N, 0.5)',
        '"%(x)s" % {"x": A}',
        'f"{A!r:>{N + 3}} {N + 1} {{}}"',
        '" " * N + A',
        '"\\n".join([A, *PAIR]).replace("a", "é").strip("é")',
        "PAIR[1] + B",
        '"%s + %s" % (("x",) * 2)',
        '"".join(2 * [A, B] + [A] * (N - 3))',
        '" " * (N * 3 // 2 % 5) + PAIR[-1] + "abcd"[1:-1] + "".join(PAIR[::-1])',
        '"{} {x!r:>6} {{}}".format(A, x=B).upper()',
        'textwrap.dedent("  a\\n   b")',
    ],
)
def test_expressions_have_the_values_that_python_gives(expression):
    script = 'import textwrap\nA: str = "a"\nN, B = 4, "b"\nB += "!"\nPAIR = ("x", "y")\n'
    script += f'EDITS = {{"f": [("?", {expression})]}}'
    exec(script, names := {})
    assert read(edits=script).edits[0][1].replace == names["EDITS"]["f"][0][1].encode()


@pytest.mark.parametrize("script", ['EDITS = ("f.c", [])', 'EDITS = {("f", "c"): []}'])
def test_a_tuple_in_the_wrong_place_is_called_a_tuple(script):
    with pytest.raises(BadInput, match="a tuple"):
        read(edits=script)


def test_a_list_is_repeated_in_place():
    script = 'A = ["x"]\nB = A\nB *= 3\nEDITS = {"f": [("?", "".join(A))]}'
    assert read(edits=script).edits[0][1].replace == b"xxx"


def test_a_hunk_is_named_by_a_pair_or_by_its_index():
    prs = 'PRS = [("a", "s", "", [("f.c", %s)]), ("b", "s", "", [("f.c", "one")])]'
    assert [owner for owner, _ in read(edits=EDITS + prs % 1).edits] == ["b", "a"]
    with pytest.raises(Finding, match="the key 2 fits 0 hunks"):
        read(edits=EDITS + prs % 2)


def test_additions_are_followed_and_code_that_only_reads_is_passed_over(tmp_path):
    script = f"""{EDITS}
EDITS["f.c"].append(("a", "b"))
EDITS["f.c"] += [("c", "d")]
EDITS["g.c"] = [("e", "f")]
ROOT = open({str(tmp_path / "ran")!r}, "w")
failed = []
for path, edits in EDITS.items():
    failed.append(path)
for path in failed:
    path += ".orig"
    edits = []
    edits.append(path)
names = sorted(EDITS)
names.append("h.c")
"""
    assert [edit.anchor for _, edit in read(edits=script).edits] == [b"one = 1", b"two = 2", b"a", b"c", b"e"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change",
    [
        'for n in "ab": EDITS["f.c"].append((n, "x"))',
        'for rows in EDITS.values(): rows.append(("a", "x"))',
        'if FAST: EDITS["g.c"] = [("a", "b")]',
        "EDITS.update(more())",
        'EDITS.setdefault("g.c", []).append(("a", "b"))',
        'del EDITS["f.c"]',
        'EDITS["f.c"] = [("a", "b")]',
        'EDITS |= {"g.c": [("a", "b")]}',
        'EDITS = {"f.c": [("a", "b")], "f.c": [("c", "d")]}',
        'def add(path): EDITS[path] = [("a", "b")]\nadd("g.c")',
        'def add(rows): rows.append(("a", "b"))\nadd(EDITS["f.c"])',
        'ROWS = EDITS["f.c"]\nwhile more(): ROWS.append(("a", "b"))',
        'ROWS = EDITS.get("f.c")\nROWS.append(("a", "b"))',
        'ROWS = EDITS.get("f.c")\nROWS += [("a", "b")]',
        'ROWS = list(EDITS.values())[0]\nROWS.append(("a", "b"))',
        'ROWS: list = EDITS["f.c"] if FAST else []\nROWS.append(("a", "b"))',
        'def rows(path): return EDITS[path]\nROWS = rows("f.c")\nROWS.append(("a", "b"))',
        'def rows(path): return EDITS[path]\nrows("f.c").append(("a", "b"))',
        'if (ROWS := EDITS.get("f.c")): ROWS.append(("a", "b"))',
        'if FAST: ROWS = EDITS["f.c"]\nROWS.append(("a", "b"))',
        'ROWS = EDITS["f.c"]\nif FAST: ROWS += MORE',
        'BASE = EDITS\nEDITS = {**BASE}\nif FAST: BASE["f.c"].append(("a", "b"))',
        'EDITS = {"f.c": [("a", open("x").read())]}',
        'EDITS = {"f.c": [("a", "".__class__)]}',
        'EDITS = {"../f.c": [("a", "b")]}',
        'EDITS = {"f.c": [("a", "b", 2)]}',
        'EDITS = {"f.c": [("a", "{0.__class__}".format("x"))]}',
        'EDITS = {"f.c": [("a", "x" * (1 // 0))]}',
        'ROWS = [("a", "b")]\nif FAST: ROWS.insert(0, ("c", "d"))\nEDITS = {"f.c": ROWS[:1]}',
        'TEXT = {"k": "b"}\nif FAST: TEXT["k"] = "c"\nEDITS = {"f.c": [("a", TEXT["k"])]}',
        "EDITS = {",
    ],
)
def test_what_cannot_be_followed_is_refused_and_never_dropped(change):
    with pytest.raises(BadInput) as error:
        read(edits=EDITS + change)
    assert error.value.problems[0].place.line >= 2


@pytest.mark.parametrize(
    "more",
    [
        'import edits\nif FAST: edits.EDITS["f.c"].append(("a", "b"))',
        'import edits\nedits.add("a")',
        'from edits import add as put\nput("a")',
        'from edits import *\nadd("a")',
    ],
)
def test_a_change_to_another_scripts_edits_is_refused_too(more):
    with pytest.raises(BadInput) as error:
        read(edits=EDITS + 'def add(text): EDITS["f.c"].append((text, "b"))', more=more)
    assert str(error.value.problems[0].place) == "more.py:2"


@pytest.mark.parametrize(
    "script",
    [
        'A = "x" * 10000000000',
        'A = "%9999999999d" % 1',
        'A = ("x",) * 10000000000',
        'A = "{:9999999999}".format(1)',
        'A = f"{1:9999999999}"',
        'A = "xx"\n' + "A = A + A\n" * 60,
        "A = [1]\n" + "A += A\n" * 60,
        'A = "x" * 100000\nA = A.replace("x", A)',
        'A = "x" * 100000\nA = A.join(A)',
        "A = " + "+".join(['"x"'] * 50000),
        "#" * (5 << 20),
    ],
    ids=range(11),
)
def test_limits(script):
    with pytest.raises(BadInput, match=r"limit|too deeply"):
        read(edits=f"{script}\n{EDITS}")


def test_two_scripts_share_constants_and_an_unclaimed_hunk_is_unassigned():
    prs = 'import edits\nfrom edits import EDITS, F\nPRS = [("fix/one", edits.F, "Why.", [H(F, "11")])]'
    script = read(prs=prs, edits='F = "f.c"\n' + EDITS)
    assert [(patch.name, patch.subject, patch.body) for patch in script.patches[:1]] == [
        ("fix-one", "f.c", "Why.")
    ]
    assert [name for name, _ in script.edits] == ["fix-one", "unassigned"]
    with pytest.raises(BadInput, match="edits, which was not given"):
        read(prs=prs)
    with pytest.raises(BadInput, match="edits, which does not set it"):
        read(prs=prs, edits="")


@pytest.mark.parametrize(
    ("prs", "cause"),
    [
        (requests(a=[" = "]), "fits 2 hunks"),
        (requests(a=["three"]), "fits 0 hunks"),
        (requests(a=["one"], b=["one", "two"]), "is in a, and again in b"),
        (requests(a=["one"], A=["two"]), "two pull requests are named"),
    ],
)
def test_each_hunk_has_one_owner(prs, cause):
    with pytest.raises(Finding, match=cause):
        read(edits=EDITS + prs)


def test_an_edit_of_an_earlier_edit_requires_it():
    plan = imported(
        'EDITS = {"f.c": [("one = 1", "uno = 1"), ("uno", "eins")]}\n' + requests(a=["one"], b=["eins"])
    )
    assert plan.patches["b"].requires == ("a",)
    assert plan.view()["f.c"].data.startswith(b"int eins = 1;\n")


def test_two_edits_of_one_line_join_in_one_pull_request_and_conflict_in_two():
    edits = 'EDITS = {"f.c": [("six = 6", "six = 7"), ("ten = 10", "ten = 9")]}\n'
    assert imported(edits + requests(a=["six", "ten"])).view()["f.c"].data.endswith(b"six = 7, ten = 9;\n")
    with pytest.raises(Finding) as error:
        imported(edits + requests(a=["six"], b=["ten"]))
    assert error.value.problems[0].kind == "conflict"


@pytest.mark.parametrize(("anchor", "cause"), [("int ", "occurs 3 times"), ("nine", "not found")])
def test_an_anchor_occurs_once(anchor, cause):
    with pytest.raises(Finding, match=cause) as error:
        imported(f'\nEDITS = {{"f.c": [("{anchor}", "x")]}}')
    assert str(error.value.problems[0].place) == "script.py:2"


def test_fuzzed_scripts_give_edits_or_an_error():
    rng, read_well = random.Random(1), 0
    atoms = [
        '"f.c"',
        '"one"',
        "1",
        "None",
        "b'x'",
        '"%s"',
        '"\\ud800"',
        "A",
        "EDITS",
        "PRS",
        "[]",
        "{}",
        "1e999",
    ]
    shapes = [
        "({} + {})",
        "({} % {})",
        "({} * {})",
        "{}[{}]",
        "({}, {})",
        "[{}, *{}]",
        "{{{}: {}}}",
        "H({}, {})",
        "({}).join({})",
        "({}).replace({})",
        "dedent({})",
        "{{**{}}}",
    ]
    statements = [
        "A = {}",
        "A += {}",
        "EDITS[{}] = {}",
        "EDITS['f.c'].append({})",
        "PRS.append({})",
        "A, B = {}",
        "PRS = {}",
        "EDITS = {}",
        "PRS[0][3].extend({})",
    ]

    def expression(depth):
        return (
            rng.choice(shapes).format(expression(depth - 1), expression(depth - 1))
            if rng.random() < depth / 3
            else rng.choice(atoms)
        )

    for _ in range(1500):
        extra = (rng.choice(statements).format(expression(2), expression(2)) for _ in range(2))
        try:
            read_well += bool(read(edits=EDITS + requests(a=["one"]) + "A = 'x'\n" + "\n".join(extra)).edits)
        except PatchkitError as error:
            assert error.problems[0].message
    assert read_well > 50
