"""What one long `requires` chain costs. Usage: python benchmarks/requires_chain.py [LENGTH [COMMAND...]]"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

COMMANDS = {
    "check": ["check"],
    "apply": ["apply"],
    "split": ["split", "--dry-run"],
    "export": ["export", "out"],
}
# The file and the line that the nth patch rewrites.
SHAPES: dict[str, Callable[[int], tuple[int, int]]] = {
    "over 100 files": lambda n: (n % 100, n),
    "in one file": lambda n: (0, n),
    "all on one line": lambda n: (0, 0),
}


def write_project(root: Path, length: int, shape: Callable[[int], tuple[int, int]]) -> None:
    registry, upstream = root / "patches/lib", root / "upstream"
    registry.mkdir(parents=True)
    upstream.mkdir()
    (registry / "upstream.toml").write_text(
        'format = 1\nname = "lib"\ntree = "../../tree"\n[source]\npath = "../../upstream"\n'
    )
    for file in {shape(n)[0] for n in range(length)}:
        (upstream / f"{file}.c").write_text("".join(f"int v{line} = 0;\n" for line in range(length)))
    values: dict[tuple[int, int], int] = {}
    for n in range(length):
        file, line = shape(n)
        old, values[file, line] = values.get((file, line), 0), n + 1
        requires = f'requires = ["p{n - 1}"]\n' if n else ""
        (registry / f"p{n}.toml").write_text(
            f'subject = "step {n}"\n{requires}[[hunk]]\nfile = "{file}.c"\n'
            f'anchor = "v{line} = {old};"\nreplace = "v{line} = {n + 1};"\n'
        )


def cpu_seconds(root: Path, arguments: list[str]) -> float:
    """Processor time, which other work on the machine disturbs less than it does the clock."""
    before = sum(os.times()[2:4])
    env = os.environ | {"PATCHKIT_CACHE": str(root / "cache")}
    command = [sys.executable, "-m", "patchkit", *arguments]
    subprocess.run(command, cwd=root, env=env, check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - before


def main(length: str = "1300", *chosen: str) -> None:
    names, rows = chosen or tuple(COMMANDS), []
    for title, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), int(length), shape)
            rows.append([title, *(f"{cpu_seconds(Path(folder), COMMANDS[name]):.1f} s" for name in names)])
    print(tabulate(rows, ["the hunks are", *names], tablefmt="github"))


if __name__ == "__main__":
    main(*sys.argv[1:])
