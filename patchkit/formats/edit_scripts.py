"""`EDITS = {path: [(anchor, replacement)]}` and `PRS = [(branch, subject, body, [H(path, key)])]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from patchkit.core.editing.selection import matching_hunks
from patchkit.core.errors import BadInput, Finding, Place, Problem
from patchkit.core.files import path_error
from patchkit.core.messages import count, did_you_mean, printable
from patchkit.core.model import UNASSIGNED, Edit, Patch, patch_name_error
from patchkit.formats.diff_paths import stripped
from patchkit.formats.patch_reader import name_from
from patchkit.formats.script_reader import Scripts
from patchkit.formats.script_values import HunkKey, Unknown, type_name


@dataclass(frozen=True)
class ScriptPatches:
    patches: list[Patch]  # without hunks; `unassigned` is last, if it is needed
    edits: list[tuple[str, Edit]]  # in the script's order, each with its patch's name


def read_scripts(sources: Mapping[str, bytes], level: int = 0) -> ScriptPatches:
    scripts = Scripts(sources)
    table, requests = _defined("EDITS", scripts, sources), _defined("PRS", scripts, sources)
    if table is None:
        hint = "give the script that does too, or record any other with `patchkit capture NAME --run CMD`"
        raise BadInput(f"no EDITS is set in {', '.join(sources)}", hint=hint)
    edits = _edits(*table, level)
    rows = _expect(requests[0], list | tuple, "PRS is a list", requests[1]) if requests else []
    patches: dict[str, Patch] = {}
    owners: dict[int, str] = {}
    problems: list[Problem] = []
    for row in rows:
        assert requests
        place = getattr(row, "place", requests[1])
        patch, keys = _request(row, place)
        if patches.setdefault(patch.name.lower(), patch) is not patch:
            problems.append(Problem(f"two pull requests are named {patch.name}", place, "rename one of them"))
        for key in keys:
            problems += _claim(key, patch.name, edits, owners, level)
    if problems:
        raise Finding(problems)
    leftovers = [Patch(UNASSIGNED)] if len(owners) < len(edits) else []
    owned = [(owners.get(number, UNASSIGNED), edit) for number, edit in enumerate(edits)]
    return ScriptPatches([*patches.values(), *leftovers], owned)


def _defined(name: str, scripts: Scripts, sources: Mapping[str, bytes]) -> tuple[Any, Place] | None:
    """One value, though several scripts may import it."""
    values = ((scripts.module(file).names.get(name), Place(file)) for file in sources)
    found = list({id(value): (value, place) for value, place in values if value is not None}.values())
    if len(found) > 1:
        for value, place in found:
            _expect(value, object, "", place)
        raise BadInput(f"{name} is set here and in {found[0][1]}", found[1][1], "import one pair at a time")
    return found[0] if found else None


def _expect(value: Any, kind: Any, rule: str, place: Place) -> Any:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    for item in (value, *inside):
        if isinstance(item, Unknown):
            raise item.error
    if not isinstance(value, kind):
        raise BadInput(f"{rule}, but here is a {type_name(value)}", place)
    return value


def _fields(row: Any, names: tuple[str, ...], place: Place) -> Any:
    rule = f"each entry is ({', '.join(names)})"
    if len(_expect(row, list | tuple, rule, place)) != len(names):
        raise BadInput(f"{rule}, but this one has {count(len(row), 'part')}", place)
    return row


def _bytes(value: Any, place: Place) -> bytes:
    text = _expect(value, str | bytes, "expected text", place)
    try:
        return text if isinstance(text, bytes) else bytes(text.encode())
    except UnicodeError:
        raise BadInput("this text has a lone surrogate, which no file can hold", place) from None


def _path(value: Any, level: int, place: Place) -> str:
    path = stripped(printable(_bytes(value, place)), level)
    if fault := path_error(path):
        raise BadInput(f"the path {path!r} {fault}", place, "correct it, or strip its first parts with -p")
    return path


def _edits(table: Any, file: Place, level: int) -> list[Edit]:
    edits = []
    for path, rows in _expect(table, dict, "EDITS is a dict", file).items():
        for row in _expect(rows, list | tuple, "each path has a list of edits", file):
            place = getattr(row, "place", file)
            anchor, new = (_bytes(text, place) for text in _fields(row, ("anchor", "replacement"), place))
            if not anchor or anchor == new:
                raise BadInput(f"this edit {'changes nothing' if anchor else 'has no anchor'}", place)
            edits.append(Edit(_path(path, level, place), anchor, new, place=place))
    if not edits:
        raise BadInput("EDITS is empty", file)
    return edits


def _request(row: Any, place: Place) -> tuple[Patch, list[HunkKey]]:
    *texts, hunks = _fields(row, ("branch", "subject", "body", "hunks"), place)
    branch, subject, body = (printable(_bytes(text, place)) for text in texts)
    rule = "the hunks are a list of H(path, key)"
    keys = [_key(key, rule, place) for key in _expect(hunks, list | tuple, rule, place)]
    if not keys:
        raise BadInput(f"{branch} has no hunks", place, "give it one, or take it out of PRS")
    return Patch(
        name_from(branch) if patch_name_error(branch) else branch, subject or branch, body=body
    ), keys


def _key(value: Any, rule: str, place: Place) -> HunkKey:
    if isinstance(value, HunkKey):
        return value
    path, key = _fields(_expect(value, tuple | list, rule, place), ("path", "key"), place)
    return HunkKey(path, key, getattr(value, "place", place))


def _claim(key: HunkKey, patch: str, edits: list[Edit], owners: dict[int, str], level: int) -> list[Problem]:
    """Give the one hunk that the key fits to the patch, or say why not."""
    path = _path(key.path, level, key.place)
    in_file = [number for number, edit in enumerate(edits) if edit.file == path]
    if type(key.key) is int:
        found = [in_file[key.key]] if -len(in_file) <= key.key < len(in_file) else []
    else:
        text = printable(_bytes(key.key, key.place))
        found = [in_file[at] for at in matching_hunks([edits[number] for number in in_file], text)]
    if len(found) != 1:
        message = f"the key {key.key!r} fits {count(len(found), 'hunk')} of {path}; it must fit one"
        listed = "\n".join(f"{edits[n].place}: {printable(edits[n].anchor)[:70]!r}" for n in found or in_file)
        hint = "use a piece of one anchor" if in_file else did_you_mean(path, {edit.file for edit in edits})
        return [Problem(message, key.place, hint, listed, kind="key", patches=(patch,))]
    [number] = found
    if owners.setdefault(number, patch) != patch:
        message = f"the hunk at {edits[number].place} is in {owners[number]}, and again in {patch}"
        hint = "keep it in one pull request; after the import, the other can name that one in `requires`"
        return [Problem(message, key.place, hint, kind="conflict", patches=(owners[number], patch))]
    return []
