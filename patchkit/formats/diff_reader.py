"""Parsing unified diffs and git diffs, also when they were copied from a web page."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from patchkit.core.errors import BadInput, Place, Problem
from patchkit.core.files import Mode
from patchkit.core.messages import count, printable
from patchkit.formats.binary_patch import read_binary
from patchkit.formats.diff_model import FileDiff
from patchkit.formats.diff_names import read_name
from patchkit.formats.git_encoding import blob_id, unquote_path
from patchkit.formats.hunk_reader import HUNK_HEADER, SAVE_AGAIN, Cursor, read_hunk
from patchkit.formats.limits import MOST_PATH

_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|index|(?:dis)?similarity index"
    rb"|(?:rename|copy) (?:from|to)) (.+)"
)
# What diff, quilt, svn, CVS and Markdown put around each file. It says nothing that the headers do not.
_FRAME = re.compile(rb"diff -|Index: |={20}|RCS file: |retrieving revision |index \w+\.\.|```|\s*$")
_UNREADABLE = (
    (rb"(?:Binary files|Files) .* differ\s*$", "a binary file's content is left out", "git diff --binary"),
    (rb"\*{15}.*\n\*\*\* \d+(?:,\d+)? \*{4}", "this is a context diff", "diff -u"),
    (rb"\d+(?:,\d+)?[acd]\d+(?:,\d+)?\s*\n[<>] ", "this diff has no context", "diff -u"),
    (rb"diff --(?:cc|combined) ", "this is the combined diff of a merge", "git diff PARENT MERGE"),
    (rb"Submodule \S+ [0-9a-f]+\.\.", "a patch cannot move a submodule", "git diff --ignore-submodules"),
)


@dataclass
class Diff:
    preamble: bytes = b""  # the text above the first file
    files: list[FileDiff] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)
    without_content: list[Problem] = field(default_factory=list)  # about git headers with nothing under them


def read_diff(data: bytes, start: Place, is_mail: bool = False) -> Diff:
    """`start` is where the first line of `data` is. Text with no diff in it gives no files."""
    cursor, diff = Cursor(data, start), Diff()
    while cursor:
        place, text = cursor.place, _read_text(cursor, in_preamble=not diff.files, is_mail=is_mail)
        file = _read_header(cursor, text, diff.files[-1] if diff.files else None) if cursor else None
        if diff.files:
            diff.notes += _left_out(text, place)
        else:
            while text and _FRAME.match(text[-1]):
                text.pop()
            diff.preamble = b"".join(text)
        if file and max(len(file.old), len(file.new)) > MOST_PATH:
            raise BadInput(f"this path is longer than the limit of {MOST_PATH} characters", file.place)
        if file:
            diff.files.append(file)
        while cursor.peek().startswith(b"@@"):
            diff.files[-1].hunks.append(read_hunk(cursor))
    for file in diff.files:
        _heed_dates(file)
    diff.without_content = [_without_content(file) for file in diff.files if _lacks_content(file)]
    return diff


def _read_text(cursor: Cursor, in_preamble: bool, is_mail: bool) -> list[bytes]:
    """The lines up to the next file or hunk."""
    text: list[bytes] = []
    refusal = None
    while (line := cursor.peek()) and not (line.startswith(b"diff --git ") or cursor.at_names()):
        if HUNK_HEADER.match(line) or (line.startswith(b"@@") and not in_preamble):
            break
        # A mail's message may say anything. Plain `diff` also writes ---, but above lines that start with >.
        if is_mail and in_preamble and line.rstrip() == b"---" and not cursor.peek(1).startswith(b">"):
            refusal = None
        refusal = refusal or _unreadable(cursor)
        text.append(cursor.take())
    if refusal:
        raise refusal
    return text


def _unreadable(cursor: Cursor) -> BadInput | None:
    for pattern, cause, command in _UNREADABLE:
        next_line = cursor.peek(1)[:80] if rb"\n" in pattern else b""
        if re.match(pattern, cursor.peek() + next_line):
            return BadInput(cause, cursor.place, f"make it again with `{command}`", printable(cursor.peek()))
    return None


def _left_out(text: list[bytes], place: Place) -> list[Problem]:
    """A warning for text between or after the files, less a mail's signature."""
    stray = [(at, line) for at, line in enumerate(text) if not _FRAME.match(line)]
    if not stray or (stray[0][1].rstrip() == b"--" and len(stray) <= 2):
        return []
    if changes := [(at, line) for at, line in stray if re.match(rb"\+(?!\d+\s)", line)]:
        at, line = changes[0]
        hint = "correct the counts of the hunk above it, or delete the line"
        raise BadInput(
            "this added line is in no hunk", Place(place.file, place.line + at), hint, printable(line)
        )
    message = f"left out {count(len(stray), 'line')} of text outside the diff"
    detail = printable(b"".join(line for _, line in stray[:3]))
    return [Problem(message, Place(place.file, place.line + stray[0][0]), detail=detail, kind="left-out")]


