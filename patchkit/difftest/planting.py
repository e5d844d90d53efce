"""Whether a command reaches a change. No line can be counted, so it must notice a fault planted there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from patchkit.core.files import File, split_lines
from patchkit.difftest.building.workspace import SOURCE_SUFFIXES
from patchkit.difftest.cases import Case
from patchkit.difftest.engine import Engine
from patchkit.difftest.reach import Span
from patchkit.difftest.runs import CaseVerdict, Reach, RunOutcome
from patchkit.difftest.target import Target
from patchkit.difftest.trees import Pair, Variant

# Where a statement may start in a line; one that does nothing, to show that it may; and one that fails.
_LANGUAGES = {
    SOURCE_SUFFIXES: (
        rb"\s+(?!else\b|case\b|default\b)(?=\w)|\w.*?\)\s*\{",
        b"(void)0;",
        b"__builtin_trap();",
    ),
    (".py",): (rb"\s*(?!el(se|if)\b|except\b|finally\b)(?=\w)", b"pass", b"__import__('os').abort()"),
    (".sh",): (rb"\s*(?=\w)", b":", b"exit 99"),
}
# One on the line of its condition, where no fault is planted.
_BRANCH = re.compile(rb"\bif *\(.*\).*;|^\s*if .*: +[^\s#]|; *then +\S|(&&|\|\|) *(return|exit)\b")
_DATA = ".txt", ".json", ".csv", ".yml", ".yaml", ".toml", ".ini", ".xml"  # to read a line is to run it


def reach_by_planting(
    engine: Engine, target: Target, variant: Variant, cases: Sequence[Case], span: Span
) -> Reach:
    """The tests pass on the variant."""
    file, numbers = variant.tree.get(span.file), [*span.lines, *filter(None, [span.gap])]
    if not file or not numbers:
        return Reach.COMPILED
    *texts, fact = _planted(span.file, [*split_lines(file.data), b""], numbers)
    sound, faulty = (
        replace(variant, label=label, changes={**variant.changes, span.file: File(text, file.mode)})
        for label, text in zip((variant.label, f"{variant.label} with a planted fault"), texts, strict=True)
    )
    results = engine.compare(Pair(sound, faulty), target, cases).results
    if any(it.verdict is CaseVerdict.REGRESSED for it in results):
        return fact
    is_unnoticed = all(it.stock.outcome is it.patched.outcome is RunOutcome.PASS for it in results)
    return Reach.NONE if is_unnoticed else Reach.COMPILED


def _planted(path: str, lines: list[bytes], numbers: Sequence[int]) -> tuple[bytes, bytes, Reach]:
    """The file without and with a fault at these lines, and what it shows if a test notices."""
    deepest_first = sorted(numbers, key=lambda it: len(lines[it - 1].lstrip()) - len(lines[it - 1]))
    for start, *statements in (row for suffixes, row in _LANGUAGES.items() if path.endswith(suffixes)):
        for number in deepest_first:
            if found := re.match(start, line := lines[number - 1]):
                above, below = b"".join(lines[: number - 1]), b"".join(lines[number:])
                indent = line[: len(line) - len(line.lstrip())]
                rest = b"\n" + indent + line[found.end() :] + below
                sound, faulty = (above + found[0] + it + rest for it in statements)
                has_branch = any(_BRANCH.search(lines[it - 1]) for it in numbers)
                return sound, faulty, Reach.COMPILED if has_branch else Reach.LINES
    spoiled = (b"(\n" if number in numbers else line for number, line in enumerate(lines, 1))
    is_data = path.endswith(_DATA) and not path.endswith("CMakeLists.txt")
    return b"".join(lines), b"".join(spoiled), Reach.FILES if is_data else Reach.COMPILED
