"""What a backport's message says of the commit that it is a copy of."""

from __future__ import annotations

import re
from dataclasses import replace

from patchkit.core.model import Patch, Status

_PICKED = re.compile(r"^\(cherry picked from commit ([0-9a-f]{40,64})\)$", re.MULTILINE)
_RELANDS = re.compile(r"^Relands: ([0-9a-f]{40,64})$", re.MULTILINE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_backport(patch: Patch, commit: str, link: str, relands: str | None) -> Patch:
    """Its body names the commit as `git cherry-pick -x` does."""
    trailer = f"Relands: {relands}\n" if relands else ""
    body = f"{_CONTROL.sub('', patch.body)}\n{trailer}(cherry picked from commit {commit})\n".lstrip("\n")
    return replace(patch, body=body, status=Status.BACKPORT, pr=link)


def origin_of(patch: Patch) -> str | None:
    """The commit of a backport. That may itself have been picked from one that is named further up."""
    return _last(_PICKED, patch)


def relanded(patch: Patch) -> str | None:
    """An earlier commit that had a backport's change, which upstream then took out."""
    return _last(_RELANDS, patch)


def _last(trailer: re.Pattern[str], patch: Patch) -> str | None:
    return [None, *trailer.findall(patch.body)][-1] if patch.status is Status.BACKPORT else None