def _read_header(cursor: Cursor, text: list[bytes], previous: FileDiff | None) -> FileDiff | None:
    """The next file, or None for more hunks of the previous one. A bare path is taken out of `text`."""
    if cursor.peek().startswith(b"diff --git "):
        return _read_git_header(cursor)
    if cursor.at_names():
        return _read_names(cursor, FileDiff(cursor.place))
    while text and not text[-1].strip():
        text.pop()
    has_header = previous and (previous.is_git or not previous.is_pasted)
    if previous and (not text or (has_header and len(text[-1].split()) > 1)):
        return None
    if not text or text[-1].startswith((b"--- ", b"+++ ")):
        hint = "put `--- a/PATH` and `+++ b/PATH` above it"
        raise BadInput("nothing says which file this hunk is for", cursor.place, hint)
    path = unquote_path(text.pop().strip())
    return FileDiff(cursor.place, path, path, is_pasted=True)


def _read_names(cursor: Cursor, file: FileDiff) -> FileDiff:
    old, new = read_name(cursor.take()), read_name(cursor.take())
    if not (file.renames or file.copies):
        file.old, file.new = old.path or file.old or new.path, new.path or file.new or old.path
    file.creates, file.deletes = file.creates or old.is_missing, file.deletes or new.is_missing
    file.dated_1970, file.is_pasted = (old.is_dated_1970, new.is_dated_1970), False
    while cursor and not cursor.peek().strip():
        cursor.take()
    if not cursor.peek().startswith(b"@@"):
        raise BadInput("no hunk follows this file's names", file.place, SAVE_AGAIN, printable(cursor.peek()))
    # A name that was cut short shows as a missing file, unless the diff makes that file.
    if new.is_unclear and (file.creates or cursor.peek().startswith(b"@@ -0,0 ")):
        hint = 'if it is part of the name, write that as "b/x\\ty.c"; if not, delete it'
        raise BadInput(f"cannot tell whether the tab after {new.path} ends the name", file.place, hint)
    return file


def _heed_dates(file: FileDiff) -> None:
    """`diff -N` dates a missing file 1970. So do reproducible archives, for files that have lines."""
    if len(file.hunks) == 1 and not file.hunks[0].start:
        file.creates |= file.dated_1970[0] and not file.hunks[0].old
        file.deletes |= file.dated_1970[1] and not file.hunks[0].new


def _read_git_header(cursor: Cursor) -> FileDiff:
    file = FileDiff(cursor.place, is_git=True, is_pasted=True)
    names = cursor.take().removeprefix(b"diff --git ").strip()
    fields: dict[bytes, bytes] = {}
    while found := _GIT_FIELD.match(cursor.peek().rstrip()):
        fields[found[1]] = found[2]
        cursor.take()
    file.creates, file.deletes = b"new file mode" in fields, b"deleted file mode" in fields
    file.renames, file.copies = b"rename from" in fields, b"copy from" in fields
    ids, _, index_mode = printable(fields.get(b"index", b"")).partition(" ")
    file.old_id, _, file.new_id = ids.partition("..")
    _mode(index_mode.encode() or fields.get(b"deleted file mode"), file.place)
    file.mode = _mode(fields.get(b"new mode") or fields.get(b"new file mode"), file.place)
    verb = b"rename" if file.renames else b"copy"
    file.old, file.new = _git_names(names, fields.get(verb + b" from", b""), fields.get(verb + b" to", b""))
    if cursor.at_names():
        _read_names(cursor, file)
    elif cursor.peek().rstrip() == b"GIT binary patch":
        cursor.take()
        file.binary = read_binary(cursor)
    elif cursor.peek().startswith(b"Binary files "):
        cursor.take()
    if not file.old or not file.new:
        raise BadInput(
            "cannot tell the two paths on this line apart", file.place, SAVE_AGAIN, printable(names)
        )
    return file


def _git_names(names: bytes, source: bytes, target: bytes) -> tuple[str, str]:
    """Split `a/x y b/x y` at the blank where the halves agree, with each other or with a rename's lines."""
    for blank in re.finditer(b" ", names[:MOST_PATH]):
        old, new = unquote_path(names[: blank.start()]), unquote_path(names[blank.end() :])
        if source or target:
            ends = (f"/{old}", f"/{unquote_path(source)}"), (f"/{new}", f"/{unquote_path(target)}")
            if all(path.endswith(end) for path, end in ends):
                return old, new
        elif old.split("/", 1)[-1] == new.split("/", 1)[-1]:
            return old, new
    return "", ""


def _mode(number: bytes | None, place: Place) -> Mode | None:
    if not number:
        return None
    if re.fullmatch(rb"100[0-7]{3}", number):
        return Mode.EXECUTABLE if int(number, 8) & 0o100 else Mode.REGULAR
    if number == b"120000":
        return Mode.SYMLINK
    cause = (
        "a patch cannot move a submodule"
        if number == b"160000"
        else f"{printable(number)} is not a file mode"
    )
    raise BadInput(cause, place, "take this file out of the diff")


def _lacks_content(file: FileDiff) -> bool:
    """A header alone may move a file, change its mode, delete one, or make an empty one."""
    if file.hunks or file.binary or file.deletes:
        return False
    if file.creates:
        return not any(blob_id(b"", name).startswith(file.new_id) for name in ("sha1", "sha256"))
    return file.old_id != file.new_id or not (file.renames or file.copies or file.mode)


def _without_content(file: FileDiff) -> Problem:
    hint = (
        "git leaves out a binary file without --binary, and a web page hides a long diff until it is opened"
    )
    return Problem(
        f"the diff names {file.new} but does not hold its changes", file.place, hint, kind="left-out"
    )
