"""What a backport's message says of the commit that it is a copy of."""

from __future__ import annotations

import re
from dataclasses import replace

from patchkit.core.model import Patch, Status

_PICKED = re.compile(r"^\(cherry picked from commit ([0-9a-f]{40,64})\)$", re.MULTILINE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_backport(patch: Patch, commit: str, link: str) -> Patch:
    """Its body names the commit as `git cherry-pick -x` does."""
    body = f"{_CONTROL.sub('', patch.body)}\n(cherry picked from commit {commit})\n".lstrip("\n")
    return replace(patch, body=body, status=Status.BACKPORT, pr=link)


def origin_of(patch: Patch) -> str | None:
    """The commit of a backport. That may itself have been picked from one that is named further up."""
    return [None, *_PICKED.findall(patch.body)][-1] if patch.status is Status.BACKPORT else None
