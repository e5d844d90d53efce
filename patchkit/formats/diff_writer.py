"""Changes as a git-style diff, which `git apply` takes, and GNU patch too unless a file is binary."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from patchkit.core.files import Changes, File, Mode, Snapshot, split_lines
from patchkit.core.linediff import Splice, diff_lines
from patchkit.formats.git_encoding import BASE85_LENGTHS, blob_id, quote_path

CONTEXT = 3

# git's default for the text after @@. ASCII only, so that cutting it short splits no character.
_HEADING = re.compile(rb"[A-Za-z_$][ -~]{0,79}")


def write_diff(
    before: Snapshot,
    changes: Changes,
    renames: Mapping[str, str] = MappingProxyType({}),
    as_text: bool = False,
) -> bytes:
    """`renames` maps a new path to its old one; a pair that is no plain move is written without it.

    `as_text` writes binary files as lines, like `diff -a`.
    """
    moves = {old: new for new, old in renames.items() if _is_move(before, changes, old, new)}
    sources = {new: old for old, new in moves.items()}
    out: list[bytes] = []
    for path in sorted(changes.keys() - moves.keys()):
        source = sources.get(path, path)
        old, new = before.get(source), changes[path]
        if old and new and _is_link(old) != _is_link(new):  # no header turns a file into a link
            out += _file_diff(path, path, old, None, as_text)
            out += _file_diff(path, path, None, new, as_text)
        elif old != new or source != path:
            out += _file_diff(source, path, old, new, as_text)
    return b"".join(out)


def _is_link(file: File) -> bool:
    return file.mode is Mode.SYMLINK


def _is_move(before: Snapshot, changes: Changes, old: str, new: str) -> bool:
    source, target = before.get(old), changes.get(new)
    if not source or not target or _is_link(source) or _is_link(target):
        return False
    return new not in before and old in changes and changes[old] is None


def _file_diff(source: str, path: str, old: File | None, new: File | None, as_text: bool) -> Iterator[bytes]:
    a, b = quote_path(f"a/{source}"), quote_path(f"b/{path}")
    old_data, new_data = old.data if old else b"", new.data if new else b""
    binary = not as_text and any(file.is_binary for file in (old, new) if file)
    header = [f"diff --git {a} {b}", *_mode_lines(old, new)]
    if source != path:
        header += [f"rename from {quote_path(source)}", f"rename to {quote_path(path)}"]
    if not old or not new or old_data != new_data:
        header.append(_index_line(old, new, digits=40 if binary else 12))
    if old_data != new_data:
        names = [f"--- {a if old else '/dev/null'}", f"+++ {b if new else '/dev/null'}"]
        header += ["GIT binary patch"] if binary else names
    yield "".join(f"{line}\n" for line in header).encode()
    if old_data != new_data:
        yield from _literal(new_data) if binary else _hunks(split_lines(old_data), split_lines(new_data))


def _mode_lines(old: File | None, new: File | None) -> list[str]:
    if old and new:
        return [f"old mode {old.mode.value}", f"new mode {new.mode.value}"] if old.mode != new.mode else []
    return [f"{word} file mode {file.mode.value}" for word, file in (("deleted", old), ("new", new)) if file]


def _index_line(old: File | None, new: File | None, digits: int) -> str:
    ids = (blob_id(file.data)[:digits] if file else "0" * digits for file in (old, new))
    mode = f" {old.mode.value}" if old and new and old.mode == new.mode else ""
    return f"index {'..'.join(ids)}{mode}"


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed, width = zlib.compress(data), len(BASE85_LENGTHS)
    for at in range(0, len(packed), width):
        piece = packed[at : at + width]
        yield b"%c%s\n" % (BASE85_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    growth, heading, searched = 0, b"", 0
    for group in _near_groups(diff_lines(old, new)):
        start, end = max(group[0].start - CONTEXT, 0), min(group[-1].end + CONTEXT, len(old))
        added = sum(len(splice.lines) - (splice.end - splice.start) for splice in group)
        if found := next(filter(None, map(_HEADING.match, reversed(old[searched:start]))), None):
            heading = b" " + found[0].rstrip()
        sides = _range(start, end - start), _range(start + growth, end - start + added)
        yield b"@@ -%s +%s @@%s\n" % (*sides, heading)
        at = start
        for splice in group:
            yield _marked(b" ", old[at : splice.start])
            yield _marked(b"-", old[splice.start : splice.end])
            yield _marked(b"+", splice.lines)
            at = splice.end
        yield _marked(b" ", old[at:end])
        growth, searched = growth + added, start


def _near_groups(splices: Sequence[Splice]) -> list[list[Splice]]:
    """Splices whose context would touch share a hunk."""
    groups: list[list[Splice]] = []
    for splice in splices:
        if groups and splice.start - groups[-1][-1].end <= 2 * CONTEXT:
            groups[-1].append(splice)
        else:
            groups.append([splice])
    return groups


def _range(start: int, length: int) -> bytes:
    """An empty range names the line before it."""
    return b"%d" % (start + 1) if length == 1 else b"%d,%d" % (start + bool(length), length)


def _marked(sign: bytes, lines: Sequence[bytes]) -> bytes:
    text = b"".join([sign + line for line in lines])
    return text + b"\n\\ No newline at end of file\n" if text and not text.endswith(b"\n") else text
