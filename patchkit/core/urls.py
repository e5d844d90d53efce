"""Removing the login from a URL, so that no message shows a password."""

from __future__ import annotations

import re

# The second form is a password with a bare slash in it, which a port and a path are not.
_LOGIN = r"(?i)(https?://)([^\s/]*|[^\s/:@\[]*:(?!\d*/)[^\s@]*)@"


def split_login(url: str) -> tuple[str, str]:
    """The URL without its `user:password`, and that."""
    found = re.match(_LOGIN, url.replace(" ", "%20"))
    return (found[1] + found.string[found.end() :], found[2]) if found else (url, "")


def without_logins(text: str) -> str:
    return re.sub(_LOGIN, r"\1", text) if "@" in text else text
