"""How git writes paths, object ids, binary data and authors."""

from __future__ import annotations

import codecs
import hashlib
import re
import string

# A line of a binary patch starts with the letter for its length in bytes: A is 1, z is 52.
BASE85_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()

NO_ADDRESS = "unknown@patchkit.invalid"  # for an author who has none, which git would refuse

QUOTED = rb'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7][0-7])*"'

_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\t"): "\\t"}


def quote_path(path: str) -> str:
    """C-style quotes where git uses them, and around blanks too, where GNU patch would cut the name."""
    raw = path.encode("utf-8", "surrogateescape")
    text = "".join(_ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in raw)
    return path if text == path and " " not in path else f'"{text}"'


def unquote_path(name: bytes) -> str:
    if re.fullmatch(QUOTED, name):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.decode("utf-8", "surrogateescape")


def name_and_address(author: str) -> tuple[str, str]:
    """Of a patch's `author`, which is free text. The name may be empty."""
    author = " ".join(author.split())
    found = re.search(r"<?([^ <>]+@[^ <>]+)>?$", author)
    return (author[: found.start()].strip(), found[1]) if found else (author, NO_ADDRESS)


def blob_id(data: bytes, algorithm: str = "sha1") -> str:
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()
