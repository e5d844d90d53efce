"""Small helpers for messages."""

from __future__ import annotations

import re
from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    ending = "es" if noun.endswith(("ch", "s", "x")) else "s"
    return f"{number} {noun}{'' if number == 1 else ending}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint that names the nearest known word, or "" if none is near."""
    from difflib import get_close_matches

    near = get_close_matches(word.lower(), list(known), n=1)
    return f"did you mean {near[0]!r}?" if near else ""


def one_line(text: str) -> str:
    """Mail and git allow any character in a subject or a name, and a patch's file holds only some."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text).strip()


def printable(data: bytes) -> str:
    """Source bytes as text for a message."""
    return data.decode("utf-8", "backslashreplace")
