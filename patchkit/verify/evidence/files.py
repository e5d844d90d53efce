"""Evidence as JSON: a file for each patch, and a line for each result."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from patchkit.core.errors import BadInput, Place
from patchkit.core.files import File
from patchkit.difftest.runs import Reach, RunOutcome
from patchkit.registry.load import EVIDENCE
from patchkit.tree.disk import locked, write_file
from patchkit.verify.evidence.merge import merged
from patchkit.verify.evidence.record import Record

_MAX_BYTES = 64 << 20
_REDO = "delete the file, and run `patchkit verify` to record it again"


def path_of(registry: Path, patch: str) -> Path:
    return registry / EVIDENCE / f"{patch}.json"


def read(registry: Path, patch: str) -> Record:
    path = path_of(registry, patch)
    return from_json(read_json(path, _REDO), path, _REDO) if path.exists() else Record()


def add(registry: Path, records: Mapping[str, Record], refresh: bool = False) -> list[Path]:
    """Merge these into the registry's files, and give those that changed."""
    with locked(registry / EVIDENCE):
        known = {patch: read(registry, patch) for patch in records}
        written = []
        for patch, old in known.items():
            new = merged(old, records[patch], refresh)
            if new != old and (new.bases or old.bases):
                written.append(path_of(registry, patch))
                write_file(written[-1], File(text_of(new).encode()))
        return written


def read_json(path: Path, hint: str) -> Any:
    if path.stat().st_size > _MAX_BYTES:
        raise BadInput("a file of evidence over 64 MiB is refused", Place(str(path)), hint)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        place = Place(str(path), getattr(error, "lineno", 0))
        raise BadInput(f"this is not JSON: {getattr(error, 'msg', error)}", place, hint) from None


def to_json(value: Any) -> Any:
    """Fields that have their default value are left out."""
    if is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: to_json(item) for field, item in items if item != field.default}
    if isinstance(value, tuple):
        return [*map(to_json, value)]
    return value.value if isinstance(value, Enum) else value


def from_json(data: Any, path: Path, hint: str) -> Record:
    try:
        record: Record = _typed(data, Record)
        if not all(build.basis for build in record.builds):
            raise ValueError("the key 'basis' is missing")
        for row in record.rows:
            if any(len(it) not in (0, 3) or 0 in it for it in (row.stock_seconds, row.patched_seconds)):
                raise ValueError(f"the seconds of {row.case} are not three quartiles")
    except ValueError as error:
        raise BadInput(f"this is not evidence that `verify` wrote: {error}", Place(str(path)), hint) from None
    return record


def text_of(record: Record) -> str:
    def spelled(key: str, value: list[Any]) -> str:
        if not isinstance(value[0], dict):
            return f'"{key}": {json.dumps(value)}'
        return f'"{key}": [\n' + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n]"

    return "{\n" + ",\n".join(spelled(*item) for item in to_json(record).items()) + "\n}\n"


_types_of = cache(get_type_hints)


def _typed(data: Any, kind: Any) -> Any:
    """JSON's value as the type that a field declares. Raises ValueError."""
    if isinstance(kind, UnionType):
        (other,) = {*get_args(kind)} - {NoneType}
        return None if data is None else _typed(data, other)
    if get_origin(kind) is tuple and isinstance(data, list):
        return tuple(_typed(item, get_args(kind)[0]) for item in data)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, dict):
        types = _types_of(kind)
        needed = {field.name for field in fields(kind) if field.default is MISSING}
        if wrong := (data.keys() - types.keys()) | (needed - data.keys()):
            raise ValueError(f"the key {min(wrong)!r} is {'unknown' if min(wrong) in data else 'missing'}")
        return kind(**{key: _typed(item, types[key]) for key, item in data.items()})
    if kind is float and type(data) in (int, float) and 0 <= data < math.inf:
        return data
    if kind in (RunOutcome, Reach) and isinstance(data, str):
        if data not in [*kind]:
            raise ValueError(f"{data!r} is not a valid {kind.__name__.removeprefix('Run')}")
        return kind(data)
    if type(data) is kind and kind is not float:
        return data
    raise ValueError(f"{json.dumps(data)[:60]} is out of place")
