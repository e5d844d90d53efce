"""One-line edits of an old release, each labelled with where its line stands in a new one.

A corpus holds paths and line numbers, and no upstream text. Its keys:

    cases      file, line; lands, the places that descend from that line; and kind: intact, context (its
               surroundings changed), whitespace (it was re-spaced), other-file, or gone
    new_lines  for each file, the ranges of lines that upstream wrote anew

The labels come from `git blame -w -M -C` over whisper.cpp's history between the two tags, with a few
corrections by a model, which are not marked. The archives hold no history, so nothing here makes them again.
`disputed` is a later, model-labelled reading of each case on which patchkit and the label disagree.
"""

import difflib
import json
from pathlib import Path

from releases import folder_of

DRIFTED = ("context", "whitespace", "other-file")


def lines_of(path: Path) -> list[str]:
    return path.read_bytes().decode("latin-1").split("\n")


class Case:
    """The edit puts a tag at the end of the line."""

    def __init__(self, number: int, row: dict, old: Path, form: str) -> None:
        self.name, self.tag = f"case-{number:03d}", form % number
        self.file, self.line, self.kind, self.lands = row["file"], row["line"], row["kind"], row["lands"]
        self.disputed = row.get("disputed", {})
        self.before = lines_of(old / self.file)
        self.after = list(self.before)
        self.after[self.line - 1] += f" {self.tag}"

    def diff(self) -> bytes:
        body = difflib.unified_diff(self.before, self.after, f"a/{self.file}", f"b/{self.file}", lineterm="")
        return "".join(f"{line}\n" for line in body).encode("latin-1")

    def spot(self, file: str, lines: list[str]) -> str | None:
        return next((f"{file}:{number}" for number, line in enumerate(lines, 1) if self.tag in line), None)


class Corpus:
    def __init__(self, path: Path, as_code: bool = False) -> None:
        """The tag is a comment, or with `as_code` a statement."""
        form = "PK%d_;" if as_code else "/*PK%d*/"
        data = json.loads(path.read_bytes())
        self.title = f"{data['old']} to {data['new']}"
        self.old, self.new = folder_of(data["old"]), folder_of(data["new"])
        self.cases = [Case(number, row, self.old, form) for number, row in enumerate(data["cases"])]
        self._new_lines = data["new_lines"]

    def verdict(self, case: Case, spot: str | None) -> str:
        if spot is None:
            return "refused"
        if spot in case.lands:
            return "right"
        file, _, line = spot.rpartition(":")
        is_new = any(first <= int(line) <= last for first, last in self._new_lines.get(file, ()))
        return "rewritten" if is_new else "wrong"
