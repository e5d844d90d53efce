"""Reading one patch's file."""

from __future__ import annotations

from pathlib import Path

from patchkit.core.errors import Place, Problem
from patchkit.core.files import link_error, path_error
from patchkit.core.messages import did_you_mean
from patchkit.core.model import (
    UNASSIGNED,
    Chmod,
    Content,
    Delete,
    Edit,
    Hunk,
    Parked,
    Patch,
    Rename,
    Status,
    Symlink,
    option_name_error,
    patch_name_error,
)
from patchkit.registry.merged_file import merged_file, read_merged
from patchkit.registry.tables import Document, Table
from patchkit.tree.folder import MAX_FILE_BYTES

# The keys of a patch that are plain values, in the order in which they are written.
LINE_KEYS = ("subject", "reason", "pr", "author", "when")
LIST_KEYS = ("requires", "after", "cases", "ops")
PATCH_KEYS = (*LINE_KEYS, "body", "status", *LIST_KEYS, "test", "speed", "parked")

# The key that makes each kind of hunk, and the other keys that it may have.
_KINDS = {
    "anchor": ("replace", "encoding"),
    "content": ("was", "executable"),
    "delete": ("was",),
    "rename": (),
    "symlink": (),
    "executable": (),
}
_HUNK_KEYS = ("file", "replace", "encoding", "was", *_KINDS)


def read_patch(path: Path, data: bytes, problems: list[Problem]) -> Patch:
    name, document = path.stem, Document(path, data, problems)
    document.allow((*PATCH_KEYS, "hunk"))
    if name != UNASSIGNED:
        document.need("subject", 'add a line such as subject = "cuda: fix the ..."')
        if fault := patch_name_error(name):
            document.report("", f"a patch cannot be named {name!r}: {fault}", "rename the file")
    if isinstance(when := document.values.get("when"), str) and (fault := option_name_error(when)):
        document.report("when", f"an option cannot be named {when!r}: {fault}")
    status = _status(document)
    tables = document.tables("hunk")
    if status is Status.MERGED and tables:
        document.report("status", "a merged patch has no hunks", "delete them, since upstream has them now")
    if status is not Status.MERGED and name != UNASSIGNED and not document.values.get("hunk"):
        document.report("", "the patch has no [[hunk]]", 'add one, set status = "merged" or delete the file')
    merged_lines, is_whole = read_merged(path.parent / merged_file(name), problems)
    return Patch(
        name,
        hunks=tuple(filter(None, (_hunk(table, path.parent) for table in tables))),
        body=document.text("body"),
        status=status,
        test=document.command("test"),
        speed=document.get("speed", bool),
        parked=_parked(document.table("parked")) if "parked" in document else None,
        merged_lines=merged_lines,
        is_merged_by_hand=status is Status.MERGED and not is_whole,
        place=Place(str(path), 1),
        key_lines=document.section.key_lines,
        **{key: document.line(key) for key in LINE_KEYS},  # type: ignore[arg-type]
        **{key: document.words(key) for key in LIST_KEYS},  # type: ignore[arg-type]
    )


def _status(document: Document) -> Status:
    word, known = document.text("status") or "pending", [status.value for status in Status]
    if word not in known:
        hint = did_you_mean(word, known) or f"it is one of {', '.join(known)}"
        document.report("status", f"unknown status {word!r}", hint)
        return Status.PENDING
    if Status(word).stays_local and not document.values.get("reason"):
        document.report("status", f"a {word} patch needs a `reason`", "say why it never goes upstream")
    return Status(word)


def _parked(table: Table) -> Parked:
    table.allow(("reason", "base", "subdir", "sha256"))
    table.need("base", "it is the SPEC of the upstream that the anchors refer to")
    return Parked(table.text("reason"), *map(table.line, ("base", "subdir", "sha256")))


def _hunk(table: Table, folder: Path) -> Hunk | None:
    complaints = len(table.problems)
    table.allow(_HUNK_KEYS, belongs_above=PATCH_KEYS)
    if len(table.problems) > complaints:
        return None
    kind = next((key for key in _KINDS if key in table), None)
    if kind is None:
        table.report("", "the hunk has no `anchor`", f"give it one of `{'`, `'.join(_KINDS)}`")
        return None
    for key in table.values.keys() - {"file", kind, *_KINDS[kind]}:
        table.report(key, f"a hunk with `{kind}` cannot have `{key}`", "give each change its own [[hunk]]")
    file, place = _path(table, "file"), table.place()
    match kind:
        case "anchor":
            return _edit(table, file)
        case "content":
            return _content(table, file, folder)
        case "delete":
            if table.values["delete"] is not True:
                table.report("delete", "`delete` can only be true")
            return Delete(file, table.sha256("was"), place=place)
        case "rename":
            if table.values["rename"] == file:
                table.report("rename", "the hunk renames the file to its own name")
            return Rename(file, _path(table, "rename"), place=place)
        case "symlink":
            if fault := link_error(file, target := table.text("symlink")):
                table.report("symlink", f"the target {target!r} {fault}")
            return Symlink(file, target.encode(), place=place)
    return Chmod(file, table.get("executable", bool), place=place)


def _path(table: Table, key: str) -> str:
    table.need(key)
    path = table.text(key)
    if path and (fault := path_error(path)):
        table.report(key, f"the path {path!r} {fault}")
        return ""
    return path


def _edit(table: Table, file: str) -> Edit | None:
    table.need("anchor", "quote some text that occurs once in the file")
    if "replace" not in table:
        table.report("anchor", "`replace` is missing", "to delete the anchor's text, write replace = ''")
    elif table.values["anchor"] == table.values["replace"]:
        table.report("replace", "`replace` is the same as `anchor`, so the hunk changes nothing")
    encoding = table.text("encoding") or "utf-8"
    try:
        if "a\r\n".encode(encoding) != b"a\r\n":
            raise LookupError("it does not keep ASCII as it is")
        anchor, replace = (table.text(key).encode(encoding) for key in ("anchor", "replace"))
    except (LookupError, ValueError) as error:
        hint = "name another `encoding`, or replace the whole file with `content`"
        table.report("encoding", f"cannot write the hunk in {encoding}: {error}", hint)
        return None
    return Edit(file, anchor, replace, encoding, place=table.place())


def _content(table: Table, file: str, folder: Path) -> Content | None:
    if not (stored_at := _path(table, "content")):
        return None
    path = folder / stored_at
    if not path.resolve().is_relative_to(folder.resolve()):
        table.report("content", f"{stored_at} is a symlink that leads outside the registry")
    elif not path.is_file():
        table.report("content", f"there is no file {stored_at}", "the path starts at the registry's folder")
    elif path.stat().st_size > MAX_FILE_BYTES:
        table.report("content", f"{stored_at} is over the limit of 2 GiB")
    else:
        executable = table.get("executable", bool) if "executable" in table else None
        return Content(
            file, path.read_bytes(), table.sha256("was"), executable, stored_at, place=table.place()
        )
    return None
