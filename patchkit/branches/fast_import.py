"""Making commits with `git fast-import`, which here moves no ref."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import NamedTuple

from patchkit.core.files import Changes
from patchkit.formats.git_encoding import name_and_address, quote_path
from patchkit.tree.git import Git

_SCRATCH = b"refs/patchkit-scratch"
_MOST_PROCESSES = 4
_QUICKLY = ("-c", "pack.compression=1", "-c", "fastimport.unpackLimit=0")


class Timestamp(NamedTuple):
    seconds: int
    zone: str

    @classmethod
    def parse(cls, raw: str) -> Timestamp:
        seconds, zone = raw.split()
        return cls(int(seconds), zone)


@dataclass(frozen=True)
class NewCommit:
    parents: Sequence[str | int]  # commit ids, or positions among the new commits
    changes: Changes  # from the first parent
    message: str
    author: str  # Name <mail>
    committer: str
    moment: Timestamp
    stands_alone: bool = False  # it is neither the parent nor the child of another new commit


def identity(author: str) -> str:
    """Whatever a patch has as its `author`, in the form that git demands."""
    name, address = name_and_address(author)
    return f"{' '.join(re.sub('[<>]', ' ', name).split()) or address.partition('@')[0]} <{address}>"


def write_commits(git: Git, commits: Iterable[NewCommit], env: Mapping[str, str] | None = None) -> list[str]:
    """Each commit's id. Hashing takes most of the time, so several processes share it."""
    arguments = (*_QUICKLY, "fast-import", "--quiet", "--done", "--depth=0")
    lanes = []
    with ExitStack() as files:
        answers = [
            files.enter_context(TemporaryFile()) for _ in range(min(_MOST_PROCESSES, os.cpu_count() or 1))
        ]
        with ExitStack() as processes:
            pipes = [
                processes.enter_context(git.with_input(*arguments, answer=it, env=env)) for it in answers
            ]
            sent = [0] * len(pipes)
            for mark, commit in enumerate(commits, 1):
                lane = sent.index(min(sent)) if commit.stands_alone else 0
                sent[lane] += sum(map(pipes[lane].write, _stream(commit, mark)))
                lanes.append(lane)
            for pipe in pipes:
                pipe.write(b"reset %s\n\ndone\n" % _SCRATCH)  # a branch without a commit is never stored
                pipe.flush()
        for answer in answers:
            answer.seek(0)
        return [answers[lane].readline().decode().strip() for lane in lanes]


def _stream(commit: NewCommit, mark: int) -> Iterator[bytes]:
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


def _data(data: bytes) -> tuple[bytes, ...]:
    return b"data %d\n" % len(data), data, b"\n"


def _quoted(path: str) -> bytes:
    return quote_path(path).encode()
