"""Writing patches back. What a command did not change stays byte for byte, comments included."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from patchkit.core.errors import BadInput, CannotRun, Place, Problem
from patchkit.core.layout.rules import Layout, LayoutEntry, Rewrite
from patchkit.core.model import (
    UNASSIGNED,
    Chmod,
    Content,
    Delete,
    Edit,
    Hunk,
    Patch,
    Rename,
    Status,
    Symlink,
    patch_name_error,
)
from patchkit.registry import journal
from patchkit.registry.load import CONFIG, EVIDENCE, FORMAT, Registry
from patchkit.registry.merged_file import format_merged, merged_file
from patchkit.registry.patch_file import PATCH_KEYS
from patchkit.registry.tables import decode
from patchkit.registry.toml_sections import comments
from patchkit.registry.toml_text import format_table, split_tables, update_table
from patchkit.tree.disk import locked
from patchkit.tree.source import Source, relative_path

# Or git could change a stored file's line endings, and the project's own .gitignore could hide it.
_GIT_RULES = {"files/.gitattributes": b"* -text\n", "files/.gitignore": b"!*\n"}


def create_registry(folder: Path, tree: Path, source: Source | None, layout: Layout) -> None:
    config = {"format": FORMAT, "name": folder.resolve().name, "tree": relative_path(tree, folder)}
    tables = [("[source]", _source_values(source, folder))] if source else []
    tables += [("[[layout]]", _entry_values(it)) for it in layout.entries]
    tables += [("[[rewrite]]", _rewrite_values(it)) for it in layout.rewrites]
    text = format_table(config | _lists(ours=layout.ours))
    text += "".join(f"\n{header}\n{format_table(values)}" for header, values in tables)
    journal.commit(folder, {CONFIG: text.encode()})


def save(
    registry: Registry,
    patches: Iterable[Patch],
    source: Source | None = None,
    *,
    made_of: Mapping[str, Sequence[str]] = {},
    other_files: Mapping[str, bytes | None] = {},
    dry_run: bool = False,
) -> list[str]:
    """Write the patches that differ from the registry's, and a new pin, all or nothing. Gives the files.

    A patch that is left with no hunks, and is not merged, is deleted with its evidence. One that is `made_of`
    others takes over the file of the first of those, and the comments of the rest.
    """
    writer, patches = _Writer(registry), [*patches]
    old_names = {patch.name: made_of.get(patch.name, [patch.name]) for patch in patches}
    check_new_names(
        registry.patches,
        (it.name for it in patches if it.name not in made_of and it != registry.patches.get(it.name)),
    )
    emptied = []
    for patch in patches:
        first, *absorbed = old_names[patch.name]
        if (renamed := replace(patch, name=first) if first != patch.name else patch) != registry.patches.get(
            first
        ):
            writer.write_patch(renamed, absorbed)
            emptied += [f"{EVIDENCE}/{first}.json"] * _is_empty(patch)
    if source and source != registry.source:
        writer.write_source(source)
    files = writer.finish() | {name: None for name in emptied if (registry.folder / name).is_file()}
    for name, (first, *_) in old_names.items():
        if first != name:
            path = _file_name(registry, first)
            files |= {f"{name}.toml": files.get(path, registry.files[path]), path: None}
    files |= _merged_files(registry, patches, old_names) | {**other_files}
    if not dry_run:
        _commit(registry, files)
    return list(files)


def _merged_files(
    registry: Registry, patches: Iterable[Patch], old_names: Mapping[str, Sequence[str]]
) -> dict[str, bytes | None]:
    wanted = {old: b"" for olds in old_names.values() for old in olds}
    wanted |= {it.name: b"" if _is_empty(it) else format_merged(it) for it in patches}
    stored = {name: format_merged(it) for name, it in registry.patches.items()}
    return {merged_file(name): text or None for name, text in wanted.items() if text != stored.get(name, b"")}


def _commit(registry: Registry, files: Mapping[str, bytes | None]) -> None:
    """Write and delete files of the registry, all or nothing, unless one was edited since it was read."""
    with locked(registry.folder):
        for name in (name for name in files if name.lower().endswith(".toml") and "/" not in name):
            path = registry.folder / name
            if (path.read_bytes() if path.exists() else None) != registry.files.get(name):
                raise CannotRun("changed while this command ran", Place(str(path)), "run the command again")
        if files:
            journal.commit(registry.folder, files)


def head_text(registry: Registry, name: str) -> str:
    """What a patch's file says above its first hunk."""
    return split_tables(_old_text(registry, _file_name(registry, name)))[0][2]


