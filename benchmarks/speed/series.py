"""Seeded registries on real trees."""

import random
from collections import Counter
from pathlib import Path

import tomlkit

from benchmarks.drift.releases import source_of

WHISPER, OLDER_WHISPER, LLAMA = "whisper-v1.8.5", "whisper-v1.8.4", "llama-0.3.35"
_APART = 8  # lines, so that no hunk falls in the context of another's diff


def pinned(release):
    """Its table [source]."""
    source = source_of(release)
    return {"pypi": source.location, "subdir": source.subdir, "sha256": source.sha256}


def edits_on(upstream, patches, hunks):
    """For each patch, (file, anchor, replacement) on statements drawn evenly from all of ggml's sources."""
    lines = []
    for path in sorted(upstream.glob("**/ggml/src/**/*")):
        if (
            path.suffix in (".c", ".cpp", ".cu")
            and b"\r" not in (data := path.read_bytes())
            and data.isascii()
        ):
            rows = data.decode().split("\n")
            times = Counter(row.strip() for row in rows)
            found = [row for row in rows[::_APART] if row.endswith(";") and len(row.strip()) > 30]
            lines += [(path, row) for row in found if times[row.strip()] == 1]
    random.Random(0).shuffle(lines)
    unique = ((path, row) for path, row in lines if path.read_text().count(row) == 1)
    chosen = [next(unique) for _ in range(hunks)]
    return {
        f"patch-{number:04}": [
            (path.relative_to(upstream).as_posix(), f"{row}\n", f"{row}\n    // fix {number}\n    check();\n")
            for path, row in chosen[number::patches]
        ]
        for number in range(patches)
    }


def write_registry(folder: Path, source, edits):
    folder.mkdir(parents=True)
    config = {"format": 1, "tree": "../../tree", "source": source}
    (folder / "upstream.toml").write_text(tomlkit.dumps(config))
    for name, hunks in edits.items():
        tables = "".join(
            f"\n[[hunk]]\nfile = '{file}'\nanchor = '''\n{anchor}'''\nreplace = '''\n{replacement}'''\n"
            for file, anchor, replacement in hunks
        )
        (folder / f"{name}.toml").write_text(f"subject = '{name}'\n{tables}")
