"""Parsing a file that holds diffs or mails into patches that are not yet placed."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.model import Patch, patch_name_error
from patchkit.formats.description import cut_remarks, describe, without_tag
from patchkit.formats.diff_model import FileDiff
from patchkit.formats.diff_reader import read_diff
from patchkit.formats.export_mail import read_exported
from patchkit.formats.hunk_reader import SAVE_AGAIN
from patchkit.formats.mail import Mail, read_mail, split_mailbox

STDIN = "<stdin>"
DIFF_SIGN = re.compile(rb"(?m)^(?:@@ -\d|diff --git )")

_OTHER_FORMATS = (
    (rb"\x1b\[[0-9;]*m@@ ", "it has terminal colours in it", "make it again with --no-color"),
    (rb"(?i)<!doctype html|<html", "it is a web page", "save the page's raw .patch or .diff instead"),
    (rb"\A(?:\x1f\x8b|BZh|\xfd7zXZ|PK\x03)", "it is compressed", "unpack it first"),
    (rb"@\x00@\x00", "it is UTF-16 with no byte order mark", "save it as UTF-8"),
    (rb"(?m)^[> \t]+@@ -\d", "its lines are indented or quoted", SAVE_AGAIN),
    (rb"(?m)^(?:EDITS|PRS)\b.*=", "it is a Python script", "give it as a file whose name ends in .py"),
    (rb"(?m)^@@", "no line numbers follow its @@", "a hunk starts like `@@ -12,6 +12,7 @@`"),
)


@dataclass(frozen=True)
class ParsedPatch:
    patch: Patch  # all but its hunks
    files: tuple[FileDiff, ...]
    place: Place
    level: int | None = None  # patch's -p; None to guess it
    is_stacked: bool = False  # made on top of those before it, as in a quilt series or an mbox
    in_series: bool = False  # so it means what quilt makes of it
    fuzz: int = 0  # patch's --fuzz


def without_bom(data: bytes) -> bytes:
    """Notepad writes a BOM, and PowerShell's `>` writes UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def read_patches(data: bytes, file: str, notes: list[Problem], in_series: bool = False) -> list[ParsedPatch]:
    """One patch for a diff, and one for each mail. What is left out is added to `notes`."""
    text = without_bom(data)
    if b"\r@@ -" in text and b"\n@@ -" not in text:
        raise BadInput("its lines end in a lone CR", Place(file), "save it with LF or CRLF")
    if len(text) < len(data) - len(codecs.BOM_UTF8) and not text.isascii():
        message = "this is UTF-16, as PowerShell saves it, and PowerShell may have garbled its accents"
        notes.append(Problem(message, Place(file), "check them, or use `git diff --output=FILE`"))
    if (
        not in_series
        and text.startswith(b"commit ")
        and re.search(rb"\ncommit [0-9a-f]{40}.*\nAuthor: ", text)
    ):
        raise BadInput("this is a log of several commits", Place(file), "use `git format-patch` instead")
    pieces = list(split_mailbox(text)) or [(1, b"")]
    # Whoever keeps somebody else's mail as a patch may write a few words above it.
    has_lead = (
        len(pieces) == 2 and not DIFF_SIGN.search(pieces[0][1]) and not read_mail(pieces[0][1], Place(file))
    )
    lead = pieces.pop(0)[1] if has_lead else b""
    found = [
        item
        for line, piece in pieces
        for item in _read(piece, Place(file, line), len(pieces) == 1, in_series, notes, lead)
    ]
    return [_named(item, file, is_alone=len(pieces) == 1) for item in found]


def _read(
    data: bytes, place: Place, is_alone: bool, in_series: bool, notes: list[Problem], lead: bytes
) -> Iterator[ParsedPatch]:
    mail = read_mail(data, place)
    diff = read_diff(mail.body, mail.body_at, is_mail=True) if mail else read_diff(data, place)
    subject = mail.subject if mail else ""
    if not diff.files:
        is_cover = re.search(r"^Re:|\b0+/\d+\]", subject, re.IGNORECASE)
        if not is_cover and (is_alone or subject != without_tag(subject) or b"@@ -" in data):
            raise _no_diff(data, place)
        notes.append(Problem(f"left out {subject or 'text'!r}, which has no diff", place, kind="left-out"))
        return
    if diff.without_content and not in_series:  # quilt goes by the header alone, and series rely on that
        raise BadInput(diff.without_content)
    notes += diff.notes + diff.without_content
    text = _text(diff.preamble, mail, place, notes)
    message, fields, remarks = cut_remarks(text)
    if remarks:
        hint = "if they belong to the message, copy them into the patch's `body`"
        quoted = "\n".join(remarks.split("\n")[:3])
        notes.append(Problem("left out the notes below `---`", place, hint, quoted, "left-out"))
    if lead:
        message = "\n\n".join(
            filter(None, (message.strip("\n"), _text(lead, None, place, notes).strip("\n")))
        )
    if mail and "x-patchkit-name" in mail.headers:
        patch = read_exported(mail, message, place)
    elif mail:
        mail, message = mail.with_headers_in(f"{message}\n")
        parts = (message.strip("\n"), fields.strip("\n"), mail.fields)
        patch = describe(
            Patch("", without_tag(mail.subject), author=mail.author), "\n\n".join(filter(None, parts))
        )
    else:
        patch = describe(Patch(""), f"{message}\n{fields}")
    yield ParsedPatch(
        patch, tuple(diff.files), place, is_stacked=in_series or not is_alone, in_series=in_series
    )


def _text(preamble: bytes, mail: Mail | None, place: Place, notes: list[Problem]) -> str:
    preamble = preamble.replace(b"\r\n", b"\n")
    below_message = preamble.rpartition(b"\n---\n")[2] if mail else preamble
    for found in re.finditer(rb"(?m)^Only in .*: .*", below_message):
        message = f"left out a file that the diff only names: {found[0].decode(errors='replace')}"
        notes.append(Problem(message, place, "make the diff with `diff -ruN`", kind="left-out"))
    try:
        return preamble.decode(mail.charset if mail else "utf-8")
    except (ValueError, LookupError):
        notes.append(Problem("the description is not UTF-8; its other bytes are kept as \\xNN", place))
        return preamble.decode("utf-8", "backslashreplace")


def _no_diff(data: bytes, place: Place) -> BadInput:
    for pattern, cause, hint in _OTHER_FORMATS:
        if re.search(pattern, data):
            return BadInput(f"found no diff here: {cause}", place, hint)
    cause = "found no diff here" if data.strip() else "this is empty"
    return BadInput(cause, place, "`patchkit import --help` lists what it reads")


def _named(item: ParsedPatch, file: str, is_alone: bool) -> ParsedPatch:
    patch = item.patch
    has_stem = is_alone and file != STDIN
    name = patch.name or (name_from(PurePath(file).stem) if has_stem else name_from_subject(patch.subject))
    return replace(item, patch=replace(patch, name=name, subject=patch.subject or name))


def name_from_subject(subject: str) -> str:
    return name_from(re.sub(r"\W+", "-", subject.lower())[:60])


def name_from(text: str) -> str:
    """The nearest name that a patch, and a file on any system, can have."""
    name = re.sub(r"(?:[^\w.+=,-]|\.\.|\.lock$)+", "-", text).strip("-.") or "imported"
    return f"{name}-patch" if patch_name_error(name) else name