def _file_name(registry: Registry, name: str) -> str:
    old = registry.patches.get(name)
    return Path(old.place.file).name if old and old.place else f"{name}.toml"


def _old_text(registry: Registry, name: str) -> str:
    text = decode(registry.folder / name, registry.files[name]).replace("\r\n", "\n")
    return text if text.endswith("\n") else text + "\n"


def check_new_names(known: Iterable[str], names: Iterable[str]) -> None:
    taken = {name.lower(): name for name in known}
    problems = []
    for name in (name for name in names if name != UNASSIGNED):
        twin = taken.setdefault(name.lower(), name)
        if fault := patch_name_error(name) or (
            twin != name and f"only letter case sets it apart from {twin}"
        ):
            problems.append(Problem(f"a patch cannot be named {name!r}: {fault}"))
    if problems:
        raise BadInput(problems)


class _Writer:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.files: dict[str, bytes | None] = {}
        self.patches = dict(registry.patches)
        self.old_hunks = {hunk.place: hunk for patch in self.patches.values() for hunk in patch.hunks}
        self._texts: dict[str, tuple[str, str]] = {}  # each new patch file's keys, and its hunks
        self._absorbed: dict[str, list[str]] = {}  # the files whose comments each one takes in
        self._parts: dict[str, dict[int, tuple[str, str, str]]] = {}

    def write_patch(self, patch: Patch, absorbed: Iterable[str] = ()) -> None:
        old = self.registry.patches.get(patch.name)
        name = _file_name(self.registry, patch.name)
        self.patches[patch.name] = patch = replace(patch, hunks=tuple(map(self._stored, patch.hunks)))
        if _is_empty(patch):
            self.files[name] = None
            return
        head = self._tables(name)[0][2] if old else ""
        # Hunks written inline, and `parked` as a table of its own, are written anew.
        before = {**_patch_values(old), "hunk": []} if old else {}
        head = update_table(head, before, _patch_values(patch)) if old else format_table(_patch_values(patch))
        self._texts[name] = head, "".join(map(self._hunk_text, patch.hunks))
        self._absorbed[name] = [_file_name(self.registry, other) for other in absorbed]

    def write_source(self, source: Source) -> None:
        folder, old = self.registry.folder, self.registry.source
        before, after = _source_values(old, folder) if old else {}, _source_values(source, folder)
        tables = [[*table] for table in self._tables(CONFIG).values()]  # a name repeats, as in [[layout]]
        if table := next((it for it in tables if it[0] == "source"), None):
            table[2] = update_table(table[2], before, after)
        else:
            tables[0][2] = update_table(tables[0][2], {"source": {}}, {})
            tables.append(["source", "\n[source]\n", format_table(after)])
        self._put(CONFIG, "".join(header + body for _, header, body in tables))

    def finish(self) -> dict[str, bytes | None]:
        self._put_patches()
        folder, used = self.registry.folder, {hunk.stored_at for hunk in _contents(self.patches.values())}
        unused = {hunk.stored_at for hunk in _contents(self.registry.patches.values())} - used
        linked = {(folder / name).resolve() for name in used} if unused else set()
        for name in sorted(unused):
            # One that is kept elsewhere may serve more than its hunk, as a kernel that cases run does.
            if name.startswith("files/") and folder.resolve() / name not in linked:
                self.files[name] = None
        if not used and any(_contents(self.registry.patches.values())):
            self._remove_git_rules()
        return {name: data for name, data in self.files.items() if data != self.registry.files.get(name, 0)}

    def _remove_git_rules(self) -> None:
        """They go with the last stored file, unless the folder has something of the user's."""
        folder = self.registry.folder
        left = {f"files/{path.name}" for path in folder.glob("files/*")} - self.files.keys()
        if all(name in _GIT_RULES and (folder / name).read_bytes() == _GIT_RULES[name] for name in left):
            self.files |= dict.fromkeys(left)

    def _put_patches(self) -> None:
        """A comment whose hunk or key is gone moves under the keys at the top."""
        kept = Counter(comment for texts in self._texts.values() for comment in comments("".join(texts)))
        for name, (head, hunks) in self._texts.items():
            olds = (old for old in (name, *self._absorbed[name]) if old in self.registry.files)
            for comment in (it for old in olds for it in comments(_old_text(self.registry, old))):
                kept[comment] -= 1
                if kept[comment] < 0:
                    head += f"{comment}\n"
            self._put(name, (head + hunks).lstrip("\n"))

    def _tables(self, name: str) -> dict[int, tuple[str, str, str]]:
        """A file's tables as name, header and body, by the header's line (0 for the keys at the top)."""
        if name not in self._parts:
            parts = split_tables(_old_text(self.registry, name))
            self._parts[name] = {s.line if s.name else 0: (s.name, header, body) for s, header, body in parts}
        return self._parts[name]

    def _put(self, name: str, text: str) -> None:
        old = self.registry.files.get(name, b"")
        text = text.replace("\n", "\r\n") if b"\r\n" in old else text
        self.files[name] = text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8", "replace")

    def _hunk_text(self, hunk: Hunk) -> str:
        old = self.old_hunks.pop(hunk.place, None)
        table = self._tables(Path(old.place.file).name).get(old.place.line) if old and old.place else None
        if old is None or table is None:
            return "\n[[hunk]]\n" + format_table(_hunk_values(hunk))
        _, header, body = table
        return header + update_table(body, _hunk_values(old), _hunk_values(hunk))

    def _stored(self, hunk: Hunk) -> Hunk:
        """A whole file gets a place under files/, or is rewritten where it is if no other hunk shares it."""
        if type(hunk) is not Content:
            return hunk
        sharing = [
            old for old in _contents(self.registry.patches.values()) if old.stored_at == hunk.stored_at
        ]
        if sharing and sharing[0].data == hunk.data:
            return hunk
        if len(sharing) != 1 or hunk.stored_at in self.files:
            hunk = replace(hunk, stored_at=self._free_name(hunk.file))
            folder = self.registry.folder
            self.files |= {name: rule for name, rule in _GIT_RULES.items() if not (folder / name).exists()}
        self.files[hunk.stored_at] = hunk.data
        return hunk

    def _free_name(self, path: str) -> str:
        # Kept flat, and with no leading dot, so that a stored .gitignore does not act on the registry.
        name = path.rpartition("/")[2].lstrip(".") or "file"
        taken = {name.lower() for name in self.files}
        candidates = (f"files/{f'{number}-' if number > 1 else ''}{name}" for number in range(1, 1 << 30))
        return next(
            c for c in candidates if c.lower() not in taken and not (self.registry.folder / c).exists()
        )


