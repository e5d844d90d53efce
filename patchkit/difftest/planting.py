"""Whether a command reaches a change. No line can be counted, so it must notice a fault planted there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice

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
        rb"\s+(?!else\b|case\b|default\b)(?=[\w*(+-])|\w.*?\)\s*\{",
        b"(void)0;",
        b"__builtin_trap();",
    ),
    (".py",): (rb"\s*(?!el(se|if)\b|except\b|finally\b)(?=\w)", b"pass", b"__import__('os').abort()"),
    (".sh",): (rb"\s*(?=\w)", b":", b"exit 99"),
}
# One on the line of its condition, where no fault is planted.
_BRANCH = re.compile(
    rb"(\bif *\(.*\)|\belse\b|\bcase\b.*:|\bdefault:).*;|^\s*(if|elif|else|except)\b.*: +[^\s#]"
    rb"|; *then +\S|(&&|\|\|) *(return|exit)\b"
)
_DATA = ".txt", ".json", ".csv", ".yml", ".yaml", ".toml", ".ini", ".xml"  # to read a line is to run it


def reach_by_planting(
    engine: Engine, target: Target, variant: Variant, cases: Sequence[Case], span: Span
) -> Reach:
    """The tests pass on the variant."""
    file, numbers = variant.tree.get(span.file), [*span.lines, *filter(None, [span.gap])]
    if not file or not numbers:
        return Reach.COMPILED

    facts = set()
    for sound, faulty, fact in _planted(span.file, [*split_lines(file.data), b""], numbers):
        before, after = (variant.with_changes({span.file: File(it, file.mode)}) for it in (sound, faulty))
        after = replace(after, label=f"{variant.label} with a planted fault")
        results = engine.compare(Pair(before, after), target, cases).results
        if any(it.verdict is CaseVerdict.REGRESSED for it in results):
            facts.add(fact)
        else:
            is_unnoticed = all(it.stock.outcome is it.patched.outcome is RunOutcome.PASS for it in results)
            facts.add(Reach.NONE if is_unnoticed else Reach.COMPILED)
        if len(facts) > 1:
            return Reach.COMPILED
    return facts.pop()


def _planted(path: str, lines: list[bytes], numbers: Sequence[int]) -> list[tuple[bytes, bytes, Reach]]:
    """For each block of the lines: the file without and with a fault, and what a test shows by noticing."""
    fact = Reach.COMPILED if any(_BRANCH.search(lines[it - 1]) for it in numbers) else Reach.LINES
    found = []
    for start, *statements in (row for suffixes, row in _LANGUAGES.items() if path.endswith(suffixes)):
        for indent, block in groupby(numbers, lambda it: lines[it - 1].removesuffix(lines[it - 1].lstrip())):
            places = ((it, head) for it in block if (head := re.match(start, lines[it - 1])))
            for number, head in islice(places, 1):
                above = b"".join(lines[: number - 1]) + head[0]
                rest = b"\n" + indent + b"".join(lines[number - 1 :])[head.end() :]
                sound, faulty = (above + it + rest for it in statements)
                found.append((sound, faulty, fact))
    spoiled = (b"(\n" if number in numbers else line for number, line in enumerate(lines, 1))
    is_data = path.endswith(_DATA) and not path.endswith("CMakeLists.txt")
    return found or [(b"".join(lines), b"".join(spoiled), Reach.FILES if is_data else Reach.COMPILED)]
