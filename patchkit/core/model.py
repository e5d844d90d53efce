"""Hunks and patches."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import NamedTuple

from patchkit.core.errors import BadInput, Place

UNASSIGNED = "unassigned"


@dataclass(frozen=True)
class _Hunk:
    """One change to one file."""

    file: str  # the path as the hunk's patch sees it
    # Where the hunk was read. The registry writer finds a hunk's comments by it, so keep it
    # (dataclasses.replace does) when a hunk is amended or moved.
    place: Place | None = field(default=None, compare=False, kw_only=True)

    @property
    def new_path(self) -> str:
        """The file's path after this hunk."""
        return self.file

    @property
    def paths(self) -> tuple[str, ...]:
        """Every path that this hunk names."""
        return (self.file,) if self.new_path == self.file else (self.file, self.new_path)


@dataclass(frozen=True)
class Edit(_Hunk):
    """Text that occurs once in the file, and what takes its place."""

    anchor: bytes
    replace: bytes
    encoding: str = field(default="utf-8", compare=False)  # how the registry spells these bytes


@dataclass(frozen=True)
class Content(_Hunk):
    """A whole file, new or in place of the one whose sha256 is `was`."""

    data: bytes
    was: str = ""
    executable: bool | None = None  # None keeps the mode of the file that it replaces
    stored_at: str = field(default="", compare=False)  # in the registry; "" until it is saved


@dataclass(frozen=True)
class Symlink(Content):
    """A new link. As in git, its content is its target."""


@dataclass(frozen=True)
class Delete(_Hunk):
    """Removes the file whose sha256 is `was`."""

    was: str = ""


@dataclass(frozen=True)
class Rename(_Hunk):
    """Moves the file, with every edit that is made to it."""

    to: str

    @property
    def new_path(self) -> str:
        return self.to


@dataclass(frozen=True)
class Chmod(_Hunk):
    """Sets or clears the executable bit."""

    executable: bool


Hunk = Edit | Content | Delete | Rename | Chmod


class Status(str, Enum):
    PENDING = "pending"
    SUBMITTED = "submitted"
    LOCAL = "local"
    BACKPORT = "backport"
    MERGED = "merged"
    REJECTED = "rejected"

    @property
    def stays_local(self) -> bool:
        return self in (Status.LOCAL, Status.REJECTED)


@dataclass(frozen=True)
class Parked:
    """Why a patch is set aside, and the upstream that it still fits."""

    reason: str
    base: str  # the source SPEC that the patch's anchors refer to
    subdir: str = ""  # these two say of `base` what they say under [source]
    sha256: str = ""


class MergedLines(NamedTuple):
    """Where the pin has one change of a merged hunk, with checksums of what it added and removed."""

    file: str
    place: tuple[int, int, int] | None = None  # the start, number and checksum of its lines, if it has any
    added: tuple[int, ...] = ()
    removed: tuple[int, ...] = ()
    commit: str = ""  # of a backport, if it is known to have the change and the pin has passed it


@dataclass(frozen=True)
class Patch:
    """The hunks of one pull request, and what is said of them."""

    name: str
    subject: str = ""
    hunks: tuple[Hunk, ...] = ()
    body: str = ""
    status: Status = Status.PENDING
    reason: str = ""
    pr: str = ""
    author: str = ""
    requires: tuple[str, ...] = ()
    after: tuple[str, ...] = field(default=(), kw_only=True)  # whose insertions go first at a shared point
    when: str = field(default="", kw_only=True)  # the option without which it is not applied
    parked: Parked | None = None
    merged_lines: tuple[MergedLines, ...] = field(default=(), kw_only=True)
    is_merged_by_hand: bool = field(default=False, kw_only=True)  # so `merged_lines` may lack its changes
    cases: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()  # for the tree's own test-backend-ops
    test: str = field(default="", kw_only=True)  # a shell command that passes once the patch is applied
    speed: bool = False  # it is meant to be faster, not to change a result
    place: Place | None = field(default=None, compare=False)
    key_lines: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)

    def place_of(self, key: str) -> Place | None:
        """Where the patch's file sets this key."""
        return self.place and Place(self.place.file, self.key_lines.get(key, self.place.line))

    @property
    def paths(self) -> set[str]:
        """Every path that the patch's hunks name."""
        return {path for hunk in self.hunks for path in hunk.paths}

    @property
    def has_checks(self) -> bool:
        """Whether it gives `verify` anything to run."""
        return bool(self.cases or self.ops or self.test)

    @property
    def is_applied(self) -> bool:
        return self.status is not Status.MERGED and self.parked is None

    @property
    def gets_branch(self) -> bool:
        on_its_way = self.status in (Status.PENDING, Status.SUBMITTED)
        return on_its_way and self.parked is None and self.name != UNASSIGNED


# The rules of git-check-ref-format(1), and no leading dash, which would read as an option.
_REFUSED_IN_BRANCH = re.compile(
    r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(?:^|/)\.|\.lock(?:/|$)|^[-/]|[./]$|^(?:@|HEAD|)$"
)


def branch_name_error(name: str) -> str:
    """Why git would refuse this branch name, or "" if it would not."""
    found = _REFUSED_IN_BRANCH.search(name)
    return f"git refuses it as a branch name, because of {found[0]!r}" if found else ""


def patch_name_error(name: str) -> str:
    """Why no patch can have this name, or "" if one can."""
    if name.lower() in ("upstream", UNASSIGNED):
        return "that name is reserved"
    if "/" in name:
        return "it names a file, so it has no '/' (see `prefix` under [split])"
    return branch_name_error(name)


def full_name(name: str, patches: Collection[str]) -> str:
    """The one patch whose name starts so. A whole name, or one that starts none, stays as it is."""
    if name in patches or name in ("", UNASSIGNED):
        return name
    found = sorted(it for it in patches if it.startswith(name))
    if len(found) > 1:
        raise BadInput(f"{len(found)} patches have names that start with {name!r}", detail="\n".join(found))
    return found[0] if found else name


def option_name_error(name: str) -> str:
    """Why no option can have this name, or "" if one can. It must be one word to a shell and to CMake."""
    return "" if re.fullmatch(r"\w[\w.+-]*", name) else "it must be one word, such as flash or flash-attn"


def fingerprint(patch: Patch) -> str:
    """Changes when what the patch does changes, and not with its words or the order of its hunks."""
    hunks = sorted(repr([type(hunk).__name__, *_compared(hunk)]) for hunk in patch.hunks)
    return _short_hash((hunks, sorted(patch.requires)))


def tree_fingerprint(patch: Patch) -> str:
    """Also changes with `after`, which moves a patch's lines among others' and does nothing to it alone."""
    return _short_hash((fingerprint(patch), sorted(patch.after))) if patch.after else fingerprint(patch)


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _compared(hunk: Hunk) -> list[object]:
    return [getattr(hunk, part.name) for part in fields(hunk) if part.compare]
