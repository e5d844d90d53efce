"""Finding the folder into which a merge put one of its parents, as `git subtree` does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping


def subtree_folder(parent: Mapping[str, object], merge: Mapping[str, object]) -> str:
    """It ends in a slash, and is "" for a plain merge. Both trees give each path's object id."""
    namesakes = defaultdict(list)
    for path in merge:
        namesakes[path.rpartition("/")[2]].append(path)
    votes = Counter({"": 0})
    for path, id in parent.items():
        for other in namesakes[path.rpartition("/")[2]]:
            if other == path or other.endswith(f"/{path}"):
                votes[other.removesuffix(path)] += 1 + (merge[other] == id)
    folder = max(votes, key=votes.__getitem__)
    # If a file stayed behind, the others were only renamed.
    has_stayed = any(merge.get(path) == id and folder + path not in merge for path, id in parent.items())
    return "" if has_stayed else folder
