"""The text above a diff: free text, DEP-3 fields, or what `git show` prints."""

from __future__ import annotations

import re
import textwrap
from dataclasses import replace

from patchkit.core.model import Patch, Status

_FIELD = r"^(?:{}):[ \t]*(.*(?:\n[ \t].*)*)\n?"
_DEP3_NAMES = r"Description|Author|Origin|Bug(?:-\w+)?|Forwarded|Applied-Upstream|Last-Update"
_DEP3 = re.compile(_FIELD.format(_DEP3_NAMES), re.MULTILINE)
_GIT_SHOW = re.compile(r"commit [0-9a-f]{40}.*\n((?:\w+: .*\n)+)\n((?:(?:    .*)?\n)*)")
_DIFFSTAT = re.compile(
    r"^ (?:\S.* \| +(?:\d+ ?[-+]*|Bin.*)|\d+ files? changed.*|(?:create|delete) mode .*|mode change .*"
    r"|(?:rename|copy|rewrite) .*%\))[ \t]*\n",
    re.MULTILINE,
)


def cut_remarks(text: str) -> tuple[str, str, str]:
    """The message, which ends at the first `---` as for git am; the DEP-3 fields below it; and other notes.

    dpkg-source puts a form of such fields there, which people fill in.
    """
    message, *below = re.split(r"(?m)^---[ \t]*\n", text)
    notes = _DIFFSTAT.sub("", "".join(below))
    fields = "".join(found[0] for found in _DEP3.finditer(notes) if not found[1].startswith("<"))
    return message, fields, _DEP3.sub("", notes).strip()


def describe(patch: Patch, text: str) -> Patch:
    """Fill in the subject, body, author and status. Fields with no place of their own stay in the body."""
    text = _plain(text.lstrip("\n"))
    # A mail has a subject and an author already, and only the first lines of its body may overrule them.
    is_mail = bool(patch.subject)
    head, gap, rest = text.partition("\n\n") if is_mail and re.match(r"[\w-]+:", text) else ("", "", text)
    head, rest = (head, gap + rest) if is_mail else (rest, "")
    author, head = _take("From|Author" if not patch.author else "From", head)
    subject, head = _take("Subject", head)
    head, rest = _unfold_description(head), _unfold_description(rest) if head else rest
    body = (head + rest).strip("\n")
    subject = without_tag(" ".join(subject.split())) or patch.subject
    if not subject:
        subject, body = _title(body)
    patch, body = _forwarding(patch, body)
    body = body.strip("\n").rstrip()
    author = " ".join(author.split()) or patch.author
    return replace(patch, subject=subject, author=author, body=body and body + "\n")


def without_tag(subject: str) -> str:
    """Drop `[PATCH v2 1/3]`, and keep `[SYCL]`."""
    return re.sub(r"^(?:\[[^\]]*\]\s*)*\[[^\]]*\b(?:PATCH|RFC)[^\]]*\]\s*", "", subject)


def _plain(text: str) -> str:
    if shown := _GIT_SHOW.match(text):
        author, _ = _take("Author", shown[1])
        return f"Author: {author}\n{textwrap.dedent(shown[2])}{text[shown.end() :]}"
    if all(line.startswith("#") for line in text.splitlines() if line):
        return re.sub(r"^#+ ?(?:DP: ?)?", "", text, flags=re.MULTILINE)
    return text


def _find(names: str, text: str) -> re.Match[str] | None:
    return re.search(_FIELD.format(names), text, re.MULTILINE | re.IGNORECASE)


def _take(names: str, text: str) -> tuple[str, str]:
    """The first such field's value, and the text without it."""
    found = _find(names, text)
    return (found[1].strip(), text[: found.start()] + text[found.end() :]) if found else ("", text)


def _unfold_description(text: str) -> str:
    """Move the Description field to the top, as plain paragraphs."""
    value, others = _take("Description", text)
    if not value:
        return text
    first, _, folded = value.partition("\n")
    paragraphs = re.sub(r"^\.$", "", textwrap.dedent(folded), flags=re.MULTILINE)
    return "\n".join(filter(None, (first, paragraphs))) + "\n\n" + others.lstrip("\n")


def _title(body: str) -> tuple[str, str]:
    """The first line that is no DEP-3 field is the subject."""
    fields = r"(?:Origin|Bug[\w-]*|Forwarded|Applied-Upstream|Last-Update|Date|Author|[\w-]+-by):"
    lines = body.split("\n")
    for at, line in enumerate(lines):
        if re.search(r"\w", line) and not re.match(fields, line, re.IGNORECASE):
            return without_tag(line.strip()), "\n".join(lines[:at] + lines[at + 1 :])
    return "", body


def _forwarding(patch: Patch, body: str) -> tuple[Patch, str]:
    forwarded, without = _take("Forwarded", body)
    word = forwarded.lower().replace("not needed", "not-needed")
    if re.fullmatch(r"https?://\S+", forwarded):
        patch, body = replace(patch, status=Status.SUBMITTED, pr=forwarded), without
    elif word.startswith("not-needed"):
        patch, body = replace(patch, status=Status.LOCAL, reason=f"Forwarded: {forwarded}"), without
    elif word in ("no", "not-yet"):
        body = without
    elif word and not re.match(r"not?\b|<", word):
        url = re.search(r"https?://[^\s,>]+", forwarded)
        patch = replace(patch, status=Status.SUBMITTED, pr=url[0] if url else "")
    origin = _take("Origin", body)[0].lower()
    applied = _take("Applied-Upstream", body)[0].lower()
    if origin.startswith(("upstream", "backport")) or (applied and not re.match(r"not?\b|<", applied)):
        patch = replace(patch, status=Status.BACKPORT, reason="")
    return patch, body
