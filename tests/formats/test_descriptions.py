from email.message import EmailMessage

import pytest
from formats.diffs import DIFF, GIT_DIFF, MAIL, RESULT, patched

from patchkit.core.errors import BadInput
from patchkit.core.model import Patch, Status
from patchkit.formats.patch_reader import STDIN, read_patches
from patchkit.formats.series import read_series

AUTHOR = "A U Thor <author@example.com>"


def read(data, file="fix.patch", notes=None):
    return [item.patch for item in read_patches(data, file, [] if notes is None else notes)]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_format_patch(ending):
    expected = Patch("fix", "mix: add two", body="One was too few.\n", author=AUTHOR)
    assert read(MAIL.replace(b"\n", ending)) == [expected]


@pytest.mark.parametrize("start", [">From ", "\x1b[33mFrom ", "From\N{NO-BREAK SPACE}"])
def test_a_mail_whose_first_line_was_damaged(start):
    assert read(start.encode() + MAIL.removeprefix(b"From ")) == read(MAIL)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_dep3(ending):
    text = "Description: add two\n One was too few.\n .\n   indented\n"
    text += f"Author: {AUTHOR}\nBug: 12\nForwarded: no\n---\n"
    body = "One was too few.\n\n  indented\n\nBug: 12\n"
    assert read((text.encode() + DIFF).replace(b"\n", ending.encode())) == [
        Patch("fix", "add two", body=body, author=AUTHOR)
    ]


@pytest.mark.parametrize(
    ("field", "status", "pr"),
    [
        ("Forwarded: no", Status.PENDING, ""),
        ("Forwarded: not yet, needs tests", Status.PENDING, ""),
        ("forwarded: yes", Status.SUBMITTED, ""),
        ("Forwarded: https://example.com/1", Status.SUBMITTED, "https://example.com/1"),
        ("Forwarded: not-needed", Status.LOCAL, ""),
        ("Origin: vendor", Status.PENDING, ""),
        ("Origin: upstream, commit:abc\nForwarded: not-needed", Status.BACKPORT, ""),
        ("Applied-Upstream: 1.2\nForwarded: https://example.com/1", Status.BACKPORT, "https://example.com/1"),
    ],
)
@pytest.mark.parametrize(
    "layout",
    ["Description: s\n{}\n", "From: A\nSubject: s\n{}\n\n", "From: A\nSubject: s\n\nWhy.\n\n{}\n---\n"],
)
def test_forwarding_status(layout, field, status, pr):
    [patch] = read(layout.format(field).encode() + DIFF)
    assert (patch.subject, patch.status, patch.pr) == ("s", status, pr)
    assert bool(patch.reason) == (status is Status.LOCAL)


@pytest.mark.parametrize(
    ("text", "subject", "body", "author"),
    [
        ("", "fix", "", ""),
        ("Add two\n\nWhy.\n\n", "Add two", "Why.\n", ""),
        ("# DP: Add two\n# DP: Why.\n", "Add two", "Why.\n", ""),
        (
            f"commit {'a' * 40}\nAuthor: {AUTHOR}\nDate:   today\n\n    Add two\n    \n    Why.\n\n",
            "Add two",
            "Why.\n",
            AUTHOR,
        ),
        (
            f"From: Sender <s@example.com>\nSubject: [PATCH v2] [SYCL] x\n\nFrom: {AUTHOR}\n\nWhy.\n",
            "[SYCL] x",
            "Why.\n",
            AUTHOR,
        ),
        (
            "From: A\nSubject: s\n\nAbove\n---\nFrom below\n---\n f | 1 +\n\n",
            "s",
            "Above\n",
            "A",
        ),
        ("From: A\nSubject: s\n\nWhy.\n---\nv2: shorter\n f | 1 +\n", "s", "Why.\n", "A"),
        ("Add two\n\nWhy.\n---\nv2: shorter\n", "Add two", "Why.\n", ""),
        ("Subject: s\n---\nFill in:\n\nOrigin: <url>\nBug: 12\nAuthor: B\n", "s", "Bug: 12\n", "B"),
        (
            "From: A\nSubject: x\n\nFrom: =?UTF-8?q?Zo=C3=AB?=\nDate: today\nSubject: s\n\nWhy.\n",
            "s",
            "Why.\n",
            "Zoë",
        ),
        (
            "From: A\nSubject: s\n\nNote: this.\nAnd that.\n\nFrom: now on\n",
            "s",
            "Note: this.\nAnd that.\n\nFrom: now on\n",
            "A",
        ),
        (
            'From: "Thor, A U" <a@example.com>\nSubject: =?UTF-8?q?caf=C3=A9?=\n\n',
            "café",
            "",
            "Thor, A U <a@example.com>",
        ),
    ],
)
def test_other_descriptions(text, subject, body, author):
    assert read(text.encode() + GIT_DIFF) == [Patch("fix", subject, body=body, author=author)]


