"""Seeded trees and edits, full of what trips a patch tool: repeated lines, CRLF, odd bytes, renames."""

import shutil

from patchkit.core.editing.amend import amend
from patchkit.core.files import File, Mode, split_lines
from patchkit.core.model import Patch
from patchkit.core.planning.plan import Plan
from patchkit.tree.disk import write_file

COMMON = [b"}", b"", b"    return 0;", b"{", b"caf\xe9", b"'''", b'"""\\', b"a\rb"]
NAMES = ["a.c", "b.c", "src/c.h", "src/d e.h", "src", "new/deep/é.txt", "new/deep"]


def random_line(rng, ending):
    text = rng.choice(COMMON) if rng.random() < 0.45 else b"    call_%d();" % rng.randrange(10_000)
    return text + (rng.choice([b"\n", b"\r\n"]) if rng.random() < 0.03 else ending)


def random_file(rng):
    if rng.random() < 0.08:
        return File(rng.choice([b"", b"\0" + rng.randbytes(20), b"x\n" * 9]))
    ending = b"\r\n" if rng.random() < 0.2 else b"\n"
    data = b"".join(random_line(rng, ending) for _ in range(rng.randrange(1, 25)))
    return File(data.rstrip(b"\r\n") if rng.random() < 0.2 else data)


def random_tree(rng):
    return {name: random_file(rng) for name in NAMES[:3]}


def edited(rng, tree):
    tree = dict(tree)
    for _ in range(rng.randrange(1, 4)):
        name, other, roll = rng.choice(sorted(tree) or NAMES), rng.choice(NAMES), rng.random()
        is_free = not any(f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/") for path in tree)
        if name not in tree or (roll < 0.08 and is_free):
            tree[other] = random_file(rng)
        elif roll < 0.14 and is_free:
            tree[other] = tree.pop(name)
        elif 0.14 < roll < 0.18:
            del tree[name]
        elif 0.18 < roll < 0.23:
            tree[name] = File(tree[name].data, rng.choice([Mode.REGULAR, Mode.EXECUTABLE]))
        elif 0.23 < roll < 0.26:
            tree[name] = File(random_file(rng).data, tree[name].mode)
        else:
            lines = split_lines(tree[name].data)
            ending = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = [random_line(rng, ending) for _ in range(rng.randrange(4))]
            tree[name] = File(b"".join(lines), tree[name].mode)
    return tree


def write_tree(folder, tree):
    """In place of what the folder holds, but for .git."""
    for path in folder.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, file in tree.items():
        write_file(folder / path, file)


def difference(before, after):
    return {path: after.get(path) for path in {*before, *after} if before.get(path) != after.get(path)}


def random_series(rng, length=6):
    """A plan made by capturing one round of edits after another, and the tree that they leave."""
    tree = random_tree(rng)
    plan = Plan(tree, [])
    for number in range(length):
        before, tree = tree, edited(rng, tree)
        name = f"{rng.choice('amz')}{number}"
        grown = amend(plan, Patch(name, name), difference(before, tree))
        plan = grown if grown.patches[name].hunks else plan
    return plan, tree


def _block(rng):
    name, field = rng.choice("abcdefgh"), rng.choice("xy")
    return rng.choice(
        [
            f"typedef struct {{\n    int n;\n    int {field};\n}} {name};\n\n",
            f"void {name}(void) {{\n    if ({field}) {{\n        return;\n    }}\n}}\n\n",
            f"#ifdef {field}\n    sync();\n#endif\n",
            f"    case {name}:\n        break;\n",
            "}\n",
            "\n",
        ]
    )


def repetitive_file(rng):
    """C in which most lines, and many blocks, occur more than once."""
    data = "".join(_block(rng) for _ in range(rng.randint(1, 6))).encode()
    return File(data.replace(b"\n", b"\r\n") if rng.random() < 0.1 else data)


def shuffled(rng, file):
    """With stretches of lines added, deleted, copied, moved or swapped, whoever wrote them."""
    lines = split_lines(file.data)
    for _ in range(rng.randint(1, 3)):
        a, b, c, d = sorted(rng.randint(0, len(lines)) for _ in range(4))
        match rng.choice(["add", "add", "add", "delete", "copy", "move", "move", "swap"]):
            case "add":
                lines[b:b] = split_lines(repetitive_file(rng).data)[: rng.randint(1, 12)]
            case "delete":
                del lines[b:c]
            case "copy":
                lines[d:d] = lines[b:c]
            case "move":
                lines[a:c] = lines[b:c] + lines[a:b]
            case "swap":
                lines[a:d] = lines[c:d] + lines[b:c] + lines[a:b]
    data = b"".join(lines)
    return File(data.rstrip() if rng.random() < 0.05 else data)
