"""A C program as a tree whose nodes have identities, and the edits that people make to one.

An edit names nodes, so it can be made to any version of the program with no diff. If its nodes are gone
or have been changed, it raises `Clash`.
"""

from copy import deepcopy
from dataclasses import dataclass, field


class Clash(Exception):
    pass


@dataclass(eq=False)
class Node:
    id: int
    kind: str  # statement, if, bare if (without braces where it can be), ifdef, for, switch, case, function
    text: str
    body: list = field(default_factory=list)
    other: list | None = None  # after `else`
    is_wrapper: bool = False  # `else if` would read as a new condition on the `else`, and not as a new block


def lines_of(node, depth):
    pad = "    " * depth

    def inside(nodes, deeper=1):
        return [line for it in nodes for line in lines_of(it, depth + deeper)]

    match node.kind:
        case "statement":
            return [pad + node.text if node.text else ""]
        case "ifdef":
            other = [] if node.other is None else ["#else", *inside(node.other, 0)]
            return [f"#ifdef {node.text}", *inside(node.body, 0), *other, "#endif"]
        case "case":
            return [f"{pad}case {node.text}:", *inside(node.body), f"{pad}    break;"]
        case "function":
            return [f"static void {node.text}(int n) {{", *inside(node.body), "}", ""]
        case "enum":
            count = f'_Static_assert(OP_COUNT == {len(node.body)}, "count");'
            return ["enum op {", *inside(node.body), "    OP_COUNT,", "};", "", "int state;", "", count, ""]
    head = f"{pad}{node.kind.split()[-1]} ({node.text})"
    is_simple = [(it.kind, bool(it.text)) for it in node.body] == [("statement", True)]
    if node.kind == "bare if" and is_simple and node.other is None:
        return [head, *inside(node.body)]
    lines = [f"{head} {{", *inside(node.body)]
    if [(it.kind, it.is_wrapper) for it in node.other or ()] == [("if", False)]:
        first, *rest = inside(node.other, 0)
        return [*lines, f"{pad}}} else {first.lstrip()}", *rest]
    return [*lines, *([] if node.other is None else [f"{pad}}} else {{", *inside(node.other)]), f"{pad}}}"]


class Program:
    def __init__(self, nodes):
        self.root = Node(0, "file", "", nodes)

    def text(self):
        return "".join(f"{line}\n" for node in self.root.body for line in lines_of(node, 0)).encode()

    def walk(self, node=None, conditions=()):
        """Each node, with the list that it is in and the conditions that it stands under."""
        node = node or self.root
        label = node.id if node.kind == "function" else (node.kind.split()[-1], node.text)
        for is_else, siblings in enumerate([node.body, node.other or []]):
            for child in siblings:
                yield child, siblings, (*conditions, (label, is_else))
                yield from self.walk(child, (*conditions, (label, is_else)))

    def find(self, identity):
        found = next((it for it in self.walk() if it[0].id == identity), None)
        if found is None:
            raise Clash
        return found

    def conditions(self):
        return {node.id: conditions for node, _, conditions in self.walk()}

    def edited(self, edits):
        program = deepcopy(self)
        for edit, *arguments in edits:
            edit(program, *deepcopy(arguments))
        return program


def insert(program, node, neighbour, is_below):
    beside, siblings, _ = program.find(neighbour)
    siblings.insert(siblings.index(beside) + is_below, node)


def insert_at_edge(program, node, parent, is_else, is_last):
    block = program.find(parent)[0]
    siblings = block.other if is_else else block.body
    if siblings is None:
        raise Clash
    siblings.insert(len(siblings) * is_last, node)


def rewrite(program, identity, old, new):
    """A statement, a condition or a function's name."""
    node = program.find(identity)[0]
    if node.text != old:
        raise Clash
    node.text = new


def delete(program, identity, old):
    node, siblings, _ = program.find(identity)
    if node.text != old:
        raise Clash
    siblings.remove(node)


def wrap(program, block, first, last):
    (top, siblings, _), (bottom, others, _) = program.find(first), program.find(last)
    if siblings is not others or siblings.index(top) > siblings.index(bottom):
        raise Clash
    span = slice(siblings.index(top), siblings.index(bottom) + 1)
    block.body, block.is_wrapper, siblings[span] = siblings[span], True, [block]


def unwrap(program, identity, old):
    node, siblings, _ = program.find(identity)
    if node.text != old or node.other is not None:
        raise Clash
    at = siblings.index(node)
    siblings[at : at + 1] = node.body


def add_else(program, identity, old, nodes):
    node = program.find(identity)[0]
    if node.text != old or node.other is not None:
        raise Clash
    node.other = nodes


def move(program, identity, neighbour):
    node, siblings, _ = program.find(identity)
    siblings.remove(node)
    insert(program, node, neighbour, False)