@pytest.mark.parametrize("how", ["base64", "quoted-printable", "attached"])
def test_mail_as_mail_programs_encode_it(how):
    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["To"] = (
        "Zoë <z@example.com>",
        "[PATCH] déjà " + "vu " * 30,
        "x@example.com",
    )
    if how == "attached":
        mail.set_content("Voilà.\n", charset="latin-1")
        mail.add_alternative("<p>Voilà.</p>", subtype="html")
        mail.add_attachment(DIFF, "application", "octet-stream", filename="x.diff")
    else:
        mail.set_content("Voilà.\n" + DIFF.decode(), cte=how)
    for data in (bytes(mail), bytes(mail).replace(b"\n", b"\r\n")):
        assert read(data) == [
            Patch("fix", "déjà" + " vu" * 30, body="Voilà.\n", author="Zoë <z@example.com>")
        ]
        assert patched(data) == {"src/mix.c": RESULT}


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable"])
@pytest.mark.parametrize("in_body", [["Subject"], ["From"], ["From", "Subject"]])
def test_an_encoded_mail_with_headers_in_its_body(encoding, in_body):
    mail, headers = EmailMessage(), {"From": "Zoë <z@example.com>", "Subject": "[PATCH] déjà vu"}
    for name in headers.keys() - in_body:
        mail[name] = headers[name]
    top = "".join(f"{name}: {headers[name]}\n" for name in in_body)
    mail.set_content(f"{top}\nVoilà.\n---\n{DIFF.decode()}", cte=encoding)
    assert read(bytes(mail)) == [Patch("fix", "déjà vu", body="Voilà.\n", author="Zoë <z@example.com>")]
    assert patched(bytes(mail)) == {"src/mix.c": RESULT}


def test_notes_below_the_rule_are_named_and_a_diffstat_is_not():
    notes, annotated = [], MAIL.replace(b"---\n", b"---\nChanges in v2:\n- less\n---\n", 1)
    assert read(annotated, notes=notes) == read(MAIL, notes=notes)
    assert [(note.kind, note.detail) for note in notes] == [("left-out", "Changes in v2:\n- less")]


def test_a_mailbox_is_named_by_subjects_and_its_cover_letter_is_reported():
    cover, notes = MAIL[: MAIL.index(b"---")].replace(b"1/2", b"0/2"), []
    second = MAIL.replace(b"mix: add", b"../Next:")
    assert [patch.name for patch in read(cover + MAIL + second, notes=notes)] == ["mix-add-two", "next-two"]
    assert [note.kind for note in notes] == ["left-out"]


def test_words_above_a_kept_mail_join_its_body():
    [patch] = read(b"Origin: upstream\n\n" + MAIL)
    assert (patch.name, patch.status) == ("fix", Status.BACKPORT)
    assert patch.body == "One was too few.\n\nOrigin: upstream\n"


def test_a_mail_that_lost_its_diff_stops_the_import():
    with pytest.raises(BadInput, match="no diff") as error:
        read(MAIL + MAIL[: MAIL.index(b"---")])
    assert error.value.problems[0].place.line == MAIL.count(b"\n") + 2


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("a/my fix?.diff", "my-fix"),
        ("upstream.patch", "upstream-patch"),
        ("-x..y.lock.diff", "x-y"),
        (STDIN, "imported"),
    ],
)
def test_names(file, name):
    assert read(DIFF, file)[0].name == name


def test_series():
    entries = read_series(b"# first\r\r\na.patch\r\n  sub/b#1.diff -p0 # why\n", "series")
    assert [(e.path, e.level, e.place.line) for e in entries] == [
        ("a.patch", None, 3),
        ("sub/b#1.diff", 0, 4),
    ]


@pytest.mark.parametrize(("text", "cause"), [(b"a -R", "option"), (b"../a", "outside"), (b"a\na", "twice")])
def test_a_bad_series(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_series(text, "series")
