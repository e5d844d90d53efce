"""Mail as `git format-patch` and mail programs write it."""

from __future__ import annotations

import email
import email.policy
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from email.errors import MessageError
from email.message import Message
from email.utils import unquote

from patchkit.core.errors import BadInput, Place
from patchkit.core.messages import printable
from patchkit.formats.limits import MOST_HEADER

# The mailbox module would also split at a body's "From here on", which git does not escape.
# The first may have been quoted by a mail program, or copied from a terminal or a web page.
_SEPARATOR = re.compile(
    rb"(?:^|\A>|\A\x1b\[[\d;]*m)From[ \xc2\xa0]+\S+ .*\d\d:\d\d.*\n(?=[\w-]+:)", re.MULTILINE
)
_HEADERS = re.compile(rb"(?:[\w-]+:.*\n(?:[ \t].*\n)*)+")
_IN_BODY = re.compile(r"(from|subject|date):(.*\n(?:[ \t].*\n)*)", re.IGNORECASE)
_TRANSPORT = re.compile(
    r"(?:from|subject|date|to|b?cc|sender|reply-to|in-reply-to|references|message-id|user-agent|status"
    r"|precedence|errors-to|return-path|delivered-to|organization|importance|autocrypt|accept-language)$"
    r"|(?:mime|content|received|x|list|dkim|arc|authentication|thread|mail|resent)\b"
)
_ONLY_IN_MAIL = ("mime-version", "content-type", "content-transfer-encoding", "message-id", "received", "to")


@dataclass(frozen=True)
class Mail:
    headers: dict[str, str]  # decoded, by their names in lower case
    fields: str  # the headers that are about the patch and not about the mail, as they were written
    body: bytes
    body_at: Place
    charset: str = "utf-8"

    @property
    def subject(self) -> str:
        return self.headers.get("subject", "")

    @property
    def author(self) -> str:
        name, bracket, address = self.headers.get("from", "").rpartition(" <")
        return unquote(name) + bracket + address

    def with_headers_in(self, message: str) -> tuple[Mail, str]:
        """As for git am, From, Subject and Date at the top of the message overrule the mail's own."""
        headers, message = dict(self.headers), message.lstrip("\n")
        while (found := _IN_BODY.match(message)) and len(found[2]) <= MOST_HEADER:
            headers[found[1].lower()], message = _decoded(found[2]), message[found.end() :]
        return replace(self, headers=headers), message


def split_mailbox(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each mail with the number of its first line. Any other text is one piece."""
    line = 1
    for piece in _SEPARATOR.split(data):
        if piece.strip():
            yield line, piece
        line += piece.count(b"\n") + 1


def read_mail(data: bytes, start: Place) -> Mail | None:
    """None unless the text starts with headers that include From and Subject, or one that only mail has."""
    text = data.lstrip()
    found = _HEADERS.match(text)
    if not found:
        return None
    head = found[0].replace(b"\r\n", b"\n")
    raw = email.message_from_string(printable(head))
    if not ("from" in raw and "subject" in raw) and not any(name in raw for name in _ONLY_IN_MAIL):
        return None
    if long := [name for name, value in raw.items() if len(value) > MOST_HEADER]:
        raise BadInput(f"the header {long[0]} is longer than the limit of {MOST_HEADER >> 10} KiB", start)
    headers = {name.lower(): _decoded(value) for name, value in raw.items()}
    fields = "".join(
        f"{name}: {value}\n" for name, value in raw.items() if not _TRANSPORT.match(name.lower())
    )
    body = text[found.end() :]
    body_at = Place(start.file, start.line + data[: len(data) - len(body)].count(b"\n"))
    if boundary := raw.get_boundary():
        plain, _, parts = body.partition(b"\n--" + boundary.encode())
        if not parts or "x-patchkit-name" in headers:  # see exported.py: the part is a copy for git
            return Mail(headers, fields, plain, body_at)
    try:
        # The parser is handed only what it must decode, as the diff's bytes have to stay as they are.
        texts = list(_text_parts(email.message_from_bytes(head + b"\n" + body.lstrip(b"\r\n"))))
    except (MessageError, RecursionError, ValueError) as error:
        raise BadInput(f"cannot decode this mail: {error}", start, "save the patch out of it") from None
    blank_lines = body[: len(body) - len(body.lstrip(b"\r\n"))]
    content = blank_lines + b"\n".join(data for data, _ in texts)
    return Mail(headers, fields, content, body_at, texts[0][1] if texts else "utf-8")


def _decoded(value: str) -> str:
    """A header on one line, its encoded words decoded. As plain text: an address parser drops comments."""
    line = " ".join(map(str.strip, value.splitlines()))
    try:
        return str(email.policy.default.header_factory("subject", line)).strip()
    except UnicodeError:  # it decodes to half of a surrogate pair
        return line


def _text_parts(message: Message) -> Iterator[tuple[bytes, str]]:
    for part in message.walk():
        kind = part.get_content_type()
        if part.is_multipart() or kind == "text/html" or kind.endswith("signature"):
            continue
        data = part.get_payload(decode=True)
        if part.defects:
            raise MessageError(type(part.defects[0]).__name__)
        if isinstance(data, bytes):
            yield data, part.get_content_charset("utf-8")
