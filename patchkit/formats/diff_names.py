"""A diff's --- and +++ lines: a path, and perhaps a date or a revision."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from patchkit.core.messages import printable
from patchkit.formats.git_encoding import QUOTED, unquote_path

_TIME = rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d"
# What diff, CVS, svn and hg put after a tab. Plain diff writes a tab in a name as it is.
_LABEL = re.compile(rb"(?:.* )?(?:[\d/-]{10}T)?\d?\d:\d\d(?::\d\d\S*)?(?: .*)?|\d{4}[-/]\d\d[-/]\d\d|\(.*\)")
_DATE_FORMS = ("%Y-%m-%d %H:%M:%S", "%a %b %d %H:%M:%S %Y")
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class HeaderPath(NamedTuple):
    path: str  # "" for /dev/null
    is_missing: bool
    is_dated_1970: bool
    is_unclear: bool  # what follows the tab is no known label, so it may be more of the name


def read_name(line: bytes) -> HeaderPath:
    text = line[4:].strip()
    if quoted := re.fullmatch(rb"(%s)(?:\s+(.*))?" % QUOTED, text, re.DOTALL):
        name, label, is_unclear = quoted[1], quoted[2] or b"", False
    else:
        fields = text.split(b"\t") if b"\t" in text else re.split(rb" (?=%s)" % _TIME, text, maxsplit=1)
        labels = (n for n, field in enumerate(fields) if n and _LABEL.fullmatch(field.strip()[:200]))
        at = next(labels, 0)
        name, label = b"\t".join(fields[: at or 1]).rstrip(), fields[at].strip() if at else b""
        is_unclear = len(fields) > 1 and not at
    if name == b"/dev/null":
        return HeaderPath("", True, False, False)
    return HeaderPath(unquote_path(name), label == b"(nonexistent)", _is_epoch(label), is_unclear)


def _is_epoch(label: bytes) -> bool:
    text = re.sub(r"\.0+\b", "", printable(label))
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text, f"{form} %z") == _EPOCH
        with suppress(ValueError):  # in the local time of some zone
            offset = datetime.strptime(f"{text} +0000", f"{form} %z") - _EPOCH
            return abs(offset) <= timedelta(hours=14) and not offset % timedelta(minutes=15)
    return False
