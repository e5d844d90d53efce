"""The mail that `export` writes, which must read the same to git am, GNU patch and `import`."""

from __future__ import annotations

import base64
import hashlib
import re
from email.header import Header
from email.utils import formataddr
from urllib.parse import quote, unquote

from patchkit.core.errors import BadInput, Place
from patchkit.core.model import UNASSIGNED, Patch, Status, option_name_error, patch_name_error
from patchkit.formats.git_encoding import NO_ADDRESS, name_and_address
from patchkit.formats.mail import Mail

NO_NAME = "Unknown"
BOUNDARY = "patchkit-copy-for-git"

# Lines that git am, GNU patch or unidiff would take for the end of the message, a header or a diff.
# They get a ">" in front, as in an mbox, and so do those that have one already, which makes it reversible.
_LOADED = (
    r">*[ \tX]*(?:- )*(?:---|\+\+\+ |\*\*\*|@@ -|diff -|Index:|Prereq:|From |\d[\d,]*[acd][\d,]*[ \t]*$"
    r"|Binary files? .* (?:differ|has changed)|GIT binary patch|(?:new|deleted) file mode \d|\\ No newline"
    rf"|--{BOUNDARY})|>*(?:(?i:from|subject|date):|\[PATCH\])"
)


def write_exported(patch: Patch, position: str, diff: bytes, text_diff: bytes) -> bytes:
    """`position` is like 2/13. `text_diff` is `diff` with binary files as lines, for GNU patch.

    git am drops the CR of a CRLF, and GNU patch reads neither base64 nor git's binary patches. A patch
    that has either is therefore given twice: plainly in the MIME preamble, which git skips, then encoded.
    """
    body = re.sub(rf"(?m)^(?={_LOADED})", ">", patch.body.replace("\r\n", "\n").strip("\n"))
    message = f"{body}\n---\n".lstrip("\n").encode()
    plain = "Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: {}\n\n"
    if diff == text_diff and b"\r\n" not in diff:
        content = plain.format("8bit").encode() + message + diff
    else:
        content = f'Content-Type: multipart/mixed; boundary="{BOUNDARY}"\n\n'.encode() + message + text_diff
        content += f"\n--{BOUNDARY}\n{plain.format('base64')}".encode()
        content += base64.encodebytes(message + diff) + f"\n--{BOUNDARY}--\n".encode()
    mail = _headers(patch, position).encode() + content
    return _first_line(mail) + mail


def is_unedited(data: bytes) -> bool:
    """Whether this is a mail exactly as `export` wrote it."""
    first, newline, mail = data.partition(b"\n")
    return first + newline == _first_line(mail)


def _first_line(mail: bytes) -> bytes:
    """git's fixed line, with the mail's own hash where git has the commit's."""
    return f"From {hashlib.sha256(mail).hexdigest()[:40]} Mon Sep 17 00:00:00 2001\n".encode()


def _headers(patch: Patch, position: str) -> str:
    forwarded = {
        **dict.fromkeys((Status.LOCAL, Status.BACKPORT), "not-needed"),
        **dict.fromkeys((Status.SUBMITTED, Status.REJECTED), "yes"),
    }
    fields = {
        "Subject": f"[PATCH {position}] {patch.subject or patch.name}",
        "Forwarded": patch.pr or forwarded.get(patch.status, "no"),
        "X-Patchkit-Name": patch.name,
        "X-Patchkit-Status": patch.status.value,
        "X-Patchkit-Reason": patch.reason,
        "X-Patchkit-Requires": " ".join(patch.requires),
        "X-Patchkit-After": " ".join(patch.after),
        "X-Patchkit-When": patch.when,
        "X-Patchkit-Cases": " ".join(patch.cases),
        "X-Patchkit-Ops": " ".join(patch.ops),
        "X-Patchkit-Test": _quoted(patch.test),
        "X-Patchkit-Speed": "yes" if patch.speed else "",
        "MIME-Version": "1.0",
    }
    lines = (f"{name}: {_encoded(value)}\n" for name, value in fields.items() if value)
    return f"From: {_sender(patch.author)}\n" + "".join(lines)


def _encoded(value: str) -> str:
    """Unfolded, as GNU patch would take an indented `--- x` for the start of a diff."""
    value = " ".join(value.split())
    if value.isascii() and value.isprintable() and "=?" not in value:
        return value
    return Header(value, "utf-8").encode()


def _quoted(command: str) -> str:
    """A header keeps no newline or run of spaces, so these are spelled as in a URL."""
    return re.sub(r"[^ -~]|%|(?<= ) ", lambda found: quote(found[0]), command)


def _sender(author: str) -> str:
    name, address = name_and_address(author.strip() or NO_NAME)
    # formataddr refuses an address with accents, which git writes as it is.
    return address.join(formataddr((name, "@")).rsplit("@", 1))


def read_exported(mail: Mail, message: str, place: Place) -> Patch:
    def field(name: str) -> str:
        return mail.headers.get(f"x-patchkit-{name}", "")

    name, statuses = field("name"), {status.value: status for status in Status if status is not Status.MERGED}
    has_bad_option = field("when") and option_name_error(field("when"))
    if (name != UNASSIGNED and patch_name_error(name)) or field("status") not in statuses or has_bad_option:
        raise BadInput("the X-Patchkit headers are damaged", place, "delete them, or export the patch again")
    body = re.sub(rf"(?m)^>(?={_LOADED})", "", message.strip("\n"))
    forwarded = mail.headers.get("forwarded", "")
    return Patch(
        name,
        subject=re.sub(r"^\[PATCH [^\]]*\] ", "", mail.subject),
        body=body and body + "\n",
        author=""
        if mail.author == f"{NO_NAME} <{NO_ADDRESS}>"
        else mail.author.removesuffix(f" <{NO_ADDRESS}>"),
        status=statuses[field("status")],
        reason=field("reason"),
        pr="" if forwarded in ("no", "yes", "not-needed") else forwarded,
        requires=tuple(field("requires").split()),
        after=tuple(field("after").split()),
        when=field("when"),
        cases=tuple(field("cases").split()),
        ops=tuple(field("ops").split()),
        test=unquote(field("test")).replace("\0", "").strip(),
        speed=bool(field("speed")),
    )
