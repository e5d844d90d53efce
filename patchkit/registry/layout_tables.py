"""Reading `[[layout]]`, `[[rewrite]]`, `ours` and `unneeded`."""

from __future__ import annotations

from collections.abc import Collection

from patchkit.core.files import path_error
from patchkit.core.ignore import pattern_error
from patchkit.core.layout.rules import Layout, LayoutEntry, Rewrite
from patchkit.registry.tables import Document, Table


def read_layout(config: Document, top_keys: Collection[str]) -> Layout:
    entries = [_entry(table, top_keys) for table in config.tables("layout")]
    rewrites = [_rewrite(table, top_keys) for table in config.tables("rewrite")]
    return Layout(entries, rewrites, _patterns(config, "ours"), _patterns(config, "unneeded"), config.place())


def _entry(table: Table, top_keys: Collection[str]) -> LayoutEntry:
    table.allow(("from", "to", "include", "exclude"), belongs_above=top_keys)
    table.need("from", 'name a folder or a file of upstream; "." is all of it')
    table.need("to", 'name its place in the tree; "." is the top')
    source, to = _path(table, "from").removesuffix("/"), _path(table, "to")
    include = _patterns(table, "include", may_be_empty=False)
    return LayoutEntry(source, to, include, _patterns(table, "exclude"), table.place())


def _rewrite(table: Table, top_keys: Collection[str]) -> Rewrite:
    table.allow(("old", "new", "new_from", "files"), belongs_above=top_keys)
    table.need("old")
    old, new, source = table.text("old").encode(), table.text("new").encode(), _path(table, "new_from")
    if "new_from" not in table and "new" not in table:
        table.report("new", "`new` is missing", 'new = "" removes the text')
    elif "new_from" in table and ("new" in table or not source):
        table.report("new_from", "`new_from` names one file of upstream, and goes without `new`")
    if b"\0" in old + new:
        table.report("", "a rewrite is for text, which has no NUL")
    files = _patterns(table, "files", may_be_empty=False)
    return Rewrite(old, old if source else new, files, table.place(), source)


def _path(table: Table, key: str) -> str:
    written = table.line(key)
    path = "" if written == "." else written.removeprefix("./")
    if path and (fault := path_error(path.removesuffix("/") or "/")):
        table.report(key, f"the path {written!r} {fault}")
    return path


def _patterns(table: Table, key: str, may_be_empty: bool = True) -> tuple[str, ...]:
    """Order and repeats matter, since a later pattern overrides an earlier one."""
    patterns = table.values.get(key, [])
    if not isinstance(patterns, list) or not all(isinstance(it, str) for it in patterns):
        table.report(key, f"`{key}` must be a list of patterns", f'write {key} = ["*.c", "*.h"]')
        return ()
    if key in table and not patterns and not may_be_empty:
        table.report(key, f"`{key}` is empty", "leave it out to take every file")
    for pattern in patterns:
        if fault := pattern_error(pattern):
            table.report(key, f"{pattern!r} {fault}")
    return tuple(patterns)
