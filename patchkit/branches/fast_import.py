"""Making commits with one `git fast-import`, which here moves no ref."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from patchkit.core.files import Changes
from patchkit.formats.git_spelling import quote_path
from patchkit.tree.git import Git

NO_ADDRESS = "unknown@patchkit.invalid"
_SCRATCH = b"refs/patchkit-scratch"
_QUICKLY = ("-c", "pack.compression=1", "-c", "fastimport.unpackLimit=0")


class Moment(NamedTuple):
    seconds: int
    zone: str

    @classmethod
    def parse(cls, raw: str) -> Moment:
        seconds, zone = raw.split()
        return cls(int(seconds), zone)


@dataclass(frozen=True)
class NewCommit:
    parents: Sequence[str | int]  # commit ids, or positions among the new commits
    changes: Changes  # from the first parent
    message: str
    author: str  # Name <mail>
    committer: str
    moment: Moment


def identity(author: str) -> str:
    """Whatever a patch has as its `author`, in the form that git demands."""
    found = re.search(r"<?([^\s<>]+@[^\s<>]+)>?\s*$", author)
    name, address = (author[: found.start()], found[1]) if found else (author, NO_ADDRESS)
    return f"{' '.join(re.sub('[<>]', ' ', name).split()) or address.partition('@')[0]} <{address}>"


def write_commits(git: Git, commits: Iterable[NewCommit], env: Mapping[str, str] | None = None) -> list[str]:
    """Each commit's id."""
    arguments = (*_QUICKLY, "fast-import", "--quiet", "--done", "--depth=0")
    return git.feed(*arguments, chunks=_stream(commits), env=env).decode().split()


def _stream(commits: Iterable[NewCommit]) -> Iterator[bytes]:
    for mark, commit in enumerate(commits, 1):
        when = f"{commit.moment.seconds} {commit.moment.zone}"
        people = f"author {commit.author} {when}\ncommitter {commit.committer} {when}\n"
        yield b"commit %s\nmark :%d\n%s" % (_SCRATCH, mark, people.encode(errors="surrogateescape"))
        yield from _data(commit.message.encode(errors="surrogateescape"))
        for position, parent in enumerate(commit.parents):
            name = parent if isinstance(parent, str) else f":{parent + 1}"
            yield f"{'merge' if position else 'from'} {name}\n".encode()
        yield from (b"D %s\n" % _quoted(path) for path, file in commit.changes.items() if file is None)
        for path, file in commit.changes.items():
            if file is not None:
                yield b"M %s inline %s\n" % (file.mode.value.encode(), _quoted(path))
                yield from _data(file.data)
        yield b"\nget-mark :%d\n" % mark
    yield b"reset %s\n\ndone\n" % _SCRATCH  # a branch without a commit is never stored


def _data(data: bytes) -> tuple[bytes, ...]:
    return b"data %d\n" % len(data), data, b"\n"


def _quoted(path: str) -> bytes:
    return quote_path(path).encode()
