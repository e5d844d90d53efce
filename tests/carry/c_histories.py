"""Seeded histories of a C program, in which both sides wrap blocks, add branches and raise counts.

The true result comes from making our edits to upstream's tree of nodes, so it owes nothing to a diff or to
patchkit's reading of C. Where an edit's conditions have changed there is none, and the bump must stop.
"""

import random
from contextlib import suppress
from itertools import count, product

from carry.c_programs import (
    Clash,
    Node,
    Program,
    add_else,
    delete,
    insert,
    insert_at_edge,
    move,
    rewrite,
    unwrap,
    wrap,
)

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import File, split_lines
from patchkit.core.linediff import diff_lines
from patchkit.core.model import Patch
from patchkit.core.planning.anchors import Text
from patchkit.core.planning.plan import Plan

PATH = "a.c"
COMMON = ["sync();", "n++;", ""]
CONDITIONS = {"if": ["n", "!n", "n > 8"], "ifdef": ["DEBUG", "FAST"], "for": ["; n < 4; n++"]}
EDITS = ["insert", "insert", "rewrite", "delete", "wrap", "wrap", "else", "condition", "unwrap", "op"]


class CHistory:
    def __init__(self, seed):
        self.random, self.ids = random.Random(seed), count(1)
        ops = Node(next(self.ids), "enum", "", [self.statement("OP_{},") for _ in range(5)])
        functions = [self.block("function", f"f{n}", 0, 6) for n in range(self.random.randint(1, 2))]
        self.base = Program([ops, *functions])
        self.old = {PATH: File(self.base.text())}
        self.plan, self.edits = Plan(self.old, []), {}
        for name in "abc"[: self.random.randint(1, 3)]:
            self.add_patch(name)
        self.taken = self.plan.closure(it for it in self.edits if self.random.random() < 0.2)
        self.upstream = self.base.edited(self.edits_of(self.taken))
        for _ in range(self.random.randint(1, 3)):
            self.add_upstream_edit()
        self.new = {PATH: File(self.upstream.text())}

    def statement(self, form="call{}(n);"):
        identity = next(self.ids)
        return Node(identity, "statement", form.format(identity))

    def block(self, kind, text, depth, most=3):
        body = [self.old_node(depth + 1) for _ in range(self.random.randint(most // 3, most))]
        return Node(next(self.ids), kind, text, body)

    def old_node(self, depth):
        kind = self.random.choice(
            ["if", "if", "bare if", "ifdef", "for", "switch", *["statement"] * 6 * depth]
        )
        if kind == "statement":
            return self.statement(self.random.choice([*COMMON, *["call{}(n);"] * 9]))
        if kind == "switch":
            return Node(next(self.ids), kind, "n", [self.block("case", str(n), depth + 1) for n in range(3)])
        node = self.block(kind, self.random.choice(CONDITIONS[kind.split()[-1]]), depth)
        if kind != "for" and self.random.random() < 0.3:
            node.other = self.block(kind, "", depth).body
        return node

    def new_block(self, kind):
        identity = next(self.ids)
        return Node(identity, kind, f"FLAG{identity}" if kind == "ifdef" else f"n != {identity}")

    def new_node(self):
        if self.random.random() < 0.7:
            return self.statement()
        node = self.new_block(self.random.choice(["if", "bare if", "ifdef"]))
        node.body = [self.statement()]
        return node

    def random_edit(self, program, may_change=lambda node: True):
        kind = self.random.choice(EDITS)
        ops, *functions = program.root.body
        if kind == "op":
            return insert, self.statement("OP_{},"), self.random.choice(ops.body).id, True
        node, siblings, _ = self.random.choice(
            [it for top in functions for it in program.walk(top)] or [[ops] * 3]
        )
        if node.kind == "case":
            return insert, Node(n := next(self.ids), "case", str(100 + n), [self.statement()]), node.id, True
        is_branch = node.kind in ("if", "bare if", "ifdef") and may_change(node)
        is_statement = node.kind == "statement" and may_change(node)
        match kind:
            case "insert" if node is not ops:
                return insert, self.new_node(), node.id, self.random.random() < 0.5
            case "rewrite" if is_statement:
                return rewrite, node.id, node.text, self.statement().text
            case "delete" if is_statement and node.text not in COMMON:
                return delete, node.id, node.text
            case "wrap" if node is not ops:
                last = self.random.choice(siblings[siblings.index(node) :][:4])
                return wrap, self.new_block(self.random.choice(["if", "bare if", "ifdef"])), node.id, last.id
            case "else" if is_branch and node.other is None:
                return add_else, node.id, node.text, [self.new_node()]
            case "condition" if is_branch:
                return rewrite, node.id, node.text, self.new_block(node.kind).text
            case "unwrap" if is_branch and node.other is None:
                return unwrap, node.id, node.text
        return self.random_edit(program, may_change)

    def edits_of(self, names):
        return [edit for name, edits in self.edits.items() if name in names for edit in edits]

    def add_patch(self, name):
        requires = [self.random.choice([*self.edits])] if self.edits and self.random.random() < 0.4 else []
        program = before = self.base.edited(self.edits_of(self.plan.closure(requires)))
        edits = []
        for _ in range(self.random.choice([1, 1, 2])):
            edits.append(self.random_edit(program))
            program = program.edited(edits[-1:])
        splices = diff_lines(split_lines(before.text()), split_lines(program.text()))
        hunks = tuple(edits_for(PATH, Text(before.text()), splices))
        plan = self.plan.with_patches(Patch(name, hunks=hunks, requires=tuple(requires)))
        with suppress(Clash):
            below = self.plan.closure(requires)  # upstream may take it before the others
            first = self.base.edited(
                [*self.edits_of(below), *edits, *self.edits_of(self.edits.keys() - below)]
            )
            last = self.base.edited([*self.edits_of(self.edits), *edits])
            if hunks and not plan.problems and plan.view()[PATH].data == first.text() == last.text():
                self.plan, self.edits[name] = plan, edits

    def add_upstream_edit(self):
        """It leaves alone what it took from us, as a patch undone reads as one never taken."""
        texts = {node.id: (node.text, node.other is None) for node, _, _ in self.base.walk()}
        chance, (_, *functions) = self.random.random(), self.upstream.root.body
        untaken = [it for it in self.edits_of(self.edits.keys() - self.taken) if it[0] is insert]
        if chance < 0.07:
            edit = rewrite, functions[0].id, functions[0].text, f"renamed{next(self.ids)}"
        elif chance < 0.12 and len(functions) > 1:
            edit = move, functions[1].id, functions[0].id
        elif chance < 0.25 and untaken and untaken[0][1].text.startswith("call"):
            block = self.new_block(self.random.choice(["if", "bare if", "ifdef"]))
            block.body = [self.statement(untaken[0][1].text)]  # our line, under a condition
            edit = insert, block, *untaken[0][2:]
        else:
            edit = self.random_edit(self.upstream, lambda it: texts.get(it.id) == (it.text, it.other is None))
        with suppress(Clash):
            if edit not in self.edits_of(self.edits):
                self.upstream = self.upstream.edited([edit])

    def true_results(self):
        """An insertion may keep to either of its neighbours, of which the edge of its block may be one."""
        ours, edits = (
            self.base.edited(self.edits_of(self.taken)),
            self.edits_of(self.edits.keys() - self.taken),
        )
        options, touched = [], set()
        for edit in edits:
            options.append([edit, *self.by_other_neighbour(ours, edit)])
            touched.add(edit[1].id if isinstance(edit[1], Node) else edit[1])
            ours = ours.edited([edit])
        for choice in product(*options):
            with suppress(Clash):
                merged = self.upstream.edited(choice)
                was, now = ours.conditions(), merged.conditions()
                if all(was.get(it) == now.get(it) for it in touched):
                    yield merged.text()

    @staticmethod
    def by_other_neighbour(program, edit):
        if edit[0] is insert:
            _, node, neighbour, is_below = edit
            beside, siblings, _ = program.find(neighbour)
            if 0 <= (at := siblings.index(beside) + (1 if is_below else -1)) < len(siblings):
                yield insert, node, siblings[at].id, not is_below
            else:
                parent = next(
                    it for it, _, _ in program.walk() if siblings is it.body or siblings is it.other
                )
                yield insert_at_edge, node, parent.id, siblings is parent.other, is_below
