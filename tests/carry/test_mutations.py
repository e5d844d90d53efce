"""Mutate a file of near-copies, knowing where each line went: a hunk lands on its own lines or nowhere."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

import pytest
from carry.bumping import Bump, patch

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.linediff import Splice
from patchkit.core.planning.anchors import Text

LENGTH = 15  # lines of a function
COMMON = [
    f"{call}(ctx, {arg});" for call in ("load", "store", "check", "sync") for arg in ("src", "dst", "tmp")
]


@dataclass(frozen=True)
class Line:
    identity: int
    text: str


class Program:
    """Functions that share most of their statements, as kernels do."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count()
        self.files = {"a.c": [self.function() for _ in range(6)]}

    def line(self, text):
        return Line(next(self.numbers), text)

    def statement(self):
        common = self.random.random() < 0.5
        return self.line("    " + (self.random.choice(COMMON) if common else f"v{next(self.numbers)} = f();"))

    def function(self, like=None):
        body = (
            [self.line(it.text) for it in like[1:-2]]
            if like
            else [self.statement() for _ in range(LENGTH - 3)]
        )
        return [self.line(f"void fn{next(self.numbers)}(void) {{"), *body, self.line("}"), self.line("")]

    def lines(self):
        return {path: [line for it in functions for line in it] for path, functions in self.files.items()}

    def mutate(self):
        functions = self.files["a.c"]
        function = self.random.choice(functions)
        at, somewhere = self.random.randrange(1, len(function) - 2), self.random.randrange(len(functions))
        match self.random.choice(
            ["insert", "insert", "delete", "rewrite", "indent", "copy", "move", "remove", "split"]
        ):
            case "insert":
                function.insert(at, self.line(f"    added{next(self.numbers)}();"))
            case "delete":
                del function[at]
            case "rewrite":
                function[at] = self.line(f"    rewritten{next(self.numbers)}();")
            case "indent":
                function[1:-2] = [replace(line, text="    " + line.text) for line in function[1:-2]]
            case "copy":
                functions.insert(somewhere, self.function(like=function))
            case "move":
                functions.remove(function)
                functions.insert(somewhere, function)
            case "remove" if len(functions) > 2 and len(self.files) == 1 and not self.has_twin(function):
                functions.remove(function)
            case "split" if len(functions) > 2:
                functions.remove(function)
                self.files.setdefault("b.c", []).append(function)

    def has_twin(self, function):
        """Removing a function that was copied is a rename, which no one can tell from a removal."""
        own = {line.text.strip() for line in function if line.text.strip().startswith("v")}
        others = (line for it in self.files["a.c"] if it is not function for line in it)
        return any(line.text.strip() in own for line in others)


def text_of(lines):
    return "".join(line.text + "\n" for line in lines)


def acceptable(old, new, start, end, added):
    """Each tree in which the change stands on its own lines, or by one of its own neighbours."""
    for path, lines in new.items():
        at = {line.identity: index for index, line in enumerate(lines)}
        places = [at.get(line.identity) for line in old[start:end]]
        if not places:
            above, below = at.get(old[start - 1].identity), at.get(old[start].identity)
            starts = [index for index in (above if above is None else above + 1, below) if index is not None]
        else:
            starts = places[:1] if None not in places and places[-1] - places[0] == len(places) - 1 else []
        for index in starts:
            patched = [*lines[:index], *(Line(0, text) for text in added), *lines[index + end - start :]]
            yield {name: text_of(patched if name == path else it).split() for name, it in new.items()}


def change(program, kind):
    """A patch, with the function that it changes, the lines of that function, and what it puts there."""
    number, start = program.random.randrange(6), program.random.randrange(1, 10)
    end = start if kind == "insert" else start + program.random.randint(1, 4)
    added = [] if kind == "delete" else ["    ours_first();", "    ours_second();"]
    splice = Splice(LENGTH * number + start, LENGTH * number + end, tuple(f"{it}\n".encode() for it in added))
    edits = edits_for("a.c", Text(text_of(program.lines()["a.c"]).encode()), [splice])
    return patch("fix", *edits), number, start, end, added


def trial(seed, kind):
    program = Program(seed)
    old = program.lines()["a.c"]
    fix, number, start, end, added = change(program, kind)
    start, end = LENGTH * number + start, LENGTH * number + end
    for _ in range(8):
        program.mutate()
    new = program.lines()
    sides = {"a.c": text_of(old)}, {path: text_of(it) for path, it in new.items()}
    trees, bump = list(acceptable(old, new, start, end, added)), Bump(*sides, fix)
    if bump.outcomes == ["review"]:
        accepted = Bump(*sides, fix, accept=["fix"])
        if {path: accepted.text(path).split() for path in new} in trees:
            return "right"
    if bump.stops:
        return "missed" if trees else "refused"
    if bump.outcomes == ["merged"]:
        left = {line.identity for lines in new.values() for line in lines} & {
            it.identity for it in old[start:end]
        }
        return "refused" if kind == "delete" and not left else "wrong"
    return "right" if {path: bump.text(path).split() for path in new} in trees else "wrong"


@pytest.mark.parametrize("kind", ["replace", "insert", "delete"])
def test_a_hunk_lands_on_its_own_lines_or_nowhere(kind):
    verdicts = {seed: trial(seed, kind) for seed in range(200)}
    assert [seed for seed, verdict in verdicts.items() if verdict == "wrong"] == []
    totals = Counter(verdicts.values())
    assert totals["right"] > 10 * totals["missed"]
    assert totals["refused"] > 10


@pytest.mark.parametrize("kind", ["replace", "insert", "delete"])
def test_a_change_that_upstream_took_is_never_made_twice(kind):
    outcomes = Counter()
    for seed in range(110):
        program = Program(seed)
        fix, number, start, end, added = change(program, kind)
        old = text_of(program.lines()["a.c"])
        program.files["a.c"][number][start:end] = map(program.line, added)
        for _ in range(4):
            program.mutate()
        new = {path: text_of(lines) for path, lines in program.lines().items()}
        outcomes.update(Bump({"a.c": old}, new, fix).outcomes)
    assert set(outcomes) <= {"merged", "review", "conflict"}
    assert outcomes["merged"] > 3 * (outcomes["review"] + outcomes["conflict"])


def test_forgetting_texts_between_patches_changes_no_result(monkeypatch):
    def results(seed):
        program = Program(seed)
        old = text_of(program.lines()["a.c"])
        changes = [change(program, kind) for kind in ("replace", "insert", "delete") * 2]
        fixes = {number: replace(fix, name=f"fix{number}") for fix, number, *_ in changes}
        for _ in range(8):
            program.mutate()
        new = {path: text_of(lines) for path, lines in program.lines().items()}
        return [*Bump({"a.c": old}, new, *fixes.values()).results.values()]

    remembered = [it for seed in range(20) for it in results(seed)]
    assert {"kept", "moved", "conflict"} <= {hunk.outcome.value for it in remembered for hunk in it.hunks}
    monkeypatch.setattr("patchkit.core.carry.tree_pair._KEPT_BYTES", 0)
    assert [it for seed in range(20) for it in results(seed)] == remembered
