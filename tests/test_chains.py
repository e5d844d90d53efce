"""Long `requires` chains, where each weave continues the one before."""

from patchkit.core.files import File
from patchkit.core.model import Edit, Patch
from patchkit.core.planning import weave
from patchkit.core.planning.plan import Plan

UPSTREAM = {"f.c": File(b"a = 0;\nb = 0;\n")}


def chain(name, length):
    """Each patch rewrites the line that the one before it wrote."""
    return [
        Patch(
            f"{name}{n}",
            hunks=(Edit("f.c", f"{name} = {n};".encode(), f"{name} = {n + 1};".encode()),),
            requires=(f"{name}{n - 1}",) if n else (),
        )
        for n in range(length)
    ]


def test_the_changes_woven_grow_with_the_length_of_a_chain_and_not_its_square(monkeypatch):
    counts, original = [], weave._weave

    def counting(changes, *rest):
        counts.append(len(changes))
        return original(changes, *rest)

    monkeypatch.setattr(weave, "_weave", counting)
    assert Plan(UPSTREAM, chain("a", 300)).check().changes() == {"f.c": File(b"a = 300;\nb = 0;\n")}
    assert sum(counts) < 3 * 300


def test_two_chains_in_one_file_do_not_see_each_other():
    plan = Plan(UPSTREAM, [*chain("a", 40), *chain("b", 40)]).check()
    for names, a, b in [
        (["a29"], 30, 0),
        (["a39"], 40, 0),
        (["b39"], 0, 40),
        (["a19"], 20, 0),
        (None, 40, 40),
    ]:
        assert plan.view(names)["f.c"].data == f"a = {a};\nb = {b};\n".encode()
