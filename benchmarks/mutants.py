"""Plants seeded faults in the kernels of a pinned tree, and counts those that plain `sweep PATCH` catches.

    python benchmarks/mutants.py [--backend B] [--faults N] [--harmless N] [--seed N] [--files GLOB]

A fault that passes is swept again with 3,000 graphs an op and another seed. If that catches it, it was
`missed`. If not, it `survived`: read it, since it may change no result. The exit status is 1 if more than
1 in 20 were missed, or if a harmless edit is `regressed` or `fixed`.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import tomlkit

from patchkit.core.editing.anchoring import edits_for
from patchkit.core.files import split_lines
from patchkit.core.linediff import trimmed
from patchkit.core.planning.anchors import Text
from patchkit.core.scopes.blocks import BlockKind
from patchkit.core.scopes.outline import Outline, scanner_for
from patchkit.difftest.building.context import silent
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

ROOT = Path(__file__).resolve().parents[1]
# CUDA's matrix products and attention take many minutes to compile. lavapipe has no matrix cores.
KERNELS = {
    "cpu": r"ggml-cpu/((unary-|binary-)?ops\.cpp|vec\.cpp|arch/x86/quants\.c)",
    "arm": r"ggml-cpu/(vec\.cpp|arch/arm/(quants\.c|repack\.cpp))",
    "cuda": r"ggml-cuda/(?!mm|fattn|ggml-cuda|allreduce)[\w-]+\.cu",
    "vulkan": r"ggml-vulkan/vulkan-shaders/(?!.*_cm\d)\w+\.comp",
}
BARRIER = r"\b(__syncthreads|barrier|ggml_barrier)\([^()]*\);"
BOUND = r"(for \([^;]*; *)(\w+) < ([^;&|]+);"
INDEX = r"\b((?:nb|ne|i|s)\d?)([0-3])\b(?! *=)"

Edit = Callable[[str, str], str]  # from a line and those above it


def other_index(line: str, above: str) -> str:
    for found in re.finditer(INDEX, line):
        if others := {*re.findall(rf"\b{found[1]}[0-3]\b", above)} - {found[0]}:
            return line[: found.start()] + min(others) + line[found.end() :]
    return line


FAULTS: dict[str, Edit] = {
    "sign": lambda line, _: re.sub(
        r"^([^(]*= .*?) ([+-]) ", lambda it: f"{it[1]} {'+-'[it[2] == '+']} ", line
    ),
    "index": other_index,
    "bound": lambda line, _: re.sub(BOUND, r"\1\2 + 1 < \3;", line),
    "barrier": lambda line, _: re.sub(BARRIER, ";", line),
}
HARMLESS: dict[str, Edit] = {
    "same bound": lambda line, _: re.sub(BOUND, r"\1\2 + 1 <= \3;", line),
    "two barriers": lambda line, _: re.sub(BARRIER, r"\g<0> \g<0>", line),
    "other rounding": lambda line, _: re.sub(
        r"\b(expf?|sqrtf?|tanhf?)\(([^()]+)\)", r"(\1(\2) / 3.0f * 3.0f)", line
    ),
}


class Mutant(NamedTuple):
    kind: str
    file: str
    number: int  # of the line, from 1
    line: str


def is_code_of(backend: str, conditions: list[bytes]) -> bool:
    """For `arm`, only ARM's own code. Otherwise none of another processor."""
    known = rb"AVX2|GGML_SIMD" if backend != "arm" else rb"__ARM_|GGML_SIMD"
    is_arms = any(b"__ARM_" in it for it in conditions)
    return all(re.search(known, it) for it in conditions) and (is_arms or backend != "arm")