def _is_empty(patch: Patch) -> bool:
    return not patch.hunks and patch.status is not Status.MERGED


def _contents(patches: Iterable[Patch]) -> Iterator[Content]:
    return (hunk for patch in patches for hunk in patch.hunks if type(hunk) is Content)


def _without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in ("", (), None)}


def _source_values(source: Source, folder: Path) -> dict[str, Any]:
    pin = {"rev": source.rev, "subdir": source.subdir, "sha256": source.sha256}
    return _without_blanks({source.kind: source.location_from(folder), **pin})


def _lists(**lists: Sequence[str]) -> dict[str, Any]:
    return {key: [*items] for key, items in lists.items() if items}


def _entry_values(entry: LayoutEntry) -> dict[str, Any]:
    patterns = _lists(include=entry.include, exclude=entry.exclude)
    return {"from": entry.source or ".", "to": entry.to or ".", **patterns}


def _rewrite_values(rewrite: Rewrite) -> dict[str, Any]:
    new = {"new_from": rewrite.new_from} if rewrite.new_from else {"new": rewrite.new.decode()}
    return {"old": rewrite.old.decode(), **new, **_lists(files=rewrite.files)}


def _patch_values(patch: Patch) -> dict[str, Any]:
    values = {key: getattr(patch, key) for key in ("subject", "body", "status", *PATCH_KEYS)}
    values["status"] = "" if patch.status is Status.PENDING else patch.status.value
    values["speed"] = patch.speed or None
    values["parked"] = patch.parked and _without_blanks(asdict(patch.parked))
    return _without_blanks(values)


def _hunk_values(hunk: Hunk) -> dict[str, Any]:
    match hunk:
        case Edit():
            return {"file": hunk.file, **_edit_values(hunk)}
        case Symlink():
            values: dict[str, Any] = {"symlink": hunk.data.decode()}
        case Content():
            values = {"content": hunk.stored_at, "was": hunk.was, "executable": hunk.executable}
        case Delete():
            values = {"delete": True, "was": hunk.was}
        case Rename():
            values = {"rename": hunk.to}
        case Chmod():
            values = {"executable": hunk.executable}
    return {"file": hunk.file, **_without_blanks(values)}


def _edit_values(edit: Edit) -> dict[str, str]:
    encoding = edit.encoding
    if any(data.decode(encoding, "ignore").encode(encoding) != data for data in (edit.anchor, edit.replace)):
        encoding = "latin-1"  # spells any bytes
    strings = {"anchor": edit.anchor.decode(encoding), "replace": edit.replace.decode(encoding)}
    return strings if encoding == "utf-8" else {"encoding": encoding, **strings}
