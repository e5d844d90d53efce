"""Which commit to try next, as `git bisect` chooses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache


def first_changed(
    parents: Mapping[str, Sequence[str]], old: str, has_changed: Callable[[str], bool | None]
) -> list[str]:
    """The commits that may be the first: one, unless others were skipped, for which `has_changed` gave None.

    `parents` has the range, with parents before their children. Its last commit is known to have changed.
    """
    has_changed, left, after_old = cache(has_changed), dict(parents), _descendants(parents, old)
    while len(found := _halved(left, has_changed)) == 1:
        (commit,) = found
        outcomes = {it: it != old and has_changed(it) for it in parents[commit]}
        changed = [it for it in outcomes if outcomes[it]]
        if commit not in after_old and (changed or not outcomes):
            # Its branch began before `old`, with the other outcome, so it can only matter where it is merged.
            beside = _descendants(parents, commit) - after_old
            left = {it: own for it, own in left.items() if it not in beside}
        elif earlier := next((it for it in changed if it in after_old), None):
            left = dict([*left.items()][: [*left].index(earlier) + 1])
        else:
            return [*(it for it in outcomes if outcomes[it] is None), commit]
    return found


def _descendants(parents: Mapping[str, Sequence[str]], ancestor: str) -> set[str]:
    found = {ancestor}
    for commit, own in parents.items():
        if not found.isdisjoint(own):
            found.add(commit)
    return found


def _halved(parents: Mapping[str, Sequence[str]], has_changed: Callable[[str], bool | None]) -> list[str]:
    bits = {commit: 1 << number for number, commit in enumerate(parents)}
    history: dict[str, int] = {}  # each commit and its ancestors, as bits
    for commit, own in parents.items():
        history[commit] = bits[commit]
        for parent in own:
            history[commit] |= history.get(parent, 0)
    suspects, tried = history[last := [*parents][-1]], {last}
    while True:
        sizes = {it: (history[it] & suspects).bit_count() for it in parents if bits[it] & suspects}
        if not (untried := [it for it in sizes if it not in tried]):
            return [*sizes]
        # The middle, but far from those that were skipped, since their neighbours would be too.
        avoided = [0, *(size for it, size in sizes.items() if it in tried)]
        tried.add(commit := max(untried, key=lambda it: min(abs(sizes[it] - size) for size in avoided)))
        if (is_changed := has_changed(commit)) is not None:
            suspects &= history[commit] if is_changed else ~history[commit]