def mutants(
    backend: str, tree: Path, files: list[str], edits: dict[str, Edit], seed: str
) -> Iterator[Mutant]:
    """The kinds take turns, and all files are equally likely."""
    found: dict[str, dict[str, list[Mutant]]] = {kind: defaultdict(list) for kind in edits}
    for file in files:
        raw = split_lines((tree / file).read_bytes())
        lines, outline = [line.decode() for line in raw], Outline(scanner_for(file), raw)
        for index, line in enumerate(lines):
            scope = outline.scope(index)
            conditions = [it.text for it in scope if it.kind is BlockKind.DIRECTIVE_IF]
            is_code = scope and not re.search(r"(?i)assert|^\s*(//|#|\*)", line)
            if is_code and is_code_of(backend, conditions):
                for kind, edit in edits.items():
                    if (new := edit(line, "".join(lines[max(0, index - 6) : index]))) != line:
                        found[kind][file].append(Mutant(kind, file, index + 1, new))
    rng = random.Random(seed)
    while kinds := [left for by_file in found.values() if (left := [*filter(None, by_file.values())])]:
        for candidates in map(rng.choice, kinds):
            yield candidates.pop(rng.randrange(len(candidates)))


def pinned_tree(name: str, registry: Path) -> Path:
    """The upstream of one of our registries. `registry` becomes another on it, with no patch."""
    pinned = load_registry(ROOT / "patches" / name)
    assert pinned.source
    tree = fetch(pinned.source, silent, pinned.source_place)[1]
    (registry / "upstream.toml").write_text(tomlkit.dumps({"format": 1, "source": {"path": str(tree)}}))
    return tree


def verdict(registry: Path, tree: Path, mutant: Mutant, *flags: str) -> str:
    text, index = Text((tree / mutant.file).read_bytes()), mutant.number - 1
    splice = trimmed(text.lines[index : index + 1], split_lines(mutant.line.encode()), index)
    (edit,) = edits_for(mutant.file, text, [splice])
    hunk = {"file": mutant.file, "anchor": edit.anchor.decode(), "replace": edit.replace.decode()}
    (registry / "mutant.toml").write_text(tomlkit.dumps({"subject": mutant.kind, "hunk": [hunk]}))
    command = [sys.executable, "-m", "patchkit", "-r", str(registry), "sweep", "mutant", "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    result = json.loads(done.stdout)
    if "verdict" not in result and result["problems"][0]["kind"] != "build":
        print(done.stderr, file=sys.stderr)
        return "not run"  # as in code for a processor that has no compiler here
    return str(result.get("verdict", "does not build"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--registry", default="whisper.cpp", help="under patches/, for its pinned tree")
    parser.add_argument("--backend", choices=KERNELS, action="append", help="default: all")
    parser.add_argument("--faults", type=int, default=20, help="for each backend")
    parser.add_argument("--harmless", type=int, default=6, help="for each backend")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--files", default="*", help="only the kernels whose names match")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        registry, tally = Path(folder), Counter[str]()
        tree = pinned_tree(options.registry, registry)
        paths = sorted(str(it.relative_to(tree)) for it in tree.glob(f"ggml/src/**/{options.files}"))
        for backend in options.backend or KERNELS:
            files = [it for it in paths if re.fullmatch(f"ggml/src/{KERNELS[backend]}", it)]
            for edits, number in ((FAULTS, options.faults), (HARMLESS, options.harmless)):
                for _, mutant in zip(
                    range(number), mutants(backend, tree, files, edits, options.seed), strict=False
                ):
                    found = verdict(registry, tree, mutant)
                    if edits is HARMLESS:
                        found = f"harmless, {found}"
                    elif found in ("kept", "fixed", "declined"):
                        again = verdict(registry, tree, mutant, "--seed", "1", "--graphs", "3000")
                        found = "missed" if again == "regressed" else "survived"
                    tally[found] += 1
                    place = f"{Path(mutant.file).name}:{mutant.number}"
                    print(
                        f"{found:22} {backend:7} {mutant.kind:14} {place}  {mutant.line.strip()}", flush=True
                    )
    print(", ".join(f"{number} {word}" for word, number in tally.items()))
    is_weak = tally["missed"] * 19 > tally["regressed"] or bool(options.faults and not tally["regressed"])
    sys.exit(is_weak or bool(tally["harmless, regressed"] or tally["harmless, fixed"]))


if __name__ == "__main__":
    main()
