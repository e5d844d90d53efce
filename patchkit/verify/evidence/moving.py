"""Evidence that follows its patches when they are renamed, folded or deleted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from patchkit.core.planning.plan import Plan
from patchkit.verify.evidence import files
from patchkit.verify.evidence.basis import listed_by, patch_digest
from patchkit.verify.evidence.record import EvidenceRow, Record, by_case
from patchkit.verify.results import Basis


def moved_files(
    registry: Path, before: Plan, after: Plan, made_of: Mapping[str, Sequence[str]]
) -> dict[str, bytes | None]:
    """The files that change, by their paths in the registry. `made_of` has each patch's old names."""
    changed: dict[str, bytes | None] = dict.fromkeys(before.patches.keys() ^ after.patches.keys())
    for name, olds in made_of.items():
        old_digest, digest = patch_digest(before.patches, olds[0]), patch_digest(after.patches, name)
        if [*olds] == [name] and old_digest == digest:
            continue
        record = known = files.read(registry, olds[0])
        if len(olds) > 1:  # the rows keep their bases, so they are stale until the cases run on the whole
            record = _joined([files.read(registry, old) for old in olds])
            record = replace(record, listed=listed_by(after.patches[name]))
        elif _sides(before, olds[0]) == _sides(after, name):
            record = _with_digest(record, old_digest, digest)
        if record.bases and (record != known or olds[0] != name):
            changed[name] = files.text_of(record).encode()
    paths = {files.path_of(registry, name): data for name, data in changed.items()}
    return {it.relative_to(registry).as_posix(): data for it, data in paths.items() if data or it.exists()}


def _sides(plan: Plan, name: str) -> object:
    """What `verify --each` builds for a patch."""
    return plan.changes(plan.patches[name].requires), plan.changes([name])


def _with_digest(record: Record, old: str, new: str) -> Record:
    def renewed(basis: Basis | None) -> Basis | None:
        return replace(basis, patch=new) if basis and basis.patch == old else basis

    return replace(
        record,
        builds=tuple(replace(build, basis=renewed(build.basis)) for build in record.builds),
        rows=tuple(replace(row, basis=renewed(row.basis)) for row in record.rows),
    )


def _joined(records: Sequence[Record]) -> Record:
    """Of a case that several patches list, the first results stay."""
    cases: dict[tuple[str, str], list[EvidenceRow]] = {}
    for record in records:
        for key, rows in by_case(record.rows).items():
            if not any(row.basis for row in cases.get(key, ())):
                cases[key] = rows
    return Record(
        backends=tuple(sorted({name for record in records for name in record.backends})),
        builds=records[0].builds,
        rows=tuple(row for rows in cases.values() for row in rows),
    )
