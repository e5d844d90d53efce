"""Seeded histories whose true result is known: patches crowd one spot, and upstream takes some and edits."""

import random
import sys
from bisect import bisect, bisect_left
from itertools import combinations, count, product

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File
from patchkit.core.linediff import Splice, equivalent_splices
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.core.planning.view import FileOrigin

PATH = "a.c"
BOM = b"\xef\xbb\xbf"
REPEATED = [b"\n", b"\n", b"    }\n", b"#endif\n", b"    sync();\n", b"    break;\n"]


class History:
    """A line is known by its key in the old plan, so the true result needs no diff."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count()
        self.repeats = self.random.choice([0.1, 0.3, 0.6])
        lines = self.file()
        self.old = {PATH: File(b"".join(lines))}
        self.spot = self.random.randrange(len(lines))
        self.plan = Plan(self.old, [])
        for name in self.random.sample("abcdef", self.random.randint(2, 6)):
            self.add_patch(name)
        share = self.random.choice([0, 0.3, 0.5, 0.5, 0.8])
        self.taken = self.plan.closure(it for it in self.plan.patches if self.random.random() < share)
        self.base, self.ours = self.lines_of(self.taken), self.lines_of(self.plan.patches)
        self.edits = []
        for _ in range(self.random.choice([0, 1, 1, 2, 3])):
            self.add_upstream_edit()
        self.bom = BOM * (self.random.random() < 0.05)
        self.ending = b"\r\n" if self.random.random() < 0.05 else b"\n"
        self.new = {PATH: File(self.spelled(self.edited(self.edits)))}

    def line(self, prefix):
        is_repeated = self.random.random() < self.repeats
        return (
            self.random.choice(REPEATED) if is_repeated else b"    %s%d();\n" % (prefix, next(self.numbers))
        )

    def lines(self, prefix, least, most):
        return tuple(self.line(prefix) for _ in range(self.random.randint(least, most)))

    def file(self):
        if self.random.random() < 0.2:
            return [b"int first;\n", *self.lines(b"old", 4, 12)]
        bodies = [self.lines(b"old", 4, 10) for _ in range(self.random.randint(1, 3))]
        return [it for n, body in enumerate(bodies) for it in (b"void f%d(void) {\n" % n, *body, b"}\n")]

    def splice(self, length, prefix, is_near):
        """An insertion, a deletion or a replacement."""
        start = self.spot + self.random.randint(-2, 2) if is_near else self.random.randint(0, length)
        start = min(max(start, 0), length)
        kind = self.random.choice(["insert", "insert", "delete", "replace"])
        end = start if kind == "insert" else min(start + self.random.choice([1, 1, 2]), length)
        return Splice(
            start, end, () if kind == "delete" else self.lines(prefix, 1, self.random.choice([1, 3]))
        )

    def add_patch(self, name):
        names = [*self.plan.patches]
        requires = (self.random.choice(names),) if names and self.random.random() < 0.3 else ()
        text = self.plan.view(requires).woven(FileOrigin(PATH)).text
        hunks = []
        for number in range(self.random.choice([1, 1, 1, 2])):
            splice = self.splice(len(text.lines), b"ours", not number or self.random.random() < 0.5)
            if text.lines and tuple(text.lines[splice.start : splice.end]) != splice.lines:
                hunks += (self.widened(it, text) for it in edits_for(PATH, text, [splice]))
        after = (self.random.choice(names),) if names and self.random.random() < 0.15 else ()
        plan = self.plan.with_patches(Patch(name, hunks=tuple(hunks), requires=requires, after=after))
        if hunks and not plan.problems:
            self.plan = plan

    def widened(self, edit, text):
        """Half of the anchors quote one more line on each side, as those of a diff do."""
        if self.random.random() < 0.5:
            return edit
        before, _, after = text.data.partition(edit.anchor)
        above, below = b"".join(before.splitlines(True)[-1:]), b"".join(after.splitlines(True)[:1])
        return type(edit)(PATH, above + edit.anchor + below, above + edit.replace + below)

    def lines_of(self, names):
        woven = self.plan.view(names).woven(FileOrigin(PATH))
        return dict(zip(woven.keys, woven.lines, strict=True))

    def add_upstream_edit(self):
        """No other edit or patch reads the same. Now and then it rewrites a line that a patch changes."""
        keys, lines = [*self.base], [*self.base.values()]
        edit = self.splice(len(keys), b"theirs", self.random.random() < 0.5)
        gone = keys[edit.start : edit.end]
        may_clash = not set(edit.lines) <= set(REPEATED) and self.random.random() < 0.1
        if (
            all(len(key) == 1 and (key in self.ours or may_clash) for key in gone)
            and set(lines[edit.start : edit.end]).isdisjoint(edit.lines)
            and (gone or edit.lines)
            and all(edit.end < it.start or it.end < edit.start for it in self.edits)
            and len([*equivalent_splices(lines, edit, 0, len(lines))]) == 1
            and not self.reads_as_patches(edit)
        ):
            self.edits = sorted([*self.edits, edit])

    def reads_as_patches(self, edit):
        """Whether upstream would have the same text had it taken other hunks in place of making this edit."""
        if not set(edit.lines) <= set(REPEATED):
            return False
        text, changes = self.edited([edit]), [it.change for it in self.plan.placed()]
        old = self.lines_of([])
        for subset in (it for size in range(len(changes) + 1) for it in combinations(changes, size)):
            if len(old) + sum(len(it.added) - len(it.removed) for it in subset) == len(text):
                lines = old | {k: v for it in subset for k, v in zip(it.added, it.added_lines, strict=True)}
                removed = {key for it in subset for key in it.removed}
                if [lines[key] for key in sorted(lines) if key not in removed] == text:
                    return True
        return False

    def edited(self, edits):
        lines = [*self.base.values()]
        for edit in reversed(edits):
            lines[edit.start : edit.end] = edit.lines
        return lines

    def spelled(self, lines):
        return self.bom + b"".join(lines).replace(b"\n", self.ending)

    def true_results(self):
        """Where upstream and a patch both add lines between the same two, either may come first."""
        keys = [(-2,), *self.base, (sys.maxsize,)]
        gone = {key for it in self.edits for key in keys[it.start + 1 : it.end + 1]}
        if not gone <= self.ours.keys():
            return  # both changed one line
        ours = [key for key in self.ours if key not in gone]

        def is_inserted(index):
            return (
                0 <= index < len(ours)
                and ours[index] not in self.base
                and any(it[0] for it in ours[index][1:])
            )

        def gap(edit):
            first, last = bisect(ours, keys[edit.start]), bisect_left(ours, keys[edit.end + 1])
            while keys[edit.start] not in self.ours and is_inserted(
                first - 1
            ):  # a patch deletes the neighbour
                first -= 1
            while keys[edit.end + 1] not in self.ours and is_inserted(last):
                last += 1
            return range(first, last + 1)

        for points in filter(lambda it: [*it] == sorted(it), product(*map(gap, self.edits))):
            lines = [self.ours[key] for key in ours]
            for edit, point in reversed([*zip(self.edits, points, strict=True)]):
                lines[point:point] = edit.lines
            yield self.spelled(lines)
